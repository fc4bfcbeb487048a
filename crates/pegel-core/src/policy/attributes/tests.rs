use std::path::Path;

use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=XX";
const LOGIN: &str = "account = { body = ['email', 'username', 'user.login'], fold = true }";

fn compile(section: &str) -> Result<RequestAttributes, String> {
    let mut context = Context::new(Path::new(""), &());
    let section: AttributesSection = toml::from_str(section).unwrap();
    let attributes = section.compile(&Attribute::VERIFIED, &mut context);
    context.problems.first().map_or(Ok(attributes), |problem| Err(problem.message.clone()))
}

/// The value, or the status of the refusal.
fn read(section: &str, headers: &[(&str, &str)], query: &str, body: &[u8]) -> Result<Option<String>, u16> {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let attributes = compile(section).unwrap();
    let mut values = Vec::new();
    attributes
        .from_headers(&headers, &mut values)
        .and_then(|()| {
            attributes.from_body(&[&Attribute::named("account")], &headers, Some(query), body, &mut values)
        })
        .map_err(|refusal| refusal.reason.status().as_u16())?;
    Ok(values.pop().map(|(_, value)| value.into()))
}

fn account(content_type: &str, body: impl AsRef<[u8]>) -> Result<Option<String>, u16> {
    read(LOGIN, &[("content-type", content_type)], "", body.as_ref())
}

fn multipart(parts: &[(&str, &str)]) -> String {
    let parts = parts
        .iter()
        .map(|(head, value)| format!("--XX\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n"));
    parts.chain(["--XX--\r\n".into()]).collect()
}

