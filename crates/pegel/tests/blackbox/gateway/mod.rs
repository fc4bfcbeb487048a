//! The gateway as a proxy and as a process, apart from any particular limit.

mod bounds;
mod failures;
mod http2;
mod lifecycle;
mod provider;
mod relay;
mod tls;
mod websocket;

use tokio::net::{TcpListener, TcpSocket};

use crate::harness::{Gateway, Raw, Setup, in_time};

const GET: &str = "GET / HTTP/1.1\r\nhost: api\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
const TWO_A_MINUTE: &str = "[limits.minute]\nper = 'global'\nrequests = 2\nwindow = '1m'\n";
const ONE_AT_A_TIME: &str = "[limits.running]\nper = 'global'\nconcurrent = 1\n";

/// A port of the test's own that refuses connections until it is told to listen.
fn closed_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// An upstream whose every byte the test writes.
struct Puppet(TcpListener);

impl Puppet {
    fn listen() -> Self {
        Self(closed_port().listen(1024).unwrap())
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// A gateway with one worker, and so one pool. In `policy`, the puppet is `${UPSTREAM}`.
    async fn behind(policy: &str) -> (Gateway, Self) {
        let puppet = Self::listen();
        let setup = Setup::policy(policy).env("UPSTREAM", puppet.url());
        (setup.args(&["--workers", "1", "--upstream", &puppet.url()]).start().await, puppet)
    }

    /// Takes the next connection, and gives it with the head of its first request.
    async fn accept(&self) -> (Raw, String) {
        let mut connection = Raw(in_time("a connection", self.0.accept()).await.unwrap().0);
        let head = connection.read_head().await;
        (connection, head)
    }
}
