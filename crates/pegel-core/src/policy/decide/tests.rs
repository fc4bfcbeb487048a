use super::*;

fn fault(text: &str) -> String {
    text.parse::<Policy>().unwrap_err().to_string()
}

#[test]
fn off_loopback_callers_must_be_checked() {
    assert!(fault("[decide]\nlisten = ':8082'").contains("needs a `token`"));
    for guard in ["token = '0123456789abcdef'", "allow = '10.0.0.0/8'"] {
        format!("[decide]\nlisten = ':8082'\n{guard}").parse::<Policy>().unwrap();
    }
    "[decide]\nlisten = '[::1]:8082'".parse::<Policy>().unwrap();
}

#[test]
fn a_door_names_every_limit_that_it_cannot_enforce() {
    let limits = "
        [attributes]
        account = { body = 'email' }
        [limits]
        plain = { requests = 1, window = '1m' }
        running = { concurrent = 1 }
        kind = { requests = 1, window = '1m', refund = '5xx' }
        size = { bytes = '1 MB' }
        login = { attempts = 5, window = '1m', per = 'account' }
        queue = { requests = 1, window = '1m', wait = '1s' }";
    let policy: Policy = limits.parse().unwrap();
    let named = |door| {
        let why = policy.why_closed(door).unwrap_or_default();
        let names = policy.limits.iter().map(|limit| limit.name.as_str());
        names.filter(|name| why.contains(&format!("`{name}`"))).collect::<Vec<_>>()
    };
    assert_eq!(policy.why_closed(Door::Check), None);
    assert_eq!(named(Door::ForwardAuth), ["running", "kind", "size", "login"]);
    assert_eq!(named(Door::Envoy), ["running", "kind", "size", "queue"]);
    assert!(fault(&format!("[decide]\ndoors = 'envoy'\n{limits}")).contains("the limit `running`"));
}

#[test]
fn descriptors_match_level_by_level_without_going_back() {
    let policy: Policy = "
        [decide.descriptors.shop]
        any = 'path'
        files = 'path=/files/*/raw*'
        wide = 'path=/files/*'
        home = 'path=/files/a/raw'
        ends = 'path=ab*ba'
        per_user = ['path', 'user']"
        .parse()
        .unwrap();
    let name = |domain, entries: &[(&str, &str)]| {
        policy.decide.descriptors.name(domain, entries.iter().copied()).map(|name| name.as_str())
    };
    assert_eq!(name("shop", &[("path", "/files/a/raw")]), Some("home"));
    assert_eq!(name("shop", &[("path", "/files/a/b/raw.txt")]), Some("files"));
    assert_eq!(name("shop", &[("path", "/files/")]), Some("wide"));
    assert_eq!(name("shop", &[("path", "aba")]), Some("any"));
    assert_eq!(name("shop", &[("path", "/x"), ("user", "u")]), Some("per_user"));
    assert_eq!(name("shop", &[("path", "/files/x"), ("user", "u")]), None);
    assert_eq!(name("other", &[("path", "/x")]), None);
}

#[test]
fn mistakes_in_descriptors_are_reported() {
    let table = "[decide.descriptors.shop]\nusers = 'user'\n";
    assert!(fault(&format!("{table}again = 'user='")).contains("`users` has the same entries"));
    assert!(fault(&format!("{table}none = []")).contains("one or more entries"));
    assert!(fault(&format!("identity.attributes = ['entries']\n{table}")).contains("defined already"));
    let limit = "[limits.a]\nrequests = 1\nwindow = '1m'\nwhen = { descriptor = 'user' }";
    assert!(fault(&format!("{table}{limit}")).contains("did you mean `users`?"));
}
