//! What a refusal looks like, and what to do about it.

use pegel_core::Span;

use super::Page;
use super::words::say;
use crate::document::{Document, code, literal};
use crate::rehearsal::http_text;

impl Page<'_> {
    pub(super) fn add_refusals(&self, document: &mut Document) {
        let (words, style) = (self.words, &self.policy.response);
        document.heading(words.pick("When you exceed a limit", "Wenn Sie ein Limit überschreiten"));
        document.paragraph(words.pick(
            "`429` means that the request will fit later. `403` and `413` mean that waiting will not help: your \
             allowance is 0, or the request is larger than all of it.",
            "`429` bedeutet, dass die Anfrage später möglich ist. `403` und `413` bedeuten, dass Warten nicht hilft: \
             Ihr Kontingent ist 0, oder die Anfrage ist größer als das ganze Kontingent.",
        ));
        // Limits that refuse alike share a row.
        let mut rows: Vec<Vec<String>> = Vec::new();
        for limit in &self.limits {
            let decision = self.refusal_by(limit);
            let status = decision.refusal.as_ref().map(|refusal| code(refusal.reason.status().as_u16()));
            let message = limit.message.as_ref().filter(|message| message.placeholders().next().is_none());
            let floor = (limit.retry_after > Span::ZERO).then(|| {
                let seconds = words.number(limit.retry_after.seconds_up());
                say!(words, "at least {seconds}", "mindestens {seconds}")
            });
            let cells = [status, style.code(&decision).map(code), message.map(literal), floor]
                .map(Option::unwrap_or_default);
            match rows.iter_mut().find(|row| row[1..] == cells) {
                Some(row) => row[0] += &format!(", {}", code(&limit.name)),
                None => rows.push([code(&limit.name)].into_iter().chain(cells).collect()),
            }
        }
        document.table(["Limit", "Status", "Code", words.pick("Message", "Meldung"), "`Retry-After`"], rows);
        if let Some(example) = self.example() {
            let name = code(&example.limit.name);
            document.paragraph(say!(
                words,
                "This is the response when {name} is used up:",
                "So sieht die Antwort aus, wenn {name} ausgeschöpft ist:"
            ));
            document.code("http", &http_text(&example.refused, self.policy));
        }
    }

    pub(super) fn add_retries(&self, document: &mut Document) {
        let words = self.words;
        document.heading(words.pick("Retrying", "Anfragen wiederholen"));
        let advice = [
            (
                "Retry after `429`, `503` and network errors, a few times at most. Never retry `400`, `401`, `403`, `413` or `422`.",
                "Wiederholen Sie eine Anfrage nach `429`, `503` und Netzwerkfehlern, aber nur wenige Male. Wiederholen Sie sie nie nach `400`, `401`, `403`, `413` oder `422`.",
            ),
            (
                "Wait as long as `Retry-After` says. Without that header, double the wait each time and vary it at random.",
                "Warten Sie so lange, wie `Retry-After` angibt. Fehlt der Header, verdoppeln Sie die Wartezeit jedes Mal und streuen Sie sie zufällig.",
            ),
            (
                "With `x-should-retry: false`, report the error instead of waiting.",
                "Bei `x-should-retry: false` melden Sie den Fehler, statt zu warten.",
            ),
            (
                "After a network error the request may have been processed. Repeat it only if that does no harm.",
                "Nach einem Netzwerkfehler kann die Anfrage schon verarbeitet sein. Wiederholen Sie sie nur, wenn das keinen Schaden anrichtet.",
            ),
            (
                "Read your limits from the headers instead of hard-coding them, and slow down when little is left.",
                "Lesen Sie Ihre Limits aus den Headern, statt sie fest einzubauen, und drosseln Sie, wenn nur noch wenig übrig ist.",
            ),
        ];
        document.list(advice.map(|(english, german)| words.pick(english, german).into()));
        document.paragraph("In JavaScript:");
        document.code("js", include_str!("samples/retry.mjs"));
        document.paragraph("In Python:");
        document.code("python", include_str!("samples/retry.py"));
    }

    pub(super) fn add_idempotency(&self, document: &mut Document) {
        let (words, Some(idempotency)) = (self.words, &self.policy.idempotency) else { return };
        document.heading(words.pick("Retrying without duplicates", "Wiederholen ohne Duplikate"));
        let routes = match &idempotency.routes {
            Some(routes) => words.all_of(routes.iter().map(code)),
            None => {
                words.pick("all requests that change something", "alle Anfragen, die etwas ändern").into()
            }
        };
        let except = match words.all_of(idempotency.except.iter().map(code)) {
            none if none.is_empty() => none,
            except => say!(words, ", but not for {except}", ", nicht aber für {except}"),
        };
        let keep = words.duration(idempotency.keep);
        let required = if idempotency.required {
            words.pick(
                " Without a key, such a request gets `400`.",
                " Ohne Schlüssel erhält eine solche Anfrage `400`.",
            )
        } else {
            ""
        };
        document.paragraph(say!(
            words,
            "Give a request that changes something an `Idempotency-Key` header with a new random value, such as a UUID, \
             and keep that value for every retry. The request then runs only once. This works for {routes}{except}. \
             A key is remembered for {keep}, and only for you.{required}",
            "Geben Sie einer Anfrage, die etwas ändert, den Header `Idempotency-Key` mit einem neuen Zufallswert mit, etwa \
             einer UUID, und behalten Sie diesen Wert bei jeder Wiederholung bei. Die Anfrage wird dann nur einmal \
             ausgeführt. Das gilt für {routes}{except}. Ein Schlüssel bleibt {keep} lang gespeichert und gilt nur für Sie.{required}"
        ));
        let cases = [
            [
                ("has finished", "ist abgeschlossen"),
                (
                    "The same response, with `Idempotent-Replayed: true`. It counts as a request, but costs no tokens or money.",
                    "Dieselbe Antwort, mit `Idempotent-Replayed: true`. Sie zählt als Anfrage, kostet aber weder Tokens noch Geld.",
                ),
            ],
            [("is still running", "läuft noch"), ("`409` with `Retry-After`", "`409` mit `Retry-After`")],
            [
                ("had another method, path, query or body", "wich in Methode, Pfad, Query oder Body ab"),
                ("`422`", "`422`"),
            ],
            [
                (
                    "was refused, or got `401`, `429` or `503`",
                    "wurde abgelehnt oder erhielt `401`, `429` oder `503`",
                ),
                ("The request runs.", "Die Anfrage wird ausgeführt."),
            ],
            [
                (
                    "may have run, but its response was not kept",
                    "wurde womöglich ausgeführt, aber ihre Antwort ist nicht gespeichert",
                ),
                (
                    "`409` with `x-should-retry: false`. Check the result before you send it with a new key.",
                    "`409` mit `x-should-retry: false`. Prüfen Sie das Ergebnis, bevor Sie sie mit neuem Schlüssel senden.",
                ),
            ],
        ];
        let titles = [
            words.pick("The first request", "Die erste Anfrage"),
            words.pick("Result of the retry", "Ergebnis der Wiederholung"),
        ];
        document.table(
            titles,
            cases.map(|case| case.map(|(english, german)| words.pick(english, german).into()).into()),
        );
    }
}
