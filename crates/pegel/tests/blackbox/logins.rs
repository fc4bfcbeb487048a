//! The brute-force guard of the buckets contract.

use futures_util::future::join_all;

use crate::harness::*;

const FORM: &str = "application/x-www-form-urlencoded";

/// The password `right` signs in, and the reset route answers 200 to anyone.
async fn start() -> Gateway {
    let gateway = Setup::contract("buckets").start().await;
    gateway.upstream.answer(|seen| {
        let is_right = String::from_utf8_lossy(&seen.body).contains("right");
        Reply::status(if is_right || seen.path == "/auth/reset" { 200 } else { 401 })
    });
    gateway
}

/// A POST from `127.0.0.<source>`.
fn post(gateway: &Gateway, source: usize, path: &str) -> Call {
    gateway.post(path).from(&format!("127.0.0.{source}"))
}

fn login(gateway: &Gateway, source: usize, account: &str, password: &str) -> Call {
    post(gateway, source, "/auth/login").json(&json!({ "email": account, "password": password }))
}

#[track_caller]
fn expect_lock(answer: &Answer, seconds: u64) {
    answer.expect(429).expect_header("retry-after", seconds);
    assert_eq!(answer.json()["error"]["code"], "TOO_MANY_REQUESTS");
}

#[tokio::test]
async fn of_a_hundred_parallel_guesses_the_upstream_sees_five() {
    let gateway = start().await;
    let guesses = (1..=100).map(|source| login(&gateway, source, "ann", "guess").times(1));
    let statuses = join_all(guesses).await.concat();
    assert_eq!((count(&statuses, 401), count(&statuses, 429), gateway.upstream.count()), (5, 95, 5));
}

#[tokio::test]
async fn locks_double_up_to_an_hour_and_a_quiet_day_forgets() {
    let gateway = start().await;
    let guess = login(&gateway, 1, "ann", "guess");
    for minutes in [1, 2, 4, 8, 16, 32, 60, 60] {
        assert_eq!(guess.clone().times(5).await, [401; 5]);
        expect_lock(&guess.clone().await, minutes * 60);
        gateway.advance(&format!("{}s", minutes * 60 - 1));
        expect_lock(&login(&gateway, 2, "ann", "right").await, 1);
        gateway.advance("1s");
    }
    gateway.advance("1d");
    assert_eq!(guess.clone().times(5).await, [401; 5]);
    expect_lock(&guess.await, 60);
}

#[tokio::test]
async fn an_address_gets_ten_attempts_over_all_accounts() {
    let gateway = start().await;
    for number in 0..3 {
        login(&gateway, 1, &format!("user{number}"), "guess").await.expect(401);
    }
    assert_eq!(post(&gateway, 1, "/auth/login").json(&json!({ "code": 1 })).times(7).await, [401; 7]);
    expect_lock(&login(&gateway, 1, "another", "right").await, 60);
    login(&gateway, 2, "another", "right").await.expect(200);
    gateway.get("/items").await.expect(401);
}

#[tokio::test]
async fn every_way_of_naming_an_account_counts_for_it() {
    let gateway = start().await;
    let multipart = "--b\r\nContent-Disposition: form-data; name=\"email\"\r\n\r\nA@example.org\r\n--b--\r\n";
    for call in [
        login(&gateway, 1, "A@Example.org", "guess"),
        post(&gateway, 2, "/AUTH//login/").header("content-type", FORM).body("Username=+a%40example.org"),
        post(&gateway, 3, "/auth/login")
            .header("content-type", "multipart/form-data; boundary=b")
            .body(multipart),
        post(&gateway, 4, "/auth/login").header("authorization", "Basic YUBleGFtcGxlLm9yZzpndWVzcw=="),
        post(&gateway, 5, "/auth/login?email=a@example.org").json(&json!({ "password": "guess" })),
    ] {
        call.await.expect(401);
    }
    assert_eq!(gateway.upstream.seen()[2].body, multipart);
    expect_lock(&login(&gateway, 6, " a@example.org ", "right").await, 60);
}

