//! Limits for work that is not HTTP: each customer may export 1,000 rows an hour, two jobs at a time.
//!
//! Run it with `cargo run -p pegel-limiter --example jobs`.

use pegel_limiter::{Clock, Identity, LimitBuilder, Limiter, Policy, Request};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let policy = Policy::builder()
        .limit("rows", LimitBuilder::requests(1_000, "1h").sliding())
        .limit("jobs", LimitBuilder::concurrent(2))
        .build()?;
    let limiter = Limiter::ephemeral(policy, Clock::system())?;
    let customer = Identity::default().with("user", "acme");

    // A job keeps its place for as long as its ticket lives.
    let mut running = Vec::new();
    for rows in [400, 400, 100, 300, 100] {
        let admission = limiter.admit(&Request::default().by(&customer).costing(rows)).await;
        if let Some(check) = admission.decision.refuser() {
            let wait = admission.decision.retry_after().unwrap_or_default();
            println!("{rows} rows: refused by `{}`, try again in {wait} s", check.limit.name);
            running.clear();
        } else {
            println!("{rows} rows: started");
            running.push(admission.ticket);
        }
    }
    Ok(())
}
