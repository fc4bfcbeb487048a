//! `[identity.lookup]`: the application's own keys and sessions.

use crate::harness::*;

fn policy(application: &Upstream, settings: &str) -> String {
    let lookup = format!("url = '{}/whoami'\ncookie = 'sid'\n{settings}", application.url());
    let limit = "[limits.minute]\nrequests = 200\nwindow = '1m'\n[plans.pro]\nminute = 500";
    format!("trusted_proxies = []\n[identity]\nrequired = true\n[identity.lookup]\n{lookup}\n{limit}")
}

/// Knows the keys that start with `good`, and one session.
fn whoami(seen: &Seen) -> Reply {
    let key =
        seen.header("x-api-key").or_else(|| Some(seen.header("authorization")?.split_once(' ')?.1.into()));
    match (key, seen.header("cookie")) {
        (Some(key), None) if key.starts_with("good") => {
            Reply::ok().json(&json!({ "key": key.replace("good", "id"), "plan": "pro", "email": "a@b" }))
        }
        (None, Some(cookie)) if cookie == "sid=s1" => Reply::ok().json(&json!({ "account": { "id": 7 } })),
        _ => Reply::status(401),
    }
}

async fn start(settings: &str) -> (Gateway, Upstream) {
    let application = Upstream::start();
    application.answer(whoami);
    (Gateway::start(&policy(&application, settings)).await, application)
}

#[tokio::test]
async fn the_application_says_who_a_caller_is() {
    let (gateway, application) = start("claims = { user = 'account.id' }").await;
    gateway.get("/").header("cookie", "theme=dark; sid=s1").await.expect_header("x-ratelimit-limit", 200);
    assert_eq!(gateway.upstream.last().header("pegel-user").unwrap(), "7");
    for call in [
        gateway.get("/").key("good1"),
        gateway.get("/").header("authorization", "Token good1"),
        gateway.get("/").bearer("good1").key("junk").header("cookie", "sid=s1"),
    ] {
        call.await.expect(200).expect_header("x-ratelimit-limit", 500);
        assert_eq!(gateway.upstream.last().header("pegel-key").unwrap(), "id1");
    }
    let calls = application.count();
    gateway.get("/").bearer("good1").key("new-junk").await.expect_header("x-ratelimit-remaining", 496);
    gateway.get("/").header("cookie", "theme=dark").await.expect(401);
    assert_eq!(application.count(), calls);
}

#[tokio::test]
async fn both_answers_are_cached_even_across_a_reload() {
    let (gateway, application) = start("cache = '30s'").await;
    let (good, junk) = (gateway.get("/").key("good1"), gateway.get("/").key("junk"));
    assert_eq!([good.clone().await.status, junk.clone().await.status], [200, 401]);
    application.on("/", Reply::status(401));
    gateway.reload(&policy(&application, "cache = '30s'").replace("= 200", "= 201")).await;
    gateway.advance("29s");
    assert_eq!([good.clone().await.status, junk.await.status], [200, 401]);
    assert_eq!(application.count(), 2);
    gateway.advance("1s");
    good.await.expect(401);
}

#[tokio::test]
async fn parallel_requests_share_one_call() {
    let (gateway, application) = start("per_ip = 2\ntimeout = '1m'").await;
    let latch = Latch::closed();
    application.on("/", Reply::ok().wait(&latch).json(&json!({ "user": "u1" })));
    let requests = tokio::spawn(gateway.get("/").key("k").at_once(100));
    application.wait_for(1).await;
    gateway.get("/").await.expect(401);
    latch.open();
    assert_eq!(requests.await.unwrap(), [200; 100]);
    assert_eq!(application.count(), 1);
}

#[tokio::test]
async fn junk_credentials_cannot_flood_the_application() {
    let (gateway, application) = start("per_ip = 3").await;
    for number in 0..10 {
        gateway.get("/").key(&format!("good{number}")).await.expect(200);
    }
    gateway.advance("1m");
    for number in 0..10 {
        gateway.get("/").key(&format!("junk{number}")).await.expect(if number < 3 { 401 } else { 429 });
    }
    assert_eq!(application.count(), 13);
    gateway.get("/").key("junk").await.expect(429).expect_header("retry-after", 20);
    // Known callers at that address, and other addresses, are not held up.
    gateway.get("/").key("good1").await.expect(200);
    gateway.get("/").key("good-new").from("127.0.0.2").await.expect(200);
}

#[tokio::test]
async fn an_outage_serves_recent_answers_and_otherwise_503() {
    let (gateway, application) = start("stale = '5m'").await;
    let known = gateway.get("/").key("good1");
    known.clone().await.expect(200);
    application.on("/", Reply::status(500));
    gateway.advance("5m");
    assert_eq!(known.clone().times(5).await, [200; 5]);
    assert_eq!(application.count(), 2);
    gateway.get("/").key("good2").await.expect(503).expect_header("retry-after", 1);
    gateway.advance("1m");
    known.clone().await.expect(503);
    gateway.wait_for_log("cannot verify credentials").await;

    application.answer(whoami);
    known.await.expect(200);
}

#[tokio::test]
async fn no_broken_answer_passes_for_a_verdict() {
    let (gateway, application) = start("timeout = '300ms'").await;
    for reply in [
        Reply::status(404),
        Reply::status(302).header("location", gateway.upstream.url()),
        Reply::ok().body("<html>"),
        Reply::ok().body(format!("{}{{\"user\":1}}", " ".repeat(1 << 20))),
        Reply::ok().hang_up(),
        Reply::ok().wait(&Latch::closed()),
    ] {
        application.on("/", reply);
        gateway.get("/").key("good1").await.expect(503);
    }
    assert_eq!(gateway.upstream.count(), 0);
}

#[tokio::test]
async fn passwords_under_a_login_guard_are_not_looked_up() {
    let (gateway, application) = start("[attributes]\naccount = { basic = true }").await;
    gateway.get("/").header("authorization", "Basic YW5uOnB3").await.expect(401);
    assert_eq!(application.count(), 0);
}

#[tokio::test]
async fn it_does_not_start_without_knowing_whose_address_counts() {
    let policy = policy(&Upstream::start(), "").replace("trusted_proxies = []", "");
    Setup::policy(&policy).fail_to_start().await.expect(2).expect_error("`trusted_proxies`");
}
