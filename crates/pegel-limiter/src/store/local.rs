//! The embedded store: counters in memory, with SQLite behind them.

use std::path::Path;
use std::sync::Arc;

use pegel_core::counter::Ending;
use pegel_core::limit::{Limit, Rule};
use pegel_core::{Decision, Policy, Secret, Subject, Timestamp};

use super::memory::Counters;
use super::sqlite::Archive;
use super::{Call, Completion, Edit, LedgerChange, Mode, Verdict};
use crate::directory::Directory;
use crate::meters::{Binding, Meters};
use crate::{Clock, Error};

pub(super) struct Local {
    counters: Arc<Counters>,
    meters: tokio::sync::Mutex<Meters>,
    archive: Option<Archive>,
}

impl Local {
    /// Without a path, records and the ledger are kept in memory too.
    pub(super) fn open(
        path: Option<&Path>,
        clock: &Clock,
        directory: &Arc<Directory>,
    ) -> Result<(Self, Secret), Error> {
        let counters = Arc::new(Counters::default());
        let (archive, meters, secret) = Archive::open(path, &counters, directory, clock)?;
        Ok((Self { counters, meters: meters.into(), archive }, secret))
    }

    pub(super) fn ephemeral(policy: Policy) -> Result<(Self, Arc<Binding>), Error> {
        let (meters, binding) = Meters::default().bind(policy, |_| false)?;
        Ok((Self { counters: Arc::default(), meters: meters.into(), archive: None }, Arc::new(binding)))
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(super) fn archive(&self) -> Result<&Archive, Error> {
        self.archive.as_ref().ok_or(Error::Ephemeral)
    }

    pub(super) async fn bind(&self, policy: Policy, now: Timestamp) -> Result<Arc<Binding>, Error> {
        let mut meters = self.meters.lock().await;
        let (next, binding) = meters.bind(policy, |meter| self.counters.has_usage(meter, now))?;
        let binding = Arc::new(binding);
        if let Some(archive) = &self.archive {
            archive.bind((next != *meters).then_some(&next), &binding).await?;
        }
        *meters = next;
        Ok(binding)
    }

    #[inline]
    pub(super) fn decide(&self, call: &Call<'_>, decision: &mut Decision<'_>) -> Verdict {
        if let (Some(archive), Some(_)) = (&self.archive, call.entry) {
            return self.decide_with_ledger(archive, call, decision);
        }
        self.counters.decide(call, &mut decision.checks, decision.now, |_| {});
        Verdict::Decided
    }

    /// Counters and the ledger entry reach the archive under the counters' locks, so that what a crash leaves of
    /// the two agrees.
    fn decide_with_ledger(&self, archive: &Archive, call: &Call<'_>, decision: &mut Decision<'_>) -> Verdict {
        let mut enforced =
            decision.checks.iter().filter(|check| !check.limit.is_shadow && check.terms.cost > 0);
        let takes_money = enforced.any(|check| matches!(check.limit.rule, Rule::Spend(_)));
        if takes_money && let Some(fault) = archive.fault() {
            self.counters.decide(
                &Call { mode: Mode::PRECHECK, ..*call },
                &mut decision.checks,
                decision.now,
                |_| {},
            );
            return Verdict::Failed(fault);
        }
        let mut commit = None;
        self.counters.decide(call, &mut decision.checks, decision.now, |money| {
            commit = archive.append(money, call.entry.cloned().map(LedgerChange::Write), takes_money);
        });
        commit.map_or(Verdict::Decided, Verdict::Committing)
    }

    pub(super) fn finish(&self, binding: &Binding, completion: Completion, now: Timestamp) {
        let Completion { lease, endings, ledger } = completion;
        // A crash may charge a hold in place of a smaller settlement, but should not lose a larger one.
        let exceeds_hold = endings
            .iter()
            .any(|(charge, ending)| matches!(ending, Ending::Settle(used) if *used > charge.terms.cost));
        self.counters.finish(binding, lease, &endings, now, |money| {
            if let Some(archive) = self.archive.as_ref().filter(|_| !money.is_empty() || ledger.is_some()) {
                archive.append(money, ledger, exceeds_hold && !money.is_empty());
            }
        });
    }

    pub(super) async fn edit(
        &self,
        binding: &Binding,
        limit: &Limit,
        subject: Subject,
        edit: Edit,
    ) -> Result<(), Error> {
        self.counters.edit(binding.meter(limit), &limit.rule, subject, edit, |money| {
            self.archive.iter().for_each(|archive| _ = archive.append(money, None, false));
        });
        self.flush().await
    }

    pub(super) async fn flush(&self) -> Result<(), Error> {
        match &self.archive {
            Some(archive) => archive.flush().await,
            None => Ok(()),
        }
    }

    pub(super) fn fault(&self) -> Option<Error> {
        self.archive.as_ref()?.fault()
    }
}
