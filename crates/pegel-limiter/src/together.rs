//! One decision for a request that has several descriptions.

use hashbrown::HashMap;
use pegel_core::{Decision, Request};

use crate::store::Mode;
use crate::{Admission, Limiter};

/// The outcome of [`Limiter::admit_together`].
#[derive(Debug)]
#[must_use = "the decision says whether the request may go on"]
pub struct JointAdmission<'l> {
    /// The one decision, with a check for each counter.
    pub admission: Admission<'l>,
    /// For each description, the places of its checks in the decision.
    pub checks_of: Vec<Vec<usize>>,
}

impl Limiter {
    /// Admits one request by the limits of all its descriptions, or not at all. It never waits.
    ///
    /// A counter that several descriptions meet is charged once, with the highest of their costs. A description
    /// that costs 0 is not charged, but needs something left.
    pub async fn admit_together(&self, descriptions: &[Request<'_>]) -> JointAdmission<'_> {
        let (decision, checks_of) = self.prepare_together(descriptions);
        let nothing = Request::default();
        let request = descriptions.first().unwrap_or(&nothing);
        if descriptions.iter().any(|own| own.cost == Some(0)) {
            let mut trial = decision.clone();
            for &place in descriptions
                .iter()
                .zip(&checks_of)
                .filter(|(own, _)| own.cost == Some(0))
                .flat_map(|(_, places)| places)
            {
                trial.checks[place].terms.cost = trial.checks[place].terms.cost.max(1);
            }
            let admission = self.run(trial, request, Mode::PRECHECK).await;
            if !admission.decision.is_admitted() {
                return JointAdmission { admission, checks_of };
            }
        }
        JointAdmission { admission: self.run(decision, request, Mode::ADMIT).await, checks_of }
    }

    fn prepare_together(&self, descriptions: &[Request<'_>]) -> (Decision<'_>, Vec<Vec<usize>>) {
        let mut joint = Decision::default();
        let mut places = HashMap::new();
        let checks_of = descriptions.iter().map(|request| {
            let own = self.prepare(self.policy().limits_for(request), request);
            joint.now = own.now;
            let own_places = own.checks.into_iter().map(|check| {
                let place =
                    *places.entry((check.limit.index, check.terms.subject)).or_insert(joint.checks.len());
                match joint.checks.get_mut(place) {
                    None => joint.checks.push(check),
                    Some(earlier) if earlier.terms.cost < check.terms.cost => *earlier = check,
                    Some(_) => {}
                }
                place
            });
            own_places.collect()
        });
        let checks_of = checks_of.collect();
        (joint, checks_of)
    }
}
