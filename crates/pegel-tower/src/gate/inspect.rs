//! Deciding a request whose body some limit must know.

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use http_body::Body;
use pegel_core::{Needs, Refusal, Request};
use pegel_limiter::{Admission, Ticket};

use super::Gate;
use crate::{BoxError, RequestBody};

impl Gate {
    pub(super) async fn admit_with_body<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
    ) -> Admission<'_> {
        let stated = body.size_hint().exact().filter(|_| !head.headers.contains_key(CONTENT_ENCODING));
        request.bytes = body.size_hint().lower();
        if stated.is_some() && (Needs { bytes: false, ..needs.clone() }).is_empty() {
            return self.limiter.admit(request).await;
        }
        if !body.is_end_stream() {
            request.is_body_pending = true;
            let decision = self.limiter.precheck(request).await;
            if !decision.is_admitted() {
                return Admission { decision, ticket: Ticket::default() };
            }
        }
        if let Err(refusal) = self.inspect(head, body, request, needs).await {
            return self.refuse_early(request, refusal).await;
        }
        request.is_body_pending = false;
        self.limiter.admit(request).await
    }

    async fn inspect<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        head: &mut Parts,
        body: &mut RequestBody<B>,
        request: &mut Request<'_>,
        needs: &Needs<'_>,
    ) -> Result<(), Refusal> {
        let whole = self.buffers.read(&head.headers, std::mem::take(body)).await?;
        request.bytes = whole.raw.len().max(whole.decoded.len()) as u64;
        let attributes = &self.policy().attributes;
        if attributes.in_body().any(|attribute| needs.attributes.contains(&attribute)) {
            attributes.from_body(&head.headers, head.uri.query(), &whole.decoded, &mut request.attributes)?;
        }
        *body = RequestBody::whole(whole.raw);
        Ok(())
    }
}
