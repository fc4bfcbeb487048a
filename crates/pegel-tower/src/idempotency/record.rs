//! What the store keeps for a key, and what a repeat is told of it.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, DATE, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body::Frame;
use pegel_core::{Reason, Refusal, Span, Subject, Timestamp};
use serde::{Deserialize, Serialize};

pub(super) const TABLE: &str = "idempotency";
/// The first byte of every record. Raise it when the types below change.
const FORMAT: u8 = 1;
/// These describe one transfer of an answer, and a replay has its own.
const NOT_STORED: [HeaderName; 3] = [CONTENT_LENGTH, DATE, TRANSFER_ENCODING];

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) fingerprint: Subject,
    /// Names the run that claimed the key. No other may change the record.
    pub(super) owner: u64,
    pub(super) state: State,
}

#[derive(Serialize, Deserialize)]
pub(super) enum State {
    Running { lease_until: Timestamp },
    Answered(Answer),
    Unknown,
    NotKept,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    status: u16,
    headers: Fields,
    body: Vec<u8>,
    trailers: Fields,
}

#[derive(Default, Serialize, Deserialize)]
struct Fields(Vec<(String, Vec<u8>)>);

/// A stored answer, ready to be sent.
pub(crate) type Replay = Response<(Bytes, HeaderMap)>;

impl Fields {
    fn new(map: &HeaderMap) -> Self {
        let stored = map.iter().filter(|(name, _)| !NOT_STORED.contains(name));
        Self(stored.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect())
    }

    fn into_map(self) -> Option<HeaderMap> {
        self.0.into_iter().map(|(name, value)| Some((name.parse().ok()?, value.try_into().ok()?))).collect()
    }
}

impl Answer {
    pub(super) fn new(head: &Parts) -> Self {
        let (status, headers) = (head.status.as_u16(), Fields::new(&head.headers));
        Self { status, headers, body: Vec::new(), trailers: Fields::default() }
    }

    pub(super) fn add(&mut self, frame: &Frame<Bytes>) {
        self.body.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if let Some(trailers) = frame.trailers_ref() {
            self.trailers = Fields::new(trailers);
        }
    }

    pub(super) fn size(&self) -> u64 {
        let fields = self.headers.0.iter().chain(&self.trailers.0);
        (fields.map(|(name, value)| name.len() + value.len()).sum::<usize>() + self.body.len()) as u64
    }

    fn replay(self) -> Option<Replay> {
        let mut response = Response::new((self.body.into(), self.trailers.into_map()?));
        *response.status_mut() = self.status.try_into().ok()?;
        *response.headers_mut() = self.headers.into_map()?;
        response.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
        Some(response)
    }
}

impl Entry {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT];
        postcard::to_extend(self, &mut bytes).expect("these types always serialise");
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        let known = bytes.strip_prefix(&[FORMAT]);
        known.and_then(|bytes| postcard::from_bytes(bytes).ok()).ok_or_else(unreadable)
    }

    /// What a later request with this key gets.
    pub(super) fn answer(self, fingerprint: Subject, now: Timestamp) -> Result<Replay, Refusal> {
        let for_good = |code, message: &'static str| Refusal {
            is_final: true,
            ..Refusal::new(Reason::Conflict, message).with_code(code)
        };
        if self.fingerprint != fingerprint {
            let message =
                "This Idempotency-Key was used for a request with another method, path, query or body.";
            return Err(Refusal::new(Reason::Unprocessable, message).with_code("idempotency_key_reused"));
        }
        match self.state {
            State::Answered(answer) => answer.replay().ok_or_else(unreadable),
            State::Running { lease_until } if now < lease_until => Err(in_use()),
            State::Running { .. } | State::Unknown => Err(for_good(
                "idempotency_outcome_unknown",
                "The first request with this Idempotency-Key may have run, but its answer was lost.",
            )),
            State::NotKept => Err(for_good(
                "idempotency_answer_not_kept",
                "The first request with this Idempotency-Key has run, but there was no room to keep its answer.",
            )),
        }
    }
}

pub(super) fn in_use() -> Refusal {
    let refusal =
        Refusal::new(Reason::Conflict, "The first request with this Idempotency-Key is still running.");
    Refusal { wait: Some(Span::from_seconds(1)), ..refusal.with_code("idempotency_key_in_use") }
}

fn unreadable() -> Refusal {
    let message = "The record of this Idempotency-Key is damaged, or from a later release of Pegel.";
    Refusal::new(Reason::Unavailable, message).with_code("idempotency_record_unreadable")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable_and_a_later_one_is_refused() {
        let (head, ()) = Response::builder().status(201).header("a", "b").body(()).unwrap().into_parts();
        let state = State::Answered(Answer { body: b"ok".into(), ..Answer::new(&head) });
        let mut bytes = Entry { fingerprint: Subject([1, 2]), owner: 3, state }.encode();
        assert_eq!(bytes, b"\x01\x01\x02\x03\x01\xc9\x01\x01\x01a\x01b\x02ok\x00");
        bytes[0] += 1;
        assert_eq!(Entry::decode(&bytes).err(), Some(unreadable()));
    }
}
