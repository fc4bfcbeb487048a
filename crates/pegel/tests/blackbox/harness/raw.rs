//! A bare socket, for what no HTTP library would send.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::in_time;

/// One end of a connection. It also serves as a hand-driven upstream: `Raw(listener.accept().await?.0)`.
pub struct Raw(pub TcpStream);

impl Raw {
    pub async fn connect(server: SocketAddr) -> Self {
        let stream = in_time("a connection", TcpStream::connect(server)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        in_time("a write", self.0.write_all(bytes.as_ref())).await.unwrap();
        self
    }

    /// Reads up to the end of `mark`, and no further.
    pub async fn read_until(&mut self, mark: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(mark.as_bytes()) {
            match in_time(mark, self.0.read_u8()).await {
                Ok(byte) => read.push(byte),
                Err(error) => panic!("{error} before {mark:?}, after: {}", String::from_utf8_lossy(&read)),
            }
        }
        String::from_utf8_lossy_owned(read)
    }

    /// Reads the head of a request or an answer.
    pub async fn read_head(&mut self) -> String {
        self.read_until("\r\n\r\n").await
    }

    /// Reads until the other side closes or resets the connection.
    pub async fn read_to_end(&mut self) -> String {
        let mut read = Vec::new();
        _ = in_time("the connection to close", self.0.read_to_end(&mut read)).await;
        String::from_utf8_lossy_owned(read)
    }
}
