//! Made-up customers who call the demo's gateway, so that its dashboard has something to show.

use std::time::Duration;

use tokio::time::sleep;

pub(super) struct Customer {
    pub(super) id: &'static str,
    pub(super) plan: &'static str,
    paths: &'static [&'static str],
    /// The usual pause between two requests.
    pause_ms: u64,
}

pub(super) const CUSTOMERS: [Customer; 5] = [
    Customer { id: "acme", plan: "pro", paths: &["/orders", "/orders", "/search"], pause_ms: 250 },
    Customer { id: "globex", plan: "pro", paths: &["/orders", "/render"], pause_ms: 600 },
    Customer { id: "hooli", plan: "pro", paths: &["/orders", "/orders", "/render"], pause_ms: 1_200 },
    Customer { id: "initech", plan: "free", paths: &["/orders"], pause_ms: 900 },
    Customer {
        id: "umbrella",
        plan: "pro",
        paths: &["/report", "/report", "/report", "/render"],
        pause_ms: 700,
    },
];

impl Customer {
    /// Calls for as long as the runtime lives, at a pace that swells and ebbs.
    pub(super) async fn call(&self, client: reqwest::Client, url: String, key: String) {
        loop {
            let pace_ms = fastrand::u64(self.pause_ms / 2..self.pause_ms * 2);
            for path in self.paths.iter().cycle().take(24) {
                tokio::spawn(client.get(format!("{url}{path}")).header("x-api-key", &key).send());
                sleep(Duration::from_millis(fastrand::u64(..2 * pace_ms))).await;
            }
        }
    }
}
