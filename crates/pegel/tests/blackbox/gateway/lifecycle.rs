//! Starting, reloading and stopping.

use std::os::unix::fs::symlink;

use tokio::net::TcpStream;

use super::{GET, Puppet, TWO_A_MINUTE};
use crate::harness::{Gateway, Latch, Reply, Setup, Upstream, assert_contains, eventually};

async fn wait_for_limit(gateway: &Gateway, amount: u64) {
    let is_in_force = async || gateway.get("/").await.number("x-ratelimit-limit") == amount;
    eventually("the new limit", is_in_force).await;
}

#[tokio::test]
async fn without_a_policy_file_it_runs_on_a_default_that_it_prints() {
    let mut gateway = Setup::empty().start().await;
    gateway.get("/").await.expect(200).expect_header("x-ratelimit-limit", 120);
    gateway.stop().await;
    assert!(!gateway.path("pegel.db").exists());
    let same = Gateway::start(&gateway.stdout()).await;
    same.get("/").await.expect_header("x-ratelimit-limit", 120);
}

#[tokio::test]
async fn it_does_not_start_on_settings_that_cannot_work() {
    Setup::empty().args(&["--config", "gone.toml"]).fail_to_start().await.expect(2).expect_error("gone.toml");
    Setup::policy("[limits]").run(&["serve"]).await.expect(2).expect_error("--upstream");
    for (policy, error) in [
        ("[limits.a]\nper = 'ip'\nrequests = 1\nwindow = '1m'", "trusted_proxies"),
        ("server.proxy_protocol = true", "trusted_proxies"),
        ("server.tls = { certificate = 'pegel.toml', key = 'pegel.toml' }", "no certificate"),
        ("server.lisen = ':80'", "listen"),
    ] {
        Setup::policy(policy).fail_to_start().await.expect(2).expect_error(error);
    }
    let taken = Upstream::start().address.to_string();
    Setup::policy("[limits]")
        .env("PEGEL_LISTEN", &taken)
        .fail_to_start()
        .await
        .expect(1)
        .expect_error(&taken);
}

#[tokio::test]
async fn flags_and_variables_outrank_the_file() {
    let (taken, chosen) = (Puppet::listen(), Upstream::start());
    let policy = format!(
        "server.listen = '{}'\n[upstreams]\napp.url = '${{UPSTREAM}}'",
        taken.0.local_addr().unwrap()
    );
    let setup = Setup::policy(&policy).env("PEGEL_UPSTREAM", chosen.url());
    let gateway = setup.args(&["--store", "other.db"]).start().await;
    gateway.reload(&policy).await;
    gateway.get("/").await.expect(200);
    assert_eq!((chosen.count(), gateway.upstream.count()), (1, 0));
    assert!(gateway.path("other.db").exists() && !gateway.path("pegel.db").exists());
}

#[tokio::test]
async fn a_changed_file_is_taken_and_an_invalid_one_is_not() {
    let gateway = Gateway::start(TWO_A_MINUTE).await;
    gateway.write("pegel.toml", TWO_A_MINUTE.replace("requests", "request"));
    assert_contains(&gateway.wait_for_log("policy not reloaded").await.to_string(), "did you mean");
    assert_eq!(gateway.get("/").times(3).await, [200, 200, 429]);
    std::fs::write(gateway.path("pegel.toml"), TWO_A_MINUTE.replace('2', "9")).unwrap();
    wait_for_limit(&gateway, 9).await;
}

#[tokio::test]
async fn a_swapped_link_is_noticed() {
    let setup = Setup::empty().file("v1/pegel.toml", TWO_A_MINUTE);
    setup.write("v2/pegel.toml", TWO_A_MINUTE.replace('2', "9"));
    for (target, link) in [("v1", "..data"), ("v2", "..next"), ("..data/pegel.toml", "pegel.toml")] {
        symlink(target, setup.path(link)).unwrap();
    }
    let gateway = setup.start().await;
    wait_for_limit(&gateway, 2).await;
    std::fs::rename(setup.path("..next"), setup.path("..data")).unwrap();
    wait_for_limit(&gateway, 9).await;
}

