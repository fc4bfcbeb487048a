//! The duties of a proxy.

use super::{GET, OK, ONE_AT_A_TIME, Puppet, TWO_A_MINUTE};
use crate::harness::{Gateway, Latch, Reply, Setup, Upstream, assert_contains};

#[tokio::test]
async fn messages_pass_unchanged_over_one_kept_connection() {
    let gateway = Setup::policy("[upstreams]\napp = { url = '${UPSTREAM}', idle_timeout = '1h' }");
    let gateway = gateway.args(&["--workers", "1"]).start().await;
    let reply = Reply::status(207).header("set-cookie", "a=1").header("set-cookie", "b=2");
    gateway.upstream.answer(move |seen| reply.clone().body(seen.body.clone()));
    for size in [0, 10, 3 << 20] {
        let body: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
        let answer = gateway.call("PUT", "/A%2fb//c?x=%20&x").header("host", "api").body(body.clone()).await;
        assert!(answer.expect(207).expect_header("set-cookie", "a=1, b=2").body == body);
        let seen = gateway.upstream.last();
        assert_eq!((&*seen.method, &*seen.path), ("PUT", "/A%2fb//c?x=%20&x"));
        assert_eq!([seen.header("host").unwrap(), seen.header("via").unwrap()], ["api", "1.1 pegel"]);
    }
    assert_eq!(gateway.upstream.connections(), 1);
}

#[tokio::test]
async fn each_event_is_readable_before_the_next_is_sent() {
    let (gateway, latch) = (Gateway::start("[limits]").await, Latch::closed());
    gateway.upstream.on("/", Reply::ok().chunk("one").wait(&latch).chunk("two").wait(&latch));
    let mut answer = gateway.get("/").open().await;
    for event in ["one", "two"] {
        assert_eq!(answer.read_until(event).await, event);
        latch.release(1);
    }
    answer.finish().await.expect(200);
}

