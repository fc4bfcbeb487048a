//! Every policy that the manual shows is valid.

use std::path::{Path, PathBuf};
use std::{fs, io};

use pegel_core::Policy;
use pegel_core::policy::Surroundings;

use crate::harness::{SESSION_SECRET, repository};

fn files_below(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { files_below(&path, extension) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// Each block that opens with exactly "```toml", after empty lines that keep its line numbers.
fn policies_in(page: &str) -> Vec<String> {
    let mut lines = page.lines().map(str::trim).enumerate();
    let mut policies = Vec::new();
    while let Some((index, _)) = lines.find(|(_, line)| *line == "```toml") {
        let block = lines.by_ref().map(|(_, line)| line).take_while(|line| *line != "```");
        policies.push("\n".repeat(index + 1) + &block.collect::<Vec<_>>().join("\n"));
    }
    policies
}

/// Stands in for the variables and files that a reader would have.
struct Reader;

impl Surroundings for Reader {
    fn variable(&self, name: &str) -> Option<String> {
        let value = match name {
            "WEBHOOK_SECRET" => "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz",
            _ if name.ends_with("URL") => "http://127.0.0.1:3000",
            _ => SESSION_SECRET,
        };
        Some(value.into())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path).or_else(|missing| match path.extension().and_then(|extension| extension.to_str()) {
            Some("csv") => Ok("id,key\nk1,example-key-1\n".into()),
            Some("json") => Ok(r#"{"m":{"input_cost_per_token":1e-6,"output_cost_per_token":2e-6}}"#.into()),
            Some("pem" | "crt" | "key") => {
                Ok("-----BEGIN PUBLIC KEY-----\n-----END PUBLIC KEY-----\n".into())
            }
            _ => Err(missing),
        })
    }
}

#[test]
fn every_toml_block_is_a_valid_policy() {
    let mut pages =
        ["docs", "crates", "examples"].map(|folder| files_below(&repository().join(folder), "md")).concat();
    let top = fs::read_dir(repository()).unwrap().map(|entry| entry.unwrap().path());
    pages.extend(top.filter(|path| path.extension().is_some_and(|own| own == "md")));
    let mut outcomes = Vec::new();
    for page in pages {
        let policies = policies_in(&fs::read_to_string(&page).unwrap());
        outcomes.extend(policies.iter().map(|policy| Policy::parse(policy, &page, &Reader).map(drop)));
    }
    assert!(!outcomes.is_empty());
    let reports: Vec<_> =
        outcomes.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
    assert!(reports.is_empty(), "{}", reports.join("\n\n"));
}

#[test]
fn a_wrong_block_is_found_at_its_line() {
    let page = "```toml,scenario\nno policy\n```\n\n```toml\n[limits.a]\nrequets = 1\n```\n";
    let [policy] = &policies_in(page)[..] else { panic!("there is one policy") };
    let error = Policy::parse(policy, Path::new("page.md"), &Reader).unwrap_err();
    assert_eq!(error.faults().next().unwrap().0, Some(7));
}
