//! Three stacked limits per key, beside three keyed limiters of `governor`. `scripts/bench library` runs it.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Instant;

use futures_util::FutureExt;
use governor::{Quota, RateLimiter};
use pegel_limiter::{Clock, Identity, Limiter, Request};

const AMOUNT: NonZeroU32 = NonZeroU32::new(1_000_000_000).expect("it is not 0");
const ROUNDS: usize = 9;
const CALLS: usize = 400_000;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn pegel() -> Outcome<impl Fn(&Identity) -> bool + Sync> {
    let windows = [("minute", "1m"), ("hour", "1h"), ("day", "day")];
    let limits = windows.map(|(name, window)| {
        format!("[limits.{name}]\nper = 'key'\nrequests = {AMOUNT}\nwindow = '{window}'\n")
    });
    let limiter = Limiter::ephemeral(limits.concat().parse()?, Clock::system())?;
    Ok(move |caller: &Identity| {
        let request = Request::default().by(caller);
        limiter.admit(&request).now_or_never().is_some_and(|admission| admission.decision.is_admitted())
    })
}

fn governor() -> impl Fn(&String) -> bool + Sync {
    let quotas = [Quota::per_second(AMOUNT), Quota::per_minute(AMOUNT), Quota::per_hour(AMOUNT)];
    let limiters = quotas.map(RateLimiter::<String, _, _>::keyed);
    move |key| limiters.iter().all(|limiter| limiter.check_key(key).is_ok())
}

/// Nanoseconds of wall time for each call, over all threads. Keys are drawn at random before the clock starts,
/// as a server has the caller's key at hand.
fn time<K: Sync>(check: &(impl Fn(&K) -> bool + Sync), keys: &[K], threads: usize) -> f64 {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for part in keys.chunks(keys.len() / threads) {
            scope.spawn(move || assert!(part.iter().all(|key| check(black_box(key)))));
        }
    });
    start.elapsed().as_nanos() as f64 / keys.len() as f64
}

fn resident_bytes() -> Outcome<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1_024.0)
}

fn name(number: usize) -> String {
    format!("key-{number:012}")
}

fn identity(name: &str) -> Identity {
    Identity::default().with("key", name)
}

fn compare(size: usize, threads: &[usize]) -> Outcome<()> {
    let (pegel, governor) = (pegel()?, governor());
    let empty = resident_bytes()?;
    assert!((0..size).all(|number| pegel(&identity(&name(number)))));
    let with_pegel = resident_bytes()?;
    assert!((0..size).all(|number| governor(&name(number))));
    if size >= 1_000_000 {
        let each = |bytes: f64| bytes / size as f64;
        let (ours, theirs) = (each(with_pegel - empty), each(resident_bytes()? - with_pegel));
        println!("{size:>9} keys, memory for each: Pegel {ours:6.1} B,  governor {theirs:6.1} B");
    }
    let names: Vec<String> = (0..CALLS).map(|_| name(fastrand::usize(..size))).collect();
    let callers: Vec<Identity> = names.iter().map(|name| identity(name)).collect();
    for &threads in threads {
        let rounds = (0..ROUNDS).map(|_| (time(&pegel, &callers, threads), time(&governor, &names, threads)));
        let [ours, theirs] = <[Vec<f64>; 2]>::from(rounds.unzip()).map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 4]
        });
        let ratio = theirs / ours;
        println!(
            "{size:>9} keys, {threads} thread(s):     Pegel {ours:6.1} ns, governor {theirs:6.1} ns, {ratio:.2}x"
        );
    }
    Ok(())
}

/// The largest comes first, so that no freed memory hides what it takes.
fn main() -> Outcome<()> {
    compare(1_000_000, &[1])?;
    compare(10_000, &[1, 2])?;
    compare(1, &[1])
}
