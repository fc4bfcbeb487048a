//! The summary of a policy, for a terminal.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::summary::{Amount, IdentitySummary, LimitSummary, Quantity, Summary};
use crate::cli::table::Table;

impl Display for Summary<'_> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{} is valid.", self.file)?;
        if self.limits.is_empty() {
            writeln!(formatter, "\nIt has no limits.")?;
        } else {
            write!(formatter, "\n{}", self.limits_table())?;
        }
        if !self.plans.is_empty() {
            write!(formatter, "\n{}", self.plans_table())?;
        }
        writeln!(formatter, "\n{}", self.settings_table())?;
        self.warnings.iter().try_for_each(|warning| writeln!(formatter, "warning: {warning}"))
    }
}

impl Summary<'_> {
    fn limits_table(&self) -> Table {
        let mut table = Table::new(["LIMIT", "ALLOWS", "PER", "APPLIES TO"]);
        for limit in &self.limits {
            let per = if limit.per.is_empty() { "request".into() } else { limit.per.join(" and ") };
            table.row([limit.name, &limit.allows(), &per, &limit.scope()]);
        }
        table
    }

    /// A column for each limit that some plan changes.
    fn plans_table(&self) -> Table {
        let limits = || self.limits.iter().filter(|limit| !limit.plans.is_empty());
        let mut table = Table::new(["PLAN"].into_iter().chain(limits().map(|limit| limit.name)));
        for plan in self.plans {
            let amounts =
                limits().map(|limit| limit.plans.get(plan.as_str()).unwrap_or(&limit.own).to_string());
            table.row([plan.clone()].into_iter().chain(amounts));
        }
        table
    }

    fn settings_table(&self) -> Table {
        let mut table = Table::new(["Callers", &self.identity.to_string()]);
        if !self.exempt.is_empty() {
            table.row(["Exempt", &self.exempt.join(", ")]);
        }
        if let Some(address) = self.decide {
            table.row(["Decisions", &format!("served at {address}")]);
        } else if self.upstreams.is_empty() {
            table.row(["Upstream", "none: pass `--upstream URL` to `pegel serve`"]);
        }
        for upstream in &self.upstreams {
            let (name, urls) = (upstream.name, upstream.urls.join(", "));
            let routes = if upstream.routes.is_empty() { "" } else { " for " };
            table.row(["Upstream", &format!("{name} at {urls}{routes}{}", upstream.routes.join(", "))]);
        }
        if self.priced_models > 0 {
            table.row(["Prices", &counted(self.priced_models, "model")]);
        }
        if self.idempotency {
            table.row(["Retries", "replayed by Idempotency-Key"]);
        }
        table.row(["Responses", &format!("{} style", self.style)]);
        table.row(["Store", &self.store]);
        table.row(["Time zone", self.time_zone]);
        table
    }
}

impl LimitSummary<'_> {
    fn allows(&self) -> String {
        let amount = &self.own.amount;
        let mut text = match amount {
            Quantity::Text(text) if text != "unlimited" => text.clone(),
            _ => format!("{amount} {}", self.unit),
        };
        if let Some(window) = &self.window {
            text += &format!(" / {window}");
        }
        if let Some(burst) = self.own.burst {
            text += &format!(", burst {burst}");
        }
        for (word, is_so) in [(", sliding", self.sliding), (" (shadow)", self.shadow)] {
            text += if is_so { word } else { "" };
        }
        text
    }

    fn scope(&self) -> String {
        let routes = if self.routes.is_empty() { "all routes".into() } else { self.routes.join(", ") };
        routes + &conditions("when", &self.when) + &conditions("unless", &self.unless)
    }
}

fn conditions(word: &str, conditions: &BTreeMap<&str, Vec<String>>) -> String {
    let each: Vec<_> =
        conditions.iter().map(|(name, values)| format!("{name} = {}", values.join(" or "))).collect();
    if each.is_empty() { String::new() } else { format!(" {word} {}", each.join(" and ")) }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Display for IdentitySummary {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let file_keys = format!("{} from a file", counted(self.keys, "key"));
        let kinds = [
            (self.keys > 0, file_keys.as_str()),
            (true, "keys in the store"),
            (self.sessions, "sessions"),
            (self.lookup, "lookups"),
            (self.proxy_headers, "an auth proxy"),
            (!self.required, "anonymous"),
        ];
        let kinds: Vec<_> = kinds.into_iter().filter_map(|(is_used, kind)| is_used.then_some(kind)).collect();
        write!(formatter, "{}{}", kinds.join(", "), if self.required { "; others get 401" } else { "" })
    }
}

impl Display for Amount {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self.burst {
            Some(burst) => write!(formatter, "{}, burst {burst}", self.amount),
            None => self.amount.fmt(formatter),
        }
    }
}

impl Display for Quantity {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}
