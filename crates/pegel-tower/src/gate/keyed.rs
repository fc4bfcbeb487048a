//! Deciding a request that has an idempotency key.

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use http_body::Body;
use pegel_core::limit::Unit;
use pegel_core::policy::IdempotencyPolicy;
use pegel_core::{Check, Money, Request};
use pegel_limiter::Admission;

use super::Gate;
use super::course::Course;
use crate::idempotency::{Keyed, is_new, key_of};
use crate::{BoxError, RequestBody};

impl Gate {
    /// Sets `course`, unless the request is refused.
    pub(super) async fn admit_keyed<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        policy: &IdempotencyPolicy,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        course: &mut Option<Box<Course>>,
    ) -> Admission<'_> {
        let key = match key_of(&head.headers) {
            Ok(key) => key,
            Err(refusal) => return self.refuse_early(request, refusal).await,
        };
        let needs = self.needs(request, |_| true);
        if !body.is_end_stream() {
            self.assume_least(request, &needs, body);
            // A repeat costs no tokens or money, so it is answered even when they are used up.
            if self.lacks_means(request).await && !is_new(&self.limiter, &key, request, &head.headers).await {
                (request.tokens, request.spend) = (0, Money(0));
            }
            if let Some(refused) = self.refusal_before_body(request).await {
                return refused;
            }
        }
        let look_up = async {
            // Without its headers the body is not decoded: only its bytes are compared.
            let raw = self.buffers.read(&HeaderMap::new(), std::mem::take(body)).await?.raw;
            let keyed = Keyed::new(&self.limiter, policy, &key, request, head, &raw);
            *body = RequestBody::whole(raw);
            keyed.look_up().await.map(|answer| (keyed, answer))
        };
        match look_up.await {
            Err(refusal) => self.refuse_early(request, refusal).await,
            Ok((_, Some(answer))) => {
                *course = Some(Box::new(Course::Replay(answer)));
                request.is_body_pending = true;
                self.limiter.admit(request).await
            }
            Ok((keyed, None)) => {
                let (admission, quote) = self.admit_with_body(head, body, request, &needs).await;
                *course = Some(Box::new(Course::Run(Some(keyed), quote)));
                admission
            }
        }
    }

    /// Whether a limit on tokens or money would refuse the request.
    async fn lacks_means(&self, request: &Request<'_>) -> bool {
        let is_short =
            |check: &Check<'_>| check.refuses() && matches!(check.limit.unit, Unit::Tokens | Unit::Spend(_));
        (request.tokens > 0 || request.spend > Money(0))
            && self.limiter.dry_run(request).await.checks.iter().any(is_short)
    }
}
