//! "Why is this customer getting 429s, and can you raise it until Friday?"

use super::{BUDGET, PLANS, column, setup};
use crate::harness::{assert_contains, json, session};

#[tokio::test]
async fn support_finds_the_cause_and_raises_the_limit_until_friday() {
    let mut gateway = setup(PLANS).start().await;
    assert_eq!(gateway.get("/orders").key("acme-key").times(3).await, [200, 200, 429]);
    let usage = gateway.operate(&["usage", "acme"]).await.expect(0).stdout;
    let minute = usage.lines().find(|line| line.starts_with("minute")).unwrap();
    assert_contains(minute, "REFUSING until 2027-03-02T10:11:00Z");
    assert_contains(&usage, "GET /orders");

    let raise = ["override", "set", "minute", "5", "acme", "--until", "friday", "--reason", "import"];
    assert_eq!(gateway.operate_json(&raise).await["expires_at"], "2027-03-05T23:00:00Z");
    gateway.get("/").key("acme-key").await.expect(200).expect_header("x-ratelimit-remaining", 2);
    gateway.get("/").key("globex-key").await.expect_header("x-ratelimit-limit", 2);

    gateway.restart().await;
    gateway.set_time("2027-03-05T22:59:59Z");
    gateway.get("/").key("acme-key").await.expect_header("x-ratelimit-limit", 5);
    assert_eq!(gateway.admin_json("/v1/usage?key=acme").await["limits"][0]["override"]["reason"], "import");
    gateway.advance("1s");
    gateway.get("/").key("acme-key").await.expect_header("x-ratelimit-limit", 2);
    assert_eq!(gateway.operate_json(&["override", "list"]).await, json!([]));
}

#[tokio::test]
async fn an_override_is_checked_and_can_be_removed() {
    let gateway =
        setup(&format!("{BUDGET}\nlimits.all = {{ per = 'global', requests = 99, window = '1m' }}"))
            .start()
            .await;
    let set = async |args: &[&str]| {
        gateway.operate(&[&["override", "set", "--for", "1d", "--reason", "r"], args].concat()).await
    };
    set(&["budgte", "2 EUR", "acme"]).await.expect(2).expect_error("did you mean `budget`");
    set(&["budget", "2", "acme"]).await.expect(2).expect_error("with its currency");
    set(&["budget", "2 EUR"]).await.expect(2).expect_error("name the caller");
    set(&["budget", "2 EUR", "acmee"]).await.expect(1).expect_error("no key");
    set(&["all", "5", "acme"]).await.expect(2).expect_error("for everyone");
    set(&["all", "5", "--burst", "9"]).await.expect(2).expect_error("no token bucket");

    set(&["all", "unlimited"]).await.expect(0);
    set(&["budget", "0", "acme"]).await.expect(0);
    gateway.get("/").key("acme-key").await.expect(403);
    gateway.operate(&["override", "remove", "budget", "acme"]).await.expect(0);
    gateway.get("/").key("acme-key").await.expect(200);
    assert_eq!(column(&gateway.operate_json(&["override", "list"]).await, "subject"), ["global"]);
}

#[tokio::test]
async fn a_user_is_found_with_the_attributes_of_their_session() {
    let policy = "
        identity.sessions = { secret = '${SESSION_SECRET}', claims = { user = 'sub', household = 'h', plan = 'plan' } }
        limits.pair = { per = ['user', 'household'], requests = 1, window = '1m' }
        limits.keys = { when = { auth = 'api_key' }, requests = 1, window = '1m' }
        plans.pro.pair = 3
    ";
    let gateway = setup(policy).start().await;
    gateway.get("/").bearer(&session(json!({ "sub": "u1", "h": "h1", "plan": "pro" }))).await.expect(200);
    let limits = &gateway.operate_json(&["usage", "user:u1"]).await["limits"];
    assert_eq!(column(limits, "subject"), ["household:h1 + user:u1"]);
    assert_eq!((&limits[0]["remaining"], &limits[0]["plan"]), (&json!("2"), &json!("pro")));
}

#[tokio::test]
async fn a_budget_that_refuses_shows_as_refusing_until_it_is_raised() {
    let gateway = setup(BUDGET).start().await;
    assert_eq!(gateway.get("/").key("acme-key").times(4).await, [200, 200, 200, 429]);
    let standing = async || gateway.admin_json("/v1/usage?key=acme").await["limits"][0].clone();
    let spent = standing().await;
    assert_eq!((&spent["is_exhausted"], &spent["ready_at"]), (&json!(true), &spent["resets_at"]));
    gateway
        .operate(&["override", "set", "budget", "2 EUR", "acme", "--for=1d", "--reason=r"])
        .await
        .expect(0);
    assert_eq!(standing().await["is_exhausted"], false);
}

#[tokio::test]
async fn an_override_never_lands_on_a_guessed_counter() {
    let policy = "
        identity.sessions = { secret = '${SESSION_SECRET}', claims = { user = 'sub', household = 'h' } }
        limits.house = { per = 'household', requests = 0, window = '1m' }
        exempt = '/busy'
    ";
    let gateway = setup(policy).start().await;
    let set = ["override", "set", "house", "5", "user:u1", "--for=1d", "--reason=r"];
    gateway.operate(&set).await.expect(2).expect_error("counts per household");
    // Enough for most of what follows to go unsampled.
    gateway.get("/busy").times(900).await;
    gateway.get("/").bearer(&session(json!({ "sub": "u1", "h": "h1" }))).await.expect(403);
    assert_eq!(gateway.operate_json(&set).await["subject"], "household:h1");
}
