//! A mock API that records what it gets and answers as a test tells it to.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::iter;
use http::header::HeaderName;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;

use super::{Value, eventually, header_text, parse_json};

type Script = Arc<dyn Fn(&Seen) -> Reply + Send + Sync>;

/// Answers `200 ok` until it is told otherwise. It lives as long as its test.
#[derive(Clone)]
pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    script: Script,
    seen: Vec<Seen>,
    connections: usize,
    /// Each answer holds a clone until it is complete or abandoned.
    running: Arc<()>,
}

impl Upstream {
    pub fn start() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let script = Arc::new(|_: &Seen| Reply::ok().body("ok"));
        let state = State { script, seen: Vec::new(), connections: 0, running: Arc::default() };
        let upstream = Self { address: listener.local_addr().unwrap(), state: Arc::new(Mutex::new(state)) };
        let server = upstream.clone();
        tokio::spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                _ = stream.set_nodelay(true);
                server.state.lock().connections += 1;
                let server = server.clone();
                let service = service_fn(move |request| server.clone().serve(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        upstream
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// From now on, `script` answers every request.
    pub fn answer(&self, script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) {
        self.state.lock().script = Arc::new(script);
    }

    /// From now on, paths that start with `prefix` get `reply`, and the others what they got before.
    pub fn on(&self, prefix: &str, reply: Reply) {
        let (prefix, earlier) = (prefix.to_owned(), Arc::clone(&self.state.lock().script));
        self.answer(move |seen| if seen.path.starts_with(&prefix) { reply.clone() } else { earlier(seen) });
    }

    /// The requests that have arrived whole, in order.
    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().seen.clone()
    }

    pub fn last(&self) -> Seen {
        self.state.lock().seen.last().expect("the upstream got no request").clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().seen.len()
    }

    /// Waits until `count` requests have arrived.
    pub async fn wait_for(&self, count: usize) {
        eventually(&format!("request {count} at the upstream"), async || self.count() >= count).await;
    }

    /// How many answers are neither complete nor abandoned.
    pub fn running(&self) -> usize {
        Arc::strong_count(&self.state.lock().running) - 1
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    async fn serve(
        self,
        request: Request<Incoming>,
    ) -> io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?;
        let seen = Seen {
            method: head.method.to_string(),
            path: head.uri.to_string(),
            headers: head.headers,
            body: body.to_bytes(),
        };
        let (script, running) = {
            let mut state = self.state.lock();
            state.seen.push(seen.clone());
            (Arc::clone(&state.script), Arc::clone(&state.running))
        };
        script(&seen).play(running).await
    }
}

/// A request as the upstream got it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    /// All lines of a header, joined by commas.
    pub fn header(&self, name: &str) -> Option<String> {
        header_text(&self.headers, name)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        parse_json(&self.body)
    }
}

/// An answer, played in the order in which it is written. The head goes out with the first chunk:
/// `Reply::ok().wait(&latch).chunk("a")` holds back the head, `Reply::ok().chunk("a").wait(&latch)` the end.
#[derive(Clone)]
#[must_use]
pub struct Reply {
    status: u16,
    headers: HeaderMap,
    steps: Vec<Step>,
    whole_body: Bytes,
}

#[derive(Clone)]
enum Step {
    Chunk(Bytes),
    Trailers(HeaderMap),
    Wait(Latch),
    Sleep(Duration),
    HangUp,
}

impl Reply {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status, headers: HeaderMap::new(), steps: Vec::new(), whole_body: Bytes::new() }
    }

    /// Adds a header line.
    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        let value = HeaderValue::try_from(value.to_string()).unwrap();
        self.headers.append(name.parse::<HeaderName>().unwrap(), value);
        self
    }

    /// A body with a `Content-Length`, instead of chunks.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { whole_body: body.into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// The next piece of a streamed body.
    pub fn chunk(self, chunk: impl Into<Bytes>) -> Self {
        self.then(Step::Chunk(chunk.into()))
    }

    /// Ends a streamed body with a trailer, if the request allows trailers.
    pub fn trailer(self, name: &'static str, value: &str) -> Self {
        let trailers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        self.header("trailer", name).then(Step::Trailers(trailers))
    }

    /// Waits for the test.
    pub fn wait(self, latch: &Latch) -> Self {
        self.then(Step::Wait(latch.clone()))
    }

    /// Waits in real time. Prefer [`Reply::wait`].
    pub fn sleep(self, duration: Duration) -> Self {
        self.then(Step::Sleep(duration))
    }

    /// Closes the connection.
    pub fn hang_up(self) -> Self {
        self.then(Step::HangUp)
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    async fn play(mut self, running: Arc<()>) -> io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>> {
        let first_chunk = self.steps.iter().position(|step| matches!(step, Step::Chunk(_)));
        let streamed = self.steps.split_off(first_chunk.unwrap_or(self.steps.len()));
        for step in self.steps {
            step.play().await.transpose()?;
        }
        let body = if streamed.is_empty() {
            Full::new(self.whole_body).map_err(io::Error::other).boxed_unsync()
        } else {
            let frames = iter(streamed).filter_map(move |step| {
                let _until_the_body_is_dropped = &running;
                step.play()
            });
            StreamBody::new(frames).boxed_unsync()
        };
        let mut response = Response::builder().status(self.status).body(body).unwrap();
        *response.headers_mut() = self.headers;
        Ok(response)
    }
}

impl Step {
    async fn play(self) -> Option<io::Result<Frame<Bytes>>> {
        // Lets the server write out the step before.
        tokio::task::yield_now().await;
        match self {
            Self::Chunk(chunk) => return Some(Ok(Frame::data(chunk))),
            Self::Trailers(trailers) => return Some(Ok(Frame::trailers(trailers))),
            Self::HangUp => return Some(Err(io::ErrorKind::ConnectionAborted.into())),
            Self::Wait(latch) => latch.pass().await,
            Self::Sleep(duration) => tokio::time::sleep(duration).await,
        }
        None
    }
}

/// Holds answers back until the test lets them go on.
#[derive(Clone)]
pub struct Latch(Arc<Semaphore>);

impl Latch {
    pub fn closed() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    /// Lets that many waits end, first come, first served.
    pub fn release(&self, waits: usize) {
        self.0.add_permits(waits);
    }

    /// Ends all waits, now and later.
    pub fn open(&self) {
        self.0.close();
    }

    async fn pass(&self) {
        if let Ok(permit) = self.0.acquire().await {
            permit.forget();
        }
    }
}
