//! The ways in besides the gateway.

mod checks;
mod envoy;
mod guards;
mod leases;
mod parity;

use crate::harness::{Call, Gateway, Setup, Value};

const TWO_A_MINUTE: &str = "[limits.minute]\nrequests = 2\nwindow = '1m'\n";

fn setup(policy: &str) -> Setup {
    Setup::policy(policy).env("PEGEL_DECIDE_LISTEN", "127.0.0.1:0")
}

async fn call(gateway: &Gateway, method: &str, path: &str) -> Call {
    Call::new(gateway.listener("decide").await, method, path)
}

async fn check(gateway: &Gateway, check: Value) -> Value {
    call(gateway, "POST", "/v1/check").await.json(&check).await.expect(200).json()
}

async fn forward_auth(gateway: &Gateway, method: &str, uri: &str, ip: &str) -> Call {
    let call = call(gateway, "GET", "/v1/forward-auth").await;
    call.header("x-forwarded-method", method).header("x-forwarded-uri", uri).header("x-forwarded-for", ip)
}
