//! JSON Web Tokens: shared secrets, public keys and published key sets.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::harness::*;

const RSA_PUBLIC: &str = include_str!("test_keys/rsa.pub.pem");

fn policy(sessions: &str) -> String {
    let limit = "[limits.minute]\nrequests = 100\nwindow = '1m'\n[plans.pro]\nminute = 500";
    format!("[identity]\nrequired = true\n[identity.sessions]\n{sessions}\n{limit}")
}

struct Signer {
    algorithm: Algorithm,
    key: EncodingKey,
    id: String,
}

impl Signer {
    fn new(algorithm: Algorithm, id: &str) -> Self {
        let key = match algorithm {
            Algorithm::ES256 => EncodingKey::from_ec_pem(include_bytes!("test_keys/ec.pem")),
            Algorithm::EdDSA => EncodingKey::from_ed_pem(include_bytes!("test_keys/ed.pem")),
            // The classic forgery: the public key as a shared secret.
            Algorithm::HS256 => EncodingKey::from_secret(RSA_PUBLIC.as_bytes()),
            _ => EncodingKey::from_rsa_pem(include_bytes!("test_keys/rsa.pem")),
        };
        Self { algorithm, key: key.unwrap(), id: id.into() }
    }

    fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.id.clone()), ..Header::new(self.algorithm) };
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }

    fn token(&self) -> String {
        self.sign(&json!({ "sub": "u1", "aud": "api" }))
    }

    fn published(&self) -> Value {
        let mut key = Jwk::from_encoding_key(&self.key, self.algorithm).unwrap();
        key.common.key_id = Some(self.id.clone());
        json!(key)
    }
}

fn publish(issuer: &Upstream, signers: &[&Signer]) {
    let foreign = json!({ "kty": "AKP", "alg": "ML-DSA-44", "kid": "unknown-kind" });
    let keys: Vec<Value> = signers.iter().map(|signer| signer.published()).chain([foreign]).collect();
    issuer.on("/", Reply::ok().json(&json!({ "keys": keys })));
}

async fn start_with_jwks(issuer: &Upstream, more: &str) -> Gateway {
    Gateway::start(&policy(&format!("jwks_url = '{}/jwks.json'\n{more}", issuer.url()))).await
}

#[tokio::test]
async fn a_token_counts_until_its_expiry_even_when_cached() {
    let gateway = Gateway::start(&policy("secret = ['older', '${SESSION_SECRET}']\ncookie = 'sid'")).await;
    let token = session(json!({ "sub": 42, "exp": START_UNIX + 30 }));
    let by_cookie = gateway.get("/").header("cookie", format!("a=b; xsid=1; sid=stale.x.y; sid=\"{token}\""));
    gateway.get("/").bearer(&token).await.expect(200).expect_header("x-ratelimit-remaining", 99);
    gateway.advance("29s");
    by_cookie.clone().await.expect(200).expect_header("x-ratelimit-remaining", 98);
    assert_eq!(gateway.upstream.last().header("pegel-user").unwrap(), "42");
    gateway.advance("1s");
    gateway.get("/").bearer(&token).await.expect(401);
    by_cookie.await.expect(401);
    gateway.get("/").header("cookie", "sid=a.b.c; ".repeat(9)).await.expect(400);
}

#[tokio::test]
async fn issuer_audience_and_signature_are_checked() {
    let gateway =
        Gateway::start(&policy("secret = '${SESSION_SECRET}'\nissuer = 'us'\naudience = 'api'")).await;
    for (claims, status) in [
        (json!({ "sub": "u", "iss": "us", "aud": ["web", "api"], "nbf": START_UNIX + 5 }), 200),
        (json!({ "sub": "u", "iss": "us", "aud": "api", "nbf": START_UNIX + 600 }), 401),
        (json!({ "sub": "u", "iss": "us", "aud": "api", "exp": "never" }), 401),
        (json!({ "sub": "u", "iss": "them", "aud": "api" }), 401),
        (json!({ "sub": "u", "iss": "us", "aud": "web" }), 401),
        (json!({ "sub": "u", "iss": "us" }), 401),
        (json!({ "sub": "u", "aud": "api" }), 401),
        (json!({ "iss": "us", "aud": "api" }), 401),
    ] {
        assert_eq!(gateway.get("/").bearer(&session(claims.clone())).await.status, status, "{claims}");
    }
    let claims = json!({ "sub": "u", "iss": "us", "aud": "api" });
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", session(claims.clone()).split('.').nth(1).unwrap());
    gateway.get("/").bearer(&unsigned).await.expect(401);
    gateway.get("/").bearer(&Signer::new(Algorithm::HS256, "k").sign(&claims)).await.expect(401);
    gateway.wait_for_log("identity.sessions.audience").await;
}

