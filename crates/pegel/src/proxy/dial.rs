//! Opens connections to one address of an upstream, and keeps its DNS records fresh.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use pegel_core::policy::{Upstream, UpstreamUrl};
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use crate::net::{Direction, KEEPALIVE, Pace, Socket, Stall, Stream, is_out_of_files, tls};

/// The system's resolver does not tell a record's lifetime.
const RECORD_LIFETIME: Duration = Duration::from_secs(10);
/// An upstream that is down may have moved, so its name is looked up again sooner.
const LIFETIME_WHILE_DOWN: Duration = Duration::from_secs(1);
/// How many of a name's addresses one request waits for.
const MOST_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http1,
    Http2,
}

/// Counts the open connections to upstreams, so that a drain can wait for requests whose client has left.
#[derive(Clone, Default)]
pub(crate) struct OpenSockets(Arc<AtomicUsize>);

impl OpenSockets {
    pub(crate) fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// Fails a connection on which nothing moves in either direction. HTTP/2 times its streams instead.
pub(super) struct Silence {
    stall: Option<Stall>,
    sockets: OpenSockets,
}

impl Silence {
    fn new(stall: Option<Stall>, sockets: &OpenSockets) -> Self {
        sockets.0.fetch_add(1, Relaxed);
        Self { stall, sockets: sockets.clone() }
    }
}

impl Drop for Silence {
    fn drop(&mut self) {
        self.sockets.0.fetch_sub(1, Relaxed);
    }
}

impl Pace for Silence {
    const MAY_ANSWER_EARLY: bool = true;

    #[inline]
    fn moved(&mut self, _: Direction, _: usize) {
        if let Some(stall) = &mut self.stall {
            stall.progress();
        }
    }

    #[inline]
    fn poll_stalled(&mut self, _: Direction, context: &mut Context<'_>) -> Poll<()> {
        self.stall.as_mut().map_or(Poll::Pending, |stall| stall.poll_expired(context))
    }
}

pub(super) struct Dialer {
    url: UpstreamUrl,
    tls: Option<Tls>,
    pub(super) connect_timeout: Duration,
    pub(super) read_timeout: Duration,
    records: Mutex<Records>,
    /// Held during a lookup, so that a burst of requests makes only one.
    lookup: tokio::sync::Mutex<()>,
    sockets: OpenSockets,
}

struct Tls {
    name: ServerName<'static>,
    http1: TlsConnector,
    http2: TlsConnector,
}

#[derive(Default)]
struct Records {
    /// In the order in which to try them. They take turns, except for the last `failed` ones.
    addresses: Vec<SocketAddr>,
    failed: usize,
    looked_up_at: Option<Instant>,
    /// Counts the changes to the set of addresses.
    revision: u64,
}

impl Dialer {
    pub(super) fn new(url: &UpstreamUrl, upstream: &Upstream, sockets: &OpenSockets) -> anyhow::Result<Self> {
        let tls = url.is_https().then(|| {
            anyhow::Ok(Tls {
                name: url.host().to_owned().try_into()?,
                http1: tls::connector(upstream.ca.as_deref(), tls::HTTP1)?,
                http2: tls::connector(upstream.ca.as_deref(), tls::HTTP2)?,
            })
        });
        Ok(Self {
            url: url.clone(),
            tls: tls.transpose()?,
            connect_timeout: upstream.connect_timeout.into(),
            read_timeout: upstream.read_timeout.into(),
            records: Mutex::default(),
            lookup: tokio::sync::Mutex::default(),
            sockets: sockets.clone(),
        })
    }

    /// Changes whenever the name leads to other addresses than before.
    pub(super) fn revision(&self) -> u64 {
        self.records.lock().revision
    }

    pub(super) async fn dial(&self, protocol: Protocol) -> io::Result<Stream<Silence>> {
        if self.records.lock().addresses.is_empty() {
            timeout(self.connect_timeout, self.look_up()).await??;
        }
        let mut failure = io::Error::other("the name has no address");
        let addresses = self.records.lock().take_turn();
        for address in addresses {
            match timeout(self.connect_timeout, self.connect(address, protocol)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) if is_out_of_files(&error) => return Err(error),
                Ok(Err(error)) => failure = error,
                Err(elapsed) => failure = elapsed.into(),
            }
            self.records.lock().set_aside(address);
        }
        Err(failure)
    }

