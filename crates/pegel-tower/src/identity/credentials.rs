//! The credentials that a request carries.

use std::ops::Deref;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue};
use pegel_core::policy::{IdentityPolicy, KeyDigest, Policy, key_digest};
use pegel_core::{Reason, Refusal};
use smallvec::SmallVec;

/// Each may cost a signature check or a lookup. Skipping some would let a caller hide the real one.
const MOST_CREDENTIALS: usize = 8;

/// Where a request has a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Carrier {
    KeyHeader,
    Bearer,
    /// `Authorization` with another scheme, which is part of the credential.
    Authorization,
    SessionCookie,
    /// By its position among the lookup's cookies.
    LookupCookie(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Credential<'h> {
    pub(super) carrier: Carrier,
    pub(super) text: &'h [u8],
    /// Finds it among the keys and in the caches.
    pub(super) digest: KeyDigest,
}

impl<'h> Credential<'h> {
    pub(super) fn new(carrier: Carrier, text: &'h [u8]) -> Self {
        Self { carrier, text, digest: key_digest(text) }
    }

    pub(super) fn may_be_key(&self) -> bool {
        matches!(self.carrier, Carrier::KeyHeader | Carrier::Bearer)
    }

    pub(super) fn may_be_token(&self) -> bool {
        matches!(self.carrier, Carrier::Bearer | Carrier::SessionCookie) && self.text.contains(&b'.')
    }

    pub(super) fn may_be_looked_up(&self) -> bool {
        self.carrier != Carrier::SessionCookie
    }

    pub(super) fn is_cookie(&self) -> bool {
        matches!(self.carrier, Carrier::SessionCookie | Carrier::LookupCookie(_))
    }
}

pub(super) struct Credentials<'h>(SmallVec<Credential<'h>, 2>);

impl<'h> Credentials<'h> {
    pub(super) fn of(
        headers: &'h HeaderMap,
        policy: &Policy,
        cookies: &[(String, Carrier)],
    ) -> Result<Self, Refusal> {
        let mut found = Self(SmallVec::new());
        for line in headers.get_all(&policy.identity.key_header) {
            found.add(Carrier::KeyHeader, line.as_bytes())?;
        }
        for line in headers.get_all(AUTHORIZATION) {
            match after_scheme(line, b"bearer") {
                Some(token) => found.add(Carrier::Bearer, token)?,
                // Looking up a password would tell a guesser its worth, even while the account is locked.
                None if after_scheme(line, b"basic").is_some() && policy.attributes.reads_basic() => {}
                None => found.add(Carrier::Authorization, line.as_bytes())?,
            }
        }
        let lines = headers.get_all(COOKIE).into_iter().filter(|_| !cookies.is_empty());
        for pair in lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';')) {
            let Some(equals) = memchr::memchr(b'=', pair) else { continue };
            let (name, value) = (pair[..equals].trim_ascii(), pair[equals + 1..].trim_ascii());
            for (_, carrier) in cookies.iter().filter(|(own, _)| own.as_bytes() == name) {
                let unquoted = value.strip_circumfix(b"\"", b"\"");
                found.add(
                    *carrier,
                    unquoted.filter(|_| *carrier == Carrier::SessionCookie).unwrap_or(value),
                )?;
            }
        }
        Ok(found)
    }

    fn add(&mut self, carrier: Carrier, text: &'h [u8]) -> Result<(), Refusal> {
        if self.0.len() == MOST_CREDENTIALS {
            let message = format!("The request has more than {MOST_CREDENTIALS} credentials.");
            return Err(Refusal::new(Reason::BadRequest, message));
        }
        self.0.extend((!text.is_empty()).then(|| Credential::new(carrier, text)));
        Ok(())
    }
}

impl<'h> Deref for Credentials<'h> {
    type Target = [Credential<'h>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Whatever may be an API key, in order of rank.
#[inline]
pub(super) fn keys<'h>(headers: &'h HeaderMap, key_header: &'h HeaderName) -> impl Iterator<Item = &'h [u8]> {
    let bearers = std::iter::once_with(|| headers.get_all(AUTHORIZATION)).flatten();
    let keys = headers.get_all(key_header).into_iter().map(HeaderValue::as_bytes);
    keys.chain(bearers.filter_map(|line| after_scheme(line, b"bearer"))).filter(|key| !key.is_empty())
}

/// The names of the cookies that hold credentials.
pub(super) fn cookies(policy: &IdentityPolicy) -> Vec<(String, Carrier)> {
    let sessions = policy.sessions.iter().flat_map(|sessions| &sessions.cookies);
    let lookups = policy.lookup.iter().flat_map(|lookup| &lookup.cookies).enumerate();
    sessions
        .map(|name| (name.clone(), Carrier::SessionCookie))
        .chain(lookups.map(|(index, name)| (name.clone(), Carrier::LookupCookie(index))))
        .collect()
}

#[inline]
fn after_scheme<'h>(line: &'h HeaderValue, scheme: &[u8]) -> Option<&'h [u8]> {
    let (own, rest) = line.as_bytes().split_at_checked(scheme.len())?;
    let is_scheme = own.eq_ignore_ascii_case(scheme) && rest.first().is_none_or(u8::is_ascii_whitespace);
    is_scheme.then(|| rest.trim_ascii())
}
