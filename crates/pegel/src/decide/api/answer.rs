//! The answer to a check. It is written by hand, since serde and a header map took half of a check's time.

use bytes::Bytes;
use http::{HeaderName, Response};
use pegel_core::style::Style;
use pegel_core::{Decision, Identity};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) struct Answer<'a> {
    pub(super) decision: &'a Decision<'a>,
    pub(super) refusal: Option<&'a Response<Bytes>>,
    pub(super) lease: Option<&'a str>,
    pub(super) identity: Option<&'a Identity>,
}

impl Answer<'_> {
    pub(super) fn schema() -> Value {
        let field = |kind: Value, description: &str| json!({ "type": kind, "description": description });
        let texts = |description: &str| json!({ "type": "object", "additionalProperties": { "type": "string" }, "description": description });
        json!({
            "type": "object",
            "description": "The decision on a request.",
            "required": ["allowed", "status", "headers", "body", "lease"],
            "properties": {
                "allowed": field(json!("boolean"), "Whether the request may go on."),
                "status": field(json!("integer"), "200, or the status to refuse it with."),
                "headers": texts("The headers to send to the client in either case, with names in lower case."),
                "body": field(json!(["string", "null"]), "The body to refuse it with."),
                "lease": field(json!(["string", "null"]), "The id to renew and settle it by."),
                "limit": field(json!("string"), "The limit that refused it."),
                "identity": texts("The attributes of the caller whose credential was in the check's `headers`."),
            },
        })
    }

    #[inline]
    pub(super) fn write(&self, style: &Style, json: &mut Vec<u8>) {
        if let Some(refusal) = self.refusal {
            member(br#"{"allowed":false,"status":"#, &refusal.status().as_u16(), json);
            json.extend_from_slice(br#","headers":{"#);
            refusal.headers().iter().for_each(|(name, value)| header(name, value.as_bytes(), json));
            member(br#"},"body":"#, &String::from_utf8_lossy(refusal.body()), json);
            if let Some(check) = self.decision.refuser() {
                member(br#","limit":"#, &check.limit.name, json);
            }
        } else {
            json.extend_from_slice(br#"{"allowed":true,"status":200,"headers":{"#);
            if !self.decision.checks.is_empty() {
                style.each_admitted_header(self.decision, |name, value| header(name, value, json));
            }
            json.extend_from_slice(br#"},"body":null"#);
        }
        if let Some(identity) = self.identity {
            member(br#","identity":"#, identity, json);
        }
        match self.lease {
            Some(lease) => member(br#","lease":"#, &lease, json),
            None => json.extend_from_slice(br#","lease":null"#),
        }
        json.push(b'}');
    }
}

fn member(opening: &[u8], value: &impl Serialize, json: &mut Vec<u8>) {
    json.extend_from_slice(opening);
    serde_json::to_writer(json, value).expect("an answer has only text for keys");
}

/// A header's name has nothing to escape.
#[inline]
fn header(name: &HeaderName, value: &[u8], json: &mut Vec<u8>) {
    if json.last() != Some(&b'{') {
        json.push(b',');
    }
    json.push(b'"');
    json.extend_from_slice(name.as_ref());
    if value.iter().all(u8::is_ascii_digit) {
        json.extend_from_slice(b"\":\"");
        json.extend_from_slice(value);
        json.push(b'"');
    } else {
        member(b"\":", &String::from_utf8_lossy(value), json);
    }
}
