//! One table of requests gets the same answers at every door.

#[allow(dead_code)]
#[path = "../../../src/decide/envoy/messages.rs"]
mod messages;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http::HeaderMap;
use messages::{Code, Descriptor, Pair, RateLimitRequest, RateLimitResponse};
use pegel_tower::{Clock, Limiter, PegelLayer, load_policy};
use prost::Message;
use tokio::net::{TcpListener, TcpStream};

use super::{check, forward_auth, setup};
use crate::harness::{Answer, Call, Gateway, SESSION_SECRET, Setup, json, session};

const POLICY: &str = "
    trusted_proxies = ['127.0.0.1']
    exempt = ['/health']
    store.url = 'memory'
    cors = { origins = 'https://app.example.org', preflights = 1 }
    identity.keys.file = 'keys.csv'
    attributes.agent = { header = 'X-Agent' }
    plans.pro = { minute = 6 }
    plans.none = { minute = 0 }
    [limits]
    minute = { requests = 2, window = '1m', cost = { 'POST /export' = 2 } }
    contact = { routes = 'POST /contact', per = 'ip', requests = 1, window = '1h', sliding = true }
    agents = { when = { agent = '*' }, per = 'agent', requests = 1, window = '1s', burst = 1 }
    watched = { requests = 1, window = 'day', shadow = true }";
const KEYS: &str = "id,key,plan\nk1,the-key-of-a-pro,pro\nk2,the-key-of-nobody,none\n";
const ORIGIN: (&str, &str) = ("origin", "https://app.example.org");
const PRO: (&str, &str) = ("x-api-key", "the-key-of-a-pro");

