//! `pegel simulate`.

use std::fs::File;

use pegel_core::Timestamp;

use super::words;
use crate::harness::{Output, START_UNIX, Setup, Value, assert_contains, json};

const TWO_A_MINUTE: &str = "limits.minute = { requests = 2, window = '1m' }";

/// A line of the combined format for each address's last byte and second.
fn log(requests: &[(u8, u8)]) -> String {
    let line = |&(host, second): &(u8, u8)| {
        format!(
            "192.0.2.{host} - - [02/Mar/2027:10:10:{second:02} +0000] \"GET /a HTTP/1.1\" 200 5 \"-\" \"curl\"\n"
        )
    };
    requests.iter().map(line).collect()
}

async fn simulate(setup: &Setup, arguments: &[&str]) -> Value {
    setup.run(&[&["simulate", "--json"], arguments].concat()).await.expect(0).json()
}

fn totals(report: &Value) -> [u64; 4] {
    ["requests", "admitted", "refused", "skipped"].map(|name| report[name].as_u64().unwrap())
}

fn json_lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines().map(|line| line.parse().unwrap())
}

#[tokio::test]
async fn logs_in_any_order_tell_who_was_refused_and_when() {
    let setup = Setup::policy(TWO_A_MINUTE).file("new", log(&[(1, 50), (2, 40), (1, 30)]) + "junk\n");
    setup.write("old", log(&[(1, 1), (1, 2)]));
    let mut command = setup.command(&["simulate", "--json", "--html", "report.html", "new", "-"]);
    command.stdin(File::open(setup.path("old")).unwrap());
    let report = Output::of(command).await.expect(0).json();
    assert_eq!(totals(&report), [5, 3, 2, 1]);
    let expected = json!([{
        "caller": "ip:192.0.2.1", "requests": 4, "refused": 2, "by_limit": { "minute": 2 },
        "first_refusal": "2027-03-02T10:10:30Z", "last_refusal": "2027-03-02T10:10:50Z",
    }]);
    assert_eq!((&report["most_refused"], &report["skipped_samples"][0]["line"]), (&expected, &json!(4)));
    assert_contains(&setup.read("report.html"), "2027-03-02 10:10:30: 0 admitted, 1 refused");
    let text = words(&setup.run(&["simulate", "new", "old"]).await.expect(0).stdout);
    assert_contains(&text, "ip:192.0.2.1 4 2 minute 2027-03-02 10:10:30");
}

#[tokio::test]
async fn limits_that_the_log_cannot_exercise_are_named() {
    let policy = "limits.open = { concurrent = 1 }
                  limits.trial = { requests = 1, window = '1m', shadow = true }
                  limits.keys = { requests = 9, window = '1m', per = 'key' }
                  limits.other = { requests = 9, window = '1m', routes = '/b' }";
    let report = simulate(
        &Setup::policy(policy).file("log", log(&[(1, 1), (1, 2)])),
        &["log", "--suggest", "--set=plan=gold"],
    )
    .await;
    assert_eq!(
        (&report["unknown_plan"], &report["suggestions"][0]["limit"]),
        (&json!("gold"), &json!("trial"))
    );
    assert_eq!((totals(&report), &report["limits"][1]["refused"]), ([2, 2, 0, 0], &json!(1)));
    for (index, part) in [(0, "no durations"), (2, "no `key`"), (3, "applied to no request")] {
        assert_contains(report["limits"][index]["gap"].as_str().unwrap(), part);
    }
    assert!(report["limits"][1]["gap"].is_null());
}

#[tokio::test]
async fn against_shows_who_gains_and_who_loses() {
    let earlier = "limits.a = { requests = 1, window = '1m', when.ip = '192.0.2.1' }";
    let requests = log(&[(1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 1)]);
    let setup = Setup::policy(TWO_A_MINUTE).file("old.toml", earlier).file("log", requests);
    let against = &simulate(&setup, &["log", "--against", "old.toml"]).await["against"];
    let change = |host, requests, before, now| json!([{ "caller": format!("ip:192.0.2.{host}"), "requests": requests, "refused_before": before, "refused_now": now }]);
    assert_eq!((&against["gains"], &against["losses"]), (&change(1, 2, 1, 0), &change(2, 3, 0, 1)));
}

