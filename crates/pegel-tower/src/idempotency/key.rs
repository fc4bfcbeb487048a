//! Reads a request's key, and hashes what identifies its record.

use http::request::Parts;
use http::{HeaderMap, HeaderName};
use pegel_core::policy::IdempotencyPolicy;
use pegel_core::{Attribute, Policy, Reason, Refusal, Request, Secret, Subject};
use pegel_limiter::Limiter;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const LONGEST_KEY: usize = 255;

/// The policy's `[idempotency]`, if this request has a key that is honoured, or must have one.
#[inline]
pub(crate) fn applying<'p>(
    policy: &'p Policy,
    request: &Request<'_>,
    headers: &HeaderMap,
) -> Option<&'p IdempotencyPolicy> {
    let policy = policy.idempotency.as_ref()?;
    ((policy.required || headers.contains_key(IDEMPOTENCY_KEY)) && policy.covers(&request.target))
        .then_some(policy)
}

pub(crate) fn key_of(headers: &HeaderMap) -> Result<Vec<u8>, Refusal> {
    let mut lines = headers.get_all(IDEMPOTENCY_KEY).iter();
    let Some(line) = lines.next() else {
        let refusal = Refusal::new(Reason::BadRequest, "This request needs an Idempotency-Key header.");
        return Err(refusal.with_code("idempotency_key_missing"));
    };
    let is_valid = |key: &Vec<u8>| {
        (1..=LONGEST_KEY).contains(&key.len()) && key.iter().all(|byte| matches!(byte, b' '..=b'~'))
    };
    let key = unquoted(line.as_bytes()).filter(is_valid).filter(|_| lines.next().is_none());
    key.ok_or_else(|| {
        let message = format!("Send one Idempotency-Key of 1 to {LONGEST_KEY} printable ASCII characters.");
        Refusal::new(Reason::BadRequest, message).with_code("idempotency_key_invalid")
    })
}

/// The IETF draft has a structured string (RFC 9651 §3.3.3), and most clients send the bare key.
fn unquoted(value: &[u8]) -> Option<Vec<u8>> {
    let Some(quoted) = value.strip_prefix(b"\"") else { return Some(value.to_vec()) };
    let mut bytes = quoted.iter().copied();
    let mut key = Vec::new();
    loop {
        match bytes.next()? {
            b'"' => return bytes.next().is_none().then_some(key),
            b'\\' => key.push(bytes.next().filter(|byte| matches!(byte, b'"' | b'\\'))?),
            byte => key.push(byte),
        }
    }
}

pub(super) fn record_key(
    limiter: &Limiter,
    key: &[u8],
    request: &Request<'_>,
    headers: &HeaderMap,
) -> Subject {
    let caller = request.caller_name();
    let mut parts = vec![key, caller.as_bytes()];
    // The application may know people whom Pegel does not, and they may share an address.
    if *request.caller() == Attribute::Ip {
        for name in limiter.policy().identity.credential_headers() {
            parts.extend(headers.get_all(name).into_iter().map(|line| line.as_bytes()).chain([&b"\n"[..]]));
        }
    }
    hash_of_parts(limiter.secret(), "idempotency key", &parts)
}

pub(super) fn fingerprint(secret: &Secret, head: &Parts, body: &[u8]) -> Subject {
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    hash_of_parts(secret, "idempotent request", &[head.method.as_str().as_bytes(), target.as_bytes(), body])
}

/// Each part is hashed alone, so that no byte can move from one part to the next.
fn hash_of_parts(secret: &Secret, purpose: &str, parts: &[&[u8]]) -> Subject {
    let hashes = parts.iter().flat_map(|part| secret.hash(purpose, part).0);
    secret.hash(purpose, &hashes.flat_map(u64::to_le_bytes).collect::<Vec<u8>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_key_equals_its_bare_form() {
        assert_eq!(unquoted(br#""a\"b\\c""#), unquoted(br#"a"b\c"#));
        for broken in [r#""open"#, r#""a"b"#, r#""a\n""#, r#""a\"#] {
            assert_eq!(unquoted(broken.as_bytes()), None, "{broken}");
        }
    }
}