#[tokio::test]
async fn claims_set_the_plan_and_an_unknown_one_is_logged_once() {
    let claims = "claims = { plan = 'https://example.org/billing.plan' }";
    let mut gateway = Gateway::start(&policy(&format!("secret = '${{SESSION_SECRET}}'\n{claims}"))).await;
    for (user, plan, amount) in [("a", "pro", 500), ("b", "PRO", 500), ("c", "gold", 100), ("d", "gold", 100)]
    {
        let token = session(json!({ "sub": user, "https://example.org/billing": { "plan": plan } }));
        gateway.get("/").bearer(&token).await.expect(200).expect_header("x-ratelimit-limit", amount);
    }
    gateway.stop().await;
    assert_eq!(gateway.log().iter().filter(|event| event["plan"] == "gold").count(), 1);
}

#[tokio::test]
async fn a_changed_secret_ends_cached_tokens() {
    let gateway = Gateway::start(&policy("secret = '${SESSION_SECRET}'")).await;
    let call = gateway.get("/").bearer(&session(json!({ "sub": "u1" })));
    call.clone().await.expect(200);
    gateway.reload(&policy("secret = 'another'")).await;
    call.await.expect(401);
}

#[tokio::test]
async fn public_keys_verify_their_own_algorithms_only() {
    let inline = include_str!("test_keys/ed.pub.pem");
    let keys = format!("public_key = ['rsa.pem', 'ec.pem', '''{inline}''']");
    let setup = Setup::policy(&policy(&keys)).file("rsa.pem", RSA_PUBLIC);
    let gateway = setup.file("ec.pem", include_str!("test_keys/ec.pub.pem")).start().await;
    let status = async |algorithm| gateway.get("/").bearer(&Signer::new(algorithm, "k").token()).await.status;
    for algorithm in [Algorithm::RS256, Algorithm::PS384, Algorithm::ES256, Algorithm::EdDSA] {
        assert_eq!(status(algorithm).await, 200, "{algorithm:?}");
    }
    assert_eq!(status(Algorithm::HS256).await, 401);

    gateway.reload(&policy("public_key = 'rsa.pem'\nalgorithm = 'RS256'")).await;
    assert_eq!([status(Algorithm::RS256).await, status(Algorithm::PS384).await], [200, 401]);
    let unsuited = policy("public_key = 'rsa.pem'\nalgorithm = 'ES256'");
    assert_contains(&gateway.try_reload(&unsuited).await.unwrap_err(), "does not suit `algorithm`");
}

#[tokio::test]
async fn a_published_key_works_at_once_and_a_withdrawn_one_ends() {
    let (old, new) = (Signer::new(Algorithm::RS256, "old"), Signer::new(Algorithm::ES256, "new"));
    let issuer = Upstream::start();
    publish(&issuer, &[&old]);
    let gateway = start_with_jwks(&issuer, "audience = 'api'").await;
    let by_old = gateway.get("/").bearer(&old.token());
    assert_eq!(by_old.clone().at_once(20).await, [200; 20]);
    gateway.get("/").bearer(&Signer::new(Algorithm::HS256, "old").token()).await.expect(401);
    assert_eq!(issuer.count(), 1);

    publish(&issuer, &[&old, &new]);
    let by_new = gateway.get("/").bearer(&new.token());
    by_new.clone().await.expect(200);
    // The published key names its algorithm.
    gateway.get("/").bearer(&Signer::new(Algorithm::PS256, "old").token()).await.expect(401);
    by_old.clone().await.expect(200);

    publish(&issuer, &[&new]);
    gateway.advance("5m");
    eventually("the old key's end", async || by_old.clone().await.status != 200).await;
    by_new.clone().await.expect(200);

    publish(&issuer, &[&old]);
    gateway.advance("1h");
    by_new.await.expect(401);
}

#[tokio::test]
async fn unknown_key_ids_cannot_flood_the_issuer() {
    let issuer = Upstream::start();
    let signer = Signer::new(Algorithm::ES256, "real");
    publish(&issuer, &[&signer]);
    let gateway = start_with_jwks(&issuer, "").await;
    gateway.get("/").bearer(&signer.sign(&json!({ "sub": "u1" }))).await.expect(200);
    // Meant for an audience, and the policy names none.
    gateway.get("/").bearer(&signer.token()).await.expect(401);
    for number in 0..20 {
        let token = Signer::new(Algorithm::ES256, &format!("junk-{number}")).token();
        gateway.get("/").bearer(&token).await.expect(401);
    }
    assert_eq!(issuer.count(), 2);
}

#[tokio::test]
async fn known_keys_outlast_an_outage_of_the_issuer() {
    let issuer = Upstream::start();
    issuer.on("/", Reply::status(500));
    let signer = Signer::new(Algorithm::ES256, "known");
    let gateway = start_with_jwks(&issuer, "audience = 'api'").await;
    let call = gateway.get("/").bearer(&signer.token());
    call.clone().await.expect(503).expect_header("retry-after", 10);
    publish(&issuer, &[&signer]);
    gateway.advance("10s");
    call.clone().await.expect(200);

    issuer.on("/", Reply::ok().body("<html>"));
    gateway.advance("1h");
    assert_eq!(call.times(3).await, [200; 3]);
    gateway.get("/").bearer(&Signer::new(Algorithm::ES256, "other").token()).await.expect(503);
    assert_eq!(issuer.count(), 3);
}
