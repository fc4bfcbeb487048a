//! The values of placeholders, drawn from a decision.

use std::cmp::Reverse;
use std::fmt::NumBuffer;
use std::io::Write;

use ulid::Ulid;

use super::template::{Fact, Part, Placeholder, Scope};
use super::{Style, Template};
use crate::limit::{Rule, UNLIMITED, Unit};
use crate::{Check, Decision, Money, Span, Timestamp};

pub(super) type Text = Vec<u8>;

/// How values are made safe for the place where they go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Escape {
    None,
    Json,
    Markup,
}

#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub(super) style: &'a Style,
    pub(super) decision: &'a Decision<'a>,
    /// The limit that placeholders without a scope are about.
    pub(super) main: Option<&'a Check<'a>>,
    pub(super) trace_id: Option<Ulid>,
}

impl<'a> Values<'a> {
    /// False if a placeholder has no value. In JSON it is then written as `null`.
    #[inline]
    pub(super) fn render(&self, template: &Template, escape: Escape, text: &mut Text) -> bool {
        let mut is_complete = true;
        for part in &template.parts {
            match part {
                Part::Text(plain) => append(plain, text),
                Part::Value(placeholder) => {
                    let start = text.len();
                    if self.write(*placeholder, text).is_none() {
                        is_complete = false;
                        append(if escape == Escape::Json { "null" } else { "" }, text);
                    } else if escape != Escape::None && !placeholder.is_number() {
                        escape_from(start, escape, text);
                    }
                }
            }
        }
        is_complete
    }

    fn write(&self, placeholder: Placeholder, text: &mut Text) -> Option<()> {
        let (decision, refusal) = (self.decision, self.decision.refusal.as_ref());
        match placeholder {
            Placeholder::Limit(scope, fact) => self.write_fact(self.check(scope)?, scope, fact, text)?,
            Placeholder::RetryAfter => number(decision.retry_after()?, text),
            Placeholder::RetryAfterMs => number(decision.wait()?.micros().div_ceil(1_000).max(1), text),
            Placeholder::Status => append(refusal?.reason.status().as_str(), text),
            Placeholder::Title => append(refusal?.reason.status().canonical_reason()?, text),
            Placeholder::Code => self.write_code(text)?,
            Placeholder::Type => append(&self.style.wording(refusal?.reason).kind, text),
            Placeholder::Message => self.write_message(text)?,
            Placeholder::TraceId => append(self.trace_id?.array_to_str(&mut [0; ulid::ULID_LEN]), text),
            Placeholder::IetfLimit => self.write_ietf_limit(text)?,
            Placeholder::IetfPolicy => self.write_ietf_policy(text)?,
        }
        Some(())
    }

    pub(super) fn write_code(&self, text: &mut Text) -> Option<()> {
        let (refusal, start) = (self.decision.refusal.as_ref()?, text.len());
        let of_limit = self.decision.refuser().and_then(|check| check.limit.code.as_deref());
        append(of_limit.or(refusal.code).unwrap_or(&self.style.wording(refusal.reason).code), text);
        if self.style.has_upper_case_codes && of_limit.is_none() {
            text[start..].make_ascii_uppercase();
        }
        Some(())
    }

    /// The policy's check keeps `{message}` out of messages, so this does not recurse further.
    pub(super) fn write_message(&self, text: &mut Text) -> Option<()> {
        let (refusal, refuser) = (self.decision.refusal.as_ref()?, self.decision.refuser());
        let template = match (refuser.and_then(|check| check.limit.message.as_ref()), &refusal.message) {
            (Some(template), _) => template,
            (None, Some(message)) => return text.write_all(message.as_bytes()).ok(),
            (None, None) => &self.style.wording(refusal.reason).message,
        };
        Self { main: refuser.or(self.main), ..*self }.render(template, Escape::None, text);
        Some(())
    }

