//! Sockets, TLS and timeouts, for both sides of the gateway.

mod socket;
mod stall;
mod stream;
pub(crate) mod tls;

use std::io;

pub(crate) use socket::{Direction, Pace, Socket};
pub(crate) use stall::Stall;
pub(crate) use stream::Stream;

/// The most that one connection buffers in each direction. It bounds what a slow reader costs.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// Whether this process or the whole system has run out of file descriptors.
pub(crate) fn is_out_of_files(error: &io::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}
