//! The SQLite store: what it keeps, and how it fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use crate::harness::{Gateway, Setup, assert_contains};

const DAILY: &str = "
    store.url = 'pegel.db'
    trusted_proxies = ['127.0.0.1']
    identity.keys.file = 'keys.csv'
    limits.day = { requests = 2, window = 'day' }";

fn setup() -> Setup {
    Setup::policy(DAILY).file("keys.csv", "id,key\nk1,a-key-that-stays-secret\n")
}

/// A stopped gateway whose one anonymous caller has used up the day.
async fn used_up() -> Gateway {
    let mut gateway = setup().start().await;
    assert_eq!(gateway.get("/").times(2).await, [200, 200]);
    gateway.stop().await;
    gateway
}

#[tokio::test]
async fn a_used_up_quota_outlives_a_reload_a_restart_and_a_kill() {
    let mut gateway = setup().start().await;
    assert_eq!(gateway.get("/").times(3).await, [200, 200, 429]);
    gateway.reload(DAILY).await;
    gateway.get("/").await.expect(429);
    gateway.restart().await;
    gateway.get("/").await.expect(429);

    assert_eq!(gateway.get("/").key("a-key-that-stays-secret").times(2).await, [200, 200]);
    // The promise is about real time: a crash forgets at most the last second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    gateway.kill().await;
    gateway.restart().await;
    gateway.get("/").await.expect(429);
    gateway.get("/").key("a-key-that-stays-secret").await.expect(429);
    gateway.advance("1d");
    gateway.get("/").await.expect(200);
}

#[tokio::test]
async fn every_kind_of_counter_outlives_a_restart() {
    for kind in ["", ", sliding = true", ", burst = 2"] {
        let mut gateway =
            Gateway::start(&format!("limits.a = {{ requests = 2, window = '1h'{kind} }}")).await;
        gateway.get("/").await.expect(200);
        gateway.restart().await;
        assert_eq!(gateway.get("/").times(2).await, [200, 429], "{kind}");
    }
}

#[tokio::test]
async fn only_the_owner_can_read_the_store_and_it_holds_no_key() {
    let mut gateway = setup().start().await;
    gateway.get("/").key("a-key-that-stays-secret").await.expect(200);
    let files = || {
        let paths = fs::read_dir(gateway.path("")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.to_string_lossy().contains("pegel.db")).collect::<Vec<_>>()
    };
    assert!(!files().is_empty());
    for file in files() {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    gateway.stop().await;
    assert!(!String::from_utf8_lossy(&fs::read(gateway.path("pegel.db")).unwrap()).contains("stays-secret"));
}

#[tokio::test]
async fn the_memory_store_writes_no_file() {
    let mut gateway = setup().args(&["--store", "memory"]).start().await;
    assert_eq!(gateway.get("/").times(3).await, [200, 200, 429]);
    gateway.restart().await;
    gateway.get("/").await.expect(200);
    assert!(!gateway.path("pegel.db").exists() && !gateway.path("memory").exists());
}

#[tokio::test]
async fn a_second_process_on_the_file_is_refused() {
    let gateway = setup().start().await;
    gateway.fail_to_start().await.expect(1).expect_error("pegel.db").expect_error("another process");
    assert_eq!(gateway.get("/").times(3).await, [200, 200, 429]);
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_left_as_it_is() {
    let gateway = used_up().await;
    let sound = fs::read(gateway.path("pegel.db")).unwrap();
    let overwritten = [&sound[..4096], &vec![0xa5; sound.len() - 4096]].concat();
    for damaged in
        [b"This is a text, and no database.".to_vec(), sound[..sound.len() / 2].to_vec(), overwritten]
    {
        gateway.write("pegel.db", &damaged);
        gateway.fail_to_start().await.expect(1).expect_error("pegel.db").expect_error("damaged");
        assert!(fs::read(gateway.path("pegel.db")).unwrap() == damaged);
    }
}

#[tokio::test]
async fn a_file_of_a_newer_version_is_refused_and_left_as_it_is() {
    let gateway = used_up().await;
    let mut file = fs::read(gateway.path("pegel.db")).unwrap();
    // SQLite's `user_version`.
    file[60..64].copy_from_slice(&1_000_u32.to_be_bytes());
    gateway.write("pegel.db", &file);
    gateway.fail_to_start().await.expect(1).expect_error("format 1000").expect_error("upgrade Pegel");
    assert!(fs::read(gateway.path("pegel.db")).unwrap() == file);
}

#[tokio::test]
async fn a_store_that_cannot_be_created_is_an_error() {
    setup()
        .args(&["--store", "missing/pegel.db"])
        .fail_to_start()
        .await
        .expect(1)
        .expect_error("missing/pegel.db");
    setup().ulimit("-f 0").fail_to_start().await.expect(1).expect_error("pegel.db");
}

#[tokio::test]
async fn a_full_disk_is_reported_and_limits_stay_in_force() {
    let mut earlier = used_up().await;
    let blocks = fs::metadata(earlier.path("pegel.db")).unwrap().len() / 512 + 128;
    let mut gateway = Setup::clone(&earlier).ulimit(&format!("-f {blocks}")).start().await;
    let errors = || gateway.log().into_iter().filter(|event| event["level"] == "ERROR").collect::<Vec<_>>();
    let from = |number: u32| gateway.get("/").header("x-forwarded-for", std::net::Ipv4Addr::from(number));
    let mut connection = from(0).connect().await.unwrap();
    let mut number = 10 << 24;
    let fill = async {
        while errors().is_empty() {
            number += 1;
            connection.send(from(number)).await.expect(200);
        }
    };
    crate::harness::in_time("the disk to fill", fill).await;
    assert_contains(&errors()[0].to_string(), "disk");
    assert_eq!(from(number).times(2).await, [200, 429]);
    gateway.get("/").await.expect(429);
    gateway.signal("TERM").await;
    assert_eq!(gateway.wait().await, Some(1), "counters were lost, so the stop is not clean");

    earlier.restart().await;
    earlier.get("/").await.expect(429);
}