    #[inline]
    fn check(&self, scope: Scope) -> Option<&'a Check<'a>> {
        let decision = self.decision;
        match scope {
            Scope::Main => self.main,
            Scope::Requests => tightest(decision, |check| matches!(check.limit.unit, Unit::Requests)),
            Scope::Tokens => tightest(decision, |check| matches!(check.limit.unit, Unit::Tokens)),
            Scope::Spend => tightest(decision, |check| matches!(check.limit.unit, Unit::Spend(_))),
            Scope::Window => self
                .waited_for()
                .filter(|check| check.limit.rule.window().is_some())
                .or_else(|| self.check(Scope::Requests)),
        }
    }

    /// The limit behind a 429.
    fn waited_for(&self) -> Option<&'a Check<'a>> {
        self.decision.refuser().filter(|check| check.standing.ready_at != Timestamp::NEVER)
    }

    #[inline]
    fn write_fact(&self, check: &Check<'_>, scope: Scope, fact: Fact, text: &mut Text) -> Option<()> {
        let now = self.decision.now;
        match fact {
            Fact::Limit => amount(check.terms.capacity, &check.limit.unit, text),
            Fact::Remaining => amount(self.remaining(check, scope), &check.limit.unit, text),
            Fact::Name => append(&check.limit.name, text),
            Fact::Window => number(window(check, now)?.seconds_up(), text),
            Fact::Reset => number(self.reset(check).seconds_up(), text),
            Fact::ResetAfter => number((self.reset(check) - now).seconds_up(), text),
            Fact::ResetTime => {
                write!(text, "{}", Timestamp::from_seconds(self.reset(check).seconds_up())).ok()?
            }
            Fact::ResetDuration => go_duration(self.reset(check) - now, text).ok()?,
        }
        Some(())
    }

    #[inline]
    fn remaining(&self, check: &Check<'_>, scope: Scope) -> u64 {
        if (scope == Scope::Main || check.is_over) && self.is_waiting() { 0 } else { check.remaining() }
    }

    #[inline]
    fn is_waiting(&self) -> bool {
        self.decision.refusal.as_ref().is_some_and(|refusal| refusal.reason.status() == 429)
    }

    /// For the limit behind a 429 it agrees with `Retry-After`. So it does for the reported one, where the 429 is
    /// from none of the policy's.
    #[inline]
    fn reset(&self, check: &Check<'_>) -> Timestamp {
        match self
            .waited_for()
            .or(self.main.filter(|_| self.is_waiting()))
            .filter(|refuser| std::ptr::eq(*refuser, check))
            .and_then(|_| self.decision.wait())
        {
            Some(wait) => self.decision.now + wait,
            None => check.standing.resets_at.max(self.decision.now),
        }
    }

    /// The reported limit alone, so that `t` is never longer than `Retry-After`.
    fn write_ietf_limit(&self, text: &mut Text) -> Option<()> {
        let check = self.main.filter(|check| counts_requests(check))?;
        ietf_item(&check.limit.name, "\";r=", self.remaining(check, Scope::Main), text);
        if check.limit.unit == Unit::Requests {
            append(";t=", text);
            number((self.reset(check) - self.decision.now).seconds_up(), text);
        }
        Some(())
    }

    fn write_ietf_policy(&self, text: &mut Text) -> Option<()> {
        let start = text.len();
        let listed = self.decision.checks.iter().filter(|check| counts_requests(check) && is_public(check));
        for check in listed.filter(|check| self.style.may_report(check.limit)) {
            append(if text.len() > start { ", " } else { "" }, text);
            ietf_item(&check.limit.name, "\";q=", check.terms.capacity, text);
            match window(check, self.decision.now) {
                Some(window) => {
                    append(";w=", text);
                    number(window.seconds_up(), text);
                }
                None => append(";qu=\"concurrent-requests\"", text),
            }
        }
        (text.len() > start).then_some(())
    }
}

