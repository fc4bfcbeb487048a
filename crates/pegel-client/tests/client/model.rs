//! Plain rate limiters, and the dialects in which they answer.

use std::time::{Duration, UNIX_EPOCH};

use crate::mock::{Reply, reply};

/// The Unix time at which a mock's clock starts: years from the real one, so only `Date` can help.
pub const EPOCH: u64 = 1_500_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    Fixed,
    Sliding,
    Bucket,
}

#[derive(Clone, Copy, Debug)]
pub enum Dialect {
    Buckets,
    Plans,
    Ietf,
    OpenAi,
    Anthropic,
}

/// Times are seconds on the mock's clock.
pub struct Limit {
    algorithm: Algorithm,
    amount: u32,
    window: f64,
    /// When each admitted request stops counting, in order.
    expiries: Vec<f64>,
}

impl Limit {
    pub fn new(algorithm: Algorithm, amount: u32, window: Duration) -> Self {
        Self { algorithm, amount, window: window.as_secs_f64(), expiries: Vec::new() }
    }

    /// Admits a request, or returns the wait.
    pub fn admit(&mut self, now: f64) -> Result<(), f64> {
        self.expiries.retain(|&expiry| expiry > now);
        if self.remaining() == 0 {
            return Err(self.expiries[0] - now);
        }
        self.expiries.push(match self.algorithm {
            Algorithm::Fixed => ((now / self.window).floor() + 1.0) * self.window,
            Algorithm::Sliding => now + self.window,
            Algorithm::Bucket => self.expiries.last().unwrap_or(&now) + self.window / f64::from(self.amount),
        });
        Ok(())
    }

    pub fn remaining(&self) -> usize {
        self.amount as usize - self.expiries.len()
    }

    pub fn full_at(&self) -> f64 {
        *self.expiries.last().unwrap()
    }

    pub fn answer(&mut self, dialect: Dialect, now: Duration) -> Reply {
        let seconds = now.as_secs_f64();
        let wait = self.admit(seconds).err();
        let (amount, remaining, full_in) = (self.amount, self.remaining(), self.full_at() - seconds);
        let full_at = EPOCH + self.full_at().ceil() as u64;
        let status = if wait.is_some() { 429 } else { 200 };
        let triple = |name: &str, reset: &dyn ToString| {
            let [limit, left, resets] = ["limit", "remaining", "reset"].map(|field| name.replace('*', field));
            reply(status, &[(&limit, &amount), (&left, &remaining), (&resets, reset)])
        };
        let mut reply = match dialect {
            Dialect::Buckets if wait.is_some() => reply(status, &[("x-ratelimit-limit", &amount)]),
            Dialect::Buckets => triple("x-ratelimit-*-apiKey", &full_in.ceil()),
            Dialect::Plans => triple("x-ratelimit-*", &full_at),
            Dialect::OpenAi => triple("x-ratelimit-*-requests", &format!("{}ms", (full_in * 1000.0).ceil())),
            Dialect::Anthropic => triple(
                "anthropic-ratelimit-requests-*",
                &jiff::Timestamp::from_second(full_at as i64).unwrap(),
            ),
            Dialect::Ietf => reply(
                status,
                &[
                    ("ratelimit-policy", &format!("\"quota\";q={amount};w={}", self.window)),
                    ("ratelimit", &format!("\"quota\";r={remaining};t={}", full_in.ceil())),
                ],
            ),
        };
        reply.headers_mut().insert("date", date(now).parse().unwrap());
        if let Some(wait) = wait {
            reply.headers_mut().insert("retry-after", (wait.ceil() as u64).into());
        }
        reply
    }
}

pub fn date(now: Duration) -> String {
    httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(EPOCH) + now)
}
