//! The attributes that a trusted caller states.

use pegel_core::policy::suggestion;
use pegel_core::{Attribute, Policy, Refusal, Request};
use pegel_tower::Gate;
use pegel_tower::identity::Caller;
use smallvec::SmallVec;

/// The path of work that states none. Limits read it as `/`, but an exempt home page does not spare it.
pub(super) const NO_PATH: &str = "";

/// Attributes with their values, sorted by what a credential could carry and what a client chooses.
#[derive(Clone, Default)]
pub(super) struct Stated<'a> {
    verified: SmallVec<(&'a Attribute, &'a str), 2>,
    chosen: Vec<(&'a Attribute, &'a str)>,
}

impl<'a> Stated<'a> {
    /// Takes a value, in place of an earlier one. `None` if the policy has no such attribute.
    #[inline]
    pub(super) fn set(&mut self, policy: &'a Policy, name: &str, value: &'a str) -> Option<&'a Attribute> {
        if let Some(attribute) = policy.identity.verified.iter().find(|own| own.name() == name) {
            self.verified.retain(|(own, _)| *own != attribute);
            self.verified.push((attribute, value));
            return Some(attribute);
        }
        let attribute = choosable(policy).find(|own| own.name() == name)?;
        self.chosen.retain(|(own, _)| *own != attribute);
        self.chosen.push((attribute, value));
        Some(attribute)
    }

    /// The caller, if any verified attribute has a value.
    #[inline]
    pub(super) fn caller(&self, gate: &Gate) -> Option<Caller<'static>> {
        gate.identifier().stated(self.verified.iter().copied())
    }

    /// Gives `request` the others, folded as they would be from a client.
    #[inline]
    pub(super) fn choose(&self, policy: &Policy, request: &mut Request<'_>) -> Result<(), Refusal> {
        for &(attribute, text) in &self.chosen {
            let value = policy.attributes.value_of(attribute, text)?;
            if !value.is_empty() {
                request.attributes.push((attribute.clone(), value));
            }
        }
        Ok(())
    }
}

/// Says why [`Stated::set`] did not take `name`.
pub(super) fn unknown(policy: &Policy, name: &str) -> String {
    let known = policy.identity.verified.iter().chain(choosable(policy)).map(Attribute::name);
    format!("`{name}` is no attribute that can be stated; {}", suggestion(name, known).unwrap_or_default())
}

fn choosable(policy: &Policy) -> impl Iterator<Item = &Attribute> {
    policy.attributes.all().chain([&Attribute::Model])
}
