//! Keys for changing requests, and the URLs that are known to honour them.

use http::{HeaderName, HeaderValue};
use reqwest::{Request, Url};
use reqwest_middleware::{Error, Result};

pub(crate) const KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Gives a changing request a random key, unless the caller chose one.
pub(crate) fn add_key(request: &mut Request) -> Result<()> {
    if request.method().is_safe() || request.headers().contains_key(KEY) {
        return Ok(());
    }
    let mut random = [0; 16];
    getrandom::fill(&mut random)
        .map_err(|error| Error::middleware(std::io::Error::other(error.to_string())))?;
    let key = format!("{:032x}", u128::from_ne_bytes(random));
    request.headers_mut().insert(KEY, HeaderValue::try_from(key).map_err(Error::middleware)?);
    Ok(())
}

/// Whether `url` is `base` or below it, by whole path segments.
pub(crate) fn is_under(url: &Url, base: &Url) -> bool {
    let rest = url.path().strip_prefix(base.path().trim_end_matches('/'));
    url.origin() == base.origin() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
