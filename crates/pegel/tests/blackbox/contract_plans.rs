//! `examples/contracts/plans.toml`.

use futures_util::future::join_all;

use crate::harness::{Answer, Call, Gateway, Reply, START_UNIX, Setup, count, json};

const KEYS: &str = "id,key,plan,user
k1,free-key,free,u1
k2,starter-key,starter,u2
k3,professional-key,professional,u3
k4,enterprise-key,enterprise,u4
k5,second-free-key,,u1
k6,key-without-user,,
";
const PLANS: [(&str, [usize; 3]); 3] = [
    ("free-key", [60, 1_000, 10_000]),
    ("starter-key", [120, 5_000, 50_000]),
    ("professional-key", [300, 15_000, 150_000]),
];

fn setup() -> Setup {
    Setup::contract("plans").file("keys.csv", KEYS)
}

/// The contract, in which `/bulk` counts as 50 requests, so that large quotas are quick to use up.
async fn start_with_bulk_route() -> Gateway {
    let setup = setup().at("2027-03-02T00:00:00Z");
    let policy = ["minute", "hour", "day"].iter().fold(setup.read("pegel.toml"), |policy, name| {
        let head = format!("[limits.{name}]\n");
        policy.replace(&head, &format!("{head}cost = {{ '/bulk' = 50 }}\n"))
    });
    setup.file("pegel.toml", policy).start().await
}

/// Sends `amount` requests' worth, as quickly as a plan with these amounts for a minute and an hour allows.
async fn use_up(gateway: &Gateway, key: &str, amount: usize, [minute, hour]: [usize; 2]) {
    let mut left = amount / 50;
    while left > 0 {
        let mut left_this_hour = left.min(hour / 50);
        left -= left_this_hour;
        while left_this_hour > 0 {
            let calls = left_this_hour.min(minute / 50);
            assert_eq!(gateway.get("/bulk").key(key).times(calls).await, vec![200; calls]);
            left_this_hour -= calls;
            gateway.advance("1m");
        }
        if left > 0 {
            gateway.advance(&format!("{}s", seconds_until_next(gateway, 3_600)));
        }
    }
}

fn seconds_until_next(gateway: &Gateway, window: u64) -> u64 {
    window - gateway.now().seconds() % window
}

/// All that the contract says about a 429.
#[track_caller]
fn expect_refusal(gateway: &Gateway, answer: &Answer, amount: usize, window: u64) {
    let wait = seconds_until_next(gateway, window);
    answer
        .expect(429)
        .expect_header("retry-after", wait)
        .expect_header("x-ratelimit-limit", amount)
        .expect_header("x-ratelimit-remaining", 0)
        .expect_header("x-ratelimit-reset", gateway.now().seconds() + wait);
    let error = json!({
        "code": "RATE_LIMIT_EXCEEDED",
        "message": format!("Too many requests. Please retry after {wait} seconds."),
        "details": { "retryAfter": wait, "limit": amount, "windowSeconds": window },
    });
    assert_eq!(answer.json(), json!({ "success": false, "error": error }));
}

async fn admits_exactly(gateway: &Gateway, call: Call, amount: usize, window: u64) {
    assert_eq!(call.clone().times(amount).await, vec![200; amount]);
    expect_refusal(gateway, &call.await, amount, window);
}

#[tokio::test]
async fn each_plan_has_its_amount_for_a_minute() {
    let gateway = setup().start().await;
    gateway.advance("15s");
    for (key, amount) in
        [("free-key", 60), ("starter-key", 120), ("professional-key", 300), ("enterprise-key", 1_000)]
    {
        admits_exactly(&gateway, gateway.get("/api/v1/posts").key(key), amount, 60).await;
    }
    assert_eq!(gateway.upstream.count(), 60 + 120 + 300 + 1_000);
}

