//! The limiter on each of its stores.

#![cfg(feature = "sqlite")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod contract;
mod models;
#[cfg(feature = "redis")]
mod redis;
mod rig;
mod simulation;
mod sqlite;

/// Runs the whole contract suite on the store that `$place` makes.
macro_rules! contract_suite {
    ($(#[$attribute:meta])* $store:ident, $place:expr) => {
        mod $store {
            contract_suite!(@each [$(#[$attribute])*] $place;
                limits_charge_all_or_nothing the_longest_wait_is_reported never_outranks_later
                usage_survives_changes_of_the_policy a_clock_that_steps_back_refills_nothing
                refusals_count_only_where_asked shadow_limits_never_refuse refunds_stay_in_their_period
                places_last_as_long_as_their_tickets slots_idle_and_can_be_freed a_budget_is_a_ceiling
                holds_settle_in_their_own_period tokens_carry_debt detached_tickets_expire_and_settle_late
                spend_is_never_orphaned_silently locks_double_and_spare_known_sources a_full_table_forgives_nothing
                parallel_requests_admit_exactly_the_limit records_compare_and_set keys_and_overrides_take_effect
                the_ledger_pages_by_time_and_caller);
        }
    };
    (@each $attributes:tt $place:expr; $($test:ident)*) => {
        $(contract_suite!(@one $attributes $place; $test);)*
    };
    (@one [$(#[$attribute:meta])*] $place:expr; $test:ident) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $test() {
            crate::contract::$test($place).await;
        }
    };
}

contract_suite!(on_memory, crate::rig::Place::memory());
contract_suite!(on_sqlite, crate::rig::Place::file());
#[cfg(feature = "redis")]
contract_suite!(
    #[ignore = "needs redis-server; run scripts/test"]
    on_redis,
    crate::redis::single()
);
#[cfg(feature = "redis")]
contract_suite!(
    #[ignore = "needs redis-server; run scripts/test"]
    on_cluster,
    crate::redis::cluster()
);
