use super::*;

const MINUTE: &str = "[limits.minute]\nrequests = 60\nwindow = \"1m\"\n";

fn report(text: &str) -> String {
    text.parse::<Policy>().unwrap_err().to_string()
}

#[test]
fn a_mistake_is_shown_in_its_line_with_a_suggestion() {
    let expected = "\
error: unknown field `windw`
 --> policy:3:1
  |
3 | windw = \"1m\"
  | ^^^^^
  |
  = help: did you mean `window`?";
    assert_eq!(report("[limits.minute]\nrequests = 60\nwindw = \"1m\"\n"), expected);
}

#[test]
fn each_mistake_names_its_cause_and_its_line() {
    for (rest, cause) in [
        ("per = \"usr\"", "did you mean `user`?"),
        ("per = [\"global\", \"ip\"]", "`per` is \"global\", an attribute"),
        ("when = { auth = \"apikey\" }", "did you mean `api_key`?"),
        ("when = { tier = \"gold\" }", "nothing defines the attribute `tier`"),
        ("unless = { ip = \"10.0.0\" }", "is no address"),
        ("concurrent = 5", "both `requests` and `concurrent`"),
        ("idle = \"5m\"", "`idle` does not go with `requests`"),
        ("burst = 0", "at least 1"),
        ("refund = [\"5x\"]", "is not a status"),
        ("routes = []", "`routes` is empty"),
        ("cost = { \"/a\" = -1 }", "is not a whole number"),
        ("message = \"wait {retry}\"", "no placeholder {retry}"),
        ("message = \"{message}\"", "cannot hold {message}"),
        ("code = \"${UNSET}\"", "UNSET is not set"),
        ("renamed_from = \"minute\"", "already has the usage"),
    ] {
        let report = report(&format!("{MINUTE}{rest}\n"));
        assert!(report.contains(cause) && report.contains("policy:4:"), "{report}");
    }
}

#[test]
fn sections_are_checked_against_each_other() {
    for (rest, cause) in [
        ("[plans.pro]\nminutes = 1", "did you mean `minute`?"),
        ("[plans.pro]\nminute = { burst = 5 }", "has no `burst`"),
        ("[plans.pro]\nminute = \"5 EUR\"", "is not an amount of requests"),
        ("[response]\nreport = \"hour\"", "there is no limit `hour`"),
        ("[response]\nstyle = \"plan\"", "did you mean `plans`?"),
        ("[response.style]\nbody = '{\"a\":{message}}'", "this body is not JSON"),
        ("[response.style]\nbody = '{\"ms\":{retry_after}000}'", "this body is not JSON"),
        ("[limits.b]\nattempts = 1\nlockout = '1m'", "string \"1m\", expected a table\n"),
        ("[response.style.headers]\nContent-Length = \"1\"", "Pegel sets `content-length`"),
        ("[limits.b]\nspend = \"5 EUR\"\nwindow = \"month\"", "a budget needs prices"),
        ("[limits.b]\nrequests = 1", "has no `window`"),
        ("[limits.b]\nrequests = 1\nwindow = \"month\"\nsliding = true", "months differ in length"),
        ("[limits.\"a b\"]\nconcurrent = 1", "goes into headers"),
        ("[cors]\norigins = [\"example.org\"]", "an origin is a scheme"),
        ("[store]\nurl = \"postgres://db\"", "postgres:// is no store"),
    ] {
        let report = report(&format!("{MINUTE}{rest}\n"));
        assert!(report.contains(cause) && report.contains(" --> policy:"), "{report}");
    }
}

#[test]
fn variables_stay_text() {
    struct Variables;
    impl Surroundings for Variables {
        fn variable(&self, name: &str) -> Option<String> {
            Some(format!("\"${{{name}}}\n"))
        }

        fn read(&self, path: &Path) -> std::io::Result<Vec<u8>> {
            ().read(path)
        }
    }
    let policy = Policy::parse(&format!("{MINUTE}code = \"a${{B}}c$${{D}}\""), Path::new("p"), &Variables);
    assert_eq!(policy.unwrap().limits[0].code.as_deref(), Some("a\"${B}\nc${D}"));
}
