//! HAProxy's PROXY protocol, versions 1 and 2: a load balancer names the client before the first byte.

use std::net::IpAddr;

use tokio::io::AsyncReadExt;

use crate::net::{Pace, Socket};

const V1_START: &[u8] = b"PROXY ";
const V1_LONGEST: usize = 107;
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

#[derive(Debug, PartialEq, Eq)]
enum Header {
    Partial,
    Invalid,
    /// `client` is `None` where the load balancer speaks for itself, as in a health check.
    Whole {
        length: usize,
        client: Option<IpAddr>,
    },
}

/// Reads the header and gives the client's address, or `None` if there is no valid header.
pub(super) async fn read<P: Pace>(socket: &mut Socket<P>, peer: IpAddr) -> Option<IpAddr> {
    let mut bytes = Vec::with_capacity(512);
    loop {
        socket.read_buf(&mut bytes).await.ok().filter(|&length| length > 0)?;
        match parse(&bytes) {
            Header::Partial => {}
            Header::Invalid => {
                tracing::debug!(%peer, "a trusted proxy sent no valid PROXY protocol header");
                return None;
            }
            Header::Whole { length, client } => {
                socket.unread(&bytes[length..]);
                return Some(client.map_or(peer, |client| client.to_canonical()));
            }
        }
    }
}

fn parse(bytes: &[u8]) -> Header {
    let may_start = |start: &[u8]| bytes.starts_with(start) || start.starts_with(bytes);
    if may_start(V1_START) {
        match memchr::memmem::find(&bytes[..bytes.len().min(V1_LONGEST)], b"\r\n") {
            Some(end) => parse_line(&bytes[..end]).unwrap_or(Header::Invalid),
            None if bytes.len() < V1_LONGEST => Header::Partial,
            None => Header::Invalid,
        }
    } else if may_start(V2_START) {
        parse_binary(bytes)
    } else {
        Header::Invalid
    }
}

fn parse_line(line: &[u8]) -> Option<Header> {
    let words: Vec<&str> = str::from_utf8(line).ok()?.split(' ').collect();
    let client = match words[..] {
        [_, "UNKNOWN", ..] => None,
        [_, "TCP4" | "TCP6", client, _, _, _] => Some(client.parse().ok()?),
        _ => return None,
    };
    Some(Header::Whole { length: line.len() + 2, client })
}

fn parse_binary(bytes: &[u8]) -> Header {
    let Some((&[.., command, family, high, low], rest)) = bytes.split_first_chunk::<16>() else {
        return Header::Partial;
    };
    let Some(fields) = rest.get(..usize::from(u16::from_be_bytes([high, low]))) else {
        return Header::Partial;
    };
    let client = match (command, family >> 4, fields.len()) {
        (0x21, 1, 12..) => fields.first_chunk::<4>().map(|&octets| octets.into()),
        (0x21, 2, 36..) => fields.first_chunk::<16>().map(|&octets| octets.into()),
        (0x20, ..) | (0x21, 0 | 3, _) => None,
        _ => return Header::Invalid,
    };
    Header::Whole { length: 16 + fields.len(), client }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binary(command: u8, family: u8, fields: &[u8]) -> Vec<u8> {
        [V2_START, &[command, family], &(fields.len() as u16).to_be_bytes(), fields].concat()
    }

    #[test]
    fn headers_are_read_however_they_are_split() {
        let with_extension = [&[203, 0, 113, 7][..], &[0; 8], &[4, 0, 1, 0]].concat();
        for (header, client) in [
            (b"PROXY TCP4 203.0.113.7 10.0.0.1 5000 443\r\n".to_vec(), Some("203.0.113.7")),
            (b"PROXY TCP6 2001:db8::7 ::1 5000 443\r\n".to_vec(), Some("2001:db8::7")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (binary(0x21, 0x11, &with_extension), Some("203.0.113.7")),
            (binary(0x21, 0x21, &[1; 36]), Some("101:101:101:101:101:101:101:101")),
            (binary(0x20, 0x11, &[9; 12]), None),
        ] {
            for end in 0..header.len() {
                assert_eq!(parse(&header[..end]), Header::Partial);
            }
            let client = client.map(|text| text.parse().unwrap());
            let followed = [&header[..], b"GET / HTTP/1.1\r\n"].concat();
            assert_eq!(parse(&followed), Header::Whole { length: header.len(), client });
        }
    }

    #[test]
    fn anything_else_is_invalid() {
        for bytes in [
            b"GET".to_vec(),
            b"PROXY TCP4 nowhere 10.0.0.1 1 2\r\n".to_vec(),
            b"PROXY TCP4 203.0.113.7\r\n".to_vec(),
            [V1_START, &[b'x'; 200]].concat(),
            binary(0x21, 0x11, &[1; 4]),
            binary(0x31, 0x11, &[1; 12]),
        ] {
            assert_eq!(parse(&bytes), Header::Invalid, "{bytes:?}");
        }
    }
}
