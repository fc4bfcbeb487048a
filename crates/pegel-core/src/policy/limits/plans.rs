//! `[plans.NAME]`: other amounts for some callers.

use indexmap::IndexMap;

use super::form::{Amount, PlainOr, PlanSection};
use crate::limit::{Allowance, Limit};
use crate::policy::Context;

/// Gives each limit its amount on every plan. `declared` also names the limits that did not compile.
pub(in crate::policy) fn apply_plans(
    plans: &IndexMap<String, PlanSection>,
    declared: &[String],
    limits: &mut [Limit],
    context: &mut Context<'_>,
) {
    for (index, (plan, amounts)) in plans.iter().enumerate() {
        for (name, written) in amounts {
            let path = ["plans", plan, name];
            if let Some(limit) = limits.iter_mut().find(|limit| limit.name == *name) {
                limit.by_plan.resize(plans.len(), None);
                limit.by_plan[index] = Some(allowance(limit, written, &path, context));
            } else if !declared.contains(name) {
                let problem = context.problem(&path, format!("there is no limit `{name}`"));
                problem.blame_key().suggest(name, declared.iter().map(String::as_str));
            }
        }
    }
}

fn allowance(
    limit: &Limit,
    written: &PlainOr<Amount, IndexMap<String, Amount>>,
    path: &[&str],
    context: &mut Context<'_>,
) -> Allowance {
    let amount_field = limit.unit.field();
    let fields: Vec<(&str, &Amount)> = match written {
        PlainOr::Plain(amount) => vec![(amount_field, amount)],
        PlainOr::Table(table) => table.iter().map(|(field, amount)| (field.as_str(), amount)).collect(),
    };
    let mut allowance = limit.allowance;
    for (field, amount) in fields {
        let path = [path, &[field]].concat();
        match &mut allowance.burst {
            _ if field == amount_field => {
                allowance.amount = super::amount(&limit.unit, amount, &path, context)
            }
            Some(burst) if field == "burst" => *burst = super::burst(amount, &path, context),
            burst => {
                let known = [amount_field].into_iter().chain(burst.map(|_| "burst"));
                let problem = context.problem(&path, format!("the limit `{}` has no `{field}`", limit.name));
                problem.blame_key().suggest(field, known);
            }
        }
    }
    allowance
}
