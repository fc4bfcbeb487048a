//! Forwarding headers.

use std::net::IpAddr;

use http::{HeaderMap, HeaderValue};
use pegel_core::Policy;

use crate::mutation;

const WRITTEN_BY_CLIENTS: [&str; 4] = [
    "192.0.2.1, 10.0.0.2:80",
    "[2001:db8::7]:443, fe80::7%eth0, unknown",
    r#"for=192.0.2.1;proto=https, For="[2001:db8::7]:443";by=10.0.0.1"#,
    r#"for="192.0.2.1:_hidden";host="a\",for=192.0.2.9;b""#,
];

#[test]
fn nothing_that_a_client_writes_changes_its_address() {
    let [client, proxy]: [IpAddr; 2] = ["203.0.113.7", "10.0.0.1"].map(|text| text.parse().unwrap());
    for (header, added) in [
        ("X-Forwarded-For", "203.0.113.7, 10.0.0.2"),
        ("Forwarded", r#"for="203.0.113.7:5001";proto=https, for=10.0.0.2"#),
    ] {
        let policy: Policy =
            format!("trusted_proxies = ['10.0.0.0/8']\nclient_ip_header = '{header}'").parse().unwrap();
        let found = |peer, lines: &[&[u8]]| {
            let line =
                |line: &&[u8]| (policy.address.header().clone(), HeaderValue::from_bytes(line).unwrap());
            policy.address.client(peer, &lines.iter().map(line).collect::<HeaderMap>())
        };
        mutation::bytes(&WRITTEN_BY_CLIENTS, |written, _| {
            if HeaderValue::from_bytes(written).is_err() {
                return false;
            }
            assert_eq!(found(client, &[written]), client);
            assert_eq!(found(proxy, &[written, added.as_bytes()]), client);
            assert_eq!(found(proxy, &[&[written, b", ", added.as_bytes()].concat()]), client);
            let unchecked = found(proxy, &[written]);
            assert_eq!(unchecked, unchecked.to_canonical());
            true
        });
    }
}
