#[allow(clippy::print_stderr, reason = "a failing input is printed with its seed")]
#[path = "../../../../pegel-core/tests/fuzz/mutation.rs"]
mod mutation;

use std::io::Write;

use jiff::tz::TimeZone;

use super::*;

const POLICY: &str = "trusted_proxies = ['10.0.0.1']\nattributes.agent.header = 'X-Agent'\nplans.pro = {}";

/// Each call in one line, and then each skipped line.
fn read_with(columns: &[(&str, &str)], log: impl AsRef<[u8]>) -> anyhow::Result<Vec<String>> {
    let policy: Policy = POLICY.parse().unwrap();
    let columns: Vec<_> = columns.iter().map(|&(field, name)| (field.into(), name.into())).collect();
    let naming = Naming::new([&policy].into_iter(), &columns, &[]).unwrap();
    let mut reader = Reader::new(&policy, &naming, Times::new(None, TimeZone::UTC));
    let mut lines = Vec::new();
    reader.read("log", log.as_ref(), |call| {
        let mut words = vec![call.time.to_string(), call.method.to_string(), call.path.to_string()];
        words.extend(call.ip.map(|ip| ip.to_string()));
        words.extend(call.status.map(|status| status.to_string()));
        words.extend(call.duration_us.map(|micros| format!("{micros}us")));
        words.extend(call.attributes.iter().map(|(name, value)| format!("{name}={value}")));
        words
            .extend(call.work.as_ref().and_then(|work| work.input_tokens).map(|count| format!("in={count}")));
        lines.push(words.join(" "));
        Ok(())
    })?;
    lines.extend(reader.samples.iter().map(|skipped| format!("{}: {}", skipped.line, skipped.reason)));
    Ok(lines)
}

fn read(log: impl AsRef<[u8]>) -> Vec<String> {
    read_with(&[], log).unwrap()
}

#[test]
fn common_and_combined_lines() {
    let log = r#"203.0.113.7 - ann b [02/Mar/2027:11:10:00 +0100] "GET /a?secret=1 HTTP/1.1" 200 5
api.example:443 2001:db8::1 - - [02/Mar/2027:10:10:01 +0000] "POST http://h/b HTTP/1.1" 201 - "-" "say \"hi\""
10.0.0.1 - - [02/Mar/2027:10:10:02 +0000] "GET / HTTP/2.0" 200 5 "-" "curl" "198.51.100.1, 203.0.113.9"
10.0.0.2 - - [02/Mar/2027:10:10:02 +0000] "GET / HTTP/2.0" 200 5 "-" "curl" "203.0.113.9"

203.0.113.7 - - [02/Mar/2027:10:10:03 +0000] "\x16\x03" 400 0 "-" "-"
cut off"#;
    let expected = [
        "2027-03-02T10:10:00Z GET /a 203.0.113.7 200 user=ann b",
        "2027-03-02T10:10:01Z POST /b 2001:db8::1 201",
        "2027-03-02T10:10:02Z GET / 203.0.113.9 200",
        "2027-03-02T10:10:02Z GET / 10.0.0.2 200",
        r#"6: "\\x16\\x03" is not a request line"#,
        r#"7: "cut off" is not in the common or combined format"#,
    ];
    for ending in ["\n", "\r\n", "\r"] {
        assert_eq!(read(log.replace('\n', ending)), expected);
    }
}

#[test]
fn json_lines_of_pegel_caddy_and_traefik() {
    let log = r#"{"time":"2027-03-02T10:10:00.5Z","method":"GET","path":"\/a","ip":"::1","status":200,"duration_ms":1.5,"attributes":{"key":"k1","agent":"ä","auth":"api_key"},"refused_by":null}
{"level":"info","ts":1803982201.25,"request":{"remote_ip":"10.0.0.9","client_ip":"203.0.113.7","method":"PUT","uri":"/b?x"},"bytes_read":0,"user_id":"","duration":0.25,"status":204,"resp_headers":{}}
{"ClientHost":"203.0.113.8","ClientUsername":"-","DownstreamStatus":200,"Duration":2000000,"RequestMethod":"GET","RequestPath":"/c","StartUTC":"2027-03-02T10:10:02Z","level":"info","time":"2027-03-02T10:10:03Z"}
{"time":"2027-03-02T10:10:04Z","path":"/d","status":429,"duration_ms":0.1,"refused_by":"minute"}
{"time":"2027-03-02T10:10:05Z","method":"POST.","path":"/d"}
{"level":"info","ts":1803982203,"msg":"reloaded"}"#;
    let expected = [
        "2027-03-02T10:10:00.5Z GET /a ::1 200 1500us agent=ä key=k1",
        "2027-03-02T10:10:01Z PUT /b 203.0.113.7 204 250000us",
        "2027-03-02T10:10:02Z GET /c 203.0.113.8 200 2000us",
        "2027-03-02T10:10:04Z GET /d",
        "5: \"POST.\" is not an HTTP method",
        "6: it has no time, or tells of no request",
    ];
    assert_eq!(read(log), expected);
}

