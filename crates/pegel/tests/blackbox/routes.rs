//! A limit covers every spelling of its route. An exemption or a lower cost covers only the plain one.

use crate::harness::Gateway;

const SPELLINGS: [&str; 14] = [
    "/CONTACT",
    "/contact/",
    "//contact",
    "/contact?page=2",
    "/%63ontact",
    "/./contact",
    "/other/../contact",
    "/other/%2e%2e/contact",
    "/other%2f..%2fcontact",
    "/other/..;/contact",
    "/contact;session=1",
    "/contact%2F",
    "/contact/.",
    "http://api.example/contact",
];

#[tokio::test]
async fn a_limit_covers_every_spelling() {
    let gateway = Gateway::start("limits.a = { routes = 'GET /contact', requests = 1, window = '1h' }").await;
    gateway.get("/contact").await.expect(200);
    for path in SPELLINGS {
        assert_eq!(gateway.get(path).await.status, 429, "{path}");
    }
    gateway.call("HEAD", "/contact").await.expect(429);
    for call in [gateway.post("/contact"), gateway.get("/contacts"), gateway.get("/contact/us")] {
        call.await.expect(200).expect_no_header("x-ratelimit-limit");
    }
}

#[tokio::test]
async fn a_higher_cost_covers_every_spelling_and_a_lower_one_only_the_plain_one() {
    for (weight, other_spellings) in [(10, 10), (0, 1)] {
        let policy =
            format!("limits.a = {{ requests = 1000, window = '1h', cost = {{ '/contact' = {weight} }} }}");
        let gateway = Gateway::start(&policy).await;
        let mut remaining = 1000 - weight;
        gateway.get("/contact").await.expect_header("x-ratelimit-remaining", remaining);
        for path in SPELLINGS.iter().filter(|path| !path.contains('?') && !path.starts_with("http")) {
            remaining -= other_spellings;
            assert_eq!(gateway.get(path).await.number("x-ratelimit-remaining"), remaining, "{path}");
        }
    }
}

#[tokio::test]
async fn an_exemption_covers_only_whole_plain_segments() {
    let gateway =
        Gateway::start("exempt = ['/health', 'GET /docs/*']\nlimits.a = { requests = 1, window = '1h' }")
            .await;
    gateway.get("/").await.expect(200);
    for path in ["/health", "/health?deep=1", "/docs", "/docs/a/b"] {
        assert_eq!(gateway.get(path).await.status, 200, "{path}");
    }
    for path in [
        "/health-report",
        "/health/more",
        "/HEALTH",
        "/%68ealth",
        "/docsearch",
        "/docs/../admin",
        "/docs/%2e%2e/admin",
        "/docs/..%2fadmin",
        "/docs/..;/admin",
        "/admin?/health",
    ] {
        assert_eq!(gateway.get(path).await.status, 429, "{path}");
    }
    gateway.post("/docs").await.expect(429);
}

#[tokio::test]
async fn a_placeholder_is_one_segment_and_the_path_is_forwarded_as_it_came() {
    let gateway =
        Gateway::start("limits.a = { routes = '/users/{id}/posts', requests = 2, window = '1h' }").await;
    for path in ["/users/1/posts", "/Users//a%20b/./posts/?q=%2F"] {
        gateway.get(path).await.expect(200);
        assert_eq!(gateway.upstream.last().path, path);
    }
    gateway.get("/users/3/posts").await.expect(429);
    gateway.get("/users/3/4/posts").await.expect(200);
}
