//! An HTTP/1.1 client that sends exactly what a test wrote, and retries nothing.

use std::error::Error;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, join_all};
use http::header::{HOST, HeaderName};
use http::{HeaderMap, HeaderValue, Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;

use super::{Value, assert_contains, header_text, in_time, parse_json};

type Broken = Box<dyn Error + Send + Sync>;

/// A request. Awaiting it sends it on a new connection and reads the whole answer.
#[derive(Clone)]
#[must_use]
pub struct Call {
    server: SocketAddr,
    source: Option<IpAddr>,
    method: Method,
    path: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Call {
    pub fn new(server: SocketAddr, method: &str, path: &str) -> Self {
        let (method, path) = (method.parse().unwrap(), path.to_owned());
        Self { server, source: None, method, path, headers: HeaderMap::new(), body: Bytes::new() }
    }

    /// Adds a header line.
    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        let value = HeaderValue::try_from(value.to_string()).unwrap();
        self.headers.append(name.parse::<HeaderName>().unwrap(), value);
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("x-api-key", key)
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// Connects from another loopback address, such as `127.0.0.2`.
    pub fn from(self, source: &str) -> Self {
        Self { source: Some(source.parse().unwrap()), ..self }
    }

    /// Sends it, where the connection is allowed to fail.
    pub async fn try_send(self) -> Result<Answer, Broken> {
        self.connect().await?.start(self).await?.try_finish().await
    }

    /// Sends it in the background. Aborting the task is a client that leaves.
    pub fn spawn(self) -> JoinHandle<Answer> {
        tokio::spawn(self.into_future())
    }

    /// Sends it and reads only the answer's head. Dropping the result is a client that leaves.
    pub async fn open(self) -> OpenAnswer {
        let mut connection = self.connect().await.unwrap();
        let answer = connection.start(self).await.unwrap();
        OpenAnswer { _connection: Some(connection), ..answer }
    }

    /// Sends it that often, one after the other, and gives the statuses.
    pub async fn times(self, times: usize) -> Vec<u16> {
        let mut connection = self.connect().await.unwrap();
        let mut statuses = Vec::new();
        for _ in 0..times {
            statuses.push(connection.send(self.clone()).await.status);
        }
        statuses
    }

    /// Sends it on that many connections at once, and gives the statuses.
    pub async fn at_once(self, connections: usize) -> Vec<u16> {
        join_all((0..connections).map(|_| self.clone().times(1))).await.concat()
    }

    /// A connection to its server, for many requests.
    pub async fn connect(&self) -> Result<Connection, Broken> {
        let socket = if self.server.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if let Some(source) = self.source {
            socket.bind((source, 0).into())?;
        }
        let stream = in_time("a connection", socket.connect(self.server)).await?;
        stream.set_nodelay(true)?;
        let (sender, driver) = handshake(TokioIo::new(stream)).await?;
        Ok(Connection { sender, driver: tokio::spawn(driver) })
    }
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        self.try_send().map(Result::unwrap).boxed()
    }
}

/// A connection that is kept alive, and closed when dropped.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    driver: JoinHandle<hyper::Result<()>>,
}

impl Connection {
    /// Sends `call` and reads the whole answer. Connects again if the server closed after the last one.
    pub async fn send(&mut self, call: Call) -> Answer {
        if self.sender.ready().await.is_err() {
            *self = call.connect().await.unwrap();
        }
        self.start(call).await.unwrap().finish().await
    }

    async fn start(&mut self, call: Call) -> Result<OpenAnswer, Broken> {
        let mut request = Request::builder().method(call.method).uri(call.path).body(Full::new(call.body))?;
        *request.headers_mut() = call.headers;
        request.headers_mut().entry(HOST).or_insert(call.server.to_string().try_into()?);
        let (head, body) = in_time("an answer", self.sender.send_request(request)).await?.into_parts();
        let head = Answer { status: head.status.as_u16(), headers: head.headers, ..Answer::default() };
        Ok(OpenAnswer { head, body, _connection: None })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// An answer whose body is still coming.
pub struct OpenAnswer {
    /// The status and headers.
    pub head: Answer,
    body: Incoming,
    _connection: Option<Connection>,
}

impl OpenAnswer {
    /// Reads on until `part` has come, and gives what this call read.
    pub async fn read_until(&mut self, part: &str) -> String {
        let mut read = Vec::new();
        while !String::from_utf8_lossy(&read).contains(part) {
            let frame = in_time(part, self.body.frame()).await.expect("the body ended early").unwrap();
            read.extend(frame.into_data().unwrap());
        }
        String::from_utf8(read).unwrap()
    }

    /// Reads the rest of the body.
    pub async fn finish(self) -> Answer {
        self.try_finish().await.unwrap()
    }

    /// Reads the rest of a body that is allowed to break off.
    pub async fn try_finish(self) -> Result<Answer, Broken> {
        let body = in_time("the end of the body", self.body.collect()).await?;
        Ok(Answer {
            trailers: body.trailers().cloned().unwrap_or_default(),
            body: body.to_bytes(),
            ..self.head
        })
    }
}

/// A whole answer.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Answer {
    /// All lines of a header, joined by commas.
    pub fn header(&self, name: &str) -> Option<String> {
        header_text(&self.headers, name)
    }

    /// A header that must be a whole number.
    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        let number = self.header(name).and_then(|text| text.parse().ok());
        assert!(number.is_some(), "{name} is no number in {self:#?}");
        number.unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        parse_json(&self.body)
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> &Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn expect_header(&self, name: &str, value: impl Display) -> &Self {
        assert_eq!(self.header(name), Some(value.to_string()), "{name} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn expect_no_header(&self, name: &str) -> &Self {
        assert_eq!(self.header(name), None, "{name} in {self:#?}");
        self
    }

    /// Fails unless the body has `part`.
    #[track_caller]
    pub fn expect_text(&self, part: &str) -> &Self {
        assert_contains(&self.text(), part);
        self
    }
}

/// How many of `statuses` are `status`.
pub fn count(statuses: &[u16], status: u16) -> usize {
    statuses.iter().filter(|&&other| other == status).count()
}