#[inline]
pub(super) fn counts_requests(check: &Check<'_>) -> bool {
    matches!(check.limit.unit, Unit::Requests | Unit::Concurrent)
}

#[inline]
fn is_public(check: &Check<'_>) -> bool {
    !check.limit.is_shadow && check.terms.capacity != UNLIMITED
}

/// Of the checks that `is_wanted` accepts: the one that refused, else the one with the least left.
#[inline]
pub(super) fn tightest<'a>(
    decision: &'a Decision<'a>,
    is_wanted: impl Fn(&Check<'_>) -> bool,
) -> Option<&'a Check<'a>> {
    decision.refuser().filter(|check| check.has_counter() && is_wanted(check)).or_else(|| {
        let candidates = decision.checks.iter().filter(|check| is_wanted(check) && is_public(check));
        // Of two with as much left, the one that resets later is the one that a caller will wait for.
        candidates.min_by_key(|check| (!check.is_over, check.remaining(), Reverse(check.standing.resets_at)))
    })
}

/// For a bucket it is the time to refill from empty, so that the limit over the window is the true rate.
fn window(Check { limit, terms, .. }: &Check<'_>, now: Timestamp) -> Option<Span> {
    match &limit.rule {
        Rule::Fixed(schedule) | Rule::Tokens(schedule) | Rule::Spend(schedule) => {
            let period = schedule.period(now, terms.billing_day);
            Some(period.end - period.start)
        }
        Rule::Bucket(window) if terms.amount > 0 => {
            let micros = u128::from(window.micros()) * u128::from(terms.capacity) / u128::from(terms.amount);
            Some(Span::from_micros(u64::try_from(micros).ok()?.max(1)))
        }
        rule => rule.window()?.length(),
    }
}

#[inline]
fn append(piece: &str, text: &mut Text) {
    text.extend_from_slice(piece.as_bytes());
}

#[inline]
fn number(number: u64, text: &mut Text) {
    append(number.format_into(&mut NumBuffer::new()), text);
}

#[inline]
fn amount(amount: u64, unit: &Unit, text: &mut Text) {
    match unit {
        Unit::Spend(_) => _ = write!(text, "{}", Money(amount)),
        _ => number(amount, text),
    }
}

fn ietf_item(name: &str, parameter: &str, value: u64, text: &mut Text) {
    for piece in ["\"", name, parameter] {
        append(piece, text);
    }
    number(value, text);
}

/// As Go prints a duration, rounded up: `12ms`, `1s`, `6m0s`, `1h0m0s`.
fn go_duration(span: Span, text: &mut Text) -> std::io::Result<()> {
    match (span.micros().div_ceil(1_000), span.seconds_up()) {
        (millis @ 1..1_000, _) => write!(text, "{millis}ms"),
        (_, seconds @ ..60) => write!(text, "{seconds}s"),
        (_, seconds @ ..3_600) => write!(text, "{}m{}s", seconds / 60, seconds % 60),
        (_, seconds) => write!(text, "{}h{}m{}s", seconds / 3_600, seconds / 60 % 60, seconds % 60),
    }
}

fn escape_from(start: usize, escape: Escape, text: &mut Text) {
    let is_special = |byte: u8| match escape {
        Escape::Json => (byte < b' ') | (byte == b'"') | (byte == b'\\'),
        _ => matches!(byte, b'<' | b'>' | b'&' | b'"' | b'\''),
    };
    // With no early exit, the compiler checks many bytes at once.
    if !text[start..].iter().fold(false, |found, &byte| found | is_special(byte)) {
        return;
    }
    let value: Vec<u8> = text.split_off(start);
    for byte in value {
        match (is_special(byte), escape, byte) {
            (false, ..) => text.push(byte),
            (true, Escape::Json, b'"' | b'\\') => text.extend([b'\\', byte]),
            (true, Escape::Json, _) => _ = write!(text, "\\u{byte:04x}"),
            _ => _ = write!(text, "&#{byte};"),
        }
    }
}
