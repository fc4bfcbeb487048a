use std::path::Path;

use super::*;

const APP_AND_PROVIDER: &str = r#"
    app.url = "http://127.0.0.1:3000"
    media = { url = "http://127.0.0.1:3001/public/", routes = ["/media/*", "GET /v1/media"] }
    [provider]
    url = "https://127.0.0.1:3002"
    routes = "/v1/*"
    headers = { Authorization = "Bearer top-secret\n" }
    allow = "POST /v1/moderations"
"#;

fn compile(text: &str) -> (Upstreams, Vec<String>) {
    let mut context = Context::new(Path::new(""), &());
    let upstreams = toml::from_str::<UpstreamsSection>(text).unwrap().compile(&mut context);
    (upstreams, context.problems.iter().map(|problem| problem.path[1..].join(".")).collect())
}

fn choose(text: &str, request: &str, is_identified: bool, is_exempt: bool) -> Result<String, u16> {
    let (upstreams, problems) = compile(text);
    assert_eq!(problems, [""; 0]);
    let (method, path) = request.split_once(' ').unwrap();
    match upstreams.choose(&Target::new(method, path), is_identified, is_exempt) {
        Ok(index) => Ok(upstreams[index.unwrap()].name.clone()),
        Err(refusal) => Err(refusal.reason.status().as_u16()),
    }
}

#[test]
fn the_most_specific_route_decides() {
    for (request, expected) in [
        ("GET /", Ok("app")),
        ("GET /media-report", Ok("app")),
        ("GET /Media/a%2Fb", Ok("media")),
        ("GET /v1/media", Ok("media")),
        ("GET /media/../private", Err(400)),
        ("GET /x/%2e%2e/media/a", Err(400)),
        ("GET /media/../../media/a", Err(400)),
    ] {
        assert_eq!(choose(APP_AND_PROVIDER, request, false, false), expected.map(String::from), "{request}");
    }
    assert_eq!(choose("a = { url = 'http://a', routes = '/a' }", "GET /b", true, false), Err(404));
    assert_eq!(Upstreams::default().choose(&Target::new("GET", "/"), false, false), Ok(None));
}

#[test]
fn the_operators_account_is_guarded() {
    for (request, is_identified, expected) in [
        ("POST /v1/chat/completions", true, Ok("provider")),
        ("GET /v1/models", true, Ok("provider")),
        ("POST /v1/moderations", true, Ok("provider")),
        ("POST /v1/chat/completions", false, Err(401)),
        ("GET /v1/files", true, Err(403)),
        ("GET /v1/chat/completions", true, Err(403)),
        ("GET /v1/models/..%2Ffiles", true, Err(403)),
        ("POST /v1/files/../moderations", true, Err(403)),
    ] {
        let chosen = choose(APP_AND_PROVIDER, request, is_identified, false);
        assert_eq!(chosen, expected.map(String::from), "{request}");
    }
    assert_eq!(choose(APP_AND_PROVIDER, "GET /v1/models", true, true), Ok("app".into()));
    assert_eq!(choose("a = { url = 'http://a', headers.k = 'v' }", "GET /v1/models", true, true), Err(404));
}

#[test]
fn credentials_are_trimmed_and_hidden() {
    let (upstreams, _) = compile(APP_AND_PROVIDER);
    assert_eq!(upstreams[2].headers["authorization"], "Bearer top-secret");
    assert!(!format!("{upstreams:?}").contains("top-secret"));
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let text = r#"
        a = { url = [], allow = "/x", ca = "ca.pem" }
        b = { url = "http://b", read_timeout = "0s", headers = { "a b" = "", TE = "", k = "", K = "" } }
        c = { url = "http://c", routes = "/c" }
        d = { url = "http://d", routes = ["/d", "/c"] }
    "#;
    let expected = "a.url a.allow a.ca a.ca b.read_timeout b.headers.a b b.headers.TE b.headers.K b d.routes";
    assert_eq!(compile(text).1.join(" "), expected);
}

#[test]
fn urls_are_taken_apart() {
    let url: UpstreamUrl = "HTTPS://[::1]/api/".parse().unwrap();
    assert_eq!((url.is_https(), url.host(), url.port(), url.prefix()), (true, "::1", 443, "/api"));
    for text in ["", "a:80", "ftp://a", "http://u:p@a", "http://a?b", "http://a:99999", "http://:80"] {
        assert!(text.parse::<UpstreamUrl>().is_err(), "{text}");
    }
}

#[test]
fn a_flag_replaces_or_adds_the_fallback() {
    for text in [APP_AND_PROVIDER, ""] {
        let (mut upstreams, _) = compile(text);
        upstreams.set_fallback(vec!["http://other".parse().unwrap()]);
        let index = upstreams.choose(&Target::new("GET", "/"), false, false).unwrap().unwrap();
        assert_eq!(upstreams[index].urls[0].host(), "other");
    }
}
