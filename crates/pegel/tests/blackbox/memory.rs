//! What outsiders can grow is capped, and a cap forgives no debt.

use std::net::Ipv4Addr;

use futures_util::future::join_all;

use crate::harness::{Gateway, Setup, count};

fn setup(policy: &str) -> Setup {
    Setup::policy(&format!("store.url = 'memory'\ntrusted_proxies = ['127.0.0.1']\n{policy}"))
}

/// One request from each of that many addresses. Gives the statuses.
async fn from_many_addresses(gateway: &Gateway, addresses: u32) -> Vec<u16> {
    const CONNECTIONS: u32 = 4;
    let send_share = async |first| {
        let call = gateway.get("/");
        let (mut connection, mut statuses) = (call.connect().await.unwrap(), Vec::new());
        for number in (first..addresses).step_by(CONNECTIONS as usize) {
            let address = Ipv4Addr::from(10 << 24 | number);
            statuses.push(connection.send(call.clone().header("x-forwarded-for", address)).await.status);
        }
        statuses
    };
    join_all((0..CONNECTIONS).map(send_share)).await.concat()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_sliding_limit_takes_memory_by_use_and_not_by_amount() {
    let mut growth_kib = Vec::new();
    for amount in [20, 1_000_000] {
        let policy = format!("limits.a = {{ requests = {amount}, window = '1m', sliding = true }}");
        let gateway = setup(&policy).start().await;
        let before = gateway.memory_kib();
        assert_eq!(count(&from_many_addresses(&gateway, 10_000).await, 200), 10_000);
        growth_kib.push(gateway.memory_kib().saturating_sub(before));
    }
    // The allocator takes memory in steps of a few MiB. A KiB for each address would be more.
    assert!(growth_kib[1] < growth_kib[0] + 8_192, "{growth_kib:?}");
}

#[tokio::test]
async fn a_full_table_forgives_nobody_and_verified_callers_keep_their_own_counter() {
    let policy = "store.max_subjects = 1000
                  identity.keys.file = 'keys.csv'
                  limits.a = { requests = 1, window = '1h' }";
    let gateway = setup(policy).file("keys.csv", "id,key\nk1,key-one\nk2,key-two\n").start().await;
    assert_eq!(gateway.get("/").times(2).await, [200, 429]);
    let admitted = count(&from_many_addresses(&gateway, 5_000).await, 200);
    assert!(
        (1_000..5_000).contains(&admitted),
        "{admitted}: some newcomers share a counter, and not all one"
    );
    gateway.get("/").await.expect(429);
    assert_eq!(count(&from_many_addresses(&gateway, 5_000).await, 200), 0);
    for key in ["key-one", "key-two"] {
        assert_eq!(gateway.get("/").key(key).times(2).await, [200, 429]);
    }
}
