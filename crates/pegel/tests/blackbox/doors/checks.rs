//! `POST /v1/check`.

use std::collections::BTreeSet;

use super::{TWO_A_MINUTE, call, check, setup};
use crate::harness::{Setup, Value, count, json};

fn each<'a>(answers: &'a Value, pointer: &str) -> Vec<&'a Value> {
    answers.as_array().unwrap().iter().map(|answer| answer.pointer(pointer).unwrap()).collect()
}

fn with_a_key(limits: &str) -> Setup {
    setup(&format!("identity.keys.file = 'keys.csv'\n{limits}"))
        .file("keys.csv", "id,key,user\nk1,the-first-key,ada\n")
}

#[tokio::test]
async fn stated_attributes_are_a_verified_identity() {
    let gateway =
        setup(&format!("identity.required = true\n{TWO_A_MINUTE}[plans.pro]\nminute = 5")).start().await;
    let answer = check(&gateway, json!({ "attributes": { "key": "k1", "plan": "Pro" }, "cost": 2 })).await;
    assert_eq!(
        [&answer["allowed"], &answer["status"], &answer["body"], &answer["lease"]],
        [&json!(true), &json!(200), &Value::Null, &Value::Null]
    );
    assert_eq!(answer["headers"]["x-ratelimit-remaining"], "3");
    let answers = check(
        &gateway,
        json!([{ "attributes": { "user": 7 } }, { "attributes": { "user": "7", "plan": null } }, {}]),
    )
    .await;
    assert_eq!(each(&answers, "/status"), [200, 200, 401]);
    assert_eq!(answers[1]["headers"]["x-ratelimit-remaining"], "0");
}

#[tokio::test]
async fn a_credential_in_the_headers_is_reported() {
    let setup = with_a_key("");
    let headers = json!({ ":path": "/", "X-API-Key": ["junk", "the-first-key"] });
    let answer = check(&setup.start().await, json!({ "headers": headers })).await;
    assert_eq!(answer["identity"], json!({ "key": "k1", "user": "ada" }));
}

#[tokio::test]
async fn an_array_is_decided_in_order() {
    let gateway = setup("[limits.minute]\nrequests = 60\nwindow = '1m'").start().await;
    let answers = check(&gateway, vec![json!({ "ip": "203.0.113.7" }); 100].into()).await;
    let expected: Vec<Value> = (0..100).map(|index| (59 - index).max(0).to_string().into()).collect();
    assert_eq!(each(&answers, "/headers/x-ratelimit-remaining"), Vec::from_iter(&expected));
    assert_eq!((&answers[59]["allowed"], &answers[60]["limit"]), (&json!(true), &json!("minute")));
    assert_eq!(check(&gateway, json!([])).await, json!([]));
}

#[tokio::test]
async fn a_dry_run_charges_nothing() {
    let gateway = setup(TWO_A_MINUTE).start().await;
    let (dry, real) = (json!({ "dry_run": true }), json!({}));
    let answers = check(&gateway, json!([dry, dry, dry])).await;
    assert_eq!(each(&answers, "/headers/x-ratelimit-remaining"), ["2", "2", "2"]);
    assert_eq!(each(&check(&gateway, json!([real, real])).await, "/status"), [200, 200]);
    assert_eq!(check(&gateway, dry).await["headers"]["retry-after"], "60");
}

#[tokio::test]
async fn what_a_body_holds_is_stated() {
    let policy = "
        attributes.account = { body = 'email', fold = true }
        [limits]
        login = { routes = '/login', per = 'account', requests = 1, window = '1m' }
        batch = { routes = '/batch', requests = 5, window = '1m', cost = { '/batch' = { items = 'ids' } } }
        size = { bytes = '1 kB' }
        text = { characters = 10 }";
    let login = |account| json!({ "path": "/login", "attributes": { "account": account } });
    let batch = json!({ "path": "/batch", "items": { "ids": 3 } });
    let checks = json!([login("a@x.org"), login(" A@X.org"), login("b@x.org"), batch, batch, { "bytes": 1001 }, { "characters": 11 }]);
    let answers = check(&setup(policy).start().await, checks).await;
    assert_eq!(each(&answers, "/status"), [200, 429, 200, 200, 429, 413, 413]);
}

#[tokio::test]
async fn a_faulty_call_says_why_and_charges_nothing() {
    let gateway = setup(TWO_A_MINUTE).start().await;
    let post = call(&gateway, "POST", "/v1/check").await;
    for (body, status, why) in [
        (r#"[{}, {"attributes": {"usr": "u"}}]"#.into(), 400, "did you mean `user`?"),
        (r#"[{}, {"ip": "nowhere"}]"#.into(), 400, "IP address"),
        (r#"{"pth": "/"}"#.into(), 400, "unknown field `pth`"),
        (r#"{"path": "https://example.org/"}"#.into(), 400, "must start with a slash"),
        (r#"{"cost": -1}"#.into(), 400, "-1"),
        (r#"{"headers": {"a b": "c"}}"#.into(), 400, "no valid header"),
        (r#"{"lease_seconds": 0}"#.into(), 400, "from 1 to 86400"),
        ("[".repeat(10_000), 400, "cannot be read"),
        (format!("[{}{{}}]", "{},".repeat(1_000)), 413, "at most 1000"),
        (" ".repeat((1 << 20) + 1), 413, "1 MiB"),
    ] {
        post.clone().body(body).await.expect(status).expect_text(why);
    }
    call(&gateway, "GET", "/v1/check").await.await.expect(405).expect_header("allow", "POST");
    assert_eq!(post.await.json()["headers"]["x-ratelimit-remaining"], "1");
}

#[tokio::test]
async fn the_doors_and_the_gateway_share_their_counters() {
    let gateway = setup("[limits.minute]\nrequests = 30\nwindow = '1m'").start().await;
    let checks = check(&gateway, vec![json!({ "ip": "127.0.0.1" }); 20].into());
    let (answers, statuses) = tokio::join!(checks, gateway.get("/").at_once(20));
    let allowed = each(&answers, "/allowed").into_iter().filter(|allowed| **allowed == true).count();
    assert_eq!(allowed + count(&statuses, 200), 30);
}

#[tokio::test]
async fn the_openapi_document_has_every_schema_that_it_names() {
    let gateway = with_a_key("limits.none = { requests = 0, window = '1m' }").start().await;
    let answer = call(&gateway, "GET", "/openapi.json").await.await;
    let (document, text) = (answer.json(), answer.text());
    let references: Vec<_> = text.split("\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.contains(&"/components/schemas/Check"), "{references:?}");
    for reference in references {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
    let fields = |object: &Value| BTreeSet::from_iter(object.as_object().unwrap().keys().cloned());
    let described = fields(&document["components"]["schemas"]["Answer"]["properties"]);
    assert_eq!(
        fields(&check(&gateway, json!({ "headers": { "x-api-key": "the-first-key" } })).await),
        described
    );
}
