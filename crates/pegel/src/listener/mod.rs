//! Serves HTTP on the workers: accepting, TLS, HTTP/1.1 and HTTP/2, and the bounds on what a client may hold.

mod activity;
mod census;
mod connection;
mod proxy_protocol;
mod request_body;
mod response_body;

use std::future::Future;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
pub(crate) use census::Census;
use http::{HeaderValue, Request, Response};
use http_body::Body;
use pegel_core::policy::ListenAddress;
use pegel_tower::BoxError;
pub(crate) use request_body::{BodyError, ClientBody};
use socket2::{Domain, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use crate::gateway::{Live, Node};
use crate::net::{KEEPALIVE, is_out_of_files};
use activity::Seat;

/// The kernel lowers it to its own maximum.
const BACKLOG: i32 = 65_535;
/// How long accepting pauses when it cannot go on.
const PAUSE: Duration = Duration::from_millis(10);
/// How long the rest of a refused request is read and dropped, so that closing does not destroy the answer.
const LINGER: Duration = Duration::from_secs(5);

/// Answers the requests of one listener.
pub(crate) trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;

    /// The listener's certificate under the policy in force.
    fn tls(live: &Live) -> Option<&TlsAcceptor>;

    /// Whether a connection from `peer` starts with a PROXY protocol header.
    fn expects_proxy_header(_live: &Live, _peer: IpAddr) -> bool {
        false
    }

    fn handle(
        &self,
        request: Request<ClientBody>,
        client: &Client,
        live: &Arc<Live>,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// The other end of a connection.
pub(crate) struct Client {
    /// The peer, or the sender that its PROXY protocol header names.
    pub(crate) ip: IpAddr,
    /// The same as text.
    pub(crate) address: HeaderValue,
    pub(crate) is_tls: bool,
}

impl Client {
    fn new(ip: IpAddr, is_tls: bool) -> Self {
        let address = ip.to_string().try_into().expect("an IP address is plain ASCII");
        Self { ip, address, is_tls }
    }
}

/// A bound socket. Connections queue on it until it is served.
pub(crate) struct Listener {
    name: &'static str,
    socket: std::net::TcpListener,
    pub(crate) address: SocketAddr,
}

impl Listener {
    pub(crate) fn bind(name: &'static str, address: ListenAddress) -> anyhow::Result<Self> {
        let socket = bind(address.0).with_context(|| format!("the {name} listener cannot use {address}"))?;
        Ok(Self { name, address: socket.local_addr()?, socket })
    }

    /// Logs the address, and registers the socket with the current runtime.
    pub(crate) fn open(self) -> io::Result<TcpListener> {
        tracing::info!(listener = self.name, address = %self.address, "listening");
        TcpListener::from_std(self.socket)
    }

    /// Serves it on the workers until the task is aborted.
    pub(crate) fn serve(self, node: &Arc<Node>, handler: impl Handler) -> io::Result<JoinHandle<()>> {
        // The first worker accepts, so that with one worker no connection crosses threads.
        let _on_worker = node.workers[0].runtime.enter();
        Ok(tokio::spawn(accept(self.open()?, Arc::clone(node), Arc::new(handler))))
    }
}

fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Connections inherit these.
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    // Without this, the kernel queues megabytes for each client that does not read.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(2 * crate::net::BUFFER_BYTES as u32)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

async fn accept<H: Handler>(listener: TcpListener, node: Arc<Node>, handler: Arc<H>) {
    loop {
        match listener.accept().await {
            Ok((tcp, peer)) => {
                while node.is_full() {
                    node.census.ask_for_room();
                    tokio::time::sleep(PAUSE).await;
                }
                seat(tcp, peer.ip().to_canonical(), &node, Arc::clone(&handler));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if is_out_of_files(&error) {
                    node.census.ask_for_room();
                }
                tracing::debug!(%error, "a connection could not be accepted");
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

/// Gives a connection to the worker that has the fewest.
fn seat<H: Handler>(tcp: TcpStream, peer: IpAddr, node: &Node, handler: Arc<H>) {
    let here = &node.workers[0];
    let worker = node.workers.iter().min_by_key(|worker| worker.connections.load(Relaxed)).unwrap_or(here);
    let seat = Seat::new(&worker.connections, here.live().policy().server.send_timeout);
    node.census.enrol(&seat.activity);
    let _on_worker = worker.runtime.enter();
    let tcp = if Arc::ptr_eq(worker, here) { Ok(tcp) } else { tcp.into_std().and_then(TcpStream::from_std) };
    if let Ok(tcp) = tcp {
        tokio::spawn(connection::serve(tcp, peer, seat, Arc::clone(worker), handler));
    }
}
