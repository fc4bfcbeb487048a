//! Who may use the admin listener.

use std::os::unix::fs::PermissionsExt;

use super::{PLANS, setup};
use crate::harness::{ADMIN_TOKEN, Call, json};

#[tokio::test]
async fn nothing_but_health_answers_without_the_token_or_on_the_gateways_port() {
    let gateway = setup("[limits]").start().await;
    let admin = gateway.listener("admin").await;
    let document = gateway.admin_json("/openapi.json").await;
    let mut routes = vec![("GET".to_owned(), "/".to_owned()), ("GET".into(), "/openapi.json".into())];
    for (path, operations) in document["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        routes.extend(methods.map(|method| (method.to_uppercase(), path.replace("{id}", "acme"))));
    }
    assert!(routes.len() > 20);
    for (method, path) in &routes {
        let status = if path.ends_with('z') { 200 } else { 401 };
        let call = Call::new(admin, method, path);
        call.clone().await.expect(status);
        call.clone().bearer(&ADMIN_TOKEN[1..]).await.expect(status);
        call.header("cookie", format!("token={ADMIN_TOKEN}"))
            .await
            .expect(status)
            .expect_no_header("set-cookie");
        gateway.call(method, path).bearer(ADMIN_TOKEN).await.expect(200);
    }
    assert_eq!(gateway.upstream.count(), routes.len());
    let preflight = Call::new(admin, "OPTIONS", "/v1/keys").header("origin", "https://example.org");
    preflight.await.expect(401).expect_no_header("access-control-allow-origin");
}

#[tokio::test]
async fn a_token_is_made_once_and_the_commands_find_it_without_the_policys_secrets() {
    let policy = "identity.sessions.secret = '${SESSION_SECRET}'";
    let mut gateway = setup(policy).without_env("PEGEL_ADMIN_TOKEN").start().await;
    let token = gateway.read("pegel.token");
    assert_eq!(gateway.path("pegel.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!gateway.log_text().contains(token.trim()));
    gateway.restart().await;
    assert_eq!(gateway.read("pegel.token"), token);

    let admin = gateway.listener("admin").await;
    gateway.write("other.toml", format!("{policy}\nadmin.listen = '{admin}'"));
    let shell = (*gateway).clone().without_env("SESSION_SECRET").without_env("PEGEL_ADMIN_LISTEN");
    shell.run(&["keys", "list", "-c", "other.toml"]).await.expect(0);
    let link = shell.run(&["dashboard", "-c", "other.toml"]).await.expect(0).stdout;
    assert_eq!(link, format!("http://{admin}/#token={token}"));
    let stranger = shell.clone().env("PEGEL_ADMIN_TOKEN", ADMIN_TOKEN);
    stranger.run(&["audit", "-c", "other.toml"]).await.expect(1).expect_error("token is missing or wrong");
    gateway.stop().await;
    shell.run(&["audit", "-c", "other.toml"]).await.expect(1).expect_error("no gateway answers");
}

#[tokio::test]
async fn a_weak_token_is_refused_and_a_missing_one_keeps_the_api_closed() {
    setup(PLANS).env("PEGEL_ADMIN_TOKEN", "admin").fail_to_start().await.expect(2).expect_error("16 or more");
    let gateway = setup("admin.token_file = 'no/such/folder'").env("PEGEL_ADMIN_TOKEN", "").start().await;
    gateway.wait_for_log("stays closed").await;
    gateway.get("/").await.expect(200);
    Call::new(gateway.listener("admin").await, "GET", "/v1/keys").bearer("").await.expect(401);
}

#[tokio::test]
async fn the_metrics_token_opens_the_metrics_alone() {
    let gateway = setup("admin.metrics_token = 'a-token-for-prometheus'").start().await;
    for (path, status) in [("/metrics", 200), ("/v1/keys", 401), ("/metrics/../v1/keys", 401)] {
        Call::new(gateway.listener("admin").await, "GET", path)
            .bearer("a-token-for-prometheus")
            .await
            .expect(status);
    }
}

#[tokio::test]
async fn bad_input_is_answered_with_its_cause() {
    let gateway = setup(PLANS).start().await;
    for (method, path, body, status, cause) in [
        ("POST", "/v1/keys", "[".into(), 400, "no JSON object"),
        ("POST", "/v1/keys", json!({ "plan": "pro" }).to_string(), 400, "unknown field `plan`"),
        ("POST", "/v1/keys", json!({ "id": ".." }).to_string(), 400, "only dots"),
        ("POST", "/v1/keys", " ".repeat(70_000), 413, "64 KiB"),
        ("GET", "/v1/keys?page_size=0", String::new(), 400, "1 to 1000"),
        ("GET", "/v1/usage?kye=acme", String::new(), 400, "did you mean `key`"),
        ("GET", "/v1/usage?key=a&key=b", String::new(), 400, "twice"),
        ("GET", "/v1/usage?key=nobody", String::new(), 404, "no key with the id"),
        ("GET", "/v1/export?from=03/01/2027", String::new(), 400, "not a day"),
        ("PUT", "/v1/keys", String::new(), 405, "GET, POST"),
        ("DELETE", "/v1/slots/x.y.z", String::new(), 404, "no slot"),
    ] {
        gateway.admin(method, path).await.body(body).await.expect(status).expect_text(cause);
    }
}

#[tokio::test]
async fn the_commands_speak_tls_and_check_the_certificate() {
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let gateway = setup("admin.tls = { certificate = 'cert.pem', key = 'key.pem' }")
        .file("cert.pem", own.cert.pem())
        .file("key.pem", own.signing_key.serialize_pem())
        .file("trusted.pem", own.cert.pem())
        .env("SSL_CERT_FILE", "trusted.pem")
        .start()
        .await;
    gateway.operate(&["audit"]).await.expect(0);
    gateway.write("trusted.pem", other.cert.pem());
    gateway.operate(&["audit"]).await.expect(1).expect_error("certificate");
}
