//! `pegel schema`.

use pegel_core::Policy;

use super::output;

pub(super) fn run() -> anyhow::Result<()> {
    output::json(&Policy::schema())
}
