//! One worker's HTTP/2 connections to one address. Another is opened when all are full.

use std::future::{Future, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::time::Duration;

use http::Request;
use http_body::Body;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::body::{Carrier, Download, Upload};
use super::dial::{Dialer, Protocol};
use super::fault::{Fault, Outcome, Stage};
use super::spare::Spare;
use crate::net::{BUFFER_BYTES, Stall};

/// gRPC servers hang up on a client that pings more often than every five minutes.
const PING_PAUSE: Duration = Duration::from_secs(330);
/// Together these keep one unread response from using up the window that all streams share.
const STREAM_WINDOW: u32 = 256 << 10;
const MOST_STREAMS: usize = 100;

#[derive(Default)]
pub(super) struct Pool {
    entries: Mutex<Vec<Entry>>,
    /// Held while a connection is opened, so that a burst of requests shares it.
    opening: tokio::sync::Mutex<()>,
}

struct Entry {
    connection: Connection,
    /// What the upstream's latest settings allow.
    most_streams: Arc<AtomicUsize>,
    /// That of the DNS records that it was made from.
    revision: u64,
    idle_rounds: u32,
}

/// Each running request holds a clone.
pub(super) type Connection = Arc<SendRequest<Upload>>;

/// A stream whose response is still coming.
pub(super) struct Lease {
    _connection: Connection,
    pub(super) silence: Stall,
}

impl Pool {
    fn find(&self) -> Option<Connection> {
        let mut entries = self.entries.lock();
        entries.retain(|entry| !entry.connection.is_closed());
        let has_room =
            |entry: &Entry| Arc::strong_count(&entry.connection) <= entry.most_streams.load(Relaxed);
        let entry = entries.iter_mut().find(|entry| has_room(entry))?;
        entry.idle_rounds = 0;
        Some(Arc::clone(&entry.connection))
    }

    pub(super) async fn connection(&self, dialer: &Dialer) -> io::Result<Connection> {
        if let Some(connection) = self.find() {
            return Ok(connection);
        }
        // Those who queue behind a failing attempt do not each wait for one of their own.
        let _alone = tokio::time::timeout(dialer.connect_timeout, self.opening.lock()).await?;
        if let Some(connection) = self.find() {
            return Ok(connection);
        }
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_PAUSE)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MOST_STREAMS as u32)
            .max_header_list_size(BUFFER_BYTES as u32)
            .max_send_buf_size(BUFFER_BYTES);
        let stream = TokioIo::new(dialer.dial(Protocol::Http2).await?);
        let (sender, mut driver) = builder.handshake(stream).await.map_err(io::Error::other)?;
        let most_streams = Arc::new(AtomicUsize::new(MOST_STREAMS));
        let allowed = Arc::clone(&most_streams);
        tokio::spawn(poll_fn(move |context| {
            allowed.store(driver.current_max_send_streams().clamp(1, MOST_STREAMS), Relaxed);
            Pin::new(&mut driver).poll(context)
        }));
        let connection = Arc::new(sender);
        let entry = Entry {
            connection: Arc::clone(&connection),
            most_streams,
            revision: dialer.revision(),
            idle_rounds: 0,
        };
        self.entries.lock().push(entry);
        Ok(connection)
    }

    /// Lets go of the connections that have been unused for `most_rounds` calls, or lead to former addresses.
    pub(super) fn expire(&self, most_rounds: u32, revision: u64) {
        self.entries.lock().retain_mut(|entry| {
            entry.idle_rounds += u32::from(Arc::strong_count(&entry.connection) == 1);
            entry.idle_rounds < most_rounds && entry.revision == revision
        });
    }

    pub(super) async fn send(
        &self,
        connection: Connection,
        mut request: Request<Upload>,
        read_timeout: Duration,
    ) -> Outcome {
        let has_moved = (!request.body().is_end_stream()).then(Arc::<AtomicBool>::default);
        request.body_mut().has_moved.clone_from(&has_moved);
        let mut spare = Spare::default();
        spare.keep(&request);
        let mut answer = pin!(SendRequest::clone(&connection).try_send_request(request));
        let mut silence = Stall::new(read_timeout);
        let answer = poll_fn(|context| {
            if has_moved.as_ref().is_some_and(|has_moved| has_moved.swap(false, Relaxed)) {
                silence.progress();
            }
            match answer.as_mut().poll(context) {
                Poll::Ready(answer) => Poll::Ready(Some(answer)),
                Poll::Pending => silence.poll_expired(context).map(|()| None),
            }
        });
        let mut error = match answer.await {
            Some(Ok(response)) => {
                silence.progress();
                let lease = Box::new(Lease { _connection: connection, silence });
                return Ok(response.map(|incoming| Download::new(incoming, Carrier::Http2(lease))));
            }
            Some(Err(error)) => error,
            None => {
                // The connection may have died unnoticed. Its other streams go on.
                self.retire(&connection);
                return Err(Fault::new(Stage::Sent, io::Error::from(io::ErrorKind::TimedOut), None));
            }
        };
        let unsent = error.take_message();
        let mut fault = Fault::new(Stage::Sent, error.into_error(), unsent);
        let (is_refused, is_over) = fault.cause::<h2::Error>().map_or((false, false), |error| {
            let is_past_last_stream = error.is_go_away() && error.is_remote();
            (is_past_last_stream || error.reason() == Some(h2::Reason::REFUSED_STREAM), error.is_io())
        });
        if is_refused || fault.request.is_some() {
            fault.stage = Stage::Unsent;
        }
        if fault.stage == Stage::Unsent || is_over || fault.is_hang_up() {
            self.retire(&connection);
            fault.request = fault.request.or_else(|| spare.into_request());
        }
        Err(fault)
    }

    fn retire(&self, connection: &Connection) {
        self.entries.lock().retain(|entry| !Arc::ptr_eq(&entry.connection, connection));
    }
}
