//! Runs a job of three windows' quota on 50 tasks that share one client, and prints how well it was paced.
//!
//! Fails unless under 2% of the requests are refused and the job takes at most 10% longer than it must.

mod job;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use pegel_client::Pacer;
use reqwest::Url;

const USAGE: &str = "usage: three_windows URL REQUESTS_PER_WINDOW WINDOW_SECONDS [API_KEY]";

#[tokio::main]
async fn main() -> ExitCode {
    match measure(&std::env::args().skip(1).collect::<Vec<_>>()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn measure(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let ([url, quota, window] | [url, quota, window, _]) = arguments else { return Err(USAGE.into()) };
    let (Ok(url), Ok(quota @ 1..=1_000_000), Ok(window @ 1..=86_400)) =
        (url.parse::<Url>(), quota.parse::<u32>(), window.parse::<u64>())
    else {
        return Err(USAGE.into());
    };
    let (key, window) = (arguments.get(3).cloned(), Duration::from_secs(window));
    let tally = Arc::new(job::Tally::default());
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(Pacer::new().deadline(4 * window))
        .with_arc(tally.clone())
        .build();

    // Started at a window's beginning, the last third can go two windows later, whether the limit is a
    // fixed window, a sliding one, or a bucket that holds one window's quota.
    let shortest = 2 * window;
    let into_window = UNIX_EPOCH.elapsed()?.as_secs_f64() % window.as_secs_f64();
    tokio::time::sleep(window.saturating_sub(Duration::from_secs_f64(into_window))).await;
    let elapsed = job::run(3 * quota, move |_| match &key {
        Some(key) => client.get(url.clone()).bearer_auth(key),
        None => client.get(url.clone()),
    })
    .await?;

    let percent_over = 100.0 * (elapsed.div_duration_f64(shortest) - 1.0);
    let (sent, refused) = (tally.sent.load(Relaxed), tally.refused.load(Relaxed));
    println!("refused  {refused} of {sent} requests ({:.2}%)", tally.percent_refused());
    println!("time     {elapsed:.2?}, shortest possible {shortest:?} ({percent_over:+.1}%)");
    if tally.percent_refused() >= 2.0 || percent_over > 10.0 {
        return Err("missed the target of under 2% refused within 10% of the shortest time".into());
    }
    Ok(())
}