#[test]
fn every_spelling_gives_one_account() {
    for (content_type, body) in [
        (JSON, r#"{"email":"a@example.org","password":"x&email=y"}"#),
        (JSON, r#"{"email":" A@Example.org\n"}"#),
        (JSON, r#"{"\u0065MAIL":"ａ@example.org"}"#),
        (JSON, r#"{"uſer_name":"a@example.org","email":null}"#),
        (JSON, r#"{"email":"a@example.org","username":"A@example.org"}"#),
        (JSON, r#"{"user":{"login":"a@example.org","name":"A"}}"#),
        ("application/vnd.api+json; charset=\"UTF-8\"", "\u{feff}{\"email\":\"a@example.org\"}"),
        ("text/plain", r#"{"email":"a@example.org"}"#),
        (FORM, r#"{"email":"a@example.org"}"#),
        (FORM, "password=a;b&email=+A%40Example.org+&username="),
        (FORM, "%20E%6dail=a@example.org"),
        (FORM, "email%00x=a@example.org"),
        (FORM, "user.name=a@example.org"),
        (FORM, "user%5Blogin%5D=a@example.org&user[name]=A"),
        (FORM, "x=1;email=a@example.org"),
        (MULTIPART, &multipart(&[("name=\"a\"; filename=\"b.png\"", "\0"), ("name=Email", "a@example.org")])),
    ] {
        assert_eq!(account(content_type, body), Ok(Some("a@example.org".into())), "{body}");
    }
    assert_eq!(account(JSON, r#"{"username":"STRAẞE"}"#), account(JSON, r#"{"username":"strasse"}"#));
    assert_eq!(account(JSON, r#"{"username":4711}"#), account(FORM, "username=4711"));
}

#[test]
fn a_readable_body_may_name_no_account() {
    for (content_type, body) in [
        (JSON, "{}"),
        (JSON, r#"{"a":{"email":"b"}}"#),
        (FORM, "token=1"),
        ("image/png", ""),
        (FORM, "email="),
    ] {
        assert_eq!(account(content_type, body), Ok(None), "{body}");
    }
}

#[test]
fn an_account_that_is_named_twice_or_unclearly_is_refused() {
    for (content_type, body) in [
        (JSON, r#"{"email":"a","email":"a"}"#),
        (JSON, r#"{"email":"a","Email":"b"}"#),
        (JSON, r#"{"email":"a","username":"b"}"#),
        (JSON, r#"{"user":{"login":"a"},"user":{}}"#),
        (JSON, r#"{"user":[{"login":"a"}]}"#),
        (JSON, r#"{"email":["a"]}"#),
        (JSON, r#"{"email":{"$ne":""}}"#),
        (JSON, r#"{"email":true}"#),
        (JSON, r#"{"email":1e3}"#),
        (JSON, r#"{"email":"a\u0000b"}"#),
        (JSON, r#"{"email":"a\ud800"}"#),
        (JSON, r#"[{"email":"a"}]"#),
        (JSON, r#"{"email":"a"}{"email":"b"}"#),
        (JSON, "{email:'a'}"),
        (JSON, "{\0\"\0e\0"),
        (JSON, &format!(r#"{{"email":"{}"}}"#, "a".repeat(1_025))),
        (JSON, &"[".repeat(100_000)),
        ("application/json, text/xml", "{}"),
        (FORM, "email=a&email=b"),
        (FORM, "email=a;b"),
        (FORM, "email[0]=a"),
        (FORM, "email=%E4"),
        (FORM, "email=%u0061"),
        (FORM, "%u0065mail=a"),
        (FORM, r#"{"email":"a","x":"&email=b&"}"#),
        (FORM, r#"/*=*/{"email":"a"}"#),
        ("text/plain", "<email>a</email>"),
        (MULTIPART, &multipart(&[("name=\"email\"", "a"), ("name=\"email\"", "b")])),
        (MULTIPART, &multipart(&[("name=\"x\"; name=\"email\"", "a")])),
        (MULTIPART, &multipart(&[("name*=utf-8''email", "a")])),
        (MULTIPART, &multipart(&[("name=\"e\\mail\"", "a")])),
        (MULTIPART, &multipart(&[("name=\"email\"\r\nContent-Transfer-Encoding: base64", "YQ==")])),
        (MULTIPART, &multipart(&[("name=\"x\"", "\n--XX\nContent-Disposition: form-data; name=email\n\na")])),
        (MULTIPART, &(multipart(&[("name=\"x\"", "1")]) + &multipart(&[("name=\"email\"", "a")]))),
        ("multipart/form-data; boundary=XX; boundary=YY", &multipart(&[("name=\"email\"", "a")])),
    ] {
        assert_eq!(account(content_type, body), Err(400), "{content_type} {body:.100}");
    }
}

#[test]
fn other_formats_and_charsets_are_refused() {
    for (content_type, body) in [
        ("application/xml", "<email>a</email>"),
        ("application/json; charset=utf-7", r#"{"+AGU-mail":"a"}"#),
        ("application/x-www-form-urlencoded; charset=ibm037", "%85%94%81%89%93=%81"),
        (FORM, "_charset_=utf-16&x=1"),
        (MULTIPART, &multipart(&[("name=\"email\"\r\nContent-Type: text/plain; charset=utf-7", "+AGE-")])),
    ] {
        assert_eq!(account(content_type, body), Err(415), "{content_type}");
    }
}

#[test]
fn the_query_and_basic_credentials_name_the_account_too() {
    let basic = [("authorization", "basic  QW5uOnB3")];
    assert_eq!(read(LOGIN, &[], "next=/a?b&EMAIL=Ann", b""), Ok(Some("ann".into())));
    assert_eq!(read(LOGIN, &basic, "", b"username=ann"), Ok(Some("ann".into())));
    assert_eq!(read(LOGIN, &[], "email=ann", b"email=bob"), Err(400));
    assert_eq!(read(LOGIN, &basic, "", b"email=bob"), Err(400));
    assert_eq!(read(LOGIN, &[("authorization", "Basic QW5u!OnB3")], "", b""), Err(400));
    assert_eq!(read("account = { body = 'email', basic = false }", &basic, "", b""), Ok(None));
    assert_eq!(read("client = { basic = true }", &basic, "", b""), Ok(Some("Ann".into())));
}

#[test]
fn a_body_is_not_judged_by_an_attribute_that_no_limit_wants() {
    let section = "account = { body = 'email' }\ntenant = { body = 'tenant' }";
    assert_eq!(read(section, &[], "", b"email=ann&tenant=a&tenant=b"), Ok(Some("ann".into())));
}

#[test]
fn a_header_is_read_once() {
    let section = "agent = { header = 'X-Agent-Id' }";
    assert_eq!(read(section, &[("x-agent-id", "A1")], "", b"\xff"), Ok(Some("A1".into())));
    assert_eq!(read(section, &[("x-agent-id", "A1"), ("x-agent-id", "A2")], "", b""), Err(400));
}

#[test]
fn damaged_bodies_never_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let form = multipart(&[("name=\"email\"\r\nContent-Length: 1", "a"), ("name=b; filename=c", "")]);
    let mut refused = 0;
    for (content_type, body) in
        [(JSON, r#"{"user":{"login":"ä"}}"#), (FORM, "user[login]=%41;b"), (MULTIPART, &form)]
    {
        for _ in 0..500 {
            let mut bytes = body.as_bytes().to_vec();
            let start = random.usize(..bytes.len());
            let end = (start + random.usize(..4)).min(bytes.len());
            bytes.splice(start..end, random.choice(*b"\r\n\"%=-[\0\xff"));
            refused += usize::from(account(content_type, bytes).is_err());
        }
    }
    assert!(refused > 750, "{refused}");
}

#[test]
fn a_client_cannot_choose_a_verified_attribute() {
    assert!(compile("user = { header = 'X-User' }").unwrap_err().contains("verified attribute"));
    assert!(compile("agent = { fold = true }").unwrap_err().contains("say where it is read"));
}
