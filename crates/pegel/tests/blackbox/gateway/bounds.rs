//! Clients that are slow, idle or many. Others are served meanwhile.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use super::{GET, OK, ONE_AT_A_TIME, Puppet};
use crate::harness::{Gateway, Latch, Raw, Reply, Setup, assert_contains, eventually, in_time};

const STALLED_UPLOAD: &str = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 100\r\n\r\nbegun";

/// Writes `piece` again and again, until the other side closes.
async fn keep_writing(raw: &mut Raw, piece: &[u8], pause: Duration) -> usize {
    let mut written = 0;
    while in_time("a write", raw.0.write_all(piece)).await.is_ok() {
        written += piece.len();
        tokio::time::sleep(pause).await;
    }
    written
}

#[tokio::test]
async fn a_head_must_arrive_in_time_however_it_drips() {
    let gateway = Gateway::start("[server]\nheader_timeout = '1s'\nidle_timeout = '1h'").await;
    let (mut silent, mut dripping, mut idle) =
        (gateway.raw().await, gateway.raw().await, gateway.raw().await);
    for client in [&mut idle, &mut dripping] {
        client.write(GET).await.read_until("\r\n\r\nok").await;
    }
    dripping.write("GET / HTTP/1.1\r\nx: ").await;
    in_time("the close", keep_writing(&mut dripping, b"x", Duration::from_millis(50))).await;
    assert_eq!(silent.read_to_end().await, "");
    assert_contains(&idle.write(GET).await.read_head().await, "200 OK");
}

#[tokio::test]
async fn an_idle_connection_is_closed_and_a_waiting_one_is_not() {
    let (gateway, latch) = (Gateway::start("server.idle_timeout = '300ms'").await, Latch::closed());
    gateway.upstream.on("/slow", Reply::ok().wait(&latch));
    let waiting = gateway.get("/slow").spawn();
    gateway.upstream.wait_for(1).await;
    assert!(gateway.raw().await.write(GET).await.read_to_end().await.ends_with("ok"));
    latch.open();
    waiting.await.unwrap().expect(200);
}

#[tokio::test]
async fn a_stalled_body_is_a_408_and_a_steady_one_passes() {
    let gateway = Gateway::start("server.body_timeout = '1s'").await;
    let (mut stalled, mut steady) = (gateway.raw().await, gateway.raw().await);
    stalled.write(STALLED_UPLOAD).await;
    steady.write(STALLED_UPLOAD).await;
    for _ in 0..95 {
        steady.write(".").await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_contains(&steady.read_head().await, "200 OK");
    let answer = stalled.read_to_end().await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("connection: close"), "{answer}");
}

#[tokio::test]
async fn a_client_that_never_reads_holds_the_upstream_back_and_is_dropped() {
    let (gateway, puppet) = Puppet::behind(&format!("server.send_timeout = '500ms'\n{ONE_AT_A_TIME}")).await;
    let mut client = gateway.raw().await;
    client.write(GET).await;
    let (mut upstream, _) = puppet.accept().await;
    upstream.write("HTTP/1.1 200 OK\r\ncontent-length: 999999999999\r\n\r\n").await;
    let written = keep_writing(&mut upstream, &vec![0; 1 << 20], Duration::ZERO).await;
    // What the kernel's socket buffers can take.
    assert!(written < 64 << 20, "{written}");
    let next = gateway.get("/").spawn();
    puppet.accept().await.0.write(OK).await;
    next.await.unwrap().expect(200);
}

#[tokio::test]
async fn a_full_gateway_makes_room_and_keeps_running_streams() {
    let policy = "[server]\nheader_timeout = '1h'\nidle_timeout = '1h'\nbody_timeout = '1h'\n";
    let capped = Setup::policy(&format!("{policy}max_connections = 30"));
    // The last one promises more connections than it has file descriptors for.
    let overpromised = Setup::policy(&format!("{policy}max_connections = 1000")).ulimit("-n 64");
    let cases =
        [(Setup::policy(policy).ulimit("-n 100"), "GET /"), (capped, STALLED_UPLOAD), (overpromised, "")];
    join_all(cases.map(async |(setup, start)| {
        let (gateway, latch) = (setup.start().await, Latch::closed());
        gateway.upstream.on("/stream", Reply::ok().chunk("a").wait(&latch).chunk("b"));
        let stream = gateway.get("/stream").open().await;
        let mut crowd = Vec::new();
        for _ in 0..if start == STALLED_UPLOAD { 40 } else { 80 } {
            crowd.push_mut(gateway.raw().await).write(start).await;
        }
        eventually("a caller to be served", async || gateway.get("/").await.status == 200).await;
        gateway.wait_for_log("no room").await;
        latch.open();
        assert_eq!(stream.finish().await.text(), "ab");
    }))
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_open_stream_takes_little_memory() {
    const STREAMS: u64 = 400;
    let gateway = Gateway::start("[limits.running]\nper = 'global'\nconcurrent = 1000").await;
    gateway.upstream.on("/", Reply::ok().chunk("a").wait(&Latch::closed()));
    let _warm = join_all((0..20).map(|_| gateway.get("/").open())).await;
    let before = gateway.memory_kib();
    let _streams = join_all((0..STREAMS).map(|_| gateway.get("/").open())).await;
    let each = gateway.memory_kib().saturating_sub(before) / STREAMS;
    assert!(each <= 64, "{each} KiB");
}