#[test]
fn csv_as_a_spreadsheet_saves_it() {
    let log = "\u{feff}Export;;\r\n\r\nTimestamp;User ID;Prompt Tokens;Plan;Duration\r\n\
               02.03.2027 10:10:00;\"a;b\"; 4.808 ;PRO;250ms\r\n;;;;\r\nsoon;c;1;;\r\n";
    let lines = read(log);
    assert_eq!(lines[0], "2027-03-02T10:10:00Z POST /v1/chat/completions 250000us plan=pro user=a;b in=4808");
    assert!(lines[1].starts_with("6: the time \"soon\""), "{lines:?}");
    assert_eq!(lines.len(), 2);
}

#[test]
fn a_cell_may_repeat_its_columns_unit() {
    assert_eq!(read("time,duration_ms\n1803982200,12.5 ms\n"), ["2027-03-02T10:10:00Z GET / 12500us"]);
}

#[test]
fn a_skipped_row_is_named_by_its_own_line() {
    for ending in ["\n", "\r\n", "\r"] {
        let lines = read("Export\ntime,user\n\nsoon,a\n\n\nlater,b".replace('\n', ending));
        assert!(lines[0].starts_with("4: ") && lines[1].starts_with("7: "), "{lines:?}");
    }
}

#[test]
fn a_named_column_replaces_the_known_names() {
    let lines = read_with(&[("key", "user"), ("time", "at")], "time,at,user\nx,1803982200,u1\n").unwrap();
    assert_eq!(lines, ["2027-03-02T10:10:00Z GET / key=u1"]);
}

#[test]
fn a_log_that_would_be_misread_is_refused() {
    for (columns, log, message) in [
        (&[][..], "time,user\n1803982200,\"a\n1803982201,b\n", "line 2 opens a quote"),
        (&[], "time,user,User\n1803982200,a,b\n", "two columns"),
        (&[], "[{\"time\":1803982200}]", "one JSON document"),
        (&[], "at,user\n1803982200,a\n", "--column time=NAME"),
        (&[("key", "client")], "time,user\n1803982200,a\n", "no column \"client\""),
    ] {
        let error = read_with(columns, log).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn gzip_and_lines_across_blocks() {
    let line = "203.0.113.7 - - [02/Mar/2027:10:10:00 +0000] \"GET / HTTP/1.1\" 200 5\r\n";
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(packed, "{}{}\n{line}", line.repeat(5_000), "x".repeat(3 << 20)).unwrap();
    let lines = read(packed.finish().unwrap());
    assert_eq!((lines.len(), lines[5_001].as_str()), (5_002, "5001: it is longer than 1 MiB"));
}

const SAMPLE_LINES: [&str; 4] = [
    r#"10.0.0.1 - ann [02/Mar/2027:11:10:00 +0100] "GET /a?b HTTP/1.1" 200 5 "-" "say \"hi\"" "203.0.113.9""#,
    r#"{"time":"2027-03-02T10:10:00.5Z","path":"\/a","ip":"::1","duration_ms":1.5,"attributes":{"agent":"ä"}}"#,
    r#"{"ts":1803982201.25,"request":{"client_ip":"203.0.113.7","uri":"/b"},"duration":0.25,"status":204}"#,
    r#"{"timestamp":"2.3.2027 11:10:00","prompt_tokens":"4,808","cost":"0,5","plan":"pro","duration":"2s"}"#,
];

#[test]
fn fuzz_a_damaged_line_is_counted_and_leaves_its_neighbours_alone() {
    for good in SAMPLE_LINES {
        let expected = read(good).remove(0);
        mutation::bytes(&[good], |damaged, _| {
            if damaged.trim_ascii().is_empty() || damaged.contains(&b'\n') || damaged.contains(&b'\r') {
                return false;
            }
            let lines = read([good.as_bytes(), damaged, good.as_bytes()].join(&b'\n'));
            assert_eq!(lines.len(), 3, "{lines:?}");
            let is_read = !lines[2].starts_with("2: ");
            assert_eq!([&lines[0], &lines[1 + usize::from(is_read)]], [&expected; 2]);
            is_read
        });
    }
}

#[test]
fn fuzz_a_table_means_the_same_however_it_is_saved() {
    let samples = [
        "time,user,ip,status,duration_ms,prompt_tokens\n1803982200,\"a,b\",::1,200,1.5,48\n1803982201,c,,,,\n",
        "Export;;\n\nDate;Time;Plan;Duration;Cost\n2027-03-02;10:10:00;PRO;250ms;1.234,5\n;;;;\n",
    ];
    mutation::text(&samples, |log, _| {
        let log = log.trim_start_matches('\u{feff}').replace('\r', "");
        let Ok(plain) = read_with(&[], &log) else { return false };
        let windows = format!("\u{feff}{}", log.replace('\n', "\r\n"));
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.as_bytes(), &wide] {
            assert_eq!(read(saved), plain);
        }
        true
    });
}