#[tokio::test]
async fn a_suggested_amount_is_the_least_that_spares_its_share() {
    let mut random = fastrand::Rng::with_seed(8);
    let lines = (0..4_000).map(|_| {
        format!(
            "{}.{:03},u{}\n",
            START_UNIX + random.u64(..120),
            random.u32(..1_000),
            random.u32(..200) * random.u32(..200) / 200
        )
    });
    let setup = Setup::empty().file("log", format!("time,user\n{}", lines.collect::<String>()));
    for limit in [
        "requests = N, window = '1m'",
        "requests = N, window = '20s', sliding = true",
        "requests = 1, window = '5s', burst = N",
    ] {
        let run = async |amount: u64| {
            setup
                .write("pegel.toml", format!("limits.a = {{ {} }}", limit.replace('N', &amount.to_string())));
            simulate(&setup, &["log", "--suggest"]).await
        };
        let report = run(1).await;
        let amount: u64 = report["suggestions"][0]["p99"].as_str().unwrap().parse().unwrap();
        let spares = |report: Value| {
            report["callers_refused"].as_u64().unwrap() * 100 <= report["callers"].as_u64().unwrap()
        };
        assert!(spares(run(amount).await) && !spares(run(amount - 1).await), "{limit}: {amount}");
    }
}

#[tokio::test]
async fn a_trace_of_model_calls_meets_token_and_spend_limits() {
    let policy = "limits.tokens = { tokens = 2_000_000, window = '1m' }
                  limits.budget = { spend = '7 EUR', window = 'day' }
                  pricing = { currency = 'EUR', models.small = { input = '1', output = '2' } }";
    // Each call is a million tokens and 1.50 EUR.
    let rows = ["00:01", "00:02", "00:03", "01:01", "01:02", "02:01"]
        .map(|time| format!("2027-03-02 10:{time}.50,500000,500000\n"));
    let setup = Setup::policy(policy).file("trace", format!("AT,In,Out\n{}", rows.concat()));
    let columns = ["trace", "--column=time=AT", "--column=input_tokens=In", "--column=output_tokens=Out"];
    let report = simulate(&setup, &[&columns[..], &["--set=model=small"]].concat()).await;
    assert_eq!((totals(&report), &report["assumed_zone"]), ([6, 4, 2, 0], &json!("UTC")));
    assert_eq!(
        [0, 1].map(|index| &report["limits"][index]["last_refusal"]),
        ["2027-03-02T10:00:03.5Z", "2027-03-02T10:02:01.5Z"]
    );
    assert_contains(simulate(&setup, &columns).await["limits"][1]["gap"].as_str().unwrap(), "--set model=");
}

#[tokio::test]
async fn bad_input_is_named_and_nothing_is_overwritten() {
    let setup = Setup::policy(TWO_A_MINUTE)
        .file("log", log(&[(1, 1)]))
        .file("us.csv", "time,user\n3/2/2027 10:10:00,a\n");
    setup.run(&["simulate", "missing"]).await.expect(1).expect_error("cannot read missing");
    setup.run(&["simulate", "us.csv"]).await.expect(1).expect_error("us.csv:2: the time");
    assert_eq!(totals(&simulate(&setup, &["us.csv", "--time-format=%m/%d/%Y %T"]).await), [1, 1, 0, 0]);
    setup.run(&["simulate", "log", "--column=usr=a"]).await.expect(2).expect_error("did you mean `user`?");
    setup.run(&["simulate", "log", "--column=key=nothing"]).await.expect(1).expect_error("\"nothing\"");
    setup.run(&["simulate", "log", "--refusals", "./log"]).await.expect(2);
    assert_eq!(setup.read("log"), log(&[(1, 1)]));
}