    async fn connect(&self, address: SocketAddr, protocol: Protocol) -> io::Result<Stream<Silence>> {
        let stall = (protocol == Protocol::Http1).then(|| Stall::new(self.read_timeout));
        let silence = Silence::new(stall, &self.sockets);
        let tcp = TcpStream::connect(address).await?;
        SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
        let socket = Socket::new(tcp, silence)?;
        let Some(tls) = &self.tls else { return Ok(Stream::Plain(socket)) };
        let connector = if protocol == Protocol::Http2 { &tls.http2 } else { &tls.http1 };
        Ok(Stream::Tls(Box::new(connector.connect(tls.name.clone(), socket).await?.into())))
    }

    /// Looks the name up again if that is due, and tries the addresses that have failed.
    pub(super) async fn refresh(&self) {
        let is_down = self.records.lock().sound() == 0;
        let lifetime = if is_down { LIFETIME_WHILE_DOWN } else { RECORD_LIFETIME };
        if self.records.lock().looked_up_at.is_some_and(|then| then.elapsed() < lifetime) {
            return;
        }
        if let Err(error) = self.look_up().await {
            tracing::debug!(host = self.url.host(), %error, "an upstream's name could not be looked up");
        }
        let failed = self.records.lock().failed().to_vec();
        for address in failed {
            if let Ok(Ok(_)) = timeout(self.connect_timeout, TcpStream::connect(address)).await {
                self.records.lock().restore(address);
            }
        }
    }

    /// If it fails, the known addresses stay in use.
    async fn look_up(&self) -> io::Result<()> {
        let asked_at = Instant::now();
        let _alone = self.lookup.lock().await;
        if self.records.lock().looked_up_at.is_some_and(|then| then > asked_at) {
            return Ok(());
        }
        let found = match self.url.host().parse::<IpAddr>() {
            Ok(ip) => Ok(vec![(ip, self.url.port()).into()]),
            Err(_) => tokio::net::lookup_host((self.url.host(), self.url.port())).await.map(Vec::from_iter),
        };
        let mut records = self.records.lock();
        records.looked_up_at = Some(Instant::now());
        records.replace(found?);
        Ok(())
    }
}

impl Records {
    fn sound(&self) -> usize {
        self.addresses.len() - self.failed
    }

    fn failed(&self) -> &[SocketAddr] {
        &self.addresses[self.sound()..]
    }

    fn take_turn(&mut self) -> Vec<SocketAddr> {
        let order = self.addresses.iter().take(MOST_ATTEMPTS).copied().collect();
        let sound = self.sound();
        if sound > 1 {
            self.addresses[..sound].rotate_left(1);
        }
        order
    }

    fn set_aside(&mut self, address: SocketAddr) {
        if let Some(place) = self.addresses.iter().position(|known| *known == address) {
            self.failed += usize::from(place < self.sound());
            self.addresses[place..].rotate_left(1);
        }
    }

    fn restore(&mut self, address: SocketAddr) {
        if let Some(place) = self.failed().iter().position(|known| *known == address) {
            let sound = self.sound();
            self.addresses.swap(sound, sound + place);
            self.failed -= 1;
        }
    }

    fn replace(&mut self, found: Vec<SocketAddr>) {
        let is_same =
            found.len() == self.addresses.len() && found.iter().all(|it| self.addresses.contains(it));
        if !is_same {
            self.revision += u64::from(!self.addresses.is_empty());
            self.addresses = found;
            self.failed = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn first_choices(records: &mut Records) -> [u16; 4] {
        std::array::from_fn(|_| records.take_turn()[0].port())
    }

    #[test]
    fn addresses_take_turns_unless_they_have_failed() {
        let mut records = Records::default();
        records.replace(vec![at(1), at(2), at(3)]);
        records.set_aside(at(1));
        records.set_aside(at(1));
        assert_eq!(first_choices(&mut records), [2, 3, 2, 3]);
        records.restore(at(1));
        assert_eq!(first_choices(&mut records), [2, 3, 1, 2]);
    }

    #[test]
    fn only_another_set_of_addresses_is_a_change() {
        let mut records = Records::default();
        records.replace(vec![at(1), at(2)]);
        records.set_aside(at(1));
        records.replace(vec![at(1), at(2)]);
        assert_eq!((records.revision, records.failed()), (0, &[at(1)][..]));
        records.replace(vec![at(3)]);
        assert_eq!((records.revision, first_choices(&mut records)), (1, [3; 4]));
    }
}
