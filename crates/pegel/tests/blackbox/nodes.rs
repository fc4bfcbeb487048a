//! Several gateways on one Redis, and moving between stores.

#[allow(dead_code)]
#[path = "../../../pegel-limiter/tests/stores/redis/servers.rs"]
pub(crate) mod servers;

use std::process::Command;

use futures_util::future::join_all;
use servers::Server;

use crate::harness::{Call, Gateway, Latch, Reply, Setup, count, eventually, json};

const KINDS: &str = r#"
trusted_proxies = []
[attributes]
agent = { header = "X-Agent" }
[pricing]
currency = "EUR"
routes = { "/budget/*" = "0.04" }
[limits]
fixed = { routes = "/fixed", requests = 25, window = "1m" }
sliding = { routes = "/sliding", requests = 25, window = "1m", sliding = true }
bucket = { routes = "/bucket", requests = 1, window = "1m", burst = 25 }
budget = { routes = "/budget/*", spend = "1 EUR", window = "month" }
login = { routes = "/login", attempts = 25, window = "1m" }
places = { routes = ["/places", "/budget/slow"], concurrent = 25 }
agents = { routes = "/agents", slots = 25, holder = "agent" }
everyone = { per = "global", requests = 1000, window = "1h" }
"#;

fn on(url: &str, policy: &str) -> Setup {
    Setup::policy(policy).args(&["--store", url])
}

fn url_of(server: &Server) -> String {
    format!("redis://{}?timeout=30s", server.address())
}

