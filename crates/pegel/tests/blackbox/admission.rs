//! One decision over all limits: what it charges, and what it tells the caller.

use futures_util::future::join_all;

use crate::harness::{Gateway, Latch, Reply, START_UNIX, Setup, count, eventually, json};

async fn start_with_keys(policy: &str) -> Gateway {
    let keys = "id,key,user,household\na,key-of-a,a,home\nb,key-of-b,b,home\nc,key-of-c,c,home\n";
    Setup::policy(&format!("identity.keys.file = 'keys.csv'\n{policy}")).file("keys.csv", keys).start().await
}

#[tokio::test]
async fn a_refused_request_uses_up_nothing() {
    let gateway = start_with_keys(
        "limits.household = { per = 'household', requests = 5, window = '1m' }
         limits.user = { per = 'user', requests = 2, window = '1m' }",
    )
    .await;
    for (key, sent, admitted) in [("key-of-a", 10, 2), ("key-of-b", 2, 2), ("key-of-c", 2, 1)] {
        assert_eq!(count(&gateway.get("/").key(key).times(sent).await, 200), admitted, "{key}");
    }
    assert_eq!(gateway.upstream.count(), 5);
}

#[tokio::test]
async fn a_slow_upstream_sees_no_more_than_any_kind_of_limit_allows() {
    for limit in [
        "requests = 5, window = '1m'",
        "requests = 5, window = 'month'",
        "requests = 5, window = '1m', sliding = true",
        "requests = 1, window = '1m', burst = 5",
        "concurrent = 5",
    ] {
        let gateway = Gateway::start(&format!("limits.a = {{ {limit} }}")).await;
        let slow = Latch::closed();
        gateway.upstream.on("/", Reply::ok().wait(&slow));
        let calls: Vec<_> = (0..100).map(|_| gateway.get("/").spawn()).collect();
        let decided = || gateway.upstream.count() + calls.iter().filter(|call| call.is_finished()).count();
        eventually("all decisions", async || decided() == 100).await;
        slow.open();
        let statuses: Vec<_> =
            join_all(calls).await.into_iter().map(|answer| answer.unwrap().status).collect();
        assert_eq!((gateway.upstream.count(), count(&statuses, 429)), (5, 95), "{limit}");
    }
}

#[tokio::test]
async fn two_workers_admit_exactly_the_limit_on_200_connections() {
    let policy = "limits.a = { requests = 1000, window = '1h' }
                  limits.b = { per = 'global', requests = 1500, window = '1h', sliding = true }";
    let gateway = Setup::policy(policy).args(&["--workers", "2"]).start().await;
    let statuses = join_all((0..200).map(|_| gateway.get("/").times(10))).await.concat();
    assert_eq!((count(&statuses, 200), count(&statuses, 429)), (1_000, 1_000));
    assert_eq!(gateway.upstream.count(), 1_000);
    gateway.get("/").from("127.0.0.2").await.expect_header("x-ratelimit-remaining", 499);
}

#[tokio::test]
async fn a_wait_of_less_than_a_second_is_rounded_up() {
    let gateway = Gateway::start("limits.a = { requests = 20, window = '1s', burst = 40 }").await;
    assert_eq!(gateway.get("/").times(40).await, [200; 40]);
    gateway
        .get("/")
        .await
        .expect(429)
        .expect_header("retry-after", 1)
        .expect_header("x-ratelimit-remaining", 0);
    gateway.advance("50ms");
    assert_eq!(gateway.get("/").times(2).await, [200, 429]);
}

#[tokio::test]
async fn the_longest_wait_is_reported_and_is_exact() {
    let gateway = Gateway::start(
        "limits.minute = { requests = 3, window = '1m' }
         limits.hour = { requests = 3, window = '1h' }",
    )
    .await;
    gateway.get("/").times(3).await;
    (gateway.get("/").await.expect(429))
        .expect_header("retry-after", 3_000)
        .expect_header("x-ratelimit-reset", START_UNIX + 3_000)
        .expect_header("x-should-retry", "false");
    gateway.advance("2999s");
    gateway.get("/").await.expect(429).expect_header("retry-after", 1).expect_no_header("x-should-retry");
    gateway.advance("1s");
    gateway.get("/").await.expect(200);
}

#[tokio::test]
async fn a_wait_has_its_floor() {
    let gateway = Gateway::start("limits.a = { requests = 1, window = '1m', retry_after = '10s' }").await;
    gateway.get("/").await.expect(200);
    gateway.get("/").await.expect_header("retry-after", 60).expect_no_header("x-should-retry");
    gateway.advance("58s");
    gateway.get("/").await.expect_header("retry-after", 10);
}

#[tokio::test]
async fn never_is_403_and_outranks_later() {
    let gateway = Gateway::start(
        "limits.rate = { requests = 5, window = '1m', cost = { '/huge' = 6, '/all' = 5 } }
         limits.closed = { routes = '/closed', requests = 0, window = '1m' }",
    )
    .await;
    for _ in ["with all of the amount left", "with none"] {
        for path in ["/huge", "/closed"] {
            gateway.get(path).await.expect(403).expect_no_header("retry-after");
        }
        gateway.get("/all").await;
    }
    assert_eq!(gateway.upstream.count(), 1);
}

