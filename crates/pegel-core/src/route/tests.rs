use super::*;

fn matches(route: &str, method: &str, path: &str) -> (bool, bool) {
    let (route, target) = (route.parse::<Route>().unwrap(), Target::new(method, path));
    (route.may_match(&target), route.plainly_matches(&target))
}

#[test]
fn odd_spellings_restrict_and_never_favour() {
    for path in [
        "/CONTACT",
        "/contact/",
        "//contact",
        "/%2563ontact",
        "/./contact",
        "/x/../contact",
        "/x//../contact",
        "/x/%2e%2e/contact",
        "/x%2fy/../contact",
        "/x/..;/contact",
        "/contact;v=1",
        "/contact%20",
        "/x\\..\\contact",
        "/%2fcontact",
    ] {
        assert_eq!(matches("/contact", "GET", path), (true, false), "{path}");
    }
}

#[test]
fn a_format_does_not_take_a_changing_request_off_its_route() {
    assert_eq!(matches("/login", "POST", "/login.json"), (true, false));
    for (method, path) in [("GET", "/login.js"), ("POST", "/login.d/other"), ("POST", "/logins.json")] {
        assert_eq!(matches("/login", method, path), (false, false), "{path}");
    }
}

#[test]
fn plain_spellings_match_by_whole_segments() {
    for (route, path, expected) in [
        ("/health", "/health", true),
        ("/health", "/health?full=1", true),
        ("/health", "/health-report", false),
        ("/health", "/health/x", false),
        ("/health/", "/health/", true),
        ("/docs/*", "/docs", true),
        ("/docs/*", "/docs/", true),
        ("/docs/*", "/docs/Getting%20Started.html", true),
        ("/docs/*", "/docsx", false),
        ("/*", "/", true),
        ("/", "/", true),
        ("/", "/a", false),
        ("/users/{id}/keys", "/users/U7/keys", true),
        ("/users/{id}", "/users", false),
        ("/v1/Größe", "/v1/Gr%C3%B6%C3%9Fe", true),
    ] {
        assert_eq!(matches(route, "GET", path), (expected, expected), "{route} on {path}");
    }
    assert_eq!(matches("/docs/*", "GET", "/docs/../admin"), (true, false));
    assert_eq!(matches("/users/{id}", "GET", "/users/a%2Fb"), (true, false));
}

#[test]
fn head_counts_as_get() {
    assert_eq!(matches("get /a", "HEAD", "/a"), (true, true));
    assert_eq!(matches("POST /a", "GET", "/a"), (false, false));
}

#[test]
fn the_most_specific_route_decides_only_for_a_plain_path() {
    let table: RouteTable<u8> = [("/api/*", 5), ("/api/ping", 0)]
        .into_iter()
        .map(|(route, cost)| (route.parse().unwrap(), cost))
        .collect();
    let candidates =
        |path| table.candidates(&Target::new("GET", path)).map(|cost| cost.copied()).collect::<Vec<_>>();
    assert_eq!(candidates("/api/ping"), [Some(0)]);
    assert_eq!(candidates("/api/PING"), [Some(0), Some(5)]);
    assert_eq!(candidates("/API/x"), [Some(5), None]);
    assert_eq!(candidates("/other"), [None]);
}

#[test]
fn patterns_of_other_routers_are_errors() {
    for text in [
        "",
        "orders",
        "GET",
        "GETT /a",
        "GET,POST /a",
        "/a/*/b",
        "/a*",
        "/a/:id",
        "/a?b=1",
        "/a/../b",
        "/a b",
    ] {
        assert!(text.parse::<Route>().is_err(), "{text}");
    }
}

#[test]
fn a_path_with_too_many_readings_falls_under_every_limit_and_no_exemption() {
    let tangled = format!("/docs{}", "/a;b/../c/%2e%2e/%252e%252e/d%255ce\\f%3bg/%20i/./j".repeat(20));
    assert_eq!(matches("/contact", "GET", &tangled), (true, false));
    assert!(!"/docs/*".parse::<Route>().unwrap().surely_matches(&Target::new("GET", &tangled)));
    let long = format!("/docs{}", "/Gew%C3%A4sser%20100%2525".repeat(2_000));
    assert_eq!(matches("/contact", "GET", &long), (false, false));
    assert_eq!(matches("/docs/*", "GET", &long), (true, true));
}

#[test]
fn the_sieve_leaves_few_of_many_routes() {
    let routes: Vec<Vec<Route>> =
        (0..100).map(|number| vec![format!("/api/{{version}}/things{number}/*").parse().unwrap()]).collect();
    let sieve = Sieve::new(routes.iter().map(Vec::as_slice).chain([&[][..]])).unwrap();
    let passes = sieve.passes(&Target::new("GET", "/API/v1/things7/../things9/1"));
    assert_eq!((0..=100).filter(|&entry| passes[entry]).collect::<Vec<_>>(), [7, 9, 100]);
}
