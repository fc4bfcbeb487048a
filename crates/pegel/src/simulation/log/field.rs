//! What a log can say of a request, and the names under which logs say it.

use pegel_core::policy::suggestion;
use pegel_core::{Attribute, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Time,
    /// Where the time is of the day alone.
    Date,
    Method,
    Path,
    /// The request line: method, path and protocol.
    Request,
    Ip,
    ForwardedFor,
    /// An API key itself, where `key` is its id.
    Credential,
    /// Either of the two.
    ApiKey,
    Status,
    /// The limit that kept the request from the upstream.
    RefusedBy,
    Preflight,
    /// With a unit, as in `250ms`.
    Duration,
    DurationS,
    DurationMs,
    DurationUs,
    DurationNs,
    InputTokens,
    OutputTokens,
    MaxTokens,
    Spend,
    Bytes,
    Characters,
    Items,
}

/// In the order of the fields: each one's own name, and then the others that it is found under, best first.
const NAMES: [(Field, &[&str]); 24] = [
    (
        Field::Time,
        &[
            "time",
            TRAEFIK_START,
            "timestamp",
            "ts",
            "msec",
            "time_iso8601",
            "time_local",
            "datetime",
            "created_at",
        ],
    ),
    (Field::Date, &["date"]),
    (Field::Method, &["method", "request.method", "request_method", "http_method", "verb"]),
    (Field::Path, &["path", "request.uri", "request_path", "request_uri", "uri", "url", "endpoint", "route"]),
    (Field::Request, &["request"]),
    (
        Field::Ip,
        &[
            "ip",
            "request.client_ip",
            "client_ip",
            "client_host",
            "request.remote_ip",
            "remote_ip",
            "remote_addr",
            "request.remote_addr",
            "ip_address",
        ],
    ),
    (Field::ForwardedFor, &["forwarded_for", "x_forwarded_for", "http_x_forwarded_for"]),
    (Field::Credential, &["credential", "request.headers.X-Api-Key", "request_X-Api-Key", "http_x_api_key"]),
    (Field::ApiKey, &["api_key"]),
    (Field::Status, &["status", "downstream_status", "status_code"]),
    (Field::RefusedBy, &["refused_by"]),
    (Field::Preflight, &["preflight"]),
    (Field::Duration, &["duration"]),
    (Field::DurationS, &["duration_s", "duration_seconds", "request_time"]),
    (Field::DurationMs, &["duration_ms", "latency_ms"]),
    (Field::DurationUs, &["duration_us"]),
    (Field::DurationNs, &["duration_ns"]),
    (Field::InputTokens, &["input_tokens", "prompt_tokens", "usage.input_tokens", "usage.prompt_tokens"]),
    (
        Field::OutputTokens,
        &["output_tokens", "completion_tokens", "usage.output_tokens", "usage.completion_tokens"],
    ),
    (Field::MaxTokens, &["max_tokens"]),
    (Field::Spend, &["spend"]),
    // A log's plain `bytes` is the size of the response.
    (Field::Bytes, &["request_bytes", "bytes_read", "request_content_size", "content_length"]),
    (Field::Characters, &["characters"]),
    (Field::Items, &["items"]),
];

const OTHER_ATTRIBUTE_NAMES: [(&str, &[&str]); 2] =
    [("key", &["key_id", "api_key_id"]), ("user", &["user_id", "remote_user", "client_username"])];

/// Traefik's `time` is when it wrote the line, so this name outranks even a field's own.
const TRAEFIK_START: &str = "StartUTC";

impl Field {
    pub(super) fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }
}

/// A row numbers its values: first the fields, then the attributes.
pub(super) const FIELDS: usize = NAMES.len();

/// A field that a log's name stands for. Of two names for one field, the one with the lower rank counts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub(super) number: usize,
    pub(super) rank: u8,
}

/// The names of one simulation: the attributes of its policies, `--column` and `--set`.
pub(crate) struct Naming {
    pub(super) attributes: Vec<String>,
    pub(super) columns: Vec<(usize, String)>,
    pub(super) constants: Vec<(usize, String)>,
}

impl Naming {
    pub(crate) fn new<'p>(
        policies: impl Iterator<Item = &'p Policy>,
        columns: &[(String, String)],
        constants: &[(String, String)],
    ) -> Result<Self, String> {
        let defined =
            policies.flat_map(|policy| policy.identity.verified.iter().chain(policy.attributes.all()));
        let mut attributes: Vec<String> =
            defined.chain([&Attribute::Model]).map(Attribute::to_string).collect();
        attributes.sort();
        attributes.dedup();
        let mut naming = Self { attributes, columns: Vec::new(), constants: Vec::new() };
        let resolve = |pairs: &[(String, String)]| -> Result<Vec<_>, String> {
            pairs.iter().map(|(name, text)| Ok((naming.field(name)?, text.clone()))).collect()
        };
        (naming.columns, naming.constants) = (resolve(columns)?, resolve(constants)?);
        Ok(naming)
    }

    /// The name of each value of a row.
    fn names(&self) -> impl Iterator<Item = &str> {
        NAMES.iter().map(|(_, names)| names[0]).chain(self.attributes.iter().map(String::as_str))
    }

    fn field(&self, name: &str) -> Result<usize, String> {
        self.names().position(|own| own == name).ok_or_else(|| {
            format!("there is no field `{name}`; {}", suggestion(name, self.names()).unwrap_or_default())
        })
    }

    pub(super) fn column_of(&self, number: usize) -> Option<&str> {
        self.columns.iter().find(|(own, _)| *own == number).map(|(_, name)| name.as_str())
    }

    /// What a column, or a dotted path of JSON keys, stands for. A field that `--column` names has no other name.
    pub(super) fn slots(&self, name: &str) -> Vec<Slot> {
        let named = self.columns.iter().filter(|(_, own)| is_same(own, name));
        let mut slots: Vec<Slot> = named.map(|&(number, _)| Slot { number, rank: 0 }).collect();
        if slots.is_empty() {
            let open = self.names().enumerate().filter(|(number, _)| self.column_of(*number).is_none());
            slots.extend(open.filter_map(|(number, own)| {
                let rank = match NAMES.get(number) {
                    Some((_, names)) => names.iter().position(|one| is_same(one, name)),
                    None => {
                        let others = OTHER_ATTRIBUTE_NAMES.iter().filter(|(attribute, _)| *attribute == own);
                        let others = others.flat_map(|(_, names)| names.iter().copied());
                        [&*format!("attributes.{own}"), own]
                            .into_iter()
                            .chain(others)
                            .position(|one| is_same(one, name))
                    }
                };
                Some(Slot {
                    number,
                    rank: rank.map(|rank| if name == TRAEFIK_START { 0 } else { rank as u8 + 1 })?,
                })
            }));
        }
        slots
    }

    /// Whether some field is found inside the JSON object at this path.
    pub(super) fn leads_deeper(&self, path: &str) -> bool {
        let built_in = NAMES.iter().flat_map(|(_, names)| names.iter().copied()).chain(["attributes."]);
        let mut names = built_in.chain(self.columns.iter().map(|(_, name)| name.as_str()));
        names.any(|name| name.match_indices('.').any(|(dot, _)| is_same(&name[..dot], path)))
    }
}

/// Letter case, spaces and punctuation make no difference.
fn is_same(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_names_are_in_the_order_of_the_fields() {
        assert!(super::NAMES.iter().enumerate().all(|(number, (field, _))| *field as usize == number));
    }
}
