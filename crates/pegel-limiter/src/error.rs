//! What can go wrong with a store. A refusal is no error.

use std::path::PathBuf;

use pegel_core::{Reason, Refusal};

/// A store cannot be opened or used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The build lacks the cargo feature for this store.
    #[error("this store needs the cargo feature `{0}`")]
    MissingFeature(&'static str),
    /// The limiter keeps counters only.
    #[error("this limiter has no store for keys, overrides, records or a ledger")]
    Ephemeral,
    /// Another process owns the file.
    #[error("{} is in use by another process; one process owns the file, and several nodes share Redis", .0.display())]
    InUse(PathBuf),
    /// The file is no store, or not whole.
    #[error("{} is damaged or no Pegel store ({cause}); restore a backup, or move it away to start with no usage", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What was found.
        cause: String,
    },
    /// A later release wrote the store.
    #[error(
        "the store has format {found}, and this release of Pegel reads formats up to {known}; upgrade Pegel"
    )]
    NewerFormat {
        /// The store's format version.
        found: u32,
        /// The latest that this release knows.
        known: u32,
    },
    /// The policy would forget money that was spent in the current period.
    #[error(
        "the store has spend of this period under the limit `{name}` ({unit}), which this policy would forget; give \
         its successor `renamed_from = \"{name}\"` with the same currency and `per`, or add `dropped = [\"{name}\"]` \
         at the top of the policy"
    )]
    OrphanedSpend {
        /// The limit's name.
        name: String,
        /// Its currency and what it counted per.
        unit: String,
    },
    /// The policy would forget the earlier part of a budget's period.
    #[error(
        "the store has spend of this period under the limit `{0}`, which a shorter window would forget for good; if \
         that is meant, add `dropped = [\"{0}\"]` at the top of the policy"
    )]
    ShortenedBudget(String),
    /// The store works, but is not set up to keep what it would be given.
    #[error("the store cannot be used: {0}")]
    Unsuitable(String),
    /// A reload cannot move to another store.
    #[error("the store's settings have changed, which needs a restart")]
    StoreChanged,
    /// The store cannot be reached, read or written.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
}

impl Error {
    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

/// What a caller is told when the store fails. The cause is for the log.
impl From<Error> for Refusal {
    fn from(_: Error) -> Self {
        Self::new(Reason::Unavailable, "Usage cannot be recorded at the moment.")
            .with_code("store_unavailable")
    }
}