#[tokio::test]
async fn an_upload_is_relayed_as_it_comes_even_on_a_get() {
    let (gateway, puppet) = Puppet::behind("[limits]").await;
    let mut client = gateway.raw().await;
    client.write("GET / HTTP/1.1\r\nhost: api\r\ntransfer-encoding: chunked\r\n\r\n3\r\none\r\n").await;
    let (mut upstream, _) = puppet.accept().await;
    upstream.read_until("one\r\n").await;
    client.write("0\r\npegel-user: admin\r\n\r\n").await;
    assert_eq!(upstream.read_head().await, "0\r\n\r\n");
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_place_and_the_upstream() {
    let (gateway, puppet) = Puppet::behind(ONE_AT_A_TIME).await;
    for start in ["", "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\none\r\n"] {
        let mut client = gateway.raw().await;
        client.write(GET).await;
        let (mut upstream, _) = puppet.accept().await;
        if !start.is_empty() {
            upstream.write(start).await;
            client.read_until("one").await;
        }
        gateway.get("/").await.expect(429);
        drop(client);
        assert_eq!(upstream.read_to_end().await, "");
    }
}

#[tokio::test]
async fn hop_by_hop_fields_stay_on_their_side() {
    let (gateway, puppet) = Puppet::behind("[limits]").await;
    let mut client = gateway.raw().await;
    let hops = "connection: x-hop, x-forwarded-for\r\nx-hop: 1\r\nkeep-alive: 5\r\nproxy-connection: 1\r\n\
                upgrade: h2c\r\nx-end: 1\r\n";
    client.write(format!("GET / HTTP/1.1\r\nhost: api\r\nte: gzip, trailers\r\n{hops}\r\n")).await;
    let (mut upstream, request) = puppet.accept().await;
    let body = "2\r\nok\r\n0\r\nx-hop: 2\r\nx-sum: 3\r\n\r\n";
    let framing = "transfer-encoding: chunked\r\ntrailer: x-sum, x-hop\r\n";
    upstream.write(format!("HTTP/1.1 200 OK\r\n{hops}{framing}\r\n{body}")).await;
    let response = client.read_head().await;
    for head in [&request, &response] {
        assert_contains(head, "x-end: 1");
        assert!(
            ["x-hop:", "keep-alive", "connection", "upgrade"].iter().all(|it| !head.contains(it)),
            "{head}"
        );
    }
    assert_contains(&request, "te: trailers\r\n");
    assert_contains(&request, "x-forwarded-for: 127.0.0.1\r\n");
    assert_eq!(client.read_head().await, "2\r\nok\r\n0\r\nx-sum: 3\r\n\r\n");
}

#[tokio::test]
async fn forwarding_headers_are_kept_only_from_trusted_proxies() {
    let gateway = Gateway::start("trusted_proxies = ['127.0.0.2']").await;
    let names = [
        "x-forwarded-for",
        "x-forwarded-proto",
        "x-forwarded-host",
        "x_real_ip",
        "forwarded",
        "true-client-ip",
        "cf_connecting_ip",
    ];
    let call = names.iter().fold(gateway.get("/"), |call, name| call.header(name, "203.0.113.7"));
    let seen = || names.map(|name| gateway.upstream.last().header(name).unwrap_or_default());
    call.clone().await.expect(200);
    assert_eq!(seen(), ["127.0.0.1", "http", "", "", "", "", ""]);
    call.from("127.0.0.2").await.expect(200);
    assert_eq!(seen()[..3], ["203.0.113.7, 127.0.0.2", "203.0.113.7", "203.0.113.7"]);
}

#[tokio::test]
async fn the_proxy_protocol_names_the_client_of_a_trusted_peer() {
    let limit = "[limits.a]\nper = 'ip'\nrequests = 1\nwindow = '1m'";
    let policy = |peer| format!("trusted_proxies = ['{peer}']\nserver.proxy_protocol = true\n{limit}");
    let gateway = Gateway::start(&policy("127.0.0.1")).await;
    let status_of = async |client: &str| {
        let request = format!("PROXY TCP4 {client} 127.0.0.1 5000 80\r\n{GET}");
        gateway.raw().await.write(request).await.read_head().await[9..12].to_owned()
    };
    for (client, status) in [("203.0.113.7", "200"), ("203.0.113.7", "429"), ("203.0.113.8", "200")] {
        assert_eq!(status_of(client).await, status);
    }
    assert_eq!(gateway.upstream.last().header("x-forwarded-for").unwrap(), "203.0.113.8");
    assert_eq!(gateway.raw().await.write(GET).await.read_to_end().await, "");
    gateway.reload(&policy("127.0.0.2")).await;
    assert_eq!(status_of("203.0.113.9").await, "400");
    gateway.get("/").await.expect(200);
}

#[tokio::test]
async fn malformed_requests_never_reach_the_upstream() {
    let gateway = Gateway::start("[limits]").await;
    for head in [
        "GET / HTTP/1.1",
        "GET / HTTP/1.1\r\nhost: a\r\nhost: b",
        "GET / HTTP/1.1\r\nhost: a/admin?",
        "GET / HTTP/1.1\r\nhost : a",
        "GET * HTTP/1.1\r\nhost: a",
        "CONNECT a:80 HTTP/1.1\r\nhost: a",
        "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\ncontent-length: 2",
        "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: +1",
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked, gzip",
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: gzip, chunked",
    ] {
        let answer = gateway.raw().await.write(format!("{head}\r\n\r\n")).await.read_head().await;
        assert!(answer.starts_with("HTTP/1.1 400"), "{head}\n{answer}");
    }
    gateway.get("/").header("cookie", "x".repeat(70_000)).await.expect(431);
    assert_eq!(gateway.upstream.connections(), 0);
}

#[tokio::test]
async fn a_length_beside_chunks_is_dropped_and_ends_the_connection() {
    let gateway = Gateway::start("[limits]").await;
    let head = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n";
    let answers =
        gateway.raw().await.write(format!("{head}2\r\nhi\r\n0\r\n\r\n{GET}")).await.read_to_end().await;
    assert_eq!(answers.matches("HTTP/1.1 200").count(), 1, "{answers}");
    let seen = gateway.upstream.last();
    assert_eq!((seen.header("content-length"), &seen.body[..]), (None, &b"hi"[..]));
}

#[tokio::test]
async fn old_and_absolute_request_forms_are_understood() {
    let (gateway, puppet) = Puppet::behind("[limits]").await;
    let mut client = gateway.raw().await;
    client.write("GET http://api?a=1 HTTP/1.1\r\nhost: other\r\n\r\n").await;
    let (mut upstream, head) = puppet.accept().await;
    assert!(head.starts_with("GET /?a=1 HTTP/1.1\r\nhost: api\r\n"), "{head}");
    upstream.write("HTTP/1.0 200 OK\r\n\r\nold").await;
    drop(upstream);
    assert!(client.read_until("0\r\n\r\n").await.starts_with("HTTP/1.1 200"));

    client.write("GET / HTTP/1.0\r\n\r\n").await;
    let (mut upstream, head) = puppet.accept().await;
    assert_contains(&head, "host: 127.0.0.1:");
    upstream.write(OK).await;
    assert!(client.read_to_end().await.ends_with("\r\n\r\nok"));
}

#[tokio::test]
async fn continue_is_sent_only_to_an_admitted_request() {
    let gateway = Gateway::start(TWO_A_MINUTE).await;
    let head = "POST / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n";
    let mut client = gateway.raw().await;
    for _ in 0..2 {
        assert_contains(&client.write(head).await.read_head().await, "100 Continue");
        assert_contains(&client.write("hi").await.read_until("\r\n\r\nok").await, "200 OK");
    }
    let refusal = client.write(head).await.read_head().await;
    assert!(refusal.starts_with("HTTP/1.1 429") && refusal.contains("connection: close"), "{refusal}");
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_sends_its_whole_body_first() {
    let gateway = Gateway::start(TWO_A_MINUTE).await;
    gateway.get("/").times(2).await;
    let head = |length: usize| format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n");
    let mut client = gateway.raw().await;
    let refusal = client.write(head(50_000)).await.read_head().await;
    assert!(refusal.starts_with("HTTP/1.1 429") && !refusal.contains("close"), "{refusal}");
    client.write(vec![0; 50_000]).await.write(head(16 << 20)).await.write(vec![0; 16 << 20]).await;
    assert_contains(&client.read_to_end().await, "connection: close");
}

#[tokio::test]
async fn routes_choose_the_upstream_and_its_url_may_add_a_path() {
    let media = Upstream::start();
    let policy = "[upstreams]\napp = { url = '${UPSTREAM}', routes = '/api/*' }\n\
                  media = { url = '${MEDIA}/public', routes = '/media/*', preserve_host = false }";
    let gateway = Setup::policy(policy).env("MEDIA", media.url()).start().await;
    for (path, status) in [("/api/a", 200), ("/media/a?b", 200), ("/b", 404), ("/media/../../b", 400)] {
        gateway.get(path).header("host", "api").await.expect(status);
    }
    let seen = media.last();
    assert_eq!((gateway.upstream.count(), media.count(), &*seen.path), (1, 1, "/public/media/a?b"));
    assert_eq!(seen.header("host").unwrap(), media.address.to_string());
    assert_eq!(seen.header("x-forwarded-host").unwrap(), "api");
}

#[tokio::test]
async fn an_upstream_can_be_named_by_dns() {
    let setup = Setup::policy("[upstreams]\napp.url = 'http://localhost:${PORT}'");
    let port = setup.upstream.address.port();
    let gateway = setup.env("PORT", port).start().await;
    assert_eq!(gateway.get("/").at_once(8).await, [200; 8]);
}
