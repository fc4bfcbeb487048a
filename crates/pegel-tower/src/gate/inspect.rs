//! Deciding a request whose body or price some limit must know.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, UPGRADE};
use http::request::Parts;
use http_body::Body;
use pegel_core::model::{Endpoint, ModelRequest, count_characters, count_items};
use pegel_core::{Attribute, Decision, Money, Needs, Refusal, Request};
use pegel_limiter::{Admission, Ticket};

use super::Gate;
use crate::body::BufferedBody;
use crate::metering::{Quote, explain_budget};
use crate::{BoxError, RequestBody};

impl Gate {
    /// Sets `quote` for an admitted request whose answer must be metered.
    pub(super) async fn admit_with_body<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
        quote: &mut Option<Box<Quote>>,
    ) -> Admission<'_> {
        match self.inspect_and_admit(head, body, request, needs).await {
            Ok((admission, terms)) => {
                *quote = terms;
                admission
            }
            Err(refusal) => self.refuse_early(request, refusal).await,
        }
    }

    async fn inspect_and_admit<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
    ) -> Result<(Admission<'_>, Option<Box<Quote>>), Refusal> {
        let needs_model = needs.tokens || needs.spend || needs.attributes.contains(&&Attribute::Model);
        let endpoint = if needs_model { Endpoint::of(&request.target)? } else { None };
        let states_size = body.size_hint().exact().is_some() && !head.headers.contains_key(CONTENT_ENCODING);
        request.bytes = body.size_hint().lower();
        let must_read = endpoint.is_some()
            || needs.characters
            || (needs.bytes && !states_size)
            || !needs.items.is_empty()
            || needs.attributes.iter().any(|attribute| **attribute != Attribute::Model);
        let (mut whole, mut model) = (None, None);
        if must_read {
            if !body.is_end_stream()
                && let Some(decision) = self.refusal_before_body(request, needs, endpoint.is_some()).await
            {
                return Ok((Admission { decision, ticket: Ticket::default() }, None));
            }
            let read = whole.insert(self.buffers.read(&head.headers, std::mem::take(body)).await?);
            model = self.measure(head, read, endpoint, request, needs)?;
        }
        // Java's client offers `h2c` on every request, and no gateway passes that offer on.
        let is_upgrade = head.headers.get_all(UPGRADE).iter().any(|protocol| protocol != "h2c");
        let mut quote = Quote::new(self.policy(), request, model, is_upgrade)?;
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
        Ok((admission, quote))
    }

    /// Refuses a caller who has no room for the least that the request can take.
    async fn refusal_before_body(
        &self,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
        is_model_call: bool,
    ) -> Option<Decision<'_>> {
        let costs_money = needs.spend && !self.policy().pricing.may_be_free(&request.target, is_model_call);
        (request.is_body_pending, request.tokens, request.spend) =
            (true, is_model_call.into(), Money(costs_money.into()));
        let mut decision = self.limiter.precheck(request).await;
        (request.is_body_pending, request.tokens, request.spend) = (false, 0, Money(0));
        explain_budget(&mut decision, None);
        Some(decision).filter(|decision| !decision.is_admitted())
    }

    /// Tells `request` what the limits need of its body.
    fn measure(
        &self,
        head: &Parts,
        body: &BufferedBody,
        endpoint: Option<Endpoint<'_>>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
    ) -> Result<Option<ModelRequest>, Refusal> {
        let decoded = &body.decoded[..];
        request.bytes = body.raw.len().max(decoded.len()) as u64;
        let attributes = &self.policy().attributes;
        attributes.from_body(
            &needs.attributes,
            &head.headers,
            head.uri.query(),
            decoded,
            &mut request.attributes,
        )?;
        for field in &needs.items {
            request.items.push(((*field).into(), count_items(decoded, field)?));
        }
        let model = endpoint.map(|endpoint| ModelRequest::inspect(endpoint, decoded)).transpose()?;
        request
            .attributes
            .extend(model.as_ref().and_then(|model| Some((Attribute::Model, model.model.clone()?))));
        if needs.characters {
            // Where only the length matters, what is not plainly a call to a model counts with all its text.
            let in_prompt = |model: &ModelRequest| model.model.is_some().then_some(model.characters);
            let characters = match &model {
                Some(model) => in_prompt(model),
                None => Endpoint::plainly(&request.target)
                    .and_then(|endpoint| in_prompt(&ModelRequest::inspect(endpoint, decoded).ok()?)),
            };
            request.characters = characters.unwrap_or_else(|| count_characters(decoded));
        }
        Ok(model)
    }
}