#[tokio::test]
async fn each_plan_has_its_amount_for_an_hour() {
    let plans = [
        ("free-key", 60, 1_000),
        ("starter-key", 120, 5_000),
        ("professional-key", 300, 15_000),
        ("enterprise-key", 1_000, 50_000),
    ];
    let check = async |(key, minute, hour)| {
        let gateway = start_with_bulk_route().await;
        use_up(&gateway, key, hour, [minute, hour]).await;
        expect_refusal(&gateway, &gateway.get("/").key(key).await, hour, 3_600);
    };
    join_all(plans.map(check)).await;
}

#[tokio::test]
async fn each_plan_has_its_amount_for_a_day() {
    let check = async |(key, [minute, hour, day]): (&str, [usize; 3])| {
        let gateway = start_with_bulk_route().await;
        use_up(&gateway, key, day, [minute, hour]).await;
        expect_refusal(&gateway, &gateway.get("/").key(key).await, day, 86_400);
        gateway.set_time("2027-03-03T00:00:00Z");
        gateway.get("/").key(key).await.expect(200);
    };
    join_all(PLANS.map(check)).await;
}

#[tokio::test]
async fn an_enterprise_day_outlasts_every_other_plans() {
    let gateway = start_with_bulk_route().await;
    use_up(&gateway, "enterprise-key", 151_000, [1_000, 50_000]).await;
    gateway.get("/").key("enterprise-key").await.expect(200).expect_header("x-ratelimit-limit", 1_000);
}

#[tokio::test]
async fn every_answer_has_the_three_headers() {
    let gateway = setup().start().await;
    gateway.upstream.on("/missing", Reply::status(404));
    gateway.upstream.on("/broken", Reply::ok().hang_up());
    gateway.advance("15s");
    for (path, status, remaining) in [("/", 200, 59), ("/missing", 404, 58), ("/broken", 502, 57)] {
        (gateway.post(path).key("free-key").await.expect(status))
            .expect_header("x-ratelimit-limit", 60)
            .expect_header("x-ratelimit-remaining", remaining)
            .expect_header("x-ratelimit-reset", START_UNIX + 60)
            .expect_no_header("retry-after");
    }
}

#[tokio::test]
async fn special_routes_have_limits_on_top() {
    let gateway = setup().start().await;
    let post = |path| gateway.post(path).key("starter-key");
    admits_exactly(&gateway, post("/api/v1/ai/summarise"), 10, 60).await;
    admits_exactly(&gateway, post("/api/v1/media"), 50, 3_600).await;
    admits_exactly(&gateway, post("/api/v1/contact"), 5, 3_600).await;
    let other_method = gateway.get("/api/v1/media").key("starter-key").await;
    other_method.expect(200).expect_header("x-ratelimit-remaining", 120 - 10 - 50 - 5 - 1);
}

#[tokio::test]
async fn a_batch_counts_once() {
    let gateway = setup().start().await;
    let batch = gateway.post("/api/v1/posts/batch").key("free-key").json(&json!({ "ids": [1, 2, 3] }));
    batch.await.expect(200).expect_header("x-ratelimit-remaining", 59);
}

#[tokio::test]
async fn the_keys_of_one_user_share_a_quota() {
    let gateway = setup().start().await;
    let keys = ["free-key", "second-free-key", "key-without-user"];
    let statuses = join_all(keys.map(|key| gateway.get("/").key(key).times(61))).await;
    assert_eq!(count(&statuses[..2].concat(), 200), 60);
    assert_eq!(count(&statuses[2], 200), 60);
}

#[tokio::test]
async fn an_upgrade_takes_effect_at_once_and_keeps_what_was_used() {
    let gateway = setup().start().await;
    admits_exactly(&gateway, gateway.get("/").key("free-key"), 60, 60).await;
    gateway.write("keys.csv", KEYS.replace("free-key,free", "free-key,starter"));
    gateway.reload(&gateway.read("pegel.toml")).await;
    let answer = gateway.get("/").key("free-key").await;
    answer.expect(200).expect_header("x-ratelimit-limit", 120).expect_header("x-ratelimit-remaining", 59);
}
