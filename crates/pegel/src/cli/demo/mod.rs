//! `pegel demo`: the real gateway in front of a small API, in a folder that is removed afterwards.

mod api;
mod traffic;

use std::fs::Permissions;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use clap::Args;
use pegel_core::policy::{Admin, ListenAddress};
use pegel_limiter::Clock;
use traffic::CUSTOMERS;

use super::init::KeysFile;
use super::output;
use crate::gateway::{self, Gateway, Overrides, Source};
use crate::{admin, http_client, secret};

#[derive(Args)]
pub(super) struct Arguments {
    /// The address of the gateway [default: 127.0.0.1:8080, or a free port if that is taken]
    #[arg(long, env = "PEGEL_LISTEN", value_name = "ADDRESS")]
    listen: Option<ListenAddress>,
    /// The address of the dashboard [default: 127.0.0.1:8081, or a free port if that is taken]
    #[arg(long, env = "PEGEL_ADMIN_LISTEN", value_name = "ADDRESS")]
    admin_listen: Option<ListenAddress>,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let folder =
        tempfile::Builder::new().prefix("pegel-demo-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    let customers = CUSTOMERS.iter().map(|customer| (customer.id, customer.plan));
    let holders: Vec<_> = [("alice", "free"), ("bob", "pro")].into_iter().chain(customers).collect();
    let keys = KeysFile::new("plan", &holders)?;
    let policy = folder.path().join("pegel.toml");
    secret::create_file(&policy, include_str!("policy.toml"), false)?;
    secret::create_file(&folder.path().join(KeysFile::NAME), &keys.csv, true)?;

    gateway::runtime()?.block_on(async {
        let listen = Some(arguments.listen.unwrap_or_else(|| usual_or_free(8080)));
        let admin_listen = Some(arguments.admin_listen.unwrap_or_else(|| usual_or_free(8081)));
        let overrides =
            Overrides { listen, admin_listen, upstream: vec![api::start().await?], ..Overrides::default() };
        let gateway =
            Gateway::start(Source { file: Some(policy.clone()), overrides }, Clock::system()).await?;
        let address = gateway.address.ok_or_else(|| anyhow::anyhow!("the demo has no upstream"))?;
        let [url, admin_url] =
            [address, gateway.admin_address].map(|it| format!("http://{}", http_client::reachable(it)));
        let token = admin::token::find(&folder.path().join(Admin::default().token_file))?;
        let client = http_client::builder(&url).build()?;
        for (customer, row) in CUSTOMERS.iter().zip(&keys.keys[2..]) {
            tokio::spawn(customer.call(client.clone(), url.clone(), row.key.clone()));
        }
        let dashboard = admin::dashboard_link(&admin_url, &token);
        output::text(tour(&url, &dashboard, [0, 1].map(|row| &*keys.keys[row].key), &policy))?;
        gateway.serve_until_stopped().await
    })
}

fn usual_or_free(port: u16) -> ListenAddress {
    let is_free = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    ListenAddress::loopback(if is_free { port } else { 0 })
}

fn tour(url: &str, dashboard: &str, [alice, bob]: [&str; 2], policy: &Path) -> String {
    let policy = policy.display();
    let statuses = r"--no-progress-meter -o /dev/null -w '%{http_code}\n'";
    format!(
        "
Pegel is running at {url}, in front of a small API. Try these in another terminal.

Alice may send 5 requests a minute. The headers say where she stands:
  curl -i -H 'X-API-Key: {alice}' {url}/hello

Five more are one too many:
  curl {statuses} -H 'X-API-Key: {alice}' '{url}/hello?n=[1-5]'

The refusal says which limit it was, and when to come back:
  curl -i -H 'X-API-Key: {alice}' {url}/hello

Bob's plan has 600 a minute, but only two reports run at once:
  curl {statuses} -Z --parallel-immediate -H 'X-API-Key: {bob}' '{url}/report?n=[1-3]'

The dashboard shows your requests beside those of five made-up customers:
  {dashboard}

The limits are in {policy}. Save a change, and it is in force.
Ctrl-C ends the demo, and `pegel init` writes a policy for your own API.
"
    )
}
