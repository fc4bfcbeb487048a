//! A copy of a request's head, in case a kept connection turns out to be closed.

use http::{HeaderName, HeaderValue, Method, Request, Uri};
use http_body::Body;

use super::body::Upload;

/// Its buffer is reused and its headers are plain bytes: cloning a `HeaderMap` would cost several times more.
#[derive(Default)]
pub(super) struct Spare {
    line: Option<(Method, Uri)>,
    /// Names and values, each followed by a line break, which neither can hold.
    headers: Vec<u8>,
}

impl Spare {
    /// Copies the request if sending it twice is harmless (RFC 9110 §9.2.2) and it has no body.
    #[inline]
    pub(super) fn keep(&mut self, request: &Request<Upload>) {
        let method = request.method();
        // A key says that this PUT or DELETE must not run twice after all.
        let may_repeat = method.is_safe()
            || (method.is_idempotent() && !request.headers().contains_key("idempotency-key"));
        if !(may_repeat && request.body().is_end_stream()) {
            return;
        }
        self.line = Some((request.method().clone(), request.uri().clone()));
        for (name, value) in request.headers() {
            self.headers.extend_from_slice(name.as_str().as_bytes());
            self.headers.push(b'\n');
            self.headers.extend_from_slice(value.as_bytes());
            self.headers.push(b'\n');
        }
    }

    pub(super) fn clear(&mut self) {
        self.line = None;
        self.headers.clear();
    }

    pub(super) fn into_request(self) -> Option<Request<Upload>> {
        let mut request = Request::default();
        (*request.method_mut(), *request.uri_mut()) = self.line?;
        let mut pieces = self.headers.split(|&byte| byte == b'\n');
        while let (Some(name), Some(value)) = (pieces.next(), pieces.next()) {
            let (name, value) = (HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?);
            request.headers_mut().append(name, value);
        }
        Some(request)
    }
}
