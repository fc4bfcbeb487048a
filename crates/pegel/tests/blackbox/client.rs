//! Pegel's client against its gateway.

use std::time::Duration;

use pegel_client::{Pacer, WaitTooLong};

use crate::harness::Gateway;

#[tokio::test]
async fn a_wait_of_weeks_is_a_typed_error_at_once() {
    let gateway = Gateway::start("[limits.month]\nrequests = 1\nwindow = 'month'").await;
    gateway.get("/").await.expect(200);
    let plain = reqwest::Client::builder().no_proxy().build().unwrap();
    let client = reqwest_middleware::ClientBuilder::new(plain).with(Pacer::new()).build();

    let error = client.get(gateway.url("/")).send().await.unwrap_err();
    let limited = WaitTooLong::of(&error).unwrap();
    assert!(limited.wait > Duration::from_secs(29 * 86_400), "{:?}", limited.wait);
    assert_eq!(limited.response.as_ref().unwrap().status(), 429);
}
