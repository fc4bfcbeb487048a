//! What each header of the policy's style means.

use pegel_core::limit::{Limit, Unit};
use pegel_core::policy::Docs;
use pegel_core::style::{Fact, Header, Placeholder, Scope, Sent};

use super::Page;
use super::words::say;
use crate::document::{Document, code};
use crate::rehearsal::http_text;

impl Page<'_> {
    pub(super) fn add_headers(&self, document: &mut Document) {
        let words = self.words;
        document.heading(words.pick("Response headers", "Header der Antwort"));
        document.paragraph(self.reported());
        let rows = self.headers().map(|header| {
            let sent = match header.sent {
                Sent::Always => words.pick("always", "immer"),
                Sent::Admitted => words.pick("unless refused", "außer bei Ablehnung"),
                Sent::Refused => words.pick("if refused", "bei Ablehnung"),
            };
            vec![code(header.name.replace("{name}", "<limit>")), sent.into(), self.meaning(header)]
        });
        let with_429 = words.pick("with `429` and `503`", "bei `429` und `503`");
        let own = [
            ["`Retry-After`", with_429, self.retry_after()],
            [
                "`x-should-retry`",
                words.pick("if refused", "bei Ablehnung"),
                words.pick(
                    "`false` if the wait is longer than 60 seconds, or if waiting cannot help.",
                    "`false`, wenn die Wartezeit über 60 Sekunden liegt oder Warten nicht hilft.",
                ),
            ],
        ];
        let titles = ["Header", words.pick("Sent", "Gesendet"), words.pick("Meaning", "Bedeutung")];
        document.table(titles, rows.chain(own.map(|row| row.map(String::from).into())));
        if let Some(example) = self.example() {
            document.code("http", &http_text(&example.admitted, self.policy));
        }
        if let Some(path) = &self.policy.docs.usage {
            let (request, most) = (code(format!("GET {path}")), Docs::READS_A_MINUTE);
            document.paragraph(say!(
                words,
                "{request}, sent with your credentials, shows as JSON where you stand on your limits. It counts towards \
                 none of them, and can be called {most} times a minute.",
                "{request} zeigt mit Ihren Zugangsdaten als JSON, wo Sie bei Ihren Limits stehen. Der Aufruf zählt für \
                 keines davon und ist {most}-mal pro Minute möglich."
            ));
        }
    }

    pub(super) fn retry_after(&self) -> &'static str {
        self.words.pick(
            "The seconds to wait before trying again.",
            "Die Wartezeit bis zum nächsten Versuch, in Sekunden.",
        )
    }

    /// Those for which the policy has a limit to tell of.
    pub(super) fn headers(&self) -> impl Iterator<Item = &Header> {
        let has = |is_unit: fn(&Unit) -> bool| self.limits.iter().any(|limit| is_unit(&limit.unit));
        self.policy.response.headers().iter().filter(move |header| {
            header.value.placeholders().all(|placeholder| match placeholder {
                Placeholder::Limit(Scope::Requests | Scope::Window, _) => has(|unit| *unit == Unit::Requests),
                Placeholder::Limit(Scope::Tokens, _) => has(|unit| *unit == Unit::Tokens),
                Placeholder::Limit(Scope::Spend, _) => has(|unit| matches!(unit, Unit::Spend(_))),
                _ => true,
            })
        })
    }

    /// The limits that `report` names; `None` if it leaves the choice open.
    pub(super) fn reported_limits(&self) -> Option<Vec<&Limit>> {
        let style = &self.policy.response;
        (!self.policy.all_limits().all(|limit| style.may_report(limit)))
            .then(|| self.limits.iter().copied().filter(|limit| style.may_report(limit)).collect())
    }

    fn reported(&self) -> String {
        let words = self.words;
        match self.reported_limits().filter(|limits| !limits.is_empty()) {
            Some(limits) => {
                let names = words.one_of(limits.iter().map(|limit| code(&limit.name)));
                say!(
                    words,
                    "Responses on limited routes, errors included, say where you stand. Unless noted otherwise, the headers describe the limit {names}.",
                    "Antworten auf begrenzten Routen, auch Fehler, zeigen Ihren Stand. Wo nichts anderes steht, beschreiben die Header das Limit {names}."
                )
            }
            None => say!(
                words,
                "Responses on limited routes, errors included, say where you stand. Unless noted otherwise, the headers \
                 describe the limit that refused the request, or else the one with the least left.",
                "Antworten auf begrenzten Routen, auch Fehler, zeigen Ihren Stand. Wo nichts anderes steht, beschreiben \
                 die Header das Limit, das die Anfrage abgelehnt hat, sonst das mit dem kleinsten Rest."
            ),
        }
    }

    pub(super) fn meaning(&self, header: &Header) -> String {
        let words = self.words;
        let meanings: Vec<String> = header.value.placeholders().map(|one| self.meaning_of(one)).collect();
        let value = code(&header.value);
        match &meanings[..] {
            [] => say!(words, "Always {value}.", "Immer {value}."),
            [only] if is_one_value(header) => only.clone(),
            several => say!(words, "Of the form {value}. ", "In der Form {value}. ") + &several.join(" "),
        }
    }

    fn meaning_of(&self, placeholder: Placeholder) -> String {
        let words = self.words;
        let text = match placeholder {
            Placeholder::Limit(scope, fact) => return self.fact(scope, fact),
            Placeholder::RetryAfter => self.retry_after(),
            Placeholder::RetryAfterMs => words.pick("The milliseconds to wait before trying again.", "Die Wartezeit bis zum nächsten Versuch, in Millisekunden."),
            Placeholder::Status | Placeholder::Title => words.pick("The status of the response.", "Der Status der Antwort."),
            Placeholder::Code | Placeholder::Type => words.pick("The kind of error.", "Die Art des Fehlers."),
            Placeholder::Message => words.pick("The error message.", "Die Fehlermeldung."),
            Placeholder::TraceId => words.pick("An id to quote when you contact support.", "Eine Kennung für Rückfragen beim Support."),
            Placeholder::IetfLimit => words.pick(
                "The limit's name, what is left (`r`) and the seconds until it resets (`t`), in the IETF's format.",
                "Der Name des Limits, der Rest (`r`) und die Sekunden bis zum Zurücksetzen (`t`), im Format der IETF.",
            ),
            Placeholder::IetfPolicy => words.pick(
                "Your limits on requests, each with its allowance (`q`) and its window in seconds (`w`).",
                "Ihre Limits für Anfragen, jeweils mit Kontingent (`q`) und Zeitfenster in Sekunden (`w`).",
            ),
        };
        text.into()
    }

    fn fact(&self, scope: Scope, fact: Fact) -> String {
        let words = self.words;
        let reported = self.reported_limits().filter(|limits| !limits.is_empty());
        let is_concurrency = scope == Scope::Main
            && reported.is_some_and(|all| all.iter().all(|limit| limit.unit == Unit::Concurrent));
        // The German is in the nominative and in the genitive.
        let [limit, das_limit, des_limits] = match scope {
            Scope::Main => ["the limit", "das Limit", "des Limits"],
            Scope::Requests | Scope::Window => [
                "your tightest limit on requests",
                "Ihr knappstes Anfragelimit",
                "Ihres knappsten Anfragelimits",
            ],
            Scope::Tokens => {
                ["your tightest limit on tokens", "Ihr knappstes Token-Limit", "Ihres knappsten Token-Limits"]
            }
            Scope::Spend => ["your budget", "Ihr Budget", "Ihres Budgets"],
        };
        let reset = say!(words, "When {limit} frees up again", "Wann {das_limit} wieder frei wird");
        match (fact, scope) {
            (Fact::Limit, _) if is_concurrency => say!(
                words,
                "How many requests you may run at a time. This is not a rate.",
                "Wie viele Anfragen gleichzeitig laufen dürfen. Das ist keine Rate."
            ),
            (Fact::Remaining, _) if is_concurrency => say!(
                words,
                "How many more you can start while this one runs; `0` on a `429`.",
                "Wie viele Sie neben dieser noch starten können; `0` bei `429`."
            ),
            (Fact::Remaining, Scope::Spend) => {
                let currency = self.policy.pricing.currency().unwrap_or_default();
                say!(
                    words,
                    "What is left of your budget, if you have one, in {currency} as a plain decimal. It is `0` on every `429` that the budget causes.",
                    "Der Rest Ihres Budgets, falls Sie eines haben, in {currency} als Dezimalzahl mit Punkt. Bei jedem `429` wegen des Budgets steht hier `0`."
                )
            }
            (Fact::Name, _) => say!(words, "The name of {limit}.", "Der Name {des_limits}."),
            (Fact::Limit, _) => {
                say!(words, "The whole allowance of {limit}.", "Das gesamte Kontingent {des_limits}.")
            }
            (Fact::Remaining, _) => say!(
                words,
                "What is left of {limit} after this request.",
                "Der Rest {des_limits} nach dieser Anfrage."
            ),
            (Fact::Window, _) => say!(
                words,
                "The window of {limit}, in seconds.",
                "Das Zeitfenster {des_limits}, in Sekunden."
            ),
            (Fact::Reset, _) => {
                say!(words, "{reset}, as Unix time in seconds.", "{reset}, als Unix-Zeit in Sekunden.")
            }
            (Fact::ResetAfter, _) => {
                say!(words, "{reset}, in seconds from now.", "{reset}, in Sekunden ab jetzt.")
            }
            (Fact::ResetDuration, _) => {
                say!(words, "{reset}, as a duration such as `6m0s`.", "{reset}, als Dauer wie `6m0s`.")
            }
            (Fact::ResetTime, _) => {
                say!(words, "{reset}, as an RFC 3339 time.", "{reset}, als Zeitpunkt nach RFC 3339.")
            }
        }
    }
}

/// Whether the header's value is one placeholder and nothing else.
pub(super) fn is_one_value(header: &Header) -> bool {
    let value = header.value.to_string();
    header.value.placeholders().count() == 1
        && value.rfind('{') == Some(0)
        && value.find('}') == Some(value.len() - 1)
}
