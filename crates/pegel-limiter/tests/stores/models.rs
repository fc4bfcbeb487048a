//! Each way of counting requests against a naive model of it, on seeded traffic.

use pegel_limiter::{Limiter, Request, Span, Timestamp};

use crate::rig::Time;

const SECOND: u64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
enum Model {
    Fixed,
    Sliding,
    Bucket(u64),
}

impl Model {
    /// Whether `cost` more fits at `now`, given the times and costs of all that was admitted.
    fn admits(self, amount: u64, window: u64, history: &[(u64, u64)], now: u64, cost: u64) -> bool {
        let since = |start: u64| {
            cost + history.iter().filter(|(at, _)| *at >= start).map(|(_, cost)| cost).sum::<u64>()
        };
        match self {
            Self::Fixed => since(now / window * window) <= amount,
            Self::Sliding => since(now - window + 1) <= amount,
            // No span may hold more than the bucket and what refills in that span.
            Self::Bucket(burst) => {
                history.iter().all(|(at, _)| since(*at) * window <= burst * window + (now - at) * amount)
            }
        }
    }

    fn field(self) -> String {
        match self {
            Self::Fixed => String::new(),
            Self::Sliding => "sliding = true".into(),
            Self::Bucket(burst) => format!("burst = {burst}"),
        }
    }
}

fn limiter(limits: &[(Model, u64, u64)], time: &Time) -> Limiter {
    let tables = limits.iter().enumerate().map(|(index, (model, amount, window))| {
        format!(
            "[limits.l{index}]\nrequests = {amount}\nwindow = '{}s'\n{}\n",
            window / SECOND,
            model.field()
        )
    });
    Limiter::ephemeral(tables.collect::<String>().parse().unwrap(), time.clock()).unwrap()
}

#[tokio::test]
async fn decisions_match_the_models_and_waits_are_exact() {
    let (mut admitted, mut refused) = (0, 0);
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limits: Vec<_> = (0..random.usize(1..=3))
            .map(|_| {
                let model =
                    [Model::Fixed, Model::Sliding, Model::Bucket(random.u64(3..15))][random.usize(..3)];
                (model, random.u64(3..20), random.u64(1..90) * SECOND)
            })
            .collect();
        let time = Time::start();
        let (limiter, mut history) = (limiter(&limits, &time), Vec::new());
        for _ in 0..120 {
            let steps = [0, 1, random.u64(..SECOND), random.u64(..8 * SECOND)];
            let (now, cost) = (time.now().micros() + steps[random.usize(..4)], random.u64(1..=3));
            time.set(Timestamp::from_micros(now));
            let fits = |history: &[_], at| {
                limits.iter().all(|(model, amount, window)| model.admits(*amount, *window, history, at, cost))
            };
            let request = Request::default().costing(cost);
            let decision = limiter.admit(&request).await.decision;
            assert_eq!(decision.is_admitted(), fits(&history, now), "seed {seed}");
            let Some(wait) = decision.retry_after() else {
                admitted += 1;
                history.push((now, cost));
                continue;
            };
            refused += 1;
            assert!(
                fits(&history, now + wait * SECOND) && !fits(&history, now + (wait - 1) * SECOND),
                "seed {seed}"
            );
            if random.u8(..4) == 0 {
                for (seconds, passes) in [(wait - 1, false), (wait, true)] {
                    time.set(Timestamp::from_micros(now + seconds * SECOND));
                    assert_eq!(limiter.admit(&request).await.decision.is_admitted(), passes, "seed {seed}");
                }
                history.push((time.now().micros(), cost));
            }
        }
    }
    assert!(admitted > 3_000 && refused > 3_000, "{admitted} admitted, {refused} refused");
}

#[tokio::test]
async fn a_long_sliding_log_errs_on_the_strict_side_by_at_most_a_hundredth() {
    let (amount, window) = (400, 10 * SECOND);
    for seed in 0..3 {
        let (mut random, time) = (fastrand::Rng::with_seed(seed), Time::start());
        let (limiter, mut history) = (limiter(&[(Model::Sliding, amount, window)], &time), Vec::new());
        for _ in 0..2_000 {
            time.set(time.now() + Span::from_micros(random.u64(..30_000)));
            let now = time.now().micros();
            if limiter.admit(&Request::default()).await.decision.is_admitted() {
                assert!(Model::Sliding.admits(amount, window, &history, now, 1), "seed {seed}");
                history.push((now, 1));
            } else {
                assert!(
                    !Model::Sliding.admits(amount, window + window / 100, &history, now, 1),
                    "seed {seed}"
                );
            }
        }
        assert!((1_000..1_500).contains(&history.len()), "{} admitted", history.len());
    }
}
