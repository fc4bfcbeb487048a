//! Operating a running gateway: the admin listener, its commands, and what it reports.

mod access;
mod cluster;
mod counters;
mod export;
mod keys;
mod observation;
mod overrides;
mod webhooks;

use crate::harness::{Gateway, Output, Setup, Value};

/// HTML, quotes, a line break and the start of a formula.
const HOSTILE: &str = "=1+1<b x='y'>\"a\",\nb/../%41";

const PLANS: &str = "
    time_zone = 'Europe/Berlin'
    identity.keys.file = 'keys.csv'
    limits.minute = { requests = 2, window = '1m' }
    limits.day = { requests = 100, window = 'day' }
    plans = { free = {}, pro = { minute = 4 } }
";

/// Each request holds 0.30 EUR, and costs what the upstream says in `Pegel-Cost`, or else all of it.
const BUDGET: &str = "
    time_zone = 'Europe/Berlin'
    identity.keys.file = 'keys.csv'
    limits.budget = { spend = '1 EUR', window = 'month' }
    pricing = { currency = 'EUR', routes = { '/*' = { hold = '0.30' } } }
";

fn setup(policy: &str) -> Setup {
    Setup::policy(policy).file("keys.csv", "id,key\nacme,acme-key\nglobex,globex-key\n")
}

impl Gateway {
    /// Runs a command against this gateway.
    async fn operate(&self, args: &[&str]) -> Output {
        let mut command = self.command(args);
        command.env("PEGEL_ADMIN_LISTEN", self.listener("admin").await.to_string()).env("USER", "sam");
        Output::of(command).await
    }

    /// The JSON of a command that succeeds.
    async fn operate_json(&self, args: &[&str]) -> Value {
        self.operate(&[args, &["--json"]].concat()).await.expect(0).json()
    }

    async fn admin_json(&self, path: &str) -> Value {
        self.admin("GET", path).await.await.expect(200).json()
    }

    /// Gives the secret of a new key.
    async fn new_key(&self, args: &[&str]) -> String {
        self.operate_json(&[&["keys", "create"], args].concat()).await["secret"].as_str().unwrap().into()
    }
}

/// One field of each item.
fn column<'v>(items: &'v Value, field: &str) -> Vec<&'v str> {
    items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}
