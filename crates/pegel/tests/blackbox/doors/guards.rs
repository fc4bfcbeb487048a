//! Who may call the decide listener, and which doors are open.

use super::{TWO_A_MINUTE, call, check, forward_auth, setup};
use crate::harness::{assert_contains, json};

const TOKEN: &str = "a-token-for-the-decide-listener";
const ONE_AT_A_TIME: &str = "[limits.open]\nconcurrent = 1\n";

#[tokio::test]
async fn it_does_not_start_unguarded_off_loopback() {
    let setup = setup("").env("PEGEL_DECIDE_LISTEN", "0.0.0.0:0");
    setup.fail_to_start().await.expect(2).expect_error("needs a `token`");
}

#[tokio::test]
async fn a_token_is_asked_of_every_door() {
    let gateway = setup(&format!("decide.token = '{TOKEN}'")).start().await;
    let post = call(&gateway, "POST", "/v1/check").await;
    post.clone().await.expect(401);
    post.clone().bearer(&TOKEN[1..]).await.expect(401);
    post.bearer(TOKEN).await.expect(200);
    call(&gateway, "POST", "/v1/leases/1/settle").await.await.expect(401);
    let subrequest = forward_auth(&gateway, "GET", "/", "203.0.113.7").await;
    subrequest.clone().bearer(TOKEN).await.expect(401);
    subrequest.header("pegel-token", TOKEN).await.expect(200);
}

#[tokio::test]
async fn only_listed_addresses_may_call() {
    let gateway = setup("decide.allow = '127.0.0.2'").start().await;
    let post = call(&gateway, "POST", "/v1/check").await;
    post.clone().await.expect(403);
    post.from("127.0.0.2").await.expect(200);
}

#[tokio::test]
async fn web_pages_cannot_call() {
    let gateway = setup("").start().await;
    call(&gateway, "POST", "/v1/check").await.header("origin", "https://example.org").await.expect(403);
    let subrequest = forward_auth(&gateway, "GET", "/", "203.0.113.7").await;
    subrequest.clone().header("host", "rebound.example.org:8082").await.expect(403);
    subrequest.header("origin", "https://example.org").await.expect(200);
}

#[tokio::test]
async fn forward_auth_counts_the_address_that_the_proxy_saw() {
    let gateway = setup(&format!("trusted_proxies = ['10.0.0.0/8']\n{TWO_A_MINUTE}")).start().await;
    for (hops, status) in [
        ("192.0.2.1, 203.0.113.7", 200),
        ("192.0.2.2, 203.0.113.7, 10.0.0.1", 200),
        ("203.0.113.7", 429),
        ("unknown", 400),
    ] {
        forward_auth(&gateway, "GET", "/", hops).await.await.expect(status);
    }
    call(&gateway, "GET", "/v1/forward-auth").await.await.expect(400).expect_text("x-forwarded-method");
}

#[tokio::test]
async fn a_policy_is_never_half_applied() {
    let policy = format!("{TWO_A_MINUTE}[limits.open]\nconcurrent = 5");
    let gateway = setup(&policy).start().await;
    forward_auth(&gateway, "GET", "/", "203.0.113.7").await.await.expect(501).expect_text("the limit `open`");
    assert_eq!(
        check(&gateway, json!({ "ip": "203.0.113.7" })).await["headers"]["x-ratelimit-remaining"],
        "1"
    );
    let insisting = setup(&format!("decide.doors = 'forward-auth'\n{policy}"));
    insisting.run(&["check"]).await.expect(2).expect_error("the limit `open`");
}

#[tokio::test]
async fn a_reload_does_not_close_a_door_in_use_by_accident() {
    let gateway = setup(TWO_A_MINUTE).start().await;
    let subrequest = forward_auth(&gateway, "GET", "/", "203.0.113.7").await;
    subrequest.clone().await.expect(200);
    assert_contains(&gateway.try_reload(ONE_AT_A_TIME).await.unwrap_err(), "the limit `open`");
    subrequest.clone().await.expect(200);
    gateway.reload(&format!("decide.doors = 'check'\n{ONE_AT_A_TIME}")).await;
    subrequest.await.expect(501);
}

#[tokio::test]
async fn an_exempt_home_page_does_not_spare_work_without_a_path() {
    let gateway = setup(&format!("exempt = '/'\n{TWO_A_MINUTE}")).start().await;
    assert_eq!(check(&gateway, json!({ "cost": 3 })).await["status"], 403);
    assert_eq!(check(&gateway, json!({ "cost": 3, "path": "/" })).await["status"], 200);
}

#[tokio::test]
async fn a_clients_content_type_does_not_turn_forward_auth_into_grpc() {
    let gateway = setup("identity.required = true").start().await;
    let stream = tokio::net::TcpStream::connect(gateway.listener("decide").await).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post("http://127.0.0.1/v1/forward-auth")
        .header("content-type", "application/grpc")
        .header("x-forwarded-method", "GET")
        .header("x-forwarded-uri", "/")
        .header("x-forwarded-for", "203.0.113.7");
    let (response, _) = client.send_request(request.body(()).unwrap(), true).unwrap();
    assert_eq!(response.await.unwrap().status(), 401);
}
