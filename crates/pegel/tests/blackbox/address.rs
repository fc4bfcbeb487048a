//! Which address a request counts for.

use crate::harness::*;

const TWO_PER_IP: &str = "[limits.ip]\nper = 'ip'\nrequests = 2\nwindow = '1m'";

async fn statuses(gateway: &Gateway, header: &str, values: &[&str]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for value in values {
        statuses.push(gateway.get("/").header(header, value).await.status);
    }
    statuses
}

#[tokio::test]
async fn every_spelling_of_an_address_is_one_bucket() {
    let gateway =
        Gateway::start(&format!("trusted_proxies = ['127.0.0.1', '10.0.0.0/8']\n{TWO_PER_IP}")).await;
    for spellings in [
        ["203.0.113.7:5001", "203.0.113.7:5002", "203.0.113.7"],
        ["::ffff:203.0.113.8", "192.0.2.1, 203.0.113.8", "192.0.2.2,203.0.113.8, 10.1.1.1"],
        ["2001:db8::1", "[2001:DB8:0::2]:443", "2001:db8::ffff:3"],
    ] {
        assert_eq!(statuses(&gateway, "x-forwarded-for", &spellings).await, [200, 200, 429], "{spellings:?}");
    }
    let two_lines =
        gateway.get("/").header("x-forwarded-for", "192.0.2.3").header("x-forwarded-for", "203.0.113.7");
    two_lines.await.expect(429);
}

#[tokio::test]
async fn only_the_named_header_counts() {
    let policy = format!("trusted_proxies = ['127.0.0.1']\nclient_ip_header = 'Forwarded'\n{TWO_PER_IP}");
    let gateway = Gateway::start(&policy).await;
    let others = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    assert_eq!(statuses(&gateway, "x-forwarded-for", &others).await, [200, 200, 429]);
    let own = ["for=192.0.2.1", "for=\"192.0.2.1:80\";proto=https", "For=192.0.2.1", "for=192.0.2.2"];
    assert_eq!(statuses(&gateway, "forwarded", &own).await, [200, 200, 429, 200]);
}

#[tokio::test]
async fn an_untrusted_peer_is_one_bucket_and_gets_one_hint() {
    let mut gateway = Gateway::start(&format!("trusted_proxies = []\n{TWO_PER_IP}")).await;
    let forged = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    assert_eq!(statuses(&gateway, "x-forwarded-for", &forged).await, [200, 200, 429]);
    gateway.stop().await;
    assert_eq!(gateway.log_text().matches("ignoring forwarding headers").count(), 1);
}

#[tokio::test]
async fn a_client_cannot_have_its_proxys_header_removed() {
    let gateway = Gateway::start(&format!("trusted_proxies = ['127.0.0.1']\n{TWO_PER_IP}")).await;
    let call = gateway.get("/").header("x-forwarded-for", "203.0.113.7");
    assert_eq!(call.clone().times(2).await, [200, 200]);
    call.header("connection", "x-forwarded-for").await.expect(429);
}
