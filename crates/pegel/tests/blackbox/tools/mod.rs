//! The policy tools: `simulate`, `explain`, `test`, `docs` and the warnings of `check`.

mod docs;
mod scenarios;
mod simulate;

/// Without the padding of tables.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
