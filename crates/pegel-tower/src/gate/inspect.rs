//! Deciding a request whose body or price some limit must know.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, UPGRADE};
use http::request::Parts;
use http_body::Body;
use pegel_core::limit::Limit;
use pegel_core::policy::Server;
use pegel_core::{Attribute, Money, Needs, Reason, Refusal, Request};
use pegel_limiter::{Admission, Ticket};

use super::Gate;
use super::course::Course;
use super::measure::{endpoint, measure};
use crate::body::{BufferedBody, Encoding};
use crate::metering::{Quote, explain_budget};
use crate::{BoxError, RequestBody};

/// The most that deflate can make of a byte.
const MOST_EXPANSION: u64 = 1_032;

impl Gate {
    /// What the limits that `is_asked` accepts must know of the body.
    #[inline]
    pub(super) fn needs(&self, request: &mut Request<'_>, is_asked: impl Fn(&Limit) -> bool) -> Needs<'_> {
        request.is_body_pending = true;
        let needs = self.policy().needs_of(request, is_asked);
        request.is_body_pending = false;
        needs
    }

    /// Sets `course` for an admitted request whose answer must be metered.
    pub(super) async fn admit_inspected<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        course: &mut Option<Box<Course>>,
    ) -> Admission<'_> {
        let needs = self.needs(request, |_| true);
        if !body.is_end_stream() && must_read(head, body, request, &needs) {
            self.assume_least(request, &needs, body);
            if let Some(refused) = self.refusal_before_body(request).await {
                return refused;
            }
        }
        let (admission, quote) = self.admit_with_body(head, body, request, &needs).await;
        *course = quote.map(|quote| Box::new(Course::Run(None, Some(quote))));
        admission
    }

    /// Gives a request whose body is unread the least that it can take.
    pub(super) fn assume_least(&self, request: &mut Request<'_>, needs: &Needs<'_>, body: &impl Body) {
        let is_model_call = matches!(endpoint(request, needs), Ok(Some(_)));
        let costs_money = needs.spend && !self.policy().pricing.may_be_free(&request.target, is_model_call);
        (request.is_body_pending, request.bytes) = (true, body.size_hint().lower());
        (request.tokens, request.spend) = (is_model_call.into(), Money(costs_money.into()));
    }

    /// Refuses a caller who has no room for [the least](Self::assume_least), and takes that assumption back.
    pub(super) async fn refusal_before_body(&self, request: &mut Request<'_>) -> Option<Admission<'_>> {
        let mut decision = self.limiter.precheck(request).await;
        (request.is_body_pending, request.tokens, request.spend) = (false, 0, Money(0));
        explain_budget(&mut decision, None);
        (!decision.is_admitted()).then(|| Admission { decision, ticket: Ticket::default() })
    }

    /// The quote is that of an admitted request whose answer must be metered.
    ///
    /// A few kilobytes can take long to decode and read, and a refusal charges no limit. So a guard counts the
    /// decoded bytes of a caller's refused requests.
    pub(super) async fn admit_with_body<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
    ) -> (Admission<'_>, Option<Box<Quote>>) {
        if !is_compressed(head) || !must_read(head, body, request, needs) {
            return self.read_and_admit(head, body, request, needs).await;
        }
        let largest = self.policy().server.max_body.0.div_ceil(1 << 10);
        let mut decoding =
            Request { ip: request.ip, ..Request::default().by(request.identity).costing(largest) };
        let guards = self.policy().guard(Server::DECODING_GUARD, &decoding);
        let room = self.limiter.dry_run_on(guards, &decoding).await;
        if room.refuser().is_some() {
            let refusal =
                Refusal::new(Reason::Rate, "Too many of this caller's compressed requests were refused.");
            return (self.refuse_early(request, Refusal { wait: room.wait(), ..refusal }).await, None);
        }
        let (admission, quote) = Box::pin(self.read_and_admit(head, body, request, needs)).await;
        if !admission.decision.is_admitted() {
            decoding.cost = Some(request.bytes.div_ceil(1 << 10).min(largest));
            _ = self.limiter.guard(Server::DECODING_GUARD, &decoding).await;
        }
        (admission, quote)
    }

    async fn read_and_admit<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
    ) -> (Admission<'_>, Option<Box<Quote>>) {
        let (whole, mut quote) = match self.inspect(head, body, request, needs).await {
            Ok(inspected) => inspected,
            Err(refusal) => return (self.refuse_early(request, refusal).await, None),
        };
        if let Some(quote) = quote.as_mut().filter(|_| self.policy().pricing.lowers_output_cap) {
            quote.lower_cap(&self.limiter.dry_run(request).await, request);
        }
        let mut admission = self.limiter.admit(request).await;
        if let Some(quote) = quote.take_if(|_| !admission.decision.is_admitted()) {
            explain_budget(&mut admission.decision, Some(&quote));
        }
        quote.iter().for_each(|quote| quote.accept_trailers(&mut head.headers));
        if let Some(whole) = whole {
            *body = RequestBody::whole(match &quote {
                Some(quote) => quote.prepare(&mut head.headers, whole, &self.buffers),
                None => whole.raw,
            });
        }
        (admission, quote)
    }

    /// Reads the body if it must, and prices the request. What only a shadow limit cannot read is not refused.
    async fn inspect<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
    ) -> Result<(Option<BufferedBody>, Option<Box<Quote>>), Refusal> {
        let enforced = |request: &mut Request<'_>| self.needs(request, |limit| !limit.is_shadow);
        request.bytes = body.size_hint().lower();
        let mut reads = must_read(head, body, request, needs);
        if reads && !self.buffers.may_read(&head.headers, request.bytes) {
            let enforced = enforced(request);
            reads = must_read(head, body, request, &enforced);
        }
        let mut whole = None;
        if reads {
            let read = self.buffers.read(&head.headers, std::mem::take(body)).await;
            // Nobody knows how far it was decoded, so it counts as the most that it could have been.
            if read.is_err() && is_compressed(head) {
                request.bytes =
                    if request.bytes == 0 { u64::MAX } else { request.bytes.saturating_mul(MOST_EXPANSION) };
            }
            whole = Some(read?);
        }
        let mut model = measure(&self.limiter, head, whole.as_ref(), request, needs).await;
        if model.is_err() {
            let enforced = enforced(request);
            if enforced != *needs {
                model = measure(&self.limiter, head, whole.as_ref(), request, &enforced).await;
            }
        }
        // Java's client offers `h2c` on every request, and no gateway passes that offer on.
        let is_upgrade = head.headers.get_all(UPGRADE).iter().any(|protocol| protocol != "h2c");
        Ok((whole, Quote::new(self.policy(), request, model?, is_upgrade)?))
    }
}

fn is_compressed(head: &Parts) -> bool {
    Encoding::of(&head.headers).is_ok_and(|encoding| encoding != Encoding::Identity)
}

fn must_read(head: &Parts, body: &impl Body, request: &Request<'_>, needs: &Needs<'_>) -> bool {
    let states_size = body.size_hint().exact().is_some() && !head.headers.contains_key(CONTENT_ENCODING);
    needs.characters
        || (needs.bytes && !states_size)
        || !needs.items.is_empty()
        || needs.attributes.iter().any(|attribute| **attribute != Attribute::Model)
        || matches!(endpoint(request, needs), Ok(Some(_)))
}
