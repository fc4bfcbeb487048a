//! A request and its answer, as a log or a scenario tells of them.

use std::borrow::Cow;
use std::net::IpAddr;

use compact_str::CompactString;
use http::StatusCode;
use pegel_core::{Span, Timestamp, Usage};
use serde::{Deserialize, Serialize};

pub(crate) type Text<'a> = Cow<'a, str>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Call<'a> {
    /// When it arrives.
    pub(crate) time: Timestamp,
    #[serde(borrow)]
    pub(crate) method: Text<'a>,
    #[serde(borrow)]
    pub(crate) path: Text<'a>,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) is_preflight: bool,
    /// Names and values. The policy says which of them are verified.
    pub(crate) attributes: Vec<(CompactString, CompactString)>,
    /// What the upstream answers.
    pub(crate) status: Option<u16>,
    pub(crate) duration_us: Option<u64>,
    pub(crate) work: Option<Box<Work>>,
}

/// What a call carries and costs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) input_tokens: Option<u64>,
    pub(crate) output_tokens: Option<u64>,
    /// The request's cap on its output.
    pub(crate) max_tokens: Option<u64>,
    /// In units of 10⁻⁹. It counts where the policy's prices leave the cost open.
    pub(crate) spend: Option<u64>,
    /// The real request named a model, whether this call does or not.
    pub(crate) may_lack_model: bool,
    pub(crate) size: Size,
}

/// The size of a request's body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub(crate) bytes: Option<u64>,
    pub(crate) characters: Option<u64>,
    /// The length of whichever array a `cost` names.
    pub(crate) items: Option<u64>,
}

impl Work {
    pub(crate) fn has_tokens(&self) -> bool {
        self.input_tokens.or(self.output_tokens).is_some()
    }

    pub(super) fn usage(&self) -> Usage {
        Usage {
            input: self.input_tokens.unwrap_or(0),
            output: self.output_tokens.unwrap_or(0),
            ..Usage::default()
        }
    }
}

impl Call<'_> {
    pub(crate) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn answer(&self) -> StatusCode {
        self.status.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or(StatusCode::OK)
    }

    pub(super) fn duration(&self) -> Span {
        Span::from_micros(self.duration_us.unwrap_or(0))
    }

    pub(super) fn owned(&self) -> Call<'static> {
        let Self { time, method, path, ip, is_preflight, attributes, status, duration_us, work } =
            self.clone();
        let (method, path) = (method.into_owned().into(), path.into_owned().into());
        Call { time, method, path, ip, is_preflight, attributes, status, duration_us, work }
    }
}