#[tokio::test]
async fn a_caller_who_is_over_the_limit_is_refused_before_the_body_is_read() {
    let gateway =
        Gateway::start("limits.a = { requests = 1, window = '1m', cost = { '/batch' = { items = 'ids' } } }")
            .await;
    gateway.get("/").await.expect(200);
    let mut client = gateway.raw().await;
    client.write("POST /batch HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\n").await;
    assert!(client.read_head().await.starts_with("HTTP/1.1 429"));
}

#[tokio::test]
async fn a_route_costs_its_weight_or_its_items() {
    let gateway = Gateway::start(
        "[limits.a]
         requests = 20
         window = '1m'
         cost = { 'POST /export' = 10, '/free' = 0, 'DELETE /batch' = { items = 'ids' } }",
    )
    .await;
    let batch = |ids: &[u8]| gateway.call("DELETE", "/batch").json(&json!({ "ids": ids }));
    for (call, remaining) in [
        (gateway.post("/export"), 10),
        (gateway.get("/export"), 9),
        (gateway.get("/free"), 9),
        (batch(&[]), 8),
        (batch(&[1, 2, 3]), 5),
    ] {
        call.await.expect(200).expect_header("x-ratelimit-remaining", remaining);
    }
    assert_eq!(gateway.upstream.last().json(), json!({ "ids": [1, 2, 3] }));
    gateway.post("/export").await.expect(429).expect_header("x-ratelimit-remaining", 0);
    batch(&[0; 6]).await.expect(429);
    batch(&[0; 21]).await.expect(403);
    batch(&[0; 5]).await.expect(200);
    assert_eq!([gateway.get("/").await.status, gateway.get("/free").await.status], [429, 200]);
}

#[tokio::test]
async fn named_statuses_give_the_charge_back() {
    for kind in ["", ", sliding = true", ", burst = 2"] {
        let policy = format!("limits.a = {{ requests = 2, window = '1m', refund = ['304', '5xx']{kind} }}");
        let gateway = Gateway::start(&policy).await;
        gateway.upstream.answer(|seen| seen.path[1..].parse().map_or(Reply::ok().hang_up(), Reply::status));
        for (path, status) in [("/304", 304), ("/500", 500), ("/503", 503), ("/hang-up", 502)] {
            assert_eq!(gateway.post(path).times(3).await, [status; 3], "{policy}");
        }
        assert_eq!(gateway.post("/404").times(3).await, [404, 404, 429], "{policy}");
    }
}

#[tokio::test]
async fn a_late_refund_leaves_the_new_window_alone() {
    let gateway = Gateway::start("limits.a = { requests = 2, window = '1m', refund = ['5xx'] }").await;
    let slow = Latch::closed();
    gateway.upstream.on("/slow", Reply::status(500).wait(&slow));
    let late = gateway.get("/slow").spawn();
    gateway.upstream.wait_for(1).await;
    gateway.advance("1m");
    assert_eq!(gateway.get("/").times(2).await, [200, 200]);
    slow.open();
    late.await.unwrap().expect(500);
    gateway.get("/").await.expect(429);
}

#[tokio::test]
async fn a_limit_can_count_what_another_refuses() {
    let gateway = Gateway::start(
        "limits.strict = { routes = '/strict', requests = 1, window = '1m' }
         limits.flood = { requests = 4, window = '1h', count_refused = true }",
    )
    .await;
    assert_eq!(gateway.get("/strict").times(3).await, [200, 429, 429]);
    // The wait allows for this refusal, which is the last that the hour has room for.
    gateway.get("/strict").await.expect(429).expect_header("retry-after", 3_000);
    gateway.get("/other").await.expect(429);
    gateway.advance("50m");
    gateway.get("/strict").await.expect(200);
}

#[tokio::test]
async fn a_shadow_limit_shows_in_the_log_and_not_to_callers() {
    let gateway = Gateway::start(
        "limits.trial = { requests = 1, window = '1m', shadow = true }
         limits.real = { requests = 3, window = '1m' }",
    )
    .await;
    for remaining in [2, 1, 0] {
        let answer = gateway.get("/").await;
        answer.expect(200).expect_header("x-ratelimit-remaining", remaining);
        assert!(!format!("{:?}", answer.headers).contains("trial"));
    }
    gateway.get("/").await.expect(429).expect_header("x-ratelimit-limit", 3);
    gateway.wait_for_log("pegel::refusal").await;
    let noted = gateway.log().into_iter().filter(|event| event["message"] == "would have been refused");
    assert_eq!(noted.map(|event| event["limit"].clone()).collect::<Vec<_>>(), ["trial", "trial"]);
}

#[tokio::test]
async fn when_and_unless_select_callers() {
    let gateway = start_with_keys(
        "limits.some = { routes = '/some', when = { user = ['a', 'b'] }, requests = 1, window = '1m' }
         limits.known = { routes = '/known', when = { user = '*' }, requests = 1, window = '1m' }
         limits.others = { routes = '/others', unless = { user = 'a' }, requests = 1, window = '1m' }",
    )
    .await;
    for (path, second_statuses) in
        [("/some", [429, 429, 200, 200]), ("/known", [429, 429, 429, 200]), ("/others", [200, 429, 429, 429])]
    {
        for (key, second) in ["key-of-a", "key-of-b", "key-of-c", "unknown"].into_iter().zip(second_statuses)
        {
            assert_eq!(gateway.get(path).key(key).times(2).await, [200, second], "{path} {key}");
        }
    }
}
