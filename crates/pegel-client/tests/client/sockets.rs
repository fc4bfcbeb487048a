use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::Method;
use parking_lot::Mutex;
use pegel_client::Pacer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::job;
use crate::mock::builder;
use crate::model::{Algorithm, Dialect, Limit};

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn next_request(listener: &TcpListener) -> TcpStream {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    stream
}

/// The time is checked on the paused clock, in `pacing`: here it depends on the machine's load.
#[tokio::test(flavor = "multi_thread")]
async fn fifty_tasks_are_rarely_refused_by_a_real_server() {
    let (listener, url) = listen().await;
    let limit = Arc::new(Mutex::new(Limit::new(Algorithm::Fixed, 100, Duration::from_secs(1))));
    let start = Instant::now();
    let api =
        axum::Router::new().fallback(async move || limit.lock().answer(Dialect::Buckets, start.elapsed()));
    tokio::spawn(async { axum::serve(listener, api).await });
    let tally = Arc::new(job::Tally::default());
    let client = builder(Pacer::new()).with_arc(tally.clone()).build();
    job::run(300, move |_| client.get(&url)).await.unwrap();
    assert!(tally.percent_refused() < 2.0, "{}", tally.percent_refused());
}

#[tokio::test]
async fn after_a_network_error_a_change_is_resent_only_where_keys_are_honoured() {
    let (listener, url) = listen().await;
    let arrivals = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&arrivals);
    tokio::spawn(async move {
        loop {
            let _closed_unanswered = next_request(&listener).await;
            counter.fetch_add(1, Relaxed);
        }
    });
    let pacer = Pacer::new()
        .backoff(Duration::ZERO, Duration::ZERO)
        .honours_idempotency_keys(format!("{url}/orders").parse().unwrap())
        .honours_idempotency_keys("http://127.0.0.1:1/".parse().unwrap());
    let client = builder(pacer).build();
    for (method, path, expected) in [
        (Method::GET, "/mail", 4),
        (Method::POST, "/mail", 1),
        (Method::DELETE, "/mail", 1),
        (Method::POST, "/orders-export", 1),
        (Method::POST, "/orders", 4),
        (Method::PATCH, "/orders/7", 4),
    ] {
        assert!(
            client.request(method.clone(), format!("{url}{path}")).send().await.unwrap_err().is_request()
        );
        assert_eq!(arrivals.swap(0, Relaxed), expected, "{method} {path}");
    }
}

#[tokio::test]
async fn a_stream_holds_its_place_until_it_ends() {
    const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nratelimit: \"c\";r=0\r\n\
        ratelimit-policy: \"c\";q=1;qu=\"concurrent-requests\"\r\n\r\n2\r\nhi\r\n";
    let (listener, url) = listen().await;
    let client = builder(Pacer::new()).build();
    let first = tokio::spawn(client.get(&url).send());
    let mut stream = next_request(&listener).await;
    stream.write_all(HEAD).await.unwrap();
    let mut response = first.await.unwrap().unwrap();
    assert_eq!(response.url().as_str(), format!("{url}/"));
    assert_eq!(response.chunk().await.unwrap().unwrap(), "hi");

    tokio::spawn(client.get(&url).send());
    assert!(timeout(Duration::from_millis(1200), listener.accept()).await.is_err());
    stream.write_all(b"0\r\n\r\n").await.unwrap();
    assert_eq!(response.chunk().await.unwrap(), None);
    timeout(Duration::from_secs(30), next_request(&listener)).await.unwrap();
}
