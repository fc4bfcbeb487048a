//! An event's fields as text that no value can break out of.

use std::fmt::{self, Debug};

use tracing::field::{Field, Visit};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::{FormatFields, Writer};

/// Writes `message name=value name="other value"`.
pub(super) struct Fields;

impl<'writer> FormatFields<'writer> for Fields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'writer>, fields: R) -> fmt::Result {
        let mut parts = Parts::default();
        fields.record(&mut parts);
        writer.write_str(&parts.0.join(" "))
    }
}

#[derive(Default)]
struct Parts(Vec<String>);

impl Visit for Parts {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let is_word = !value.is_empty() && value.chars().all(|c| is_visible(c) && !" \"=".contains(c));
        self.0.push(match field.name() {
            "message" if value.chars().all(is_visible) => value.to_owned(),
            "message" => format!("{value:?}"),
            name if is_word => format!("{name}={value}"),
            name => format!("{name}={value:?}"),
        });
    }
}

/// False for line breaks, terminal controls and the marks that reorder text.
pub(crate) fn is_visible(character: char) -> bool {
    matches!(character, ' '..='~') || character.escape_debug().len() == 1
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::logging::Queue;

    #[test]
    fn values_cannot_forge_lines_or_fields() {
        let queue = Arc::new(Queue::new(1024));
        let lines = tracing_subscriber::fmt().with_writer(Arc::clone(&queue)).without_time();
        let lines = lines.with_ansi(false).with_target(false).fmt_fields(Fields).finish();
        tracing::subscriber::with_default(lines, || {
            tracing::info!(path = %"/a\n\x1b[2J", user = "x admin=true", name = "Jürgen", count = 3, "refused");
            tracing::info!("one\r\ntwo\u{202e}");
        });
        let mut written = Vec::new();
        queue.write_next(&mut written, |_| ());
        assert_eq!(
            String::from_utf8(written).unwrap().lines().collect::<Vec<_>>(),
            [
                r#" INFO refused path="/a\n\u{1b}[2J" user="x admin=true" name=Jürgen count=3"#,
                r#" INFO "one\r\ntwo\u{202e}""#
            ]
        );
    }
}
