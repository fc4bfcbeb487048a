//! Sockets, TLS and timeouts, for both sides of the gateway.

mod socket;
mod stall;
mod stream;
pub(crate) mod tls;

use std::io;
use std::time::Duration;

pub(crate) use socket::{Direction, Pace, Socket};
use socket2::TcpKeepalive;
pub(crate) use stall::Stall;
pub(crate) use stream::Stream;

/// The most that one connection buffers in each direction. It bounds what a slow reader costs.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// Notices a peer that vanished during a long silence, and keeps a NAT from forgetting the connection.
pub(crate) const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(5));

/// Whether this process or the whole system has run out of file descriptors.
pub(crate) fn is_out_of_files(error: &io::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}
