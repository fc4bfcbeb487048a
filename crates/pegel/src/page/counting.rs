//! How the limits count: what their tables cannot say.

use pegel_core::limit::{Attempts, Limit, Rule, Unit, Weight};
use pegel_core::pricing::RoutePrice;
use pegel_core::{Attribute, Span, Window};

use super::Page;
use super::words::say;
use crate::document::{Document, code};

impl Page<'_> {
    pub(super) fn add_counting(&self, document: &mut Document) {
        let words = self.words;
        document.heading(words.pick("How requests are counted", "So wird gezählt"));
        // Limits of which the same is true share a line.
        let mut notes: Vec<(Vec<String>, String)> = Vec::new();
        for limit in &self.limits {
            for note in self.by_rule(limit).into_iter().chain(self.by_options(limit)) {
                match notes.iter_mut().find(|(_, own)| *own == note) {
                    Some((names, _)) => names.push(code(&limit.name)),
                    None => notes.push((vec![code(&limit.name)], note)),
                }
            }
        }
        let notes = notes.into_iter().map(|(names, note)| format!("{}: {note}", names.join(", ")));
        document.list(self.in_general().into_iter().chain(notes));
    }

    fn in_general(&self) -> Vec<String> {
        let words = self.words;
        let counting = words
            .all_of(self.limits.iter().filter(|limit| limit.counts_refused).map(|limit| code(&limit.name)));
        let mut notes = vec![if counting.is_empty() {
            say!(words, "A refused request uses up nothing.", "Eine abgelehnte Anfrage verbraucht nichts.")
        } else {
            say!(
                words,
                "A refused request uses up nothing, except on {counting}.",
                "Eine abgelehnte Anfrage verbraucht nichts, außer bei {counting}."
            )
        }];
        if self.limits.iter().all(|limit| limit.cost.entries().is_empty()) {
            notes.push(say!(
                words,
                "Every request counts once, even a batch.",
                "Jede Anfrage zählt einfach, auch eine Sammelanfrage."
            ));
        }
        let pers = || {
            self.limits
                .iter()
                .filter(|limit| !matches!(limit.rule, Rule::Size))
                .map(|limit| (limit, limit.per.attributes()))
        };
        if pers().any(|(_, per)| per.contains(&Attribute::Caller)) {
            notes.push(say!(
                words,
                "A caller is an API key, or else a signed-in user, or else an IP address.",
                "Ein Aufrufer ist ein API-Schlüssel, sonst ein angemeldeter Benutzer, sonst eine IP-Adresse."
            ));
        }
        if pers().any(|(limit, per)| per == [Attribute::User] && limit.when.is_empty()) {
            notes.push(say!(
                words,
                "All API keys of one user share that user's allowance. Without a user, the key counts, or else the IP address.",
                "Alle API-Schlüssel eines Benutzers teilen sich dessen Kontingent. Ohne Benutzer zählt der Schlüssel, sonst die IP-Adresse."
            ));
        }
        if pers().any(|(_, per)| per.contains(&Attribute::Ip)) {
            notes.push(say!(
                words,
                "IPv6 addresses are counted by their /64 network.",
                "IPv6-Adressen zählen je /64-Netz."
            ));
        }
        notes.push(say!(
            words,
            "Individual accounts can be given other amounts than those on this page.",
            "Für einzelne Konten können andere Werte gelten als die auf dieser Seite."
        ));
        notes
    }

    fn by_rule(&self, limit: &Limit) -> Vec<String> {
        let words = self.words;
        let note = match &limit.rule {
            Rule::Fixed(schedule) => return vec![self.reset(schedule.window())],
            Rule::Tokens(schedule) => return vec![self.reset(schedule.window()), self.tokens()],
            Rule::Spend(schedule) => {
                return [self.reset(schedule.window())].into_iter().chain(self.budget()).collect();
            }
            Rule::Attempts(attempts) => return self.attempts(limit, attempts),
            Rule::Sliding(span) => {
                let span = words.duration(*span);
                say!(
                    words,
                    "The window slides: each request counts for {span} from its arrival.",
                    "Das Zeitfenster gleitet: Jede Anfrage zählt ab ihrem Eingang {span} lang."
                )
            }
            Rule::Bucket(_) => say!(
                words,
                "You can use the whole burst at once. It then refills evenly at the stated rate.",
                "Sie können die kurzzeitige Höchstzahl auf einmal nutzen. Danach füllt sich das Kontingent gleichmäßig mit der angegebenen Rate auf."
            ),
            Rule::Concurrent => say!(
                words,
                "A request counts until the last byte of its response, so a stream counts for as long as it is open.",
                "Eine Anfrage zählt bis zum letzten Byte ihrer Antwort, ein Stream also, solange er offen ist."
            ),
            Rule::Slots { holder, idle } => self.slots(holder, *idle),
            Rule::Size if limit.unit == Unit::Characters => say!(
                words,
                "Characters are Unicode characters after JSON decoding, not bytes. In a model call, the text of the \
                 prompt counts (messages, system prompt, tool definitions and results), but not field names, roles or \
                 inline media. In other bodies, all text counts.",
                "Gezählt werden Unicode-Zeichen nach dem Dekodieren des JSON, nicht Bytes. Bei Modellaufrufen zählt der \
                 Text des Prompts (Nachrichten, Systemprompt, Tool-Definitionen und -Ergebnisse), nicht aber Feldnamen, \
                 Rollen oder eingebettete Medien. Sonst zählt der gesamte Text des Bodys."
            ),
            Rule::Size => say!(
                words,
                "A compressed body counts with its unpacked size.",
                "Ein komprimierter Body zählt mit seiner entpackten Größe."
            ),
        };
        vec![note]
    }

    fn reset(&self, window: Window) -> String {
        let (words, zone) = (self.words, self.policy.time_zone.iana_name().unwrap_or("UTC"));
        match window {
            Window::Every(_) => say!(
                words,
                "The window is fixed and follows the clock, not your first request. When it ends, the whole allowance is back.",
                "Das Zeitfenster ist fest und richtet sich nach der Uhr, nicht nach Ihrer ersten Anfrage. An seinem Ende steht wieder das ganze Kontingent bereit."
            ),
            Window::Day => say!(
                words,
                "The count starts again at midnight ({zone}).",
                "Die Zählung beginnt um Mitternacht ({zone}) von vorn."
            ),
            Window::Week => say!(
                words,
                "The count starts again on Monday at 00:00 ({zone}).",
                "Die Zählung beginnt montags um 0 Uhr ({zone}) von vorn."
            ),
            Window::Month => say!(
                words,
                "The count starts again on the first of each calendar month at 00:00 ({zone}), or on your billing day if you have one.",
                "Die Zählung beginnt am Ersten jedes Kalendermonats um 0 Uhr ({zone}) von vorn, oder an Ihrem Abrechnungstag, falls Sie einen haben."
            ),
        }
    }

    fn tokens(&self) -> String {
        say!(
            self.words,
            "Input and output tokens both count. An estimate is reserved when a call starts, and replaced by the real number when it ends.",
            "Eingabe- und Ausgabe-Tokens zählen beide. Zu Beginn eines Aufrufs wird eine Schätzung reserviert und am Ende durch die tatsächliche Zahl ersetzt."
        )
    }

    fn budget(&self) -> impl Iterator<Item = String> {
        let (words, pricing) = (self.words, &self.policy.pricing);
        let hold = say!(
            words,
            "The most that a call can cost is reserved when it starts, and only its real cost is charged. Near the end \
             of the budget, a call with a lower output cap may still fit.",
            "Zu Beginn eines Aufrufs werden seine höchstmöglichen Kosten reserviert; berechnet werden nur die \
             tatsächlichen. Wird das Budget knapp, passt ein Aufruf mit kleinerer Ausgabegrenze womöglich noch hinein."
        );
        let prices = pricing.routes().entries().iter().map(move |(route, price)| {
            let (route, amount) =
                (code(route), words.money(price.hold(), pricing.currency().unwrap_or_default()));
            match price {
                RoutePrice::Flat(_) => say!(
                    words,
                    "A call to {route} costs {amount}.",
                    "Ein Aufruf von {route} kostet {amount}."
                ),
                RoutePrice::Reported(_) => say!(
                    words,
                    "A call to {route} reserves {amount}.",
                    "Ein Aufruf von {route} reserviert {amount}."
                ),
            }
        });
        [hold].into_iter().chain(prices)
    }

    fn slots(&self, holder: &Attribute, idle: Span) -> String {
        let words = self.words;
        let header = self.policy.attributes.header(holder).map(|name| {
            let name = code(name);
            say!(words, ", which the header {name} names", ", benannt im Header {name}")
        });
        let (holder, header, idle) =
            (words.attribute(holder), header.unwrap_or_default(), words.duration(idle));
        say!(
            words,
            "There is one slot for each {holder}{header}. It stays taken while a request is running and for {idle} \
             afterwards. A request that names none takes a slot until it ends.",
            "Belegt wird ein Slot pro {holder}{header}. Er bleibt belegt, solange eine Anfrage läuft, und danach noch \
             {idle}. Eine Anfrage ohne diese Angabe belegt bis zu ihrem Ende einen eigenen Slot."
        )
    }

    fn attempts(&self, limit: &Limit, attempts: &Attempts) -> Vec<String> {
        let words = self.words;
        let (first, max) = (words.duration(attempts.first), words.duration(attempts.max));
        let mut notes = vec![say!(
            words,
            "One attempt too many locks further ones for {first}. Each further lock lasts twice as long, up to {max}. \
             Requests during a lock do not extend it, and after a day without attempts the locks start short again.",
            "Ein Versuch zu viel sperrt weitere für {first}. Jede weitere Sperre dauert doppelt so lange, höchstens {max}. \
             Anfragen während einer Sperre verlängern sie nicht, und nach einem Tag ohne Versuche gilt wieder die kürzeste Dauer."
        )];
        if !attempts.success_routes.is_empty() {
            let routes = words.one_of(attempts.success_routes.iter().map(code));
            notes.push(say!(
                words,
                "A successful request to {routes} does not count.",
                "Eine erfolgreiche Anfrage an {routes} zählt nicht."
            ));
            if !limit.per.attributes().contains(&Attribute::Ip) {
                notes.push(say!(
                    words,
                    "An IP address from which you signed in during the last 30 days is counted separately, so the failures of others cannot lock you out there.",
                    "Eine IP-Adresse, von der Sie sich in den letzten 30 Tagen angemeldet haben, wird getrennt gezählt. Fehlversuche anderer sperren Sie dort also nicht aus."
                ));
            }
        }
        notes
    }

    fn by_options(&self, limit: &Limit) -> impl Iterator<Item = String> {
        let words = self.words;
        let costs = limit.cost.entries().iter().map(move |(route, weight)| {
            let route = code(route);
            match weight {
                Weight::Fixed(0) => say!(
                    words,
                    "A request to {route} does not count.",
                    "Eine Anfrage an {route} zählt nicht."
                ),
                Weight::Fixed(cost) => {
                    let cost = words.number(*cost);
                    say!(
                        words,
                        "A request to {route} counts as {cost}.",
                        "Eine Anfrage an {route} zählt {cost}-fach."
                    )
                }
                Weight::Items(field) => {
                    let field = code(field);
                    say!(
                        words,
                        "A request to {route} counts once for each item in {field}.",
                        "Eine Anfrage an {route} zählt einmal je Eintrag in {field}."
                    )
                }
            }
        });
        let refund = (!limit.refund.is_empty()).then(|| {
            let statuses = words.one_of(limit.refund.iter().map(code));
            say!(
                words,
                "A request that is answered with {statuses} does not count.",
                "Eine Anfrage, die mit {statuses} beantwortet wird, zählt nicht."
            )
        });
        let wait = (limit.wait > Span::ZERO).then(|| {
            let wait = words.duration(limit.wait);
            say!(
                words,
                "A request over the limit waits for up to {wait} before it is refused.",
                "Eine Anfrage über dem Limit wartet höchstens {wait}, bevor sie abgelehnt wird."
            )
        });
        costs.chain(refund).chain(wait)
    }
}
