//! `POST /v1/check`.

use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{join, join_all, poll_immediate};
use http::header::ORIGIN;
use http::{HeaderMap, Response, StatusCode};
use pegel_core::style::Ulid;
use pegel_core::{Auth, Policy, Request, Span};
use pegel_limiter::Admission;
use pegel_tower::{Exchange, Gate, Passage};

use super::answer::Answer;
use super::form::{Check, Text};
use super::hold::Hold;
use super::{json, lease, parse, text_of};
use crate::decide::Fault;
use crate::decide::stated::{self, Stated};

const MOST_CHECKS: usize = 1_000;
const USUAL_ANSWER_BYTES: usize = 256;

#[inline]
pub(crate) async fn check(gate: &Gate, body: &[u8]) -> Result<Response<Bytes>, Fault> {
    let text = text_of(body)?;
    if text.starts_with('[') {
        return Box::pin(check_each(gate, text)).await;
    }
    let check = parse(text)?;
    let question =
        Question::new(&check, gate.policy()).map_err(|why| Fault::bad_request(format!("{why}.")))?;
    Ok(json(question.answer(gate, Vec::with_capacity(USUAL_ANSWER_BYTES)).await))
}

/// Nothing is charged unless all checks can be read. They start in order and wait together, so that a store gets
/// them as one batch.
async fn check_each(gate: &Gate, text: &str) -> Result<Response<Bytes>, Fault> {
    let checks: Vec<Check<'_>> = parse(text)?;
    if checks.len() > MOST_CHECKS {
        return Err(Fault::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("An array has at most {MOST_CHECKS} checks."),
        ));
    }
    let mut questions = Vec::with_capacity(checks.len());
    for (index, check) in checks.iter().enumerate() {
        let question = Question::new(check, gate.policy());
        questions
            .push(question.map_err(|why| Fault::bad_request(format!("The check at index {index}: {why}.")))?);
    }
    let mut array = Vec::with_capacity(questions.len() * USUAL_ANSWER_BYTES);
    array.push(b'[');
    // In memory a check is done at once. Only from the first that waits do they need room side by side.
    let mut rest = questions.iter();
    while let Some(question) = rest.next() {
        if array.len() > 1 {
            array.push(b',');
        }
        let mut answer = pin!(question.answer(gate, array));
        if let Some(longer) = poll_immediate(answer.as_mut()).await {
            array = longer;
        } else {
            let others = join_all(rest.by_ref().map(|next| next.answer(gate, b",".into())));
            let (longer, others) = join(answer, others).await;
            array = [longer, others.concat()].concat();
        }
    }
    array.push(b']');
    Ok(json(array))
}

/// A check that makes sense under the policy.
struct Question<'a> {
    check: &'a Check<'a>,
    method: &'a str,
    path: &'a str,
    stated: Stated<'a>,
    lease: Span,
}

impl<'a> Question<'a> {
    #[inline]
    fn new(check: &'a Check<'a>, policy: &'a Policy) -> Result<Self, String> {
        let mut stated = Stated::default();
        for (Text(name), Text(value)) in check.attributes.iter().flat_map(|pairs| &pairs.0) {
            stated.set(policy, name, value).ok_or_else(|| stated::unknown(policy, name))?;
        }
        let path = check.path.as_ref().map(|path| &*path.0);
        // A whole URL would match no route, and so escape their limits.
        if path.is_some_and(|path| !path.starts_with('/') && path != "*") {
            return Err("`path` must start with a slash".into());
        }
        // Work that has no route is no mere read, which would be free under a budget.
        let method =
            check.method.as_ref().map_or(if path.is_some() { "GET" } else { "" }, |method| &method.0);
        let lease = lease::length(check.lease_seconds, policy.decide.lease)?;
        Ok(Self { check, method, path: path.unwrap_or(stated::NO_PATH), stated, lease })
    }

    #[inline]
    fn request(&self, gate: &Gate, headers: &HeaderMap) -> Request<'a> {
        let check = self.check;
        Request {
            ip: check.ip.map(|peer| gate.identifier().client(peer, headers)),
            cost: check.cost,
            bytes: check.bytes.unwrap_or_default(),
            characters: check.characters.unwrap_or_default(),
            items: check.items.iter().flatten().map(|(field, length)| (field.into(), *length)).collect(),
            ..Request::new(self.method, self.path)
        }
    }

    /// Decides the check, and gives `json` back with the answer at its end.
    #[inline]
    async fn answer(&self, gate: &Gate, mut json: Vec<u8>) -> Vec<u8> {
        let (check, policy, no_headers) = (self.check, gate.policy(), HeaderMap::new());
        let headers = check.headers.as_ref().map_or(&no_headers, |headers| &headers.0);
        let mut request = self.request(gate, headers);
        let (chosen, stated) = (self.stated.choose(policy, &mut request), self.stated.caller(gate));
        let is_stated = stated.is_some();
        let (caller, mut passage) = gate.recognise(&mut request, headers, check.ip, stated).await;
        request.identity = caller.identity();
        let identity = Some(caller.identity()).filter(|own| !is_stated && own.auth() != Auth::Anonymous);

        let mut hold = None;
        if let Passage::Limited = passage {
            match chosen.and_then(|()| Hold::place(check, policy, &mut request)) {
                Ok(placed) => hold = placed,
                Err(refusal) => passage = Passage::Refused(refusal.into()),
            }
        }
        if check.dry_run == Some(true) {
            let decision = Box::pin(gate.try_out(&request, passage)).await;
            // It is neither logged nor counted, so its refusal has no trace id.
            let refusal = (!decision.is_admitted()).then(|| policy.response.refuse(&decision, Ulid::nil()));
            Answer { decision: &decision, refusal: refusal.as_ref(), lease: None, identity }
                .write(&policy.response, &mut json);
            return json;
        }
        let Admission { mut decision, ticket } = gate.decide(&mut request, passage).await;
        let mut id = None;
        if !ticket.is_empty() {
            match Box::pin(lease::keep(gate.limiter(), ticket, hold, self.lease)).await {
                Ok(kept) => id = kept,
                Err(error) => gate.limiter().revoke(&mut decision, error.into()),
            }
        }
        let mut exchange = Exchange::new(gate, &request, decision, headers.get(ORIGIN));
        let refusal = (!exchange.decision.is_admitted()).then(|| exchange.refused());
        Answer { decision: &exchange.decision, refusal: refusal.as_ref(), lease: id.as_deref(), identity }
            .write(&policy.response, &mut json);
        json
    }
}
