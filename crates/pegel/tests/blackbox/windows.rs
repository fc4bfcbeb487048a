//! Windows are a function of the clock alone.

use crate::harness::{Gateway, Setup};

#[tokio::test]
async fn calendar_windows_end_at_midnight_in_the_policys_zone() {
    for (window, now, end) in [
        ("month", "2027-03-02T12:00:00Z", "2027-03-31T22:00:00Z"),
        ("month", "2028-02-28T12:00:00Z", "2028-02-29T23:00:00Z"),
        ("week", "2027-03-24T12:00:00Z", "2027-03-28T22:00:00Z"),
        ("day", "2027-10-30T22:00:00Z", "2027-10-31T23:00:00Z"),
    ] {
        let policy =
            format!("time_zone = 'Europe/Berlin'\nlimits.a = {{ requests = 1, window = '{window}' }}");
        let gateway = Setup::policy(&policy).at(end).start().await;
        let reset = gateway.now().seconds();
        gateway.set_time(now);
        let wait = reset - gateway.now().seconds();
        gateway.get("/").await.expect(200).expect_header("x-ratelimit-reset", reset);
        gateway.get("/").await.expect(429).expect_header("retry-after", wait);
        gateway.advance(&format!("{}s", wait - 1));
        gateway.get("/").await.expect(429).expect_header("retry-after", 1);
        gateway.advance("1s");
        gateway.get("/").await.expect(200);
    }
}

#[tokio::test]
async fn a_clock_that_steps_back_refills_nothing() {
    for kind in ["", ", sliding = true", ", burst = 2"] {
        let gateway = Gateway::start(&format!("limits.a = {{ requests = 2, window = '1m'{kind} }}")).await;
        assert_eq!(gateway.get("/").times(2).await, [200, 200]);
        for time in ["2027-03-02T10:09:59Z", "2027-03-01T10:10:00Z", "2027-03-02T10:10:01Z"] {
            gateway.set_time(time);
            assert_eq!(gateway.get("/").await.status, 429, "{kind} {time}");
        }
        gateway.set_time("2027-03-02T10:11:00Z");
        assert_eq!(gateway.get("/").times(3).await, [200, 200, 429], "{kind}");
    }
}

#[tokio::test]
async fn the_system_clock_refills_too() {
    let gateway = Setup::policy("limits.a = { requests = 1, window = '1s' }").real_clock().start().await;
    let refusal = loop {
        let answer = gateway.get("/").await;
        if answer.status != 200 {
            break answer;
        }
    };
    refusal.expect(429).expect_header("retry-after", 1);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    gateway.get("/").await.expect(200);
}
