//! `[identity.sessions]`: JSON Web Tokens.

use std::fmt;
use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{VerifiedNames, check_cookie_names, check_url};
use crate::Attribute;
use crate::policy::{Context, OneOrMany};

const SECRET_ALGORITHMS: &[&str] = &["HS256", "HS384", "HS512"];
const PUBLIC_ALGORITHMS: &[&str] =
    &["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];

/// Sessions as JSON Web Tokens, from `Authorization: Bearer` or a cookie.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SessionsSection {
    /// The shared secret that signs tokens. List two while changing it.
    secret: Option<OneOrMany<String>>,
    /// The public key that verifies tokens, as PEM text or the path of a PEM file. List two while changing it.
    public_key: Option<OneOrMany<String>>,
    /// Where the issuer publishes its keys.
    jwks_url: Option<String>,
    /// The signature algorithms to accept, such as "RS256". Default: those that suit the key.
    algorithm: OneOrMany<String>,
    /// What a token's `iss` must be.
    issuer: OneOrMany<String>,
    /// What a token's `aud` must include.
    audience: OneOrMany<String>,
    /// The cookie that holds the token.
    cookie: OneOrMany<String>,
    /// The claim that sets each attribute; `a.b` reads inside an object. `user` is `sub` unless it is named here.
    claims: IndexMap<String, String>,
}

/// How session tokens are verified and read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionPolicy {
    /// What verifies a signature.
    pub keys: SigningKeys,
    /// The accepted algorithms, by their names in RFC 7518.
    pub algorithms: Vec<&'static str>,
    /// The accepted issuers. Empty accepts any.
    pub issuers: Vec<String>,
    /// The accepted audiences.
    pub audiences: Vec<String>,
    /// The cookies that may hold a token.
    pub cookies: Vec<String>,
    /// The claim that sets each attribute.
    pub claims: Vec<(Attribute, String)>,
}

/// What verifies a token's signature.
#[derive(Clone, PartialEq, Eq)]
pub enum SigningKeys {
    /// Shared secrets.
    Secrets(Vec<String>),
    /// Public keys in PEM form.
    Public(Vec<Vec<u8>>),
    /// The URL of a JSON Web Key Set.
    Published(String),
}

impl fmt::Debug for SigningKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Secrets(_) => "Secrets(..)",
            Self::Public(_) => "Public(..)",
            Self::Published(_) => "Published(..)",
        })
    }
}

impl SessionsSection {
    pub(super) fn compile(
        mut self,
        verified: &mut VerifiedNames,
        context: &mut Context<'_>,
    ) -> Option<SessionPolicy> {
        self.claims.entry("user".into()).or_insert_with(|| "sub".into());
        let claims = verified.declare_keys(std::mem::take(&mut self.claims), &field("claims"), context);
        check_cookie_names(&self.cookie, &field("cookie"), context);
        let keys = self.keys(context)?;
        Some(SessionPolicy {
            algorithms: self.algorithms(&keys, context),
            keys,
            issuers: self.issuer.0,
            audiences: self.audience.0,
            cookies: self.cookie.0,
            claims,
        })
    }

    fn keys(&self, context: &mut Context<'_>) -> Option<SigningKeys> {
        match (&self.secret, &self.public_key, &self.jwks_url) {
            (Some(secrets), None, None) => {
                if secrets.is_empty() || secrets.iter().any(|secret| secret.trim().is_empty()) {
                    context.problem(&field("secret"), "the secret is empty, so anyone could sign a token");
                } else if secrets.iter().any(|secret| is_pem(secret.as_bytes())) {
                    context.problem(&field("secret"), "this is a PEM key").help("write `public_key` instead");
                }
                Some(SigningKeys::Secrets(secrets.to_vec()))
            }
            (None, Some(keys), None) if !keys.is_empty() => {
                Some(SigningKeys::Public(keys.iter().filter_map(|key| public_key(key, context)).collect()))
            }
            (None, None, Some(url)) => {
                check_url(url, &field("jwks_url"), context);
                Some(SigningKeys::Published(url.clone()))
            }
            _ => {
                let message = "sessions need exactly one of `secret`, `public_key` and `jwks_url`";
                context.problem(&["identity", "sessions"], message).blame_key();
                None
            }
        }
    }

    fn algorithms(&self, keys: &SigningKeys, context: &mut Context<'_>) -> Vec<&'static str> {
        let suitable = if let SigningKeys::Secrets(_) = keys { SECRET_ALGORITHMS } else { PUBLIC_ALGORITHMS };
        if self.algorithm.is_empty() {
            return suitable.to_vec();
        }
        let named = self.algorithm.iter().filter_map(|name| {
            let known = suitable.iter().copied().find(|known| known.eq_ignore_ascii_case(name));
            if known.is_none() {
                context
                    .problem(&field("algorithm"), format!("{name:?} is no algorithm for this kind of key"))
                    .help(format!("choose from {}", suitable.join(", ")));
            }
            known
        });
        named.collect()
    }
}

fn field(name: &str) -> [&str; 3] {
    ["identity", "sessions", name]
}

fn is_pem(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"-----BEGIN ").is_some()
}

fn public_key(text: &str, context: &mut Context<'_>) -> Option<Vec<u8>> {
    let path = field("public_key");
    let pem = if is_pem(text.as_bytes()) { text.into() } else { context.read(&path, Path::new(text))? };
    if !is_pem(&pem) || memchr::memmem::find(&pem, b"PRIVATE KEY-----").is_some() {
        context
            .problem(&path, "this is not a public key in PEM form")
            .help("`openssl pkey -in private.pem -pubout` prints the public half of a private key");
    }
    Some(pem)
}
