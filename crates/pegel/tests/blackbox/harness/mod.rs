//! Runs the real program in a temporary folder, in front of a mock upstream, on a clock that stands still.
//!
//! ```text
//! #[tokio::test]
//! async fn the_third_request_waits() {
//!     let gateway = Gateway::start("[limits.a]\nrequests = 2\nwindow = '1m'").await;
//!     assert_eq!(gateway.get("/").times(2).await, [200, 200]);
//!     gateway.get("/").await.expect(429).expect_header("retry-after", 60);
//!     gateway.advance("1m");
//!     gateway.get("/").await.expect(200);
//!     assert_eq!(gateway.upstream.count(), 3);
//! }
//! ```
//!
//! With `PEGEL_TEST_STORE` set to a store's URL, every test whose policy names no store runs on that one.
//! `{test}` in it becomes a name that no other test has, for use as a key prefix.

mod client;
mod gateway;
mod raw;
mod setup;
mod upstream;

use std::time::Duration;

pub use client::{Answer, Call, count};
pub use gateway::Gateway;
pub use raw::Raw;
pub use serde_json::{Value, json};
pub use setup::{ADMIN_TOKEN, Output, SESSION_SECRET, START, START_UNIX, Setup, repository};
pub use upstream::{Latch, Reply, Seen, Upstream};

/// How long anything may take before its test fails. Generous, as the machine may be busy.
const PATIENCE: Duration = Duration::from_secs(40);

/// Awaits `future`, and fails the test if that takes too long.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Waits until `is_met`: `eventually("a free place", async || gateway.get("/").await.status == 200).await`.
pub async fn eventually(what: &str, mut is_met: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !is_met().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    in_time(what, poll).await;
}

/// A session token with these claims, signed with [`SESSION_SECRET`]. Without `exp` it lasts until 2100.
pub fn session(mut claims: Value) -> String {
    claims.as_object_mut().unwrap().entry("exp").or_insert(json!(4_102_444_800_u64));
    let key = jsonwebtoken::EncodingKey::from_secret(SESSION_SECRET.as_bytes()).unwrap();
    jsonwebtoken::encode(&jsonwebtoken::Header::default(), &claims, &key).unwrap()
}

/// Fails, showing all of `text`, unless `part` is in it.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// All lines of a header, joined as one.
fn header_text(headers: &http::HeaderMap, name: &str) -> Option<String> {
    let lines: Vec<_> =
        headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    (!lines.is_empty()).then(|| lines.join(", "))
}

#[track_caller]
fn parse_json(bytes: &[u8]) -> Value {
    match serde_json::from_slice(bytes) {
        Ok(value) => value,
        Err(error) => panic!("{error} in: {}", String::from_utf8_lossy(bytes)),
    }
}
