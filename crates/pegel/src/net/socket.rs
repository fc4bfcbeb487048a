//! A TCP connection that fails when its peer stalls.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// Follows the traffic on a socket and says when a wait has been too long.
pub(crate) trait Pace: Unpin {
    /// The peer may answer and close without reading all. What is written after that is dropped, so that the
    /// answer, or else the end of the connection, is still read.
    const MAY_ANSWER_EARLY: bool = false;

    fn moved(&mut self, direction: Direction, bytes: usize);
    fn poll_stalled(&mut self, direction: Direction, context: &mut Context<'_>) -> Poll<()>;
}

pub(crate) struct Socket<P> {
    tcp: TcpStream,
    unread: Bytes,
    pace: P,
}

impl<P: Pace> Socket<P> {
    pub(crate) fn new(tcp: TcpStream, pace: P) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        Ok(Self { tcp, unread: Bytes::new(), pace })
    }

    /// Puts back bytes that were read ahead.
    pub(crate) fn unread(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    #[inline]
    fn or_dropped(
        written: Poll<io::Result<usize>>,
        length: impl FnOnce() -> usize,
    ) -> Poll<io::Result<usize>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        match written {
            Poll::Ready(Err(error))
                if P::MAY_ANSWER_EARLY && matches!(error.kind(), BrokenPipe | ConnectionReset) =>
            {
                Poll::Ready(Ok(length()))
            }
            other => other,
        }
    }

    #[inline]
    fn paced(
        &mut self,
        direction: Direction,
        attempt: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        match attempt {
            Poll::Ready(Ok(bytes)) => self.pace.moved(direction, bytes),
            Poll::Ready(Err(_)) => {}
            Poll::Pending => {
                ready!(self.pace.poll_stalled(direction, context));
                // After a plain close, the kernel would keep what the peer does not read for minutes.
                self.tcp.set_zero_linger()?;
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        attempt
    }
}

impl<P: Pace> AsyncRead for Socket<P> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.tcp).poll_read(context, buffer);
        self.paced(Direction::Read, read.map_ok(|()| buffer.filled().len() - before), context).map_ok(drop)
    }
}

impl<P: Pace> AsyncWrite for Socket<P> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write(context, bytes);
        let written = Self::or_dropped(written, || bytes.len());
        self.paced(Direction::Write, written, context)
    }

    // TLS hands over its records this way, and would otherwise make a system call for each.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write_vectored(context, slices);
        let written = Self::or_dropped(written, || slices.iter().map(|slice| slice.len()).sum());
        self.paced(Direction::Write, written, context)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}
