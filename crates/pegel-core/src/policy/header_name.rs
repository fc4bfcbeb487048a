//! The name of a header, as a policy writes it.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header(pub(crate) HeaderName);

impl FromStr for Header {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().parse();
        name.map(Self).map_err(|_| format!("{text:?} is not a header name such as \"X-Agent-Id\""))
    }
}

impl fmt::Display for Header {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

crate::written_as_text!(Header, "The name of an HTTP header.");
