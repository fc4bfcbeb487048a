use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use http::Method;
use parking_lot::Mutex;
use pegel_client::{Pacer, WaitTooLong};
use reqwest_middleware::ClientWithMiddleware;
use tokio::time::Instant;

use crate::mock::{URL, client, reply};

/// The time and the idempotency key of each attempt.
type Attempts = Arc<Mutex<Vec<(Duration, Option<String>)>>>;

fn always(status: u16, headers: &'static [(&str, &str)]) -> (ClientWithMiddleware, Attempts) {
    let attempts = Attempts::default();
    let seen = Arc::clone(&attempts);
    let (client, _) = client(Pacer::new(), Duration::ZERO, move |request, now| {
        let key = request.headers().get("idempotency-key").map(|key| key.to_str().unwrap().to_owned());
        seen.lock().push((now, key));
        reply(
            status,
            &headers.iter().map(|(name, value)| (*name, value as &dyn ToString)).collect::<Vec<_>>(),
        )
    });
    (client, attempts)
}

#[tokio::test(start_paused = true)]
async fn status_and_hint_decide_what_is_retried() {
    const NONE: &[(&str, &str)] = &[];
    const WAIT: &[(&str, &str)] = &[("retry-after", "1")];
    const YES: &[(&str, &str)] = &[("x-should-retry", "true"), ("retry-after", "1")];
    const NO: &[(&str, &str)] = &[("x-should-retry", "false"), ("retry-after", "1")];
    let retried = [(429, NONE), (503, NONE), (529, NONE), (409, WAIT), (500, YES)];
    let final_at_once = [
        (200, YES),
        (400, YES),
        (401, YES),
        (403, YES),
        (422, YES),
        (500, NONE),
        (409, NONE),
        (409, NO),
        (429, NO),
    ];
    for (cases, expected) in [(&retried[..], 4), (&final_at_once[..], 1)] {
        for &(status, headers) in cases {
            let (client, attempts) = always(status, headers);
            assert_eq!(client.post(URL).send().await.unwrap().status(), status);
            assert_eq!(attempts.lock().len(), expected, "{status} {headers:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pauses_follow_the_server_or_else_double_with_jitter() {
    for (headers, bounds) in [
        (&[("retry-after", "7")][..], [7000..=7005, 7000..=7005, 7000..=7005]),
        (&[], [250..=505, 500..=1005, 1000..=2005]),
    ] {
        let (client, attempts) = always(429, headers);
        client.get(URL).send().await.unwrap();
        let attempts = attempts.lock();
        for (index, bounds) in bounds.iter().enumerate() {
            let pause = attempts[index + 1].0 - attempts[index].0;
            assert!(bounds.contains(&pause.as_millis()), "{headers:?}: {pause:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_sixteen_day_wait_is_a_typed_error_at_once() {
    const WAIT: Duration = Duration::from_secs(1_382_400);
    for headers in
        [&[("retry-after", "1382400")][..], &[("retry-after", "1382400"), ("x-should-retry", "false")]]
    {
        let (client, attempts) = always(429, headers);
        let (start, earliest_reset) = (Instant::now(), UNIX_EPOCH + UNIX_EPOCH.elapsed().unwrap() + WAIT);
        let error = client.get(URL).send().await.unwrap_err();
        let limited = WaitTooLong::of(&error).unwrap();
        assert_eq!(limited.wait, WAIT);
        assert!(limited.resets_at.duration_since(earliest_reset).unwrap() < Duration::from_secs(60));
        assert_eq!(limited.response.as_ref().unwrap().status(), 429);
        assert!(error.to_string().contains("try again in 1382400 s"), "{error}");

        let next = client.get(URL).send().await.unwrap_err();
        assert!(WaitTooLong::of(&next).unwrap().response.is_none());
        assert_eq!(attempts.lock().len(), 1);
        assert!(start.elapsed() < Duration::from_millis(10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_changing_request_keeps_one_key_of_its_own() {
    let (client, attempts) = always(503, &[]);
    let keys_of = async |request: reqwest_middleware::RequestBuilder| {
        request.send().await.unwrap();
        let mut keys: Vec<_> = attempts.lock().drain(..).map(|(_, key)| key).collect();
        assert_eq!(keys.len(), 4);
        keys.dedup();
        keys
    };
    let mut seen = std::collections::HashSet::new();
    for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
        let keys = keys_of(client.request(method, URL).body("order")).await;
        assert!(keys.len() == 1 && seen.insert(keys[0].clone().unwrap()));
    }
    assert_eq!(keys_of(client.post(URL).header("idempotency-key", "mine")).await, [Some("mine".to_owned())]);
    assert_eq!(keys_of(client.get(URL)).await, [None]);
}

#[tokio::test(start_paused = true)]
async fn a_streaming_body_is_sent_once() {
    let (client, attempts) = always(503, &[]);
    let response = client.post(URL).body(reqwest::Body::wrap("stream".to_owned())).send().await.unwrap();
    assert_eq!((response.status().as_u16(), attempts.lock().len()), (503, 1));
}
