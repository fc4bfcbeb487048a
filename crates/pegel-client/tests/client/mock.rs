//! An API in place of the network, for tests on paused time.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Extensions;
use parking_lot::Mutex;
use pegel_client::Pacer;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next, Result};
use tokio::time::{Instant, sleep};

use crate::job::Tally;

/// Nothing is sent there: the mock answers first.
pub const URL: &str = "http://127.0.0.1/items";

pub type Reply = http::Response<String>;

pub fn reply(status: u16, headers: &[(&str, &dyn ToString)]) -> Reply {
    let builder = http::Response::builder().status(status);
    let builder = headers
        .iter()
        .fold(builder, |builder, (name, value)| builder.header(*name, value.to_string().into_bytes()));
    builder.body("body".to_owned()).unwrap()
}

pub fn builder(pacer: Pacer) -> ClientBuilder {
    static CLIENT: LazyLock<reqwest::Client> =
        LazyLock::new(|| reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap());
    ClientBuilder::new(CLIENT.clone()).with(pacer)
}

/// A client whose requests `answer` decides, given the time since this call. The way there and the way
/// back each take a random time up to `latency`, so that answers overtake each other.
pub fn client(
    pacer: Pacer,
    latency: Duration,
    answer: impl FnMut(&Request, Duration) -> Reply + Send + 'static,
) -> (ClientWithMiddleware, Arc<Tally>) {
    let tally = Arc::new(Tally::default());
    let random = Mutex::new(fastrand::Rng::with_seed(latency.as_millis() as u64));
    let mock = Mock { answer: Mutex::new(answer), random, latency, start: Instant::now() };
    (builder(pacer).with_arc(tally.clone()).with(mock).build(), tally)
}

/// Added to a reply: the time that the API works before it sends the headers.
#[derive(Clone)]
pub struct Work(pub Duration);

struct Mock<F> {
    answer: Mutex<F>,
    random: Mutex<fastrand::Rng>,
    latency: Duration,
    start: Instant,
}

#[async_trait::async_trait]
impl<F: FnMut(&Request, Duration) -> Reply + Send + 'static> Middleware for Mock<F> {
    async fn handle(&self, request: Request, _: &mut Extensions, _: Next<'_>) -> Result<Response> {
        let travel = || self.latency.mul_f64(self.random.lock().f64());
        sleep(travel()).await;
        let reply = self.answer.lock()(&request, self.start.elapsed());
        sleep(travel() + reply.extensions().get().map_or(Duration::ZERO, |Work(time)| *time)).await;
        Ok(reply.into())
    }
}
