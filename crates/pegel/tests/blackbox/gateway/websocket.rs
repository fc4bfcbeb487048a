//! WebSocket tunnels. `tests/test_gateway.py` uses a real client and server.

use super::{OK, ONE_AT_A_TIME, Puppet};
use crate::harness::{Gateway, Raw, assert_contains, eventually};

const UPGRADE: &str = "connection: keep-alive, Upgrade\r\nupgrade: WebSocket\r\n";

/// Gives the client's and the upstream's end. Each side sends its first bytes with its head.
async fn tunnel(gateway: &Gateway, puppet: &Puppet) -> (Raw, Raw) {
    let mut client = gateway.raw().await;
    client.write(format!("GET /live HTTP/1.1\r\nhost: a\r\n{UPGRADE}\r\nearly")).await;
    let (mut upstream, request) = puppet.accept().await;
    upstream.write(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\nhello")).await;
    let response = client.read_head().await;
    for head in [request, response] {
        assert!(
            head.contains("connection: upgrade\r\n") && head.contains("upgrade: websocket\r\n"),
            "{head}"
        );
    }
    assert_eq!([client.read_until("hello").await, upstream.read_until("early").await], ["hello", "early"]);
    (client, upstream)
}

#[tokio::test]
async fn a_websocket_holds_its_place_until_it_closes() {
    let policy = "[server]\nheader_timeout = '1s'\nidle_timeout = '1ms'";
    let (gateway, puppet) = Puppet::behind(&format!("{policy}\n{ONE_AT_A_TIME}")).await;
    let (mut client, mut upstream) = tunnel(&gateway, &puppet).await;
    // By the time a silent connection is closed, both timeouts have passed.
    gateway.raw().await.read_to_end().await;
    gateway.get("/").await.expect(429);
    client.write("ping").await;
    upstream.read_until("ping").await;
    drop(client);
    assert_eq!(upstream.read_to_end().await, "");
    tokio::spawn(async move { _ = puppet.accept().await.0.write(OK).await });
    eventually("a free place", async || gateway.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_silent_websocket_is_closed() {
    let (gateway, puppet) =
        Puppet::behind("[upstreams]\napp = { url = '${UPSTREAM}', read_timeout = '1s' }").await;
    let (mut client, _upstream) = tunnel(&gateway, &puppet).await;
    assert_eq!(client.read_to_end().await, "");
}

#[tokio::test]
async fn a_declined_upgrade_opens_no_tunnel() {
    let gateway = Gateway::start(super::TWO_A_MINUTE).await;
    let mut client = gateway.raw().await;
    for status in ["200", "200", "429"] {
        client.write(format!("GET / HTTP/1.1\r\nhost: a\r\n{UPGRADE}\r\n")).await;
        assert_contains(&client.read_head().await, &format!("HTTP/1.1 {status}"));
    }
}

#[tokio::test]
async fn under_a_budget_a_websocket_needs_a_route_price() {
    let policy = "pricing = { currency = 'EUR', routes = { '/live' = '0.60' } }\n\
                  [limits.budget]\nper = 'global'\nspend = '1 EUR'\nwindow = 'month'";
    let (gateway, puppet) = Puppet::behind(policy).await;
    let _open = tunnel(&gateway, &puppet).await;
    for (path, status) in [("/live", 429), ("/unpriced", 403)] {
        gateway.get(path).header("connection", "upgrade").header("upgrade", "websocket").await.expect(status);
    }
}
