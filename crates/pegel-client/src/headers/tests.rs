use std::time::UNIX_EPOCH;

use http::HeaderName;

use super::time::LONGEST_WAIT;
use super::*;

/// Fri, 15 Jan 2027 08:00:00 GMT.
const NOW: Duration = Duration::from_secs(1_800_000_000);

fn read(lines: &str) -> Answer {
    let header = |line: &str| {
        let (name, value) = line.split_once(':').unwrap();
        (name.trim().parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    Answer::read(StatusCode::OK, &lines.lines().map(header).collect(), UNIX_EPOCH + NOW)
}

fn summary(lines: &str) -> String {
    let describe = |reading: &Reading| {
        let (limit, reset) = (reading.limit.unwrap_or(0), reading.reset.unwrap_or_default());
        format!("{} {:?} {}/{limit} {reset:?}", reading.name, reading.unit, reading.remaining)
    };
    read(lines).readings.iter().map(describe).collect::<Vec<_>>().join(", ").trim().to_owned()
}

#[test]
fn every_dialect_is_read() {
    for (lines, expected) in [
        (
            "X-RateLimit-Limit: 600\nX-RateLimit-Window-Seconds: 60\nX-RateLimit-Limit-apiKey: 600
             X-RateLimit-Remaining-apiKey: 7\nX-RateLimit-Reset-apiKey: 45",
            "apikey Requests 7/600 45s",
        ),
        ("X-RateLimit-Limit: 60\nX-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1800000045", "Unstated 7/60 45s"),
        ("X-Rate-Limit-Remaining: 7.0\nX-Rate-Limit-Reset: 1800000045000", "Unstated 7/0 45s"),
        ("RateLimit-Limit: 60, 60;w=60\nRateLimit-Remaining: 7\nRateLimit-Reset: 45", "Unstated 7/60 45s"),
        ("RateLimit: limit=60, remaining=7, reset=45", "Requests 7/60 45s"),
        (
            r#"RateLimit-Policy: "a,\";b";q=60;w=60, "slots";q=5;qu="concurrent-requests"
               RateLimit: "a,\";b";r=7;t=45;pk=:YQ==:
               RateLimit: "slots"; r=2"#,
            r#"a,\";b Requests 7/60 45s, slots Places 2/5 0ns"#,
        ),
        ("RateLimit-Policy: Minute;q=60;w=60\nRateLimit: minute;a=7;w=45;c=2", "minute Requests 7/60 45s"),
        (
            "x-ratelimit-limit-requests: 60\nx-ratelimit-remaining-requests: 7\nx-ratelimit-reset-requests: 6m0.5s
             x-ratelimit-remaining-tokens: 900\nx-ratelimit-reset-tokens: 12ms",
            "requests Requests 7/60 360.5s, tokens Volume 900/0 12ms",
        ),
        (
            "anthropic-ratelimit-input-tokens-limit: 9000\nanthropic-ratelimit-input-tokens-remaining: 1000
             anthropic-ratelimit-input-tokens-reset: 2027-01-15T08:00:45Z",
            "input-tokens Volume 1000/9000 45s",
        ),
        (
            "RateLimit: \"minute\";r=7;t=46\nX-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1800000045",
            "minute Requests 7/0 45s",
        ),
        ("Age: 30\nX-RateLimit-Remaining: 7", ""),
        ("X-Budget-Remaining: 7\nX-RateLimit-Remaining: -1\nRateLimit: \"a\";r=many, ;;=, \"", ""),
    ] {
        assert_eq!(summary(lines), expected, "{lines}");
    }
}

#[test]
fn waits_are_read_in_every_form() {
    for (lines, milliseconds) in [
        ("Retry-After: 2", 2000),
        ("Retry-After: 0.25", 250),
        ("Retry-After: 2\nretry-after-ms: 1500", 1500),
        ("Retry-After: 2\nretry-after-ms: soon", 2000),
        ("Retry-After-short: 2\nRetry-After-long: 9", 9000),
        ("Retry-After: Fri, 15 Jan 2027 08:00:30 GMT", 30_000),
        ("Retry-After: Fri, 15 Jan 2027 07:00:00 GMT", 0),
        ("Retry-After: Fri, 15 Jan 2027 07:00:30 GMT\nDate: Fri, 15 Jan 2027 07:00:00 GMT", 30_000),
        ("Retry-After: Fri, 15 Jan 2027 08:00:30 GMT\nDate: Fri, 15 Jan 2027 07:59:59 GMT", 30_000),
    ] {
        assert_eq!(read(lines).retry_after, Some(Duration::from_millis(milliseconds)), "{lines}");
    }
}

#[test]
fn nonsense_waits_are_ignored_and_huge_ones_cut() {
    for value in ["", "-5", "NaN", "inf", "1e9", "1.2.3", ".", "tomorrow"] {
        assert_eq!(read(&format!("Retry-After: {value}")).retry_after, None, "{value}");
    }
    assert_eq!(read(&format!("Retry-After: {}", "9".repeat(400))).retry_after, Some(LONGEST_WAIT));
}
