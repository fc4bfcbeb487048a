//! Attributes in bodies and queries.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use pegel_core::{Attribute, Policy};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::mutation;

const FORMS: [&str; 2] = ["password=a;b&email=+Ann%40Example.org+&x=", "user%5Blogin%5D=STRAẞE&user[name]=A"];

struct Login(Policy, Attribute);

impl Login {
    fn new() -> Self {
        let policy = "attributes.account = { body = ['email', 'user.login'], fold = true }";
        Self(policy.parse().unwrap(), Attribute::named("account"))
    }

    /// `None` if the request is refused, and empty if it names no account.
    fn account(&self, content_type: &[u8], query: &str, body: &[u8]) -> Option<String> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_bytes(content_type).ok()?)]);
        let mut values = Vec::new();
        self.0.attributes.from_body(&[&self.1], &headers, Some(query), body, &mut values).ok()?;
        Some(values.pop().map_or_default(|(_, value)| value.into()))
    }

    /// Whatever a backend finds must be the account that Pegel counts.
    fn expect_same(&self, account: &str, found_by_backend: &str) {
        let folded = self.0.attributes.value_of(&self.1, found_by_backend).unwrap();
        assert!(folded.is_empty() || folded == account, "{folded:?} is counted as {account:?}");
    }
}

#[test]
fn the_account_is_the_one_that_a_json_reader_finds() {
    let login = Login::new();
    let samples = [
        r#"{"email":" Ann@Example.org ","password":"x&y","n":[1,{"email":"b"}]}"#,
        r#"{"user":{"login":"ａ\u006en","name":"A"},"email":null}"#,
        r#"{"email":4711,"user":{"login":"4711"}}"#,
    ];
    mutation::bytes(&samples, |body, random| {
        let content_type = mutation::pick(&["application/json", "text/plain", ""], random);
        let Some(account) = login.account(content_type.as_bytes(), "", body) else { return false };
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        for value in [&json["email"], &json["user"]["login"]] {
            match value {
                Value::String(text) => login.expect_same(&account, text),
                Value::Number(_) => assert!(!account.is_empty()),
                other => assert!(other.is_null()),
            }
        }
        true
    });
}

#[test]
fn the_account_is_the_one_that_a_form_reader_finds() {
    let login = Login::new();
    mutation::text(&FORMS, |form, random| {
        let (query, body) = if random.bool() { (form, "") } else { ("", form) };
        let content_type = b"application/x-www-form-urlencoded";
        let Some(account) = login.account(content_type, query, body.as_bytes()) else { return false };
        let decoded =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        for (name, value) in form.trim_ascii().split('&').filter_map(|pair| pair.split_once('=')) {
            if ["email", "user[login]"].contains(&&*decoded(name)) {
                login.expect_same(&account, &decoded(value));
            }
        }
        true
    });
}

#[test]
fn the_account_is_the_one_that_a_multipart_reader_finds() {
    let login = Login::new();
    let sample = "--XX\r\nContent-Disposition: form-data; name=\"photo\"; filename=\"b.png\"\r\n\
                  Content-Type: image/png\r\n\r\nsome bytes 1 of a picture 2\r\n\
                  --XX\r\nContent-Disposition: form-data; name=\"email\"\r\n\r\nAnn@example.org\r\n--XX--\r\n";
    mutation::text(&[sample], |body, _| {
        let content_type = b"multipart/form-data; boundary=XX";
        let Some(account) = login.account(content_type, "", body.as_bytes()) else { return false };
        for (head, value) in body.split("\r\n--XX").filter_map(|part| part.split_once("\r\n\r\n")) {
            if head.ends_with("\r\nContent-Disposition: form-data; name=\"email\"") {
                login.expect_same(&account, value);
            }
        }
        true
    });
}

#[test]
fn no_content_type_hides_the_account() {
    let login = Login::new();
    let samples = ["application/json; charset=\"utf-8\"", "text/plain", "multipart/form-data; boundary=XX"];
    mutation::bytes(&samples, |content_type, _| {
        let account = login.account(content_type, "", br#"{"email":"Ann"}"#);
        account.inspect(|account| assert_eq!(account, "ann")).is_some()
    });
}