async fn admit_exactly_the_limit(url: &str) {
    let setup = on(url, KINDS);
    let nodes = [setup.start().await, setup.start().await, setup.start().await];
    for path in ["/fixed", "/sliding", "/bucket", "/budget", "/login"] {
        let statuses = join_all(nodes.iter().map(|node| node.get(path).at_once(30))).await.concat();
        assert_eq!((count(&statuses, 200), count(&statuses, 429)), (25, 65), "{path}");
    }
    for path in ["/places", "/agents"] {
        let latch = Latch::closed();
        setup.upstream.on(path, Reply::ok().chunk("a").wait(&latch));
        let calls =
            nodes.iter().cycle().zip(0..90).map(|(node, agent)| node.get(path).header("X-Agent", agent));
        let running = join_all(calls.map(Call::open)).await;
        let statuses: Vec<_> = running.iter().map(|answer| answer.head.status).collect();
        assert_eq!((count(&statuses, 200), count(&statuses, 429)), (25, 65), "{path}");
        latch.open();
    }
    assert_eq!(setup.upstream.count(), 7 * 25);
    eventually("the refused to have cost nothing", async || {
        nodes[0].get("/").await.number("X-RateLimit-Remaining") + setup.upstream.count() as u64 == 1_000
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn three_gateways_admit_exactly_the_limit_of_each_kind() {
    admit_exactly_the_limit(&url_of(&Server::start(""))).await;
    let cluster = Server::cluster();
    admit_exactly_the_limit(&url_of(&cluster[0]).replace("redis:", "redis+cluster:")).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_killed_gateway_frees_its_places_and_its_holds_stay_charged() {
    let (server, latch) = (Server::start(""), Latch::closed());
    let setup = on(&url_of(&server), &KINDS.replace("concurrent = 25", "concurrent = 10"));
    setup.upstream.on("/budget/slow", Reply::ok().wait(&latch));
    let (mut victim, survivor) = (setup.start().await, setup.start().await);
    let _running: Vec<_> = (0..10).map(|_| tokio::spawn(victim.get("/budget/slow").try_send())).collect();
    setup.upstream.wait_for(10).await;
    victim.kill().await;
    setup.advance("14s");
    survivor.get("/places").await.expect(429);
    setup.advance("1s");
    survivor.get("/places").await.expect(200);
    assert_eq!(count(&survivor.get("/budget").times(20).await, 200), 15);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_running_request_keeps_its_place_past_the_time_of_a_lease() {
    let (server, latch) = (Server::start(""), Latch::closed());
    let setup = on(&url_of(&server), &KINDS.replace("concurrent = 25", "concurrent = 1"));
    setup.upstream.on("/places", Reply::ok().chunk("a").wait(&latch));
    let (holder, other) = (setup.start().await, setup.start().await);
    let _running = holder.get("/places").open().await;
    for _ in 0..3 {
        setup.advance("10s");
        holder.get("/").await.expect(200);
        other.get("/places").await.expect(429);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_outage_refuses_money_and_ends_by_itself() {
    let mut server = Server::start("");
    let gateway = on(&format!("redis://{}?timeout=1s", server.address()), KINDS).start().await;
    assert_eq!(gateway.get("/fixed").times(20).await, [200; 20]);
    server.kill();
    gateway.get("/budget").await.expect(503).expect_header("Retry-After", 1);
    assert_eq!(count(&gateway.get("/fixed").times(10).await, 200), 5);
    gateway.wait_for_log("`outage` setting").await;
    server.revive();
    gateway.wait_for_log("can be reached again").await;
    gateway.get("/budget").await.expect(200);
    gateway.get("/fixed").await.expect(429);
}

#[tokio::test]
#[ignore = "needs redis-server and faketime; run scripts/test"]
async fn nodes_whose_clocks_differ_count_by_the_store() {
    let policy = "trusted_proxies = []\n[limits]
        bucket = { requests = 5, window = '1d', burst = 5 }
        daily = { requests = 1000, window = 'day' }";
    let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = String::from_utf8(library.unwrap().stdout).unwrap();
    let server = Server::start("");
    let setup = on(&url_of(&server), policy).real_clock();
    let ahead =
        setup.clone().env("LD_PRELOAD", library.trim()).env("FAKETIME", "+3d").env("DONT_FAKE_MONOTONIC", 1);
    let nodes = [setup.start().await, ahead.start().await];
    let days = nodes.each_ref().map(|node| node.log()[0]["timestamp"].as_str().unwrap()[..10].to_owned());
    assert_ne!(days[0], days[1]);
    assert_eq!(nodes[0].get("/").times(3).await, [200; 3]);
    let statuses = join_all(nodes.iter().map(|node| node.get("/").at_once(50))).await.concat();
    assert_eq!((count(&statuses, 200), count(&statuses, 429)), (2, 98));
    let resets =
        join_all(nodes.iter().map(async |node| node.get("/").await.number("X-RateLimit-Reset"))).await;
    assert_eq!(resets[0], resets[1]);
}

const MOVED: &str = r#"
trusted_proxies = []
[identity.keys]
[pricing]
currency = "EUR"
routes = { "/budget" = "0.25" }
[limits]
budget = { routes = "/budget", spend = "1 EUR", window = "3000d" }
recent = { routes = "/recent", requests = 4, window = "1h", sliding = true }
"#;

/// Stored expiries are compared with the real time, so the gateways run on it.
async fn serve(setup: &Setup, store: &str) -> Gateway {
    setup.clone().real_clock().args(&["--store", store]).start().await
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn usage_and_the_ledger_move_from_store_to_store() {
    let (server, cluster, setup) = (Server::start(""), Server::cluster(), Setup::policy(MOVED));
    let stores =
        ["first.db", &url_of(&server), &url_of(&cluster[0]).replace("redis:", "redis+cluster:"), "last.db"];
    for (earlier, pair) in stores.windows(2).enumerate() {
        let mut gateway = serve(&setup, pair[0]).await;
        for path in ["/budget", "/recent"] {
            gateway.get(path).await.expect(200);
        }
        let migrate = ["store", "migrate", pair[0], pair[1], "--json"];
        setup.run(&migrate).await.expect(1).expect_error(if earlier == 0 { "in use" } else { "stop it" });
        gateway.stop().await;
        let report = setup.run(&migrate).await.expect(0).json();
        assert_eq!((&report["counters"], &report["ledger"]), (&json!(2), &json!(earlier + 1)));
        setup.run(&migrate).await.expect(1).expect_error("not empty");
    }
    let gateway = serve(&setup, "last.db").await;
    for path in ["/budget", "/recent"] {
        assert_eq!(gateway.get(path).times(2).await, [200, 429]);
    }
    let orphaning = Setup::policy("[limits]").real_clock().args(&["--store", stores[1]]);
    orphaning.fail_to_start().await.expect(1).expect_error("would forget");
}

#[tokio::test]
async fn a_backup_of_a_live_store_is_a_store() {
    let setup = Setup::policy(MOVED);
    setup.run(&["store", "backup", "copy.db"]).await.expect(1).expect_error("no Pegel store");
    let live = serve(&setup, "pegel.db").await;
    assert_eq!(live.get("/budget").times(3).await, [200; 3]);
    setup.run(&["store", "backup", "copy.db"]).await.expect(0);
    setup.run(&["store", "backup", "copy.db"]).await.expect(1).expect_error("exists");
    assert_eq!(serve(&setup, "copy.db").await.get("/budget").times(2).await, [200, 429]);
    live.get("/budget").await.expect(200);
}

#[tokio::test]
async fn a_migration_needs_two_stores() {
    let setup = Setup::empty();
    setup
        .run(&["store", "migrate", "none.db", "new.db"])
        .await
        .expect(1)
        .expect_error("no Pegel store at none.db");
    setup.run(&["store", "migrate", "memory", "new.db"]).await.expect(1).expect_error("lasts only");
    setup.run(&["store", "migrate", "a.db", "mysql://a"]).await.expect(2).expect_error("is no store");
    assert!(!setup.path("none.db").exists() && !setup.path("new.db").exists());
}
