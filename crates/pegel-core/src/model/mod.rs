//! Model APIs: their endpoints, requests and usage reports.

mod answer;
#[cfg(test)]
mod answer_tests;
mod counts;
mod endpoint;
mod events;
mod fields;
mod name;
mod prompt;
mod request;
#[cfg(test)]
mod request_tests;
mod scanner;
mod size;

pub use answer::{AnswerReader, Report};
pub use endpoint::{Api, Endpoint, is_model_list};
pub use request::ModelRequest;
pub use size::{count_characters, count_items};

use crate::{Reason, Refusal};

/// A body's text after any byte-order mark, and where that starts.
fn json_text(body: &[u8]) -> Result<(usize, &str), Refusal> {
    let text = str::from_utf8(body).map_err(unreadable)?.trim_start_matches('\u{feff}');
    Ok((body.len() - text.len(), text))
}

fn unreadable(error: impl std::fmt::Display) -> Refusal {
    // An error may quote a string of any length.
    let cause: String = error.to_string().chars().take(200).collect();
    Refusal::new(
        Reason::BadRequest,
        format!("The request body cannot be read as JSON in one way only: {cause}."),
    )
    .with_code("unreadable_body")
}