#[tokio::test]
async fn the_gateways_own_log_gives_the_gateways_decisions() {
    let policy = "trusted_proxies = []
                  exempt = '/health'
                  admin.access_log = 'access.log'
                  identity = { required = true, keys.file = 'keys.csv' }
                  limits.ip = { per = 'ip', requests = 2, window = '1s', burst = 9, count_refused = true }
                  limits.sliding = { per = 'key', requests = 7, window = '10s', sliding = true }
                  limits.export = { routes = '/export', requests = 9, window = '1m', cost = { 'POST /export' = 3 } }
                  plans.pro.sliding = 12";
    let setup = Setup::policy(policy).file("keys.csv", "id,key,plan\nk1,secret-1,\nk2,secret-2,pro\n");
    let (mut gateway, mut random) = (setup.start().await, fastrand::Rng::with_seed(8));
    for _ in 0..600 {
        gateway.advance(&format!("{}ms", random.u32(1..270)));
        let call = gateway.call(
            ["GET", "POST", "OPTIONS"][random.usize(..3)],
            ["/a", "/b?c", "/export", "/health"][random.usize(..4)],
        );
        let call =
            call.header("origin", "https://example.org").header("access-control-request-method", "PUT");
        call.key(["secret-1", "secret-2", "wrong"][random.usize(..3)]).await;
    }
    gateway.stop().await;
    let report = simulate(&setup, &["access.log", "--refusals", "refusals"]).await;
    let refusals = |file: &str| -> Vec<[Value; 3]> {
        let text = setup.read(file);
        let mut refused: Vec<Value> = json_lines(&text).filter(|line| line["status"] != 200).collect();
        // Each worker writes its lines in batches.
        refused.sort_by_key(|line| line["time"].as_str().unwrap().parse::<Timestamp>().unwrap());
        refused.iter().map(|line| ["time", "status", "refused_by"].map(|name| line[name].clone())).collect()
    };
    assert_eq!(refusals("refusals"), refusals("access.log"));
    assert_eq!(report["admitted"], gateway.upstream.count());
    assert!(report["limits"].as_array().unwrap().iter().all(|limit| limit["refused"] != 0), "{report}");
}

#[tokio::test]
async fn an_api_key_column_selects_the_key_and_is_never_shown() {
    let policy = format!("identity.keys.file = 'keys.csv'\nplans.pro.minute = 9\n{TWO_A_MINUTE}");
    let rows = ["secret-1", "k1", "stranger"].map(|key| format!("{START_UNIX},{key}\n").repeat(3)).concat();
    let setup = Setup::policy(&policy)
        .file("keys.csv", "id,key,plan\nk1,secret-1,pro\n")
        .file("log", format!("time,api_key\n{rows}"));
    let report = simulate(&setup, &["log"]).await;
    assert_eq!(
        (totals(&report), &report["callers"], &report["lacks_paths"]),
        ([9, 8, 1, 0], &json!(2), &json!(true))
    );
    assert_contains(report["most_refused"][0]["caller"].as_str().unwrap(), "key:sha256-");
    assert_contains(report["unknown_key"].as_str().unwrap(), "sha256-");
}

#[tokio::test]
async fn a_budget_is_exercised_by_costs_and_not_by_holds() {
    let policy = "limits.budget = { spend = '6 EUR', window = 'month' }
                  pricing.currency = 'EUR'
                  pricing.models.small = { input = '1', output = '1', max_output_tokens = 9 }";
    let setup = Setup::policy(policy)
        .file("holds", format!("time,method,path,model\n{START_UNIX},POST,/v1/chat/completions,small\n"))
        .file("costs", format!("time,spend\n{START_UNIX},4\n{START_UNIX},4\n"));
    let report = simulate(&setup, &["holds"]).await;
    assert_contains(report["limits"][0]["gap"].as_str().unwrap(), "no request had a price");
    assert_eq!(totals(&simulate(&setup, &["costs"]).await), [2, 1, 1, 0]);
}
