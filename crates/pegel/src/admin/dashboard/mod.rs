//! The dashboard: one page that holds its own style and script, and no data.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use sha2::{Digest, Sha256};

use super::{Response, response};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("elements.js"),
    include_str!("api.js"),
    include_str!("charts.js"),
    include_str!("overview.js"),
    include_str!("caller.js"),
    include_str!("lists.js"),
    include_str!("main.js"),
);

static PAGE: LazyLock<String> =
    LazyLock::new(|| include_str!("page.html").replace("/*style*/", STYLE).replace("/*script*/", SCRIPT));

/// Nothing runs but this script, no text can become markup, and no other page may frame this one.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [script, style] = [SCRIPT, STYLE].map(|text| STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; \
         connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    )
});

/// Without the token it is a 401, which a browser shows all the same. The page then asks for the token.
pub(super) fn page(is_allowed: bool) -> Response {
    let status = if is_allowed { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    let mut response = response(status, "text/html; charset=utf-8", PAGE.as_str());
    response.headers_mut().extend([
        (CONTENT_SECURITY_POLICY, HeaderValue::from_static(&POLICY)),
        (REFERRER_POLICY, HeaderValue::from_static("no-referrer")),
        (WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
    ]);
    response
}