#[tokio::test]
async fn the_files_that_a_policy_names_are_watched_even_while_they_are_missing() {
    let gateway = Gateway::start("[limits]").await;
    gateway.write("pegel.toml", "[identity]\nrequired = true\nkeys.file = 'keys.csv'");
    gateway.wait_for_log("policy not reloaded").await;
    for (key, other) in
        [("first-key-0123456789", "second-key-0123456789"), ("second-key-0123456789", "first-key-0123456789")]
    {
        gateway.write("keys.csv", format!("id,key\na,{key}\n"));
        eventually("the keys file", async || gateway.get("/").key(other).await.status == 401).await;
        gateway.get("/").key(key).await.expect(200);
    }
}

#[tokio::test]
async fn a_reload_keeps_connections_and_running_requests() {
    let policy = "[upstreams]\napp = { url = '${UPSTREAM}', idle_timeout = '1h' }\n";
    let (gateway, latch) = (Setup::policy(policy).args(&["--workers", "1"]).start().await, Latch::closed());
    gateway.upstream.on("/stream", Reply::ok().chunk("a").wait(&latch).chunk("b"));
    let stream = gateway.get("/stream").open().await;
    let mut client = gateway.raw().await;
    client.write(GET).await.read_until("\r\n\r\nok").await;
    gateway.reload(&format!("{policy}{TWO_A_MINUTE}")).await;
    assert_contains(&client.write(GET).await.read_head().await, "x-ratelimit-limit: 2");
    latch.open();
    assert_eq!((stream.finish().await.text(), gateway.upstream.connections()), ("ab".into(), 2));
}

#[tokio::test]
async fn a_setting_that_needs_a_restart_is_named() {
    let gateway = Setup::policy("server.workers = 1").without_env("PEGEL_WORKERS").start().await;
    gateway.reload("server.workers = 2").await;
    assert_eq!(gateway.wait_for_log("restart").await["setting"], "server.workers");
}

#[tokio::test]
async fn sigterm_lets_running_requests_finish() {
    let (mut gateway, latch) = (Gateway::start("[limits]").await, Latch::closed());
    gateway.upstream.on("/slow", Reply::ok().wait(&latch).body("done"));
    let running = gateway.get("/slow").spawn();
    gateway.upstream.wait_for(1).await;
    let mut idle = gateway.raw().await;
    idle.write(GET).await.read_until("\r\n\r\nok").await;
    gateway.signal("TERM").await;
    assert_eq!(idle.read_to_end().await, "");
    assert!(TcpStream::connect(gateway.address()).await.is_err());
    latch.open();
    running.await.unwrap().expect_text("done").expect_header("connection", "close");
    assert_eq!(gateway.wait().await, Some(0));
    assert!(!gateway.log_text().contains("still in use"));
}

#[tokio::test]
async fn a_drain_ends_at_its_timeout_or_a_second_signal() {
    for (timeout, signals) in [("200ms", 1), ("1h", 2)] {
        let mut gateway = Gateway::start(&format!("server.drain_timeout = '{timeout}'")).await;
        gateway.upstream.on("/", Reply::ok().chunk("a").wait(&Latch::closed()));
        let stream = gateway.get("/").open().await;
        for _ in 0..signals {
            gateway.signal("INT").await;
            gateway.wait_for_log("draining").await;
        }
        assert_eq!(gateway.wait().await, Some(0));
        assert!(stream.try_finish().await.is_err());
    }
}

#[tokio::test]
async fn a_drain_waits_for_a_request_that_outlives_its_client() {
    let (mut gateway, latch) = (Gateway::start("[idempotency]\nroutes = ['POST /*']").await, Latch::closed());
    gateway.upstream.on("/", Reply::ok().wait(&latch).body("made"));
    let order = |gateway: &Gateway| gateway.post("/").header("host", "api").header("idempotency-key", "one");
    let first = order(&gateway).spawn();
    gateway.upstream.wait_for(1).await;
    first.abort();
    gateway.signal("TERM").await;
    gateway.wait_for_log("draining").await;
    latch.open();
    assert_eq!(gateway.wait().await, Some(0));
    gateway.restart().await;
    order(&gateway).await.expect_text("made").expect_header("idempotent-replayed", "true");
}
