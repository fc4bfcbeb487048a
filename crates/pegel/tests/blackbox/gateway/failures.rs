//! Upstreams that are down, slow or broken.

use std::time::Duration;

use super::{OK, Puppet, TWO_A_MINUTE, closed_port};
use crate::harness::{Gateway, Latch, Raw, Reply, Setup, Upstream, assert_contains, eventually};

const KEEPING: &str = "[upstreams]\napp = { url = '${UPSTREAM}', idle_timeout = '1h' }\n";

/// Gives the upstream's end of a connection that has carried one request and is back in the pool.
async fn kept_connection(gateway: &Gateway, puppet: &Puppet) -> Raw {
    let first = gateway.get("/").spawn();
    let (mut upstream, _) = puppet.accept().await;
    upstream.write(OK).await;
    first.await.unwrap().expect(200);
    upstream
}

#[tokio::test]
async fn a_get_that_meets_a_closing_connection_is_sent_again_and_counted_once() {
    let (gateway, puppet) = Puppet::behind(&format!("{KEEPING}{TWO_A_MINUTE}")).await;
    let mut kept = kept_connection(&gateway, &puppet).await;
    let call = gateway.get("/a?b").header("x-twice", "1").header("x-twice", "").spawn();
    let first_try = kept.read_head().await;
    drop(kept);
    let (mut upstream, second_try) = puppet.accept().await;
    assert_eq!(first_try, second_try);
    upstream.write(OK).await;
    call.await.unwrap().expect(200).expect_header("x-ratelimit-remaining", 0);
}

#[tokio::test]
async fn a_get_is_sent_again_only_once_and_a_post_or_keyed_request_never() {
    for (method, header, tries) in [
        ("GET", "accept", 2),
        ("DELETE", "accept", 2),
        ("DELETE", "idempotency-key", 1),
        ("POST", "accept", 1),
    ] {
        let gateway = Setup::policy(KEEPING).args(&["--workers", "1"]).start().await;
        gateway.upstream.on("/fatal", Reply::ok().hang_up());
        gateway.get("/").await.expect(200);
        gateway.call(method, "/fatal").header(header, "x").await.expect(502);
        assert_eq!(gateway.upstream.count() - 1, tries, "{method}");
    }
}

#[tokio::test]
async fn an_unreachable_upstream_is_a_502_in_the_policys_style() {
    let port = closed_port();
    let url = format!("http://{}", port.local_addr().unwrap());
    let mut gateway = Setup::policy(TWO_A_MINUTE).args(&["--upstream", &url]).start().await;
    let answer = gateway.get("/").await;
    answer.expect(502).expect_header("content-type", "application/problem+json");
    assert!(!answer.text().contains("127.0.0.1"));
    gateway.stop().await;
    assert_contains(&gateway.wait_for_log("upstream failed").await.to_string(), "refused");
}

#[tokio::test]
async fn an_invalid_answer_is_a_502() {
    let (gateway, puppet) = Puppet::behind("[limits]").await;
    for answer in [
        "nonsense\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n",
    ] {
        let call = gateway.get("/").spawn();
        let (mut upstream, _) = puppet.accept().await;
        upstream.write(answer).await;
        call.await.unwrap().expect(502);
    }
}

#[tokio::test]
async fn an_answer_that_breaks_off_does_not_look_complete() {
    let gateway = Gateway::start("[limits]").await;
    gateway.upstream.on("/", Reply::ok().chunk("half").hang_up());
    assert!(gateway.get("/").try_send().await.is_err());
}

#[tokio::test]
async fn silence_times_out_but_a_long_stream_does_not() {
    let gateway = Gateway::start("[upstreams]\napp = { url = '${UPSTREAM}', read_timeout = '1s' }").await;
    let never = Latch::closed();
    let ticks = (0..40).fold(Reply::ok(), |reply, _| reply.chunk(".").sleep(Duration::from_millis(50)));
    gateway.upstream.on("/ticks", ticks);
    gateway.upstream.on("/mute", Reply::ok().wait(&never));
    gateway.upstream.on("/stalls", Reply::ok().chunk(".").wait(&never));
    let (ticks, mute, stalls) =
        tokio::join!(gateway.get("/ticks"), gateway.get("/mute"), gateway.get("/stalls").try_send());
    assert_eq!((ticks.body.len(), mute.status, stalls.is_err()), (40, 504, true));
    assert_eq!(gateway.upstream.count(), 3);
}

#[tokio::test]
async fn an_unused_connection_is_closed() {
    let (gateway, puppet) =
        Puppet::behind("[upstreams]\napp = { url = '${UPSTREAM}', idle_timeout = '500ms' }").await;
    assert_eq!(kept_connection(&gateway, &puppet).await.read_to_end().await, "");
}

#[tokio::test]
async fn addresses_take_turns_and_a_failed_one_is_set_aside_until_it_is_back() {
    let (port, second) = (closed_port(), Upstream::start());
    let policy = "[upstreams]\napp.url = ['http://${DOWN}', '${UPSTREAM}', '${SECOND}']";
    let setup = Setup::policy(policy).env("DOWN", port.local_addr().unwrap()).env("SECOND", second.url());
    let gateway = setup.args(&["--workers", "1"]).start().await;
    gateway.post("/").body("first").await.expect(200);
    assert_eq!(gateway.upstream.last().body, "first");
    assert_eq!(gateway.post("/").times(10).await, [200; 10]);
    assert_eq!((gateway.upstream.count(), second.count()), (6, 5));

    let back = port.listen(16).unwrap();
    tokio::spawn(async move {
        loop {
            let mut connection = Raw(back.accept().await.unwrap().0);
            if connection.0.peek(&mut [0]).await.unwrap() > 0 {
                connection.read_head().await;
                connection.write("HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").await;
            }
        }
    });
    eventually("the first address to get requests", async || gateway.get("/").await.status == 204).await;
}

#[tokio::test]
async fn attempts_that_never_reach_the_upstream_lock_nobody_out() {
    let port = closed_port();
    let url = format!("http://{}", port.local_addr().unwrap());
    let policy = "limits.login = { attempts = 2, window = '1m', success.routes = '/' }";
    let gateway = Setup::policy(policy).args(&["--upstream", &url]).start().await;
    assert_eq!(gateway.post("/").times(4).await, [502; 4]);
}

#[tokio::test]
async fn an_upstreams_early_answer_to_an_upload_is_relayed() {
    let (gateway, puppet) = Puppet::behind("[limits]").await;
    for _ in 0..10 {
        let call = gateway.post("/").body(vec![0; 3 << 20]).spawn();
        let (mut upstream, _) = puppet.accept().await;
        upstream.write("HTTP/1.1 413 Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await;
        drop(upstream);
        call.await.unwrap().expect(413);
    }
}
