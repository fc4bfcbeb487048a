//! Every operation of the admin API.

use http::Method;

use super::{Operation, audit, budgets, counters, export, keys, overrides, overview, usage};

pub(super) fn all() -> Vec<Operation> {
    let (get, post) = (|path| (Method::GET, path), |path| (Method::POST, path));
    let delete = |path| (Method::DELETE, path);
    vec![
        Operation::list("/v1/keys", "List keys, by id", keys::list),
        Operation::new(post("/v1/keys"), "Create a key; its secret is shown this once", keys::create)
            .creating(),
        Operation::new(get("/v1/keys/{id}"), "Show a key", keys::show),
        Operation::new((Method::PATCH, "/v1/keys/{id}"), "Change a key", keys::update),
        Operation::new(delete("/v1/keys/{id}"), "Revoke a key for good", keys::revoke),
        Operation::new(post("/v1/keys/{id}/rotate"), "Give a key a new secret", keys::rotate),
        Operation::new(get("/v1/usage"), "Where a caller stands on every limit", usage::show),
        Operation::download::<_, export::Export>(
            "/v1/export",
            "The ledger by day, caller and model",
            export::run,
        ),
        Operation::list("/v1/budgets", "List this period's budgets, fullest first", budgets::list),
        Operation::list("/v1/overrides", "List overrides", overrides::list),
        Operation::new(post("/v1/overrides"), "Set a caller's own amount on a limit", overrides::set)
            .creating(),
        Operation::new(delete("/v1/overrides/{id}"), "Remove an override", overrides::remove),
        Operation::new(post("/v1/resets"), "Forgive a caller's usage", counters::reset),
        Operation::list("/v1/slots", "List the agent slots that are taken", counters::slots),
        Operation::new(delete("/v1/slots/{id}"), "Free a slot", counters::free_slot),
        Operation::list("/v1/lockouts", "List the lockouts in force", counters::lockouts),
        Operation::new(delete("/v1/lockouts/{id}"), "Lift a lockout", counters::lift_lockout),
        Operation::list("/v1/audit", "List the changes made through this API, newest first", audit::list),
        Operation::new(
            get("/v1/overview"),
            "This node's traffic, and the state of its store",
            overview::show,
        ),
        Operation::list("/v1/refusals", "List this node's recent refusals, newest first", overview::refusals),
    ]
}
