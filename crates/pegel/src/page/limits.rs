//! The tables of limits and plans.

use pegel_core::limit::Limit;
use pegel_core::{Attribute, Auth};

use super::Page;
use super::words::say;
use crate::document::{Document, code, literal};

fn has_plans(limit: &Limit) -> bool {
    limit.by_plan.iter().any(Option::is_some)
}

impl Page<'_> {
    pub(super) fn add_limits(&self, document: &mut Document) {
        let words = self.words;
        document.paragraph(words.pick(
            "A request must fit every limit that applies to it. One that does not is refused without being \
             processed, and the response says when to try again.",
            "Eine Anfrage muss jedes Limit einhalten, das für sie gilt. Andernfalls wird sie abgelehnt, ohne \
             verarbeitet zu werden, und die Antwort sagt, wann Sie es erneut versuchen können.",
        ));
        document.paragraph(self.credentials());
        let (general, special): (Vec<&Limit>, Vec<&Limit>) =
            self.limits.iter().partition(|limit| limit.routes.is_empty());
        if !general.is_empty() {
            document.heading(words.pick("Limits on all routes", "Limits für alle Routen"));
            if are_buckets(&general) {
                document.paragraph(words.pick(
                    "Each request counts towards exactly one of these, depending on how it is authenticated.",
                    "Jede Anfrage zählt für genau eines dieser Limits, je nachdem, wie sie authentifiziert ist.",
                ));
            }
            self.add_table(&general, document);
        }
        if !special.is_empty() {
            document.heading(words.pick("Limits on particular routes", "Limits für einzelne Routen"));
            document.paragraph(words.pick(
                "These apply on top of any others. The routes in one row share their allowance, and `/*` stands \
                 for a path and everything below it.",
                "Diese Limits gelten zusätzlich zu allen anderen. Die Routen einer Zeile teilen sich ihr \
                 Kontingent, und `/*` steht für einen Pfad und alles darunter.",
            ));
            self.add_table(&special, document);
        }
        self.add_plans(document);
        if !self.policy.exempt.is_empty() {
            document.heading(words.pick("Routes without limits", "Routen ohne Limit"));
            let routes = words.all_of(self.policy.exempt.iter().map(code));
            document.paragraph(say!(
                words,
                "Requests to {routes} are never limited.",
                "Anfragen an {routes} werden nie begrenzt."
            ));
        }
    }

    fn credentials(&self) -> String {
        let (words, identity) = (self.words, &self.policy.identity);
        let header =
            code(if identity.key_header == "x-api-key" { "X-API-Key" } else { identity.key_header.as_str() });
        let key = say!(
            words,
            "Send an API key as {header} or as `Authorization: Bearer`.",
            "Senden Sie Ihren API-Schlüssel als {header} oder als `Authorization: Bearer`."
        );
        let without = if identity.required {
            words.pick(
                "A request without valid credentials gets `401`.",
                "Eine Anfrage ohne gültige Zugangsdaten erhält `401`.",
            )
        } else {
            words.pick(
                "A request with unknown or expired credentials counts as one without any.",
                "Eine Anfrage mit unbekannten oder abgelaufenen Zugangsdaten zählt wie eine ohne.",
            )
        };
        format!("{key} {without}")
    }

    fn add_table(&self, limits: &[&Limit], document: &mut Document) {
        let words = self.words;
        let has_audience = limits.iter().any(|limit| !words.audience(limit).is_empty());
        let rows = limits.iter().map(|limit| {
            let by_plan =
                if has_plans(limit) { words.pick(" (varies by plan)", " (je nach Tarif)") } else { "" };
            let audience = match words.audience(limit) {
                none if none.is_empty() && has_audience => words.pick("all requests", "alle Anfragen").into(),
                audience => audience,
            };
            vec![
                code(&limit.name),
                words.routes(&limit.routes),
                words.allowance(limit) + by_plan,
                words.counted_per(limit),
                audience,
            ]
        });
        let titles = [
            ("Limit", "Limit"),
            ("Routes", "Routen"),
            ("Allowance", "Kontingent"),
            ("Counted per", "Gezählt pro"),
            ("Applies to", "Gilt für"),
        ];
        document.table(titles.map(|(english, german)| words.pick(english, german)), rows);
    }

    fn add_plans(&self, document: &mut Document) {
        let words = self.words;
        let limits: Vec<&&Limit> = self.limits.iter().filter(|limit| has_plans(limit)).collect();
        if limits.is_empty() {
            return;
        }
        document.heading(words.pick("Plans", "Tarife"));
        let amounts =
            |plan| limits.iter().map(move |limit| words.amount(limit.allowance_on(plan), &limit.unit));
        let plans = || self.policy.plans.iter().enumerate();
        let default = plans().find(|(index, _)| amounts(Some(*index)).eq(amounts(None)));
        let unnamed = default.is_none().then(|| (None, words.pick("No plan", "Ohne Tarif").into()));
        let named = plans().map(|(index, name)| (Some(index), title_case(name)));
        let rows = unnamed
            .into_iter()
            .chain(named)
            .map(|(plan, name)| [name].into_iter().chain(amounts(plan)).collect());
        let titles = limits.iter().map(|limit| {
            let per = limit.rule.window().map(|window| format!(" ({})", words.per(window)));
            code(&limit.name) + &per.unwrap_or_default()
        });
        document.table([words.pick("Plan", "Tarif").to_owned()].into_iter().chain(titles), rows);
        let default = default.map(|(_, name)| title_case(name)).map_or_default(|name| {
            say!(
                words,
                "Without a plan, the amounts of {name} apply. ",
                "Ohne Tarif gelten die Werte von {name}. "
            )
        });
        document.paragraph(say!(
            words,
            "{default}A change of plan takes effect at once, and what you have already used still counts.",
            "{default}Ein Tarifwechsel wirkt sofort, und Ihr bisheriger Verbrauch zählt weiter."
        ));
    }
}

/// Whether there is one limit for each way of authenticating, and no other.
fn are_buckets(limits: &[&Limit]) -> bool {
    let is_for = |limit: &Limit, auth: Auth| {
        matches!(&limit.when[..], [only] if only.attribute == Attribute::Auth
            && matches!(&only.values[..], [value] if value.to_string() == auth.name()))
            && limit.unless.is_empty()
    };
    limits.len() == Auth::ALL.len()
        && Auth::ALL.into_iter().all(|auth| limits.iter().any(|limit| is_for(limit, auth)))
}

fn title_case(name: &str) -> String {
    let mut letters = name.chars();
    literal(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect::<String>())
}
