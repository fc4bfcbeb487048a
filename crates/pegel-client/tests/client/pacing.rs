use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pegel_client::{Pacer, WaitTooLong};
use reqwest::Request;
use tokio::time::{Instant, sleep, timeout};

use crate::job;
use crate::mock::{Reply, URL, Work, client, reply};
use crate::model::{Algorithm, Dialect, EPOCH, Limit, date};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const LATENCY: Duration = Duration::from_millis(40);

#[tokio::test(start_paused = true)]
async fn fifty_tasks_finish_three_windows_with_few_refusals_and_little_delay() {
    let mut misses = Vec::new();
    for algorithm in [Algorithm::Fixed, Algorithm::Sliding, Algorithm::Bucket] {
        for dialect in [Dialect::Buckets, Dialect::Plans, Dialect::Ietf, Dialect::OpenAi, Dialect::Anthropic]
        {
            for (quota, latency) in [(30, 10), (30, 25), (30, 40), (30, 55), (100, 20), (200, 50)] {
                let latency = Duration::from_millis(latency);
                let mut limit = Limit::new(algorithm, quota, MINUTE);
                let (client, tally) = client(Pacer::new(), latency, move |_, now| limit.answer(dialect, now));
                let elapsed = job::run(3 * quota, move |id| client.get(format!("{URL}/{id}"))).await.unwrap();
                if tally.percent_refused() >= 2.0 || elapsed > (2 * MINUTE).mul_f64(1.1) {
                    misses.push((algorithm, dialect, quota, tally.percent_refused(), elapsed));
                }
            }
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

/// The layers contract: the headers describe five places, and `rate` shows only in the reset.
fn layers(mut rate: Limit, work: Duration) -> impl FnMut(&Request, Duration) -> Reply {
    let mut running: Vec<Duration> = Vec::new();
    move |_, now| {
        running.retain(|&end| end > now);
        let wait = if running.len() >= 5 { Some(5) } else { rate.admit(now.as_secs_f64()).err().map(|_| 60) };
        running.extend(wait.is_none().then_some(now + work));
        let mut reply = reply(
            if wait.is_some() { 429 } else { 200 },
            &[
                ("x-ratelimit-limit", &5),
                ("x-ratelimit-remaining", &if wait.is_some() { 0 } else { 5 - running.len() }),
                ("x-ratelimit-reset", &(EPOCH + rate.full_at().ceil() as u64)),
                ("date", &date(now)),
            ],
        );
        match wait {
            Some(wait) => drop(reply.headers_mut().insert("retry-after", wait.into())),
            None => drop(reply.extensions_mut().insert(Work(work))),
        }
        reply
    }
}

#[tokio::test(start_paused = true)]
async fn headers_that_count_places_are_not_taken_for_a_window() {
    let work = SECOND / 2;
    let (client, tally) =
        client(Pacer::new(), LATENCY / 8, layers(Limit::new(Algorithm::Sliding, 9999, MINUTE), work));
    let elapsed = job::run(300, move |_| client.post(URL)).await.unwrap();
    assert_eq!(tally.refused.load(Relaxed), 0);
    assert!(elapsed < (work * 300 / 5).mul_f64(1.1), "{elapsed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_the_headers_hide_is_learned_from_refusals() {
    let api = layers(Limit::new(Algorithm::Sliding, 20, MINUTE), SECOND / 5);
    let (client, tally) = client(Pacer::new(), LATENCY / 8, api);
    let elapsed = job::run(100, move |_| client.post(URL)).await.unwrap();
    assert!(tally.refused.load(Relaxed) <= 5 + 3, "{:?}", tally.refused);
    assert!(elapsed < (4 * MINUTE).mul_f64(1.1), "{elapsed:?}");
}

#[tokio::test(start_paused = true)]
async fn responses_that_nobody_reads_do_not_block_their_own_task() {
    let (client, _) = client(Pacer::new(), LATENCY, |_, _| {
        reply(
            200,
            &[("ratelimit-policy", &"\"c\";q=2;qu=\"concurrent-requests\""), ("ratelimit", &"\"c\";r=1")],
        )
    });
    let mut unread = Vec::new();
    for _ in 0..10 {
        unread.push(client.get(URL).send().await.unwrap());
    }
    assert_eq!(unread.remove(0).text().await.unwrap(), "body");
}

#[tokio::test(start_paused = true)]
async fn token_quotas_are_paced_by_the_learned_cost() {
    let mut calls = Limit::new(Algorithm::Bucket, 100, MINUTE);
    let (client, tally) = client(Pacer::new(), LATENCY, move |_, now| {
        let status = if calls.admit(now.as_secs_f64()).is_ok() { 200 } else { 429 };
        let headers: [(&str, &dyn ToString); 3] = [
            ("x-ratelimit-limit-tokens", &50_000),
            (
                "x-ratelimit-remaining-tokens",
                &(50_000.0 * (1.0 - (calls.full_at() - now.as_secs_f64()) / 60.0)),
            ),
            ("x-ratelimit-reset-tokens", &format!("{:.3}s", calls.full_at() - now.as_secs_f64())),
        ];
        reply(status, &headers)
    });
    let elapsed = job::run(300, move |_| client.post(URL)).await.unwrap();
    assert!(tally.percent_refused() < 2.0, "{}", tally.percent_refused());
    assert!(elapsed < (2 * MINUTE).mul_f64(1.1), "{elapsed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_used_up_quota_holds_back_only_its_own_origin_credential_and_routes() {
    let mut contact = Limit::new(Algorithm::Fixed, 5, HOUR);
    let mut general = Limit::new(Algorithm::Fixed, 60, MINUTE);
    let (client, tally) = client(Pacer::new(), LATENCY, move |request, now| {
        let is_limited =
            request.url().as_str() == "http://127.0.0.1/contact" && request.headers()["x-api-key"] == "a";
        if is_limited { &mut contact } else { &mut general }.answer(Dialect::Plans, now)
    });
    let post = |url: &str, key: &str| client.post(url).header("x-api-key", key).send();
    for _ in 0..5 {
        post("http://127.0.0.1/contact", "a").await.unwrap();
    }
    let error = post("http://127.0.0.1/contact", "a").await.unwrap_err();
    assert!(WaitTooLong::of(&error).unwrap().wait > HOUR - 2 * SECOND);
    for (url, key) in [(URL, "a"), ("http://127.0.0.1/contact", "b"), ("http://127.0.0.1:81/contact", "a")] {
        assert_eq!(timeout(SECOND, post(url, key)).await.unwrap().unwrap().status(), 200);
    }
    assert_eq!((tally.sent.load(Relaxed), tally.refused.load(Relaxed)), (8, 0));
}

#[tokio::test(start_paused = true)]
async fn a_raised_limit_is_noticed_long_before_the_reset() {
    let (client, tally) = client(Pacer::new(), LATENCY, |_, now| match now < SECOND {
        true => reply(429, &[("retry-after", &86_400), ("ratelimit", &"\"day\";r=0;t=86400")]),
        false => reply(200, &[("ratelimit", &"\"minute\";r=50;t=60")]),
    });
    for _ in 0..3 {
        client.get(URL).send().await.unwrap_err();
        sleep(4 * SECOND).await;
    }
    assert_eq!(tally.sent.load(Relaxed), 1);
    job::run(20, move |_| client.get(URL)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_api_without_limits_costs_one_round_trip() {
    let (client, _) = client(Pacer::new(), LATENCY, |_, _| reply(200, &[]));
    assert!(job::run(job::TASKS, move |_| client.get(URL)).await.unwrap() < 5 * LATENCY);
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_is_served_in_order_up_to_the_deadline() {
    let mut limit = Limit::new(Algorithm::Fixed, 100, MINUTE);
    let pacer = Pacer::new().deadline(2 * MINUTE + 30 * SECOND);
    let (client, tally) = client(pacer, LATENCY, move |_, now| limit.answer(Dialect::Ietf, now));
    let tasks: Vec<_> =
        (0..10_000).map(|id| tokio::spawn(client.get(format!("{URL}/{id}")).send())).collect();
    let start = Instant::now();
    for (id, task) in tasks.into_iter().enumerate() {
        assert_eq!(task.await.unwrap().is_ok(), id < 300, "{id}");
    }
    assert_eq!(tally.refused.load(Relaxed), 0);
    assert!(start.elapsed() < 2 * MINUTE + 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn cancelled_requests_give_up_their_place() {
    let mut limit = Limit::new(Algorithm::Fixed, 2, MINUTE);
    let (client, _) = client(Pacer::new(), LATENCY, move |_, now| limit.answer(Dialect::Ietf, now));
    let start = Instant::now();
    for _ in 0..2 {
        client.get(URL).send().await.unwrap();
    }
    let (first, second) =
        tokio::join!(biased; timeout(SECOND, client.get(URL).send()), client.get(URL).send());
    assert!(first.is_err() && second.is_ok());
    assert!(start.elapsed() < MINUTE + 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn the_low_remaining_callback_fires_once_a_window() {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&warnings);
    let pacer = Pacer::new().on_low_remaining(move |low| seen.lock().push((low.name.clone(), low.remaining)));
    let mut limit = Limit::new(Algorithm::Fixed, 30, MINUTE);
    let (client, _) = client(pacer, LATENCY, move |_, now| limit.answer(Dialect::Buckets, now));
    for _ in 0..60 {
        client.get(URL).send().await.unwrap();
    }
    assert_eq!(*warnings.lock(), [("apikey".to_owned(), 9), ("apikey".to_owned(), 9)]);
}

#[tokio::test(start_paused = true)]
async fn hostile_headers_cause_no_panic_and_no_wait_past_the_deadline() {
    let names = "retry-after retry-after-ms date ratelimit ratelimit-policy x-ratelimit-limit x-ratelimit-remaining \
        x-ratelimit-reset x-ratelimit-limit-tokens x-ratelimit-remaining-tokens x-ratelimit-reset-tokens";
    let values = "0|0|1|2|5|-1|0.0000001|NaN||ä|18446744073709551616|1800000000|1ns|2562047788015215h|-3s|\
        9999-12-30T00:00:00Z|Fri, 31 Dec 9999 23:59:59 GMT|Thu, 01 Jan 1970 00:00:00 GMT|\"|a;r=0;t=0|a;r=0;t=9|\
        a;q=0;qu=\"concurrent-requests\"|a;q=99999999999999999999;w=0";
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut values: Vec<String> = values.split('|').map(str::to_owned).collect();
        values.extend(["9".repeat(400), (0..99).map(|n| format!("q{seed}-{n};r={n},")).collect()]);
        let (client, _) = client(Pacer::new().deadline(MINUTE), LATENCY, move |_, _| {
            let pick = |name| (name, &values[random.usize(..values.len())] as &dyn ToString);
            let headers: Vec<_> = names.split(' ').map(pick).collect();
            reply([200, 200, 200, 429, 503][random.usize(..5)], &headers)
        });
        let mut tasks = tokio::task::JoinSet::new();
        for id in 0..60 {
            tasks.spawn(timeout(MINUTE + SECOND, client.get(format!("{URL}/{}", id % 3)).send()));
            sleep(SECOND * (id % 2)).await;
        }
        assert!(tasks.join_all().await.iter().all(Result::is_ok), "seed {seed}");
    }
}
