//! Amounts, times and callers in each language.

use pegel_core::limit::{Allowance, Condition, Limit, Pattern, Rule, UNLIMITED, Unit};
use pegel_core::policy::Language;
use pegel_core::{Attribute, Money, Route, Span, Window};

use crate::document::{code, grouped, literal};

/// The English or the German text, formatted.
macro_rules! say {
    ($words:expr, $english:literal, $german:literal) => {
        if $words.is_german() { format!($german) } else { format!($english) }
    };
}
pub(super) use say;

/// Each unit's microseconds, and its singular and plural in English and in German.
const TIME_UNITS: [(u64, [&str; 4]); 5] = [
    (86_400_000_000, ["day", "days", "Tag", "Tage"]),
    (3_600_000_000, ["hour", "hours", "Stunde", "Stunden"]),
    (60_000_000, ["minute", "minutes", "Minute", "Minuten"]),
    (1_000_000, ["second", "seconds", "Sekunde", "Sekunden"]),
    (1_000, ["millisecond", "milliseconds", "Millisekunde", "Millisekunden"]),
];

#[derive(Clone, Copy)]
pub(super) struct Words(pub(super) Language);

impl Words {
    pub(super) fn is_german(self) -> bool {
        self.0 == Language::German
    }

    pub(super) fn pick(self, english: &'static str, german: &'static str) -> &'static str {
        if self.is_german() { german } else { english }
    }

    pub(super) fn number(self, number: u64) -> String {
        grouped(number, if self.is_german() { '.' } else { ',' })
    }

    fn noun(self, count: u64, forms: [&'static str; 4]) -> &'static str {
        forms[2 * usize::from(self.is_german()) + usize::from(count != 1)]
    }

    fn counted(self, count: u64, forms: [&'static str; 4]) -> String {
        format!("{} {}", self.number(count), self.noun(count, forms))
    }

    /// As in `a, b and c`.
    pub(super) fn all_of(self, items: impl IntoIterator<Item = String>) -> String {
        joined(items, self.pick("and", "und"))
    }

    pub(super) fn one_of(self, items: impl IntoIterator<Item = String>) -> String {
        joined(items, self.pick("or", "oder"))
    }

    /// In German it is the accusative.
    pub(super) fn duration(self, span: Span) -> String {
        // "24 hours" cannot be taken for a calendar day.
        let (count, forms) = in_whole_units(span, span.micros() > TIME_UNITS[0].0);
        self.counted(count, forms)
    }

    /// As in `per minute`.
    pub(super) fn per(self, window: Window) -> String {
        let period = match window {
            Window::Day => self.pick("day", "Tag").into(),
            Window::Week => self.pick("week", "Woche").into(),
            Window::Month => self.pick("month", "Monat").into(),
            Window::Every(span) => match in_whole_units(span, false) {
                (1, forms) => self.noun(1, forms).into(),
                _ => self.duration(span),
            },
        };
        say!(self, "per {period}", "pro {period}")
    }

    pub(super) fn money(self, Money(nanos): Money, currency: &str) -> String {
        let fraction = format!("{:09}", nanos % 1_000_000_000);
        let fraction = match fraction.trim_end_matches('0') {
            "" => String::new(),
            digits => format!("{}{digits:0<2}", self.pick(".", ",")),
        };
        format!("{}{fraction} {}", self.number(nanos / 1_000_000_000), literal(currency))
    }

    /// An amount without its noun, for a column whose title has that.
    pub(super) fn amount(self, allowance: Allowance, unit: &Unit) -> String {
        let amount = match unit {
            _ if allowance.amount == UNLIMITED => return self.pick("unlimited", "unbegrenzt").into(),
            Unit::Spend(currency) => self.money(Money(allowance.amount), currency),
            Unit::Bytes => unit.format(allowance.amount),
            _ => self.number(allowance.amount),
        };
        amount + &self.burst(allowance)
    }

    fn burst(self, allowance: Allowance) -> String {
        let Some(burst) = allowance.burst.filter(|_| allowance.amount > 0) else { return String::new() };
        let burst = self.number(burst);
        say!(self, ", in bursts of up to {burst}", ", kurzzeitig bis zu {burst} auf einmal")
    }

    /// As in `60 requests per minute`.
    pub(super) fn allowance(self, limit: &Limit) -> String {
        let Allowance { amount, .. } = limit.allowance;
        let what = match &limit.unit {
            unit if amount == UNLIMITED => return self.amount(limit.allowance, unit),
            Unit::Requests => self.counted(amount, ["request", "requests", "Anfrage", "Anfragen"]),
            Unit::Tokens => self.counted(amount, ["token", "tokens", "Token", "Tokens"]),
            Unit::Concurrent => self.counted(
                amount,
                ["request at a time", "requests at a time", "Anfrage gleichzeitig", "Anfragen gleichzeitig"],
            ),
            Unit::Slots => self.counted(amount, ["slot", "slots", "Slot", "Slots"]),
            Unit::Attempts => self.counted(amount, ["attempt", "attempts", "Versuch", "Versuche"]),
            Unit::Characters => self.counted(amount, ["character", "characters", "Zeichen", "Zeichen"]),
            unit @ (Unit::Spend(_) | Unit::Bytes) => self.amount(limit.allowance, unit),
        };
        let per = limit.rule.window().map_or_default(|window| format!(" {}", self.per(window)));
        let sliding =
            if matches!(limit.rule, Rule::Sliding(_)) { self.pick(", sliding", ", gleitend") } else { "" };
        format!("{what}{per}{sliding}{}", self.burst(limit.allowance))
    }

    pub(super) fn attribute(self, attribute: &Attribute) -> String {
        let word = match attribute {
            Attribute::Key => self.pick("API key", "API-Schlüssel"),
            Attribute::User => self.pick("user", "Benutzer"),
            Attribute::Household => self.pick("household", "Haushalt"),
            Attribute::Plan => self.pick("plan", "Tarif"),
            Attribute::Model => self.pick("model", "Modell"),
            Attribute::Ip => self.pick("IP address", "IP-Adresse"),
            Attribute::Caller => self.pick("caller", "Aufrufer"),
            other if other.name() == "account" => self.pick("account", "Konto"),
            other if other.name() == "agent" => self.pick("agent", "Agent"),
            other => return code(other),
        };
        word.into()
    }

    /// Whose usage a limit counts.
    pub(super) fn counted_per(self, limit: &Limit) -> String {
        match (&limit.rule, limit.per.attributes()) {
            (Rule::Size, _) => self.pick("request", "Anfrage").into(),
            (_, []) => self.pick("all callers together", "alle Aufrufer zusammen").into(),
            (_, attributes) => {
                self.all_of(attributes.iter().rev().map(|attribute| self.attribute(attribute)))
            }
        }
    }

    pub(super) fn routes(self, routes: &[Route]) -> String {
        routes.iter().map(code).collect::<Vec<_>>().join(", ")
    }

    /// Whom a limit applies to; empty if that is everyone. Exceptions for single callers are not public.
    pub(super) fn audience(self, limit: &Limit) -> String {
        let met = |conditions: &[Condition]| self.all_of(conditions.iter().map(|one| self.condition(one)));
        let (when, unless) = (met(&limit.when), met(&limit.unless));
        match (when.is_empty(), unless.is_empty() || limit.unless.iter().any(names_callers)) {
            (true, true) => String::new(),
            (false, true) => say!(self, "requests {when}", "Anfragen {when}"),
            (true, false) => {
                say!(self, "all requests except those {unless}", "alle Anfragen außer solchen {unless}")
            }
            (false, false) => say!(
                self,
                "requests {when}, except those {unless}",
                "Anfragen {when}, außer solchen {unless}"
            ),
        }
    }

    /// It follows the word "requests".
    fn condition(self, Condition { attribute, values }: &Condition) -> String {
        let (name, options) = (self.attribute(attribute), self.one_of(values.iter().map(code)));
        match attribute {
            Attribute::Auth => self.one_of(values.iter().map(|value| {
                let phrase = match &*value.to_string() {
                    "api_key" => self.pick("with an API key", "mit API-Schlüssel"),
                    "session" => self.pick("from a signed-in user", "von angemeldeten Benutzern"),
                    "anonymous" => self.pick("without valid credentials", "ohne gültige Zugangsdaten"),
                    _ => self.pick("of any kind", "jeder Art"),
                };
                phrase.into()
            })),
            _ if attribute.name() == "account" => {
                say!(self, "that name an account", "mit Angabe eines Kontos")
            }
            _ if values.contains(&Pattern::Any) => {
                let article = if name.starts_with(['a', 'A', 'I']) { "an" } else { "a" };
                say!(self, "with {article} {name}", "mit {name}")
            }
            Attribute::Plan => say!(self, "on the plan {options}", "im Tarif {options}"),
            Attribute::Model => say!(self, "for the model {options}", "an das Modell {options}"),
            _ => say!(self, "where {name} is {options}", "mit {name} = {options}"),
        }
    }
}

/// Whether a condition lists single keys, people or networks.
pub(super) fn names_callers(Condition { attribute, values }: &Condition) -> bool {
    use Attribute::{Caller, Household, Ip, Key, User};
    (matches!(attribute, Key | User | Household | Ip | Caller) || attribute.name() == "account")
        && !values.contains(&Pattern::Any)
}

fn in_whole_units(span: Span, may_be_days: bool) -> (u64, [&'static str; 4]) {
    let mut units = TIME_UNITS.into_iter().skip(usize::from(!may_be_days));
    let (micros, forms) =
        units.find(|(micros, _)| span.micros().is_multiple_of(*micros)).unwrap_or(TIME_UNITS[4]);
    (span.micros() / micros, forms)
}

fn joined(items: impl IntoIterator<Item = String>, word: &str) -> String {
    match &items.into_iter().collect::<Vec<_>>()[..] {
        [most @ .., last] if !most.is_empty() => format!("{} {word} {last}", most.join(", ")),
        few => few.concat(),
    }
}
