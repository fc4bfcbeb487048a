//! The API's public page on its limits, drawn from the policy.

mod advice;
mod counting;
mod example;
mod headers;
mod limits;
pub(crate) mod openapi;
mod words;

use pegel_core::Policy;
use pegel_core::limit::Limit;
use pegel_core::policy::Language;
use words::{Words, names_callers};

use crate::document::{Document, literal};

struct Page<'p> {
    policy: &'p Policy,
    words: Words,
    /// Those that callers may know of.
    limits: Vec<&'p Limit>,
}

/// Shadow limits refuse nobody, and a limit for single customers is no business of the others.
fn is_public(limit: &Limit) -> bool {
    !limit.is_shadow && !limit.when.iter().any(names_callers)
}

impl<'p> Page<'p> {
    fn new(policy: &'p Policy, language: Language) -> Self {
        Self {
            policy,
            words: Words(language),
            limits: policy.limits.iter().filter(|limit| is_public(limit)).collect(),
        }
    }
}

pub(crate) fn document(policy: &Policy, language: Language) -> Document {
    let page = Page::new(policy, language);
    let title = policy.docs.title.as_deref().unwrap_or(page.words.pick("Rate limits", "Ratenlimits"));
    let mut document = Document::new(literal(title), page.words.pick("en", "de"));
    page.add_limits(&mut document);
    page.add_counting(&mut document);
    page.add_headers(&mut document);
    page.add_refusals(&mut document);
    page.add_retries(&mut document);
    page.add_idempotency(&mut document);
    document
}
