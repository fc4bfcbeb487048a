//! Problems of a policy, shown with their place in the file.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use toml::Spanned;
use toml::de::DeValue;

use super::{Problem, suggestion};

/// Everything that is wrong with a policy. It prints as a compiler's report does.
#[derive(Clone)]
pub struct PolicyError {
    file: String,
    text: String,
    faults: Vec<Fault>,
}

#[derive(Clone)]
struct Fault {
    span: Option<Range<usize>>,
    message: String,
    help: Option<String>,
}

impl PolicyError {
    /// A fault of the whole file, such as that it cannot be read.
    pub fn whole_file(file: &Path, message: impl Into<String>) -> Self {
        Self::new(file, "", vec![Fault { span: None, message: message.into(), help: None }])
    }

    fn new(file: &Path, text: &str, faults: Vec<Fault>) -> Self {
        Self { file: file.display().to_string(), text: text.into(), faults }
    }

    /// A TOML file that does not parse, or does not have the expected shape.
    pub fn from_toml(file: &Path, text: &str, error: &toml::de::Error) -> Self {
        let (message, help) = reworded(error.message());
        let help = help.or_else(|| lookalike(text.get(error.span()?.start..)?));
        Self::new(file, text, vec![Fault { span: error.span(), message, help }])
    }

    /// Problems that are found by their paths in a TOML file.
    pub fn from_problems(file: &Path, text: &str, problems: Vec<Problem>) -> Self {
        let root = toml::de::DeTable::parse(text)
            .map(|table| Spanned::new(0..0, DeValue::Table(table.into_inner())));
        let faults = problems.into_iter().map(|problem| Fault {
            span: root.as_ref().ok().and_then(|root| locate(root, &problem)),
            message: problem.message,
            help: problem.help,
        });
        Self::new(file, text, faults.collect())
    }

    /// The report, with or without terminal colours.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let reports: Vec<String> =
            self.faults.iter().map(|fault| renderer.render(&[self.group(fault)])).collect();
        reports.join("\n\n")
    }

    /// Each fault's line number, where it has one, and its message.
    pub fn faults(&self) -> impl Iterator<Item = (Option<usize>, &str)> {
        self.faults.iter().map(|fault| {
            let before = fault.span.as_ref().and_then(|span| self.text.get(..span.start));
            (before.map(|before| before.matches('\n').count() + 1), fault.message.as_str())
        })
    }

    fn group<'a>(&'a self, fault: &'a Fault) -> Group<'a> {
        let group = Group::with_title(Level::ERROR.primary_title(&fault.message));
        let span = fault.span.clone().filter(|span| self.text.get(span.clone()).is_some());
        let group = match span {
            Some(span) => group.element(
                Snippet::source(&self.text).path(&self.file).annotation(AnnotationKind::Primary.span(span)),
            ),
            None => group.element(annotate_snippets::Origin::path(&self.file)),
        };
        group.elements(fault.help.iter().map(|help| Level::HELP.message(help)))
    }
}

/// The place of the problem's value, or of the nearest key above it that the file has.
fn locate(root: &Spanned<DeValue<'_>>, problem: &Problem) -> Option<Range<usize>> {
    let (mut value, mut key_span) = (root, None);
    for step in &problem.path {
        let next = match value.get_ref() {
            DeValue::Table(table) => {
                table.get_key_value(step.as_str()).map(|(key, value)| (key.span(), value))
            }
            DeValue::Array(list) => {
                step.parse().ok().and_then(|at: usize| list.get(at)).map(|item| (item.span(), item))
            }
            // A single value that stands for a list of one.
            _ => return Some(value.span()),
        };
        let Some((span, next)) = next else { return key_span };
        (value, key_span) = (next, Some(span));
    }
    if problem.blames_key || value.get_ref().is_table() { key_span } else { Some(value.span()) }
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a message and a suggestion.
fn reworded(message: &str) -> (String, Option<String>) {
    let mut names = message.split('`').skip(1).step_by(2);
    match (message.strip_prefix("unknown ").and_then(|rest| rest.split(' ').next()), names.next()) {
        (Some(kind @ ("field" | "variant")), Some(found)) => {
            let kind = if kind == "field" { kind } else { "value" };
            (format!("unknown {kind} `{found}`"), suggestion(found, names))
        }
        _ => match message.rsplit_once(", expected struct ") {
            Some((found, _)) => (format!("{found}, expected a table"), None),
            None => (message.into(), None),
        },
    }
}

/// Names a character at the start of `rest` that came with text from a web page or a word processor.
fn lookalike(rest: &str) -> Option<String> {
    match rest.chars().next()? {
        space if space.is_whitespace() && !space.is_ascii() => {
            Some(format!("this is U+{:04X}, which only looks like a space", u32::from(space)))
        }
        '‘'..='„' => Some("write straight quotes: \"".into()),
        _ => None,
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.render(false))
    }
}

/// The report again: `unwrap` and `main` print this form, and the file's text may hold secrets.
impl fmt::Debug for PolicyError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "invalid policy\n{self}")
    }
}

impl std::error::Error for PolicyError {}
