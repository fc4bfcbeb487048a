//! One worker's HTTP/1.1 connections to one address. Each carries one request at a time.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use http::Request;
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::body::{Carrier, Download, Upload};
use super::dial::{Dialer, Protocol};
use super::fault::{Fault, Outcome, Stage};
use super::spare::Spare;
use crate::net::BUFFER_BYTES;

/// The unused connections. The last one in is the first out, so that a surplus expires.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "a connection moves in and out with each request")]
pub(super) struct Pool(Mutex<Vec<Box<Connection>>>);

pub(super) struct Connection {
    sender: SendRequest<Upload>,
    task: AbortHandle,
    /// That of the DNS records that it was made from.
    revision: u64,
    is_reused: bool,
    idle_rounds: u32,
    spare: Spare,
}

impl Connection {
    pub(super) async fn open(dialer: &Dialer) -> io::Result<Box<Self>> {
        let stream = TokioIo::new(dialer.dial(Protocol::Http1).await?);
        let handshake = Builder::new().max_buf_size(BUFFER_BYTES).handshake(stream);
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        let task = tokio::spawn(driver.with_upgrades()).abort_handle();
        let (revision, spare) = (dialer.revision(), Spare::default());
        Ok(Box::new(Self { sender, task, revision, is_reused: false, idle_rounds: 0, spare }))
    }

    #[cold]
    fn fault(self, mut error: TrySendError<Request<Upload>>) -> Box<Fault> {
        let unsent = error.take_message();
        let stage = if unsent.is_some() { Stage::Unsent } else { Stage::Sent };
        let mut fault = Fault::new(stage, error.into_error(), unsent);
        if stage == Stage::Sent && fault.is_hang_up() {
            fault.request = self.spare.into_request();
        }
        fault
    }
}

impl Pool {
    #[inline]
    pub(super) fn take(&self) -> Option<Box<Connection>> {
        let mut idle = self.0.lock();
        std::iter::from_fn(|| idle.pop()).find(|connection| connection.sender.is_ready())
    }

    #[inline]
    fn put(&self, mut connection: Box<Connection>) {
        connection.is_reused = true;
        connection.idle_rounds = 0;
        self.0.lock().push(connection);
    }

    /// Closes the connections that have been unused for `most_rounds` calls, or lead to former addresses.
    pub(super) fn expire(&self, most_rounds: u32, revision: u64) {
        self.0.lock().retain_mut(|connection| {
            connection.idle_rounds += 1;
            connection.idle_rounds < most_rounds && connection.revision == revision
        });
    }

    /// Not an `async fn`, whose state would keep room for the request long after it has gone.
    #[inline]
    pub(super) fn send(
        self: &Arc<Self>,
        mut connection: Box<Connection>,
        request: Request<Upload>,
    ) -> impl Future<Output = Outcome> + Send {
        if connection.is_reused {
            connection.spare.keep(&request);
        }
        connection.sender.try_send_request(request).map(move |answer| match answer {
            Ok(response) => Ok(response.map(|incoming| self.download(connection, incoming))),
            Err(error) => Err(connection.fault(error)),
        })
    }

    #[inline]
    fn download(self: &Arc<Self>, mut connection: Box<Connection>, incoming: Incoming) -> Download {
        connection.spare.clear();
        if connection.sender.is_ready() {
            self.put(connection);
            return Download::new(incoming, Carrier::Done);
        }
        let (pool, has_ended) = (Arc::clone(self), incoming.is_end_stream());
        Download::new(incoming, Carrier::Http1(Lease { pool, connection: Some(connection), has_ended }))
    }
}

/// A connection whose response is still coming.
pub(super) struct Lease {
    pool: Arc<Pool>,
    connection: Option<Box<Connection>>,
    pub(super) has_ended: bool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.connection.take() {
            Some(connection) if connection.sender.is_ready() => self.pool.put(connection),
            // The upstream learns at once that nobody listens, even while it is silent.
            Some(connection) if !self.has_ended => connection.task.abort(),
            _ => {}
        }
    }
}
