//! HTTPS upstreams, and those that act on the operator's account.

use tokio::net::TcpStream;

use super::Puppet;
use super::tls::{Authority, Credential};
use crate::harness::{Gateway, Reply, Setup, assert_contains};

const KEY: &str = "the-callers-own-key-0123456789";
const POLICY: &str = r#"
    exempt = ["/v1/status"]
    identity.keys.file = "keys.csv"
    [upstreams.provider]
    url = "https://localhost:${PORT}"
    ca = "ca.pem"
    headers = { Authorization = "Bearer ${PROVIDER_KEY}" }
    allow = ["GET /v1/status", "GET /v1/voices"]
"#;

/// Starts a gateway whose provider is the mock upstream behind TLS with `credential`.
async fn start(setup: Setup, credential: Credential) -> Gateway {
    let (front, acceptor, upstream) = (Puppet::listen().0, credential.acceptor(), setup.upstream.address);
    let port = front.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let handshake = acceptor.accept(front.accept().await.unwrap().0);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(upstream).await?)
                    .await
            });
        }
    });
    let setup = setup.env("PORT", port).env("PROVIDER_KEY", "operators-secret");
    setup.file("keys.csv", format!("id,key\nalice,{KEY}\n")).start().await
}

#[tokio::test]
async fn the_provider_gets_the_operators_credential_and_nothing_of_the_callers() {
    let authority = Authority::new();
    let mut gateway = start(authority.setup(POLICY), authority.issue("localhost")).await;
    gateway.upstream.on("/", Reply::ok().header("set-cookie", "account=operator"));
    let private = ["cookie", "x-goog-api-key", "openai-project", "x-http-method-override", "pegel-user"];
    let call =
        gateway.get(&format!("/v1/models?key={KEY}&page=2")).key(KEY).bearer(KEY).header("accept", "*/*");
    private
        .iter()
        .fold(call, |call, name| call.header(name, "x"))
        .await
        .expect(200)
        .expect_no_header("set-cookie");

    let seen = gateway.upstream.last();
    let mut names: Vec<_> = seen.headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!((names, &*seen.path), (vec!["accept", "authorization", "host", "via"], "/v1/models?page=2"));
    assert_eq!(seen.header("authorization").unwrap(), "Bearer operators-secret");
    assert_contains(&seen.header("host").unwrap(), "localhost:");
    gateway.stop().await;
    assert!(!gateway.log_text().contains("operators-secret"));
}

#[tokio::test]
async fn only_identified_callers_and_allowed_routes_reach_the_provider() {
    let authority = Authority::new();
    let gateway = start(authority.setup(POLICY), authority.issue("localhost")).await;
    gateway.get("/v1/models").await.expect(401);
    gateway.get("/v1/models").key("an-unknown-key-0123456789").await.expect(401);
    let preflight = gateway.call("OPTIONS", "/v1/voices").header("origin", "http://a");
    assert_ne!(preflight.header("access-control-request-method", "GET").await.status, 200);
    for (path, status) in [("/v1/status", 404), ("/v1/files", 403), ("/v1/voices/../files", 403)] {
        gateway.get(path).key(KEY).await.expect(status);
    }
    assert_eq!(gateway.upstream.count(), 0);
    gateway.get("/v1/voices").key(KEY).await.expect(200);
    gateway.post("/v1/chat/completions").key(KEY).body("{}").await.expect(200);
}

#[tokio::test]
async fn the_credential_goes_only_to_a_verified_server() {
    let authority = Authority::new();
    for impostor in [authority.issue("other.test"), Authority::new().issue("localhost")] {
        let gateway = start(authority.setup(POLICY), impostor).await;
        gateway.get("/v1/models").key(KEY).await.expect(502);
        assert_eq!(gateway.upstream.count(), 0);
    }
}

#[tokio::test]
async fn without_a_private_authority_the_systems_are_trusted() {
    let authority = Authority::new();
    let setup = authority.setup(&POLICY.replace("ca = ", "# ")).env("SSL_CERT_FILE", "ca.pem");
    start(setup, authority.issue("localhost")).await.get("/v1/models").key(KEY).await.expect(200);
}

#[tokio::test]
async fn a_caller_cannot_have_the_usage_cut_out_of_an_answer() {
    let authority = Authority::new();
    let gateway = start(authority.setup(POLICY), authority.issue("localhost")).await;
    let path = "/v1beta/models/m:generateContent";
    let call = gateway.post(&format!("{path}?field%73=candidates&alt=sse&%24httpMethod=GET")).key(KEY);
    call.header("x-goog-fieldmask", "candidates").await.expect(200);
    let seen = gateway.upstream.last();
    assert_eq!((&seen.path, seen.header("x-goog-fieldmask")), (&format!("{path}?alt=sse"), None));
    gateway.get("/v1/voices?fields=name").key(KEY).await.expect(200);
    assert_eq!(gateway.upstream.last().path, "/v1/voices?fields=name");
}
