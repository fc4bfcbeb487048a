//! One line of JSON for each request.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use pegel_core::policy::Admin;
use pegel_core::{Policy, Value};
use pegel_tower::Event;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::{Time, profile};

/// How much one thread may have waiting for a slow disk or reader.
const MOST_BYTES: usize = 16 << 20;

/// Whole lines that wait to be written.
#[derive(Default)]
pub(super) struct Batch {
    text: Vec<u8>,
    lines: u64,
    dropped_lines: u64,
}

#[derive(Serialize)]
struct Line<'e> {
    time: Time,
    method: &'e str,
    /// Without the query, which may hold credentials.
    path: &'e str,
    ip: Option<IpAddr>,
    status: Option<u16>,
    /// From the decision to the head of the answer.
    duration_ms: f64,
    attributes: Attributes<'e>,
    refused_by: Option<&'e str>,
    trace_id: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    preflight: bool,
}

struct Attributes<'e>(&'e Event<'e>);

impl Serialize for Attributes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Event { limiter, request, .. } = self.0;
        let mut map = serializer.serialize_map(None)?;
        for (attribute, value) in request.identity.iter() {
            map.serialize_entry(attribute.name(), value)?;
        }
        for (attribute, value) in &request.attributes {
            map.serialize_entry(attribute.name(), &profile::shown(limiter, attribute, Value::Text(value)))?;
        }
        map.end()
    }
}

impl Batch {
    pub(super) fn add(&mut self, event: &Event<'_>) {
        if self.text.len() > MOST_BYTES {
            self.dropped_lines += 1;
            return;
        }
        let Event { limiter, request, decision, status, trace_id, .. } = event;
        let line = Line {
            time: Time(decision.now),
            method: request.target.method(),
            path: request.target.path(),
            ip: request.ip,
            status: status.map(|status| status.as_u16()),
            duration_ms: (limiter.now() - decision.now).micros() as f64 / 1e3,
            attributes: Attributes(event),
            refused_by: decision.refuser().map(|check| &*check.limit.name),
            trace_id: trace_id.map(|id| id.to_string()),
            preflight: request.is_preflight,
        };
        // Neither a vector nor any of these fields can fail.
        _ = serde_json::to_writer(&mut self.text, &line);
        self.text.push(b'\n');
        self.lines += 1;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines == 0
    }
}

/// Fails if the policy names an access log that cannot be written.
pub(crate) fn check(policy: &Policy) -> anyhow::Result<()> {
    let Some(path) = &policy.admin.access_log else { return Ok(()) };
    open(path).map(drop).with_context(|| format!("cannot write the access log {}", path.display()))
}

/// Gives the number of lines that are lost. The file is opened each time, so it can be rotated without a signal.
pub(super) fn write(path: &Path, batches: &[Batch]) -> u64 {
    let mut lost = batches.iter().map(|batch| batch.dropped_lines).sum();
    let written =
        open(path).and_then(|mut file| batches.iter().try_for_each(|batch| file.write_all(&batch.text)));
    if written.is_err() {
        lost += batches.iter().map(|batch| batch.lines).sum::<u64>();
    }
    if lost > 0 {
        let cause = written.err().map_or("it is written too slowly".into(), |error| error.to_string());
        tracing::warn!(lines = lost, cause, "lines of the access log were dropped");
    }
    lost
}

fn open(path: &Path) -> io::Result<Box<dyn Write>> {
    if path == Path::new(Admin::STANDARD_OUTPUT) {
        return Ok(Box::new(io::stdout()));
    }
    Ok(Box::new(OpenOptions::new().append(true).create(true).mode(0o640).open(path)?))
}