#[tokio::test]
async fn an_unclear_body_never_reaches_the_upstream() {
    let gateway = start().await;
    for (content_type, body, status) in [
        ("application/json", r#"{"email":"decoy","email":"ann"}"#, 400),
        ("application/json", r#"{"email":"decoy","username":"ann"}"#, 400),
        ("application/json", r#"{"email":["ann"]}"#, 400),
        ("application/json", "{email:'ann'}", 400),
        (FORM, "email=decoy&email=ann", 400),
        ("application/json; charset=utf-16", "{\0}\0", 415),
        ("application/xml", "<email>ann</email>", 415),
    ] {
        gateway.post("/auth/login").header("content-type", content_type).body(body).await.expect(status);
    }
    login(&gateway, 1, "ann", "guess").header("content-encoding", "br").await.expect(415);
    assert_eq!(gateway.upstream.count(), 0);
}

#[tokio::test]
async fn a_stranger_cannot_lock_an_owner_out_of_their_usual_place() {
    let gateway = start().await;
    assert_eq!(login(&gateway, 2, "ann", "right").times(12).await, [200; 12]);
    assert_eq!(login(&gateway, 3, "ann", "guess").times(4).await, [401; 4]);
    // A success clears nobody else's failures.
    login(&gateway, 2, "ann", "right").await.expect(200);
    assert_eq!(login(&gateway, 3, "ann", "guess").times(2).await, [401, 429]);
    expect_lock(&login(&gateway, 4, "ann", "right").await, 60);
    login(&gateway, 2, "ann", "right").await.expect(200);
    assert_eq!(login(&gateway, 2, "ann", "guess").times(6).await, [401, 401, 401, 401, 401, 429]);

    gateway.advance("30d");
    assert_eq!(count(&login(&gateway, 3, "ann", "guess").times(6).await, 429), 1);
    expect_lock(&login(&gateway, 2, "ann", "right").await, 60);
}

#[tokio::test]
async fn only_what_the_policy_names_is_a_success() {
    let gateway = start().await;
    let reset = post(&gateway, 2, "/auth/reset").json(&json!({ "email": "ann" }));
    assert_eq!(reset.times(6).await, [200, 200, 200, 200, 200, 429]);
    expect_lock(&login(&gateway, 2, "ann", "right").await, 60);
}

#[tokio::test]
async fn a_lock_survives_a_restart_and_its_account_is_stored_as_a_hash() {
    let mut gateway = start().await;
    let account = "ann@example.org";
    assert_eq!(count(&login(&gateway, 1, account, "guess").times(6).await, 429), 1);
    gateway.stop().await;
    assert!(!gateway.log_text().contains(account));
    for file in std::fs::read_dir(gateway.path("")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(account));
    }
    gateway.advance("20s");
    gateway.restart().await;
    expect_lock(&login(&gateway, 2, account, "right").await, 40);
}

#[tokio::test]
async fn a_shadow_guard_refuses_no_body_that_it_cannot_read() {
    let gateway = Gateway::start(
        "trusted_proxies = []
         server.max_body = '1 kB'
         attributes.account = { body = ['email'] }
         limits.trial = { per = 'account', attempts = 1, window = '1m', shadow = true }
         limits.batch = { routes = ['/batch'], requests = 9, window = '1m', cost = { '/*' = { items = 'ids' } } }",
    )
    .await;
    let large = "a".repeat(2_000);
    for (header, value, body) in [
        ("content-type", "application/xml", "<email>ann</email>"),
        ("content-encoding", "br", "unreadable"),
        ("content-type", FORM, &large),
    ] {
        gateway.post("/login").header(header, value).body(body.to_owned()).await.expect(200);
        assert_eq!(gateway.upstream.last().body, body);
    }
    let batch = |ids| gateway.post("/batch").json(&json!({ "email": ["ann"], "ids": ids }));
    batch(json!([1, 2, 3])).await.expect(200).expect_header("x-ratelimit-remaining", 6);
    batch(json!("1,2,3")).await.expect(400);
}

#[tokio::test]
async fn a_format_suffix_does_not_pass_the_guard() {
    let policy = "limits.login = { routes = 'POST /login', attempts = 1, window = '1m' }";
    let gateway = Gateway::start(policy).await;
    assert_eq!([gateway.post("/login").await.status, gateway.post("/login.json").await.status], [200, 429]);
}

#[tokio::test]
async fn a_folded_attribute_is_selected_in_any_spelling() {
    let policy = "attributes.agent = { header = 'X-Agent', fold = true }
                  limits.bots = { when.agent = 'GPTBot', requests = 1, window = '1m' }";
    let gateway = Gateway::start(policy).await;
    assert_eq!(gateway.get("/").header("x-agent", "gptBOT").times(2).await, [200, 429]);
}

#[tokio::test]
async fn refused_compressed_bodies_are_not_decoded_without_end() {
    let policy = "server.max_body = '64 KiB'
                  attributes.account.body = 'email'
                  limits.login = { per = 'account', attempts = 99, window = '1m' }";
    let gateway = Gateway::start(policy).await;
    let compressed = |source, text: String| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut packed, text.as_bytes()).unwrap();
        let call = post(&gateway, source, "/").header("content-type", "application/json");
        call.header("content-encoding", "gzip").body(packed.finish().unwrap())
    };
    let (open, whole) = (format!("{{{}", " ".repeat(65_000)), format!("{{{}}}", " ".repeat(65_000)));
    assert_eq!(compressed(1, whole.clone()).times(6).await, [200; 6]);
    assert_eq!(compressed(1, open).times(5).await, [400, 400, 400, 400, 429]);
    compressed(2, whole.clone()).await.expect(200);
    let refusal = compressed(1, whole.clone()).await;
    refusal.expect(429).expect_header("retry-after", 15);
    gateway.advance("15s");
    compressed(1, whole).await.expect(200);
}