struct Row {
    method: &'static str,
    path: &'static str,
    ip: &'static str,
    headers: Vec<(&'static str, String)>,
    status: u16,
}

fn table() -> Vec<Row> {
    let bearer = format!("Bearer {}", session(json!({ "sub": "ada" })));
    let preflight = [ORIGIN, ("access-control-request-method", "POST")];
    let row = |method, path, ip, headers: &[(&'static str, &str)], status| {
        let headers = headers.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        Row { method, path, ip, headers, status }
    };
    vec![
        row("GET", "/a", "203.0.113.7", &[], 200),
        row("GET", "/a?b", "203.0.113.7", &[("x-api-key", "junk")], 200),
        row("GET", "/a", "203.0.113.7", &[ORIGIN], 429),
        row("GET", "/health", "203.0.113.7", &[], 200),
        row("OPTIONS", "/a", "203.0.113.7", &preflight, 200),
        row("OPTIONS", "/a", "203.0.113.7", &preflight, 429),
        row("POST", "/export", "203.0.113.7", &[PRO], 200),
        row("POST", "/contact", "203.0.113.7", &[PRO], 200),
        row("POST", "/CONTACT/", "203.0.113.7", &[PRO], 429),
        row("GET", "/a", "203.0.113.7", &[PRO, ("x-agent", "a1")], 200),
        row("GET", "/a", "2001:db8::1", &[("x-agent", "a1")], 429),
        row("POST", "/export", "2001:db8::1", &[], 200),
        row("GET", "/a", "2001:db8::2", &[], 429),
        row("GET", "/a", "203.0.113.7", &[("authorization", &bearer)], 200),
        row("GET", "/a", "203.0.113.8", &[("x-api-key", "the-key-of-nobody")], 403),
    ]
}

/// What a client is told, without what belongs to the connection or the application.
#[derive(Debug, PartialEq)]
struct Told {
    is_allowed: bool,
    headers: BTreeMap<String, String>,
    body: String,
}

impl Told {
    fn new(is_allowed: bool, headers: impl Iterator<Item = (String, String)>, body: &str) -> Self {
        let is_told = |name: &str| match name {
            "date" | "content-length" | "x-request-id" => false,
            "content-type" => !is_allowed,
            _ => !name.starts_with("pegel-"),
        };
        let before_trace_id = body.split("\"trace_id\"").next().filter(|_| !is_allowed);
        let headers = headers.filter(|(name, _)| is_told(name)).collect();
        Self { is_allowed, headers, body: before_trace_id.unwrap_or_default().into() }
    }

    fn of(answer: &Answer, row: &Row) -> Self {
        answer.expect(row.status);
        Self::new(answer.status == 200, pairs(&answer.headers), &answer.text())
    }
}

fn pairs(headers: &HeaderMap) -> impl Iterator<Item = (String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
}

async fn send(call: Call, row: &Row) -> Told {
    Told::of(&row.headers.iter().fold(call, |call, (name, value)| call.header(name, value)).await, row)
}

async fn by_http(server: SocketAddr, row: &Row) -> Told {
    send(Call::new(server, row.method, row.path).header("x-forwarded-for", row.ip), row).await
}

async fn by_check(gateway: &Gateway, row: &Row) -> Told {
    let headers = BTreeMap::from_iter(row.headers.clone());
    let answer =
        check(gateway, json!({ "method": row.method, "path": row.path, "ip": row.ip, "headers": headers }))
            .await;
    assert_eq!(answer["status"], row.status);
    let headers: BTreeMap<String, String> = serde_json::from_value(answer["headers"].clone()).unwrap();
    Told::new(answer["allowed"] == true, headers.into_iter(), answer["body"].as_str().unwrap_or_default())
}

async fn by_grpc(gateway: &Gateway, row: &Row) -> Told {
    let headers = row.headers.iter().map(|(name, value)| (format!("header:{name}"), &**value));
    let facts = [("method", row.method), ("path", row.path), ("remote_address", row.ip)];
    let entries = facts.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(headers);
    let descriptors = entries.map(|(key, value)| Descriptor {
        entries: vec![Pair { key: key.into(), value: value.to_owned().into() }],
        ..Descriptor::default()
    });
    let call = RateLimitRequest { domain: "api".into(), descriptors: descriptors.collect(), hits_addend: 0 };
    let framed = [&[0], &(call.encoded_len() as u32).to_be_bytes()[..], &call.encode_to_vec()].concat();

    let stream = TcpStream::connect(gateway.listener("decide").await).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let request =
        http::Request::post("http://localhost/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
    let request = request.header("content-type", "application/grpc").body(()).unwrap();
    let (response, mut sending) = client.send_request(request, false).unwrap();
    sending.send_data(Bytes::from(framed), true).unwrap();
    let framed = response.await.unwrap().body_mut().data().await.unwrap().unwrap();

    let answer = RateLimitResponse::decode(&framed[5..]).unwrap();
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let headers =
        answer.response_headers_to_add.iter().map(|header| (text(&header.key), text(&header.value)));
    Told::new(answer.overall_code == Code::Ok as i32, headers, &text(&answer.raw_body))
}

async fn serve_layer(setup: &Setup) -> SocketAddr {
    let now = setup.now();
    let limiter =
        Limiter::ephemeral(load_policy(setup.path("pegel.toml")).unwrap(), Clock::from_fn(move || now));
    let layer = PegelLayer::new(limiter.unwrap()).unwrap().peer_from(|_| Some(IpAddr::from([127, 0, 0, 1])));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback(async || "ok").layer(layer)).into_future(),
    );
    address
}

#[tokio::test]
async fn every_door_gives_the_gateways_answers() {
    for style in ["standard", "plans", "openai"] {
        let top = format!("response.style = '{style}'\nidentity.sessions.secret = '{SESSION_SECRET}'");
        let setup = setup(&format!("{top}{POLICY}")).file("keys.csv", KEYS);
        let (gateway, checks, proxies, envoy) =
            tokio::join!(setup.start(), setup.start(), setup.start(), setup.start());
        let layer = serve_layer(&setup).await;
        for (index, row) in table().iter().enumerate() {
            let expected = by_http(gateway.address(), row).await;
            assert!(index > 0 || !expected.headers.is_empty());
            assert_eq!(by_http(layer, row).await, expected, "layer, row {index}");
            assert_eq!(by_check(&checks, row).await, expected, "check, row {index}");
            let subrequest = forward_auth(&proxies, row.method, row.path, row.ip).await;
            assert_eq!(send(subrequest, row).await, expected, "forward auth, row {index}");
            assert_eq!(by_grpc(&envoy, row).await, expected, "gRPC, row {index}");
        }
    }
}
