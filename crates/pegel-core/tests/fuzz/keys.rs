//! The keys file.

use std::path::Path;

use pegel_core::policy::key_digest;
use pegel_core::{Policy, PolicyError};

use crate::mutation;
use crate::policies::EveryFile;

const KEY: &str = "opensesameopensesame";
const SAMPLES: [&str; 3] = [
    "id,key,plan,user,billing_day\nk1,opensesameopensesame,pro,Ann,7\nk2,other,,\"Bob, Jr.\",31\n",
    "Keys of 2030\n\nID;Key;Plan\n# a note\nk1; opensesameopensesame ;Pro\n;;\nk2;other;\n",
    "id\tkey_sha256\tkey\nk1\t\topensesameopensesame\nk2\t0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\t\n",
];

fn load(file: &[u8]) -> Result<Policy, PolicyError> {
    Policy::parse("identity.keys.file = 'keys.csv'\n[plans.pro]", Path::new("policy"), &EveryFile(file))
}

/// The number of keys, and whose `KEY` is.
fn meaning(file: &[u8]) -> Option<(usize, String)> {
    let keys = load(file).ok()?.identity.keys;
    let holder = keys.get(&key_digest(KEY.as_bytes())).map(|holder| holder.identity());
    Some((keys.identities().len(), format!("{holder:?}")))
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    mutation::text(&SAMPLES, |text, _| {
        let text = text.trim_start_matches('\u{feff}');
        let plain = meaning(text.as_bytes());
        let windows =
            format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\r', "\n").replace('\n', "\r\n"));
        assert_eq!(meaning(windows.as_bytes()), plain);
        assert_eq!(meaning(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), plain);
        plain.is_some()
    });
}

#[test]
fn a_key_gives_a_usable_identity_or_an_error_with_its_line() {
    mutation::bytes(&SAMPLES, |file, _| match load(file) {
        Ok(policy) => {
            for identity in policy.identity.keys.identities() {
                assert!(identity.get("key").is_some_and(|id| !id.is_empty()));
                assert!(identity.get("plan").is_none_or(|plan| plan == "pro"));
                assert!(identity.iter().all(|(_, value)| !value.contains(char::is_control)));
            }
            true
        }
        Err(error) => {
            let report = error.to_string();
            assert!(report.contains("keys.csv:"), "{report}");
            assert!(!report.contains(KEY), "{report}");
            false
        }
    });
}
