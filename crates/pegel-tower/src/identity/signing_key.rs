//! A key that verifies tokens, tied to the algorithms that it may be used with.

use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation};
use serde_json::Value;

use super::IdentityError;

pub(super) struct SigningKey {
    id: Option<String>,
    key: DecodingKey,
    /// Checks the signature alone. Claims are checked against Pegel's own clock.
    validation: Validation,
}

impl SigningKey {
    /// `None` if no allowed algorithm suits the key. So a public key is never taken for a shared secret.
    pub(super) fn new(key: DecodingKey, id: Option<String>, allowed: &[Algorithm]) -> Option<Self> {
        let mut validation = Validation::new_for_family(key.family());
        validation.algorithms.retain(|algorithm| allowed.contains(algorithm));
        validation.required_spec_claims.clear();
        validation.validate_exp = false;
        validation.validate_aud = false;
        (!validation.algorithms.is_empty()).then_some(Self { id, key, validation })
    }

    pub(super) fn from_secret(secret: &str, allowed: &[Algorithm]) -> Result<Self, IdentityError> {
        let key = DecodingKey::from_secret(secret.as_bytes()).ok();
        key.and_then(|key| Self::new(key, None, allowed)).ok_or(IdentityError::UnusableKey("it is empty"))
    }

    pub(super) fn from_pem(pem: &[u8], allowed: &[Algorithm]) -> Result<Self, IdentityError> {
        let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let key = readers.iter().find_map(|read| read(pem).ok());
        let key =
            key.ok_or(IdentityError::UnusableKey("it is no RSA, EC or Ed25519 public key in PEM form"))?;
        Self::new(key, None, allowed).ok_or(IdentityError::UnusableKey("it does not suit `algorithm`"))
    }

    /// Whether a token with this header may have been signed with this key.
    pub(super) fn fits(&self, header: &Header) -> bool {
        let has_other_id = self.id.as_ref().zip(header.kid.as_ref()).is_some_and(|(own, named)| own != named);
        !has_other_id && self.validation.algorithms.contains(&header.alg)
    }

    /// The claims of a token, if one of `keys` signed it.
    pub(super) fn open(keys: &[Self], header: &Header, token: &[u8]) -> Option<Value> {
        let mut fitting = keys.iter().filter(|key| key.fits(header));
        fitting
            .find_map(|key| jsonwebtoken::decode(token, &key.key, &key.validation).ok())
            .map(|data| data.claims)
    }
}
