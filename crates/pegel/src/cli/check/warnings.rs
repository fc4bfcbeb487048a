//! What is valid in a policy, and yet hardly what its author meant.

use pegel_core::limit::{Allowance, Condition, Limit, Pattern, Rule, UNLIMITED, Weight};
use pegel_core::pricing::RoutePrice;
use pegel_core::{Attribute, Auth, Identity, Policy, Request, Route, Secret, Target, Window};

/// A path segment and a method that no route names.
const UNNAMED: &str = "~any~";

pub(super) fn of(policy: &Policy) -> Vec<String> {
    let of_limits = policy.limits.iter().filter_map(|limit| {
        let name = &limit.name;
        (never_matches(limit, policy).map(|why| format!("`{name}` never applies: {why}")))
            .or_else(|| never_binds(limit, policy).map(|why| format!("`{name}` never refuses: {why}")))
            .or_else(|| too_dear(limit))
    });
    of_limits.chain(uncovered(policy)).collect()
}

/// Whether the gateway can meet such a caller.
fn is_possible(auth: Auth, policy: &Policy) -> bool {
    let identity = &policy.identity;
    auth != Auth::Session
        || identity.sessions.is_some()
        || identity.lookup.is_some()
        || !identity.proxy_headers.is_empty()
}

fn never_matches(limit: &Limit, policy: &Policy) -> Option<String> {
    if !limit.routes.is_empty() && covers(&policy.exempt, &limit.routes) {
        return Some("all its routes are exempt".into());
    }
    let implies = |when: &Condition, unless: &Condition| {
        when.attribute == unless.attribute
            && (unless.values.contains(&Pattern::Any)
                || when.values.iter().all(|value| unless.values.contains(value)))
    };
    if !limit.unless.is_empty()
        && limit.unless.iter().all(|unless| limit.when.iter().any(|when| implies(when, unless)))
    {
        return Some("`unless` spares every request that `when` selects".into());
    }
    let admits = |auth: &Auth| {
        limit.when.iter().all(|when| match (&when.attribute, auth) {
            (Attribute::Auth, _) => {
                when.values.iter().any(|value| *value == Pattern::Any || value.to_string() == auth.name())
            }
            (Attribute::Key, _) => *auth == Auth::ApiKey,
            (attribute, Auth::Anonymous) => !policy.identity.verified.contains(attribute),
            _ => true,
        })
    };
    match Auth::ALL.into_iter().filter(admits).collect::<Vec<_>>()[..] {
        [] => Some("no caller meets all of its `when`".into()),
        [only] if !is_possible(only, policy) => {
            Some("it is for sessions, and `[identity]` has no way to verify one".into())
        }
        _ => None,
    }
}

/// Whether every request to `inner` is one to `outer`. It tries the requests that only wildcards match.
fn covers(outer: &[Route], inner: &[Route]) -> bool {
    inner.iter().all(|route| {
        let segment = |part| if str::starts_with(part, '{') { UNNAMED } else { part };
        let stem =
            route.path().split('/').filter(|part| *part != "*").map(segment).collect::<Vec<_>>().join("/");
        let below = route.path().ends_with("/*").then(|| stem.clone() + &format!("/{UNNAMED}").repeat(32));
        let mut paths = [if stem.is_empty() { "/".into() } else { stem }].into_iter().chain(below);
        paths.all(|path| {
            let target = Target::new(route.method().unwrap_or(UNNAMED), &path);
            outer.iter().any(|own| own.plainly_matches(&target))
        })
    })
}

fn plans(policy: &Policy) -> impl Iterator<Item = Option<usize>> {
    [None].into_iter().chain((0..policy.plans.len()).map(Some))
}

fn never_binds(limit: &Limit, policy: &Policy) -> Option<String> {
    if plans(policy).all(|plan| limit.allowance_on(plan).amount == UNLIMITED) {
        return Some("it is unlimited on every plan".into());
    }
    let is_outdone = |limit: &Limit, by: &Limit| {
        counts_all_of(by, limit)
            && plans(policy).all(|plan| {
                let own = limit.allowance_on(plan).amount.min(limit.allowance_on(plan).capacity());
                own == UNLIMITED
                    || most_within(limit, by, by.allowance_on(plan)).is_some_and(|most| most <= own)
            })
    };
    // Of two that are alike, the later one is the spare.
    let stricter = policy.limits.iter().find(|other| {
        other.index != limit.index
            && is_outdone(limit, other)
            && (other.index < limit.index || !is_outdone(other, limit))
    })?;
    Some(format!("`{}` lets no more than its amount through", stricter.name))
}

/// Whether `wide` counts and can refuse all that `narrow` counts, in the same counter.
fn counts_all_of(wide: &Limit, narrow: &Limit) -> bool {
    let counts_plainly =
        |limit: &Limit| limit.cost.entries().is_empty() && limit.refund.is_empty() && !limit.counts_refused;
    wide.unit == narrow.unit
        && wide.per == narrow.per
        && !wide.is_shadow
        && counts_plainly(wide)
        && counts_plainly(narrow)
        && wide.when.iter().all(|condition| narrow.when.contains(condition))
        && (wide.unless.is_empty() || wide.unless == narrow.unless)
        && (wide.routes.is_empty() || (!narrow.routes.is_empty() && covers(&wide.routes, &narrow.routes)))
}

/// The most that `other` admits in one window of `limit`, where that has a bound.
fn most_within(limit: &Limit, other: &Limit, allowance: Allowance) -> Option<u64> {
    let amount = Some(allowance.amount).filter(|amount| *amount != UNLIMITED)?;
    let (window, other_window) = match (&limit.rule, &other.rule) {
        (Rule::Concurrent | Rule::Size, _) => return Some(amount),
        // These can overshoot their amounts, or count more than requests.
        (Rule::Tokens(_) | Rule::Attempts(_) | Rule::Slots { .. }, _) => return None,
        (rule, other) => (rule.window()?, other.window()?),
    };
    let ((_, longest), (shortest, _)) = (seconds(window), seconds(other_window));
    let turns = longest.div_ceil(shortest);
    let is_fixed = |limit: &Limit| matches!(limit.rule, Rule::Fixed(_) | Rule::Spend(_));
    let is_aligned = match (window, other_window) {
        (Window::Every(_), Window::Every(_)) => longest % shortest == 0 || shortest % longest == 0,
        // Every zone's offset is a multiple of a quarter of an hour.
        (_, Window::Every(_)) => 900 % shortest == 0,
        (Window::Every(_), _) => 900 % longest == 0,
        (window, _) => window == Window::Day,
    };
    match other.rule {
        Rule::Bucket(_) => amount.checked_mul(longest)?.div_ceil(shortest).checked_add(allowance.capacity()),
        Rule::Sliding(_) => amount.checked_mul(turns),
        _ if is_fixed(limit) && window == other_window => Some(amount),
        _ => amount.checked_mul(turns + u64::from(!(is_fixed(limit) && is_aligned))),
    }
}

/// The shortest and the longest that a window can be. Daylight saving moves a day's end by an hour.
fn seconds(window: Window) -> (u64, u64) {
    let days = |fewest: u64, most: u64| (fewest * 86_400 - 3_600, most * 86_400 + 3_600);
    match window {
        Window::Every(span) => ((span.micros() / 1_000_000).max(1), span.seconds_up().max(1)),
        Window::Day => days(1, 1),
        Window::Week => days(7, 7),
        Window::Month => days(28, 31),
    }
}

fn too_dear(limit: &Limit) -> Option<String> {
    let most = limit
        .by_plan
        .iter()
        .flatten()
        .chain([&limit.allowance])
        .map(|allowance| allowance.capacity())
        .max()?;
    let (route, _) = limit
        .cost
        .entries()
        .iter()
        .find(|(_, weight)| matches!(weight, Weight::Fixed(cost) if *cost > most))?;
    Some(format!("`{}` refuses every request to {route}, which costs more than its whole amount", limit.name))
}

/// The kinds of caller who can send without end to a route that no limit names.
fn uncovered(policy: &Policy) -> impl Iterator<Item = String> {
    let path = format!("/{UNNAMED}");
    let is_covered = move |identity: &Identity| {
        let mut request = Request::new("GET", &path).by(identity).from_address([203, 0, 113, 7].into());
        request.spend = policy.pricing.route(&request.target, false).map_or_default(RoutePrice::hold);
        let checks = policy.checks(policy.limits_for(&request), &request, &Secret([0; 2]), |_, _| None);
        checks
            .iter()
            .any(|check| !check.limit.is_shadow && check.terms.cost > 0 && check.terms.amount != UNLIMITED)
    };
    let kinds = [
        (Auth::ApiKey, "callers with an API key", Identity::default().with("key", UNNAMED)),
        (Auth::Session, "signed-in users", Identity::default().with("user", UNNAMED)),
        (Auth::Anonymous, "callers without a credential", Identity::ANONYMOUS),
    ];
    let is_served =
        move |auth| is_possible(auth, policy) && !(auth == Auth::Anonymous && policy.identity.required);
    kinds.into_iter().filter(move |(auth, ..)| is_served(*auth)).filter_map(move |(auth, who, identity)| {
        let is_open =
            |plan: &&String| auth != Auth::Anonymous && !is_covered(&identity.clone().with("plan", plan));
        let open: Vec<&str> = policy.plans.iter().filter(is_open).map(String::as_str).collect();
        let which = match (is_covered(&identity), open.len()) {
            (true, 0) => return None,
            (true, _) => format!(" on the plan `{}`", open.join("` or `")),
            (false, 0) if auth != Auth::Anonymous && !policy.plans.is_empty() => " and no plan".into(),
            (false, _) => String::new(),
        };
        Some(format!("no limit covers all routes for {who}{which}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOOR: &str = "limits.floor = { concurrent = 9 }\n";

    fn warnings(policy: &str) -> Vec<String> {
        of(&policy.parse().unwrap())
    }

    #[test]
    fn limits_that_never_apply_or_refuse_are_named() {
        let minute = "limits.a = { requests = 10, window = '1m' }\n";
        for (policy, part) in [
            (
                "exempt = '/a/*'\nlimits.b = { concurrent = 1, routes = ['GET /a/{id}/*'] }",
                "routes are exempt",
            ),
            ("limits.b = { concurrent = 1, when.user = 'u', unless.user = '*' }", "spares every request"),
            ("limits.b = { concurrent = 1, when = { auth = 'anonymous', user = '*' } }", "no caller meets"),
            ("limits.b = { concurrent = 1, when.auth = 'session' }", "no way to verify"),
            ("limits.b = { requests = 'unlimited', window = '1m' }", "unlimited on every plan"),
            (
                "limits.b = { requests = 5, window = '1m', cost = { '/x' = 6 } }",
                "refuses every request to /x",
            ),
            ("limits.b = { concurrent = 9 }", "`floor` lets no more"),
            (&format!("{minute}limits.b = {{ requests = 600, window = '1h' }}"), "`a` lets no more"),
            (
                &format!("{minute}limits.b = {{ requests = 10, window = '1s', routes = '/x' }}"),
                "`a` lets no more",
            ),
        ] {
            let warnings = warnings(&format!("{FLOOR}{policy}"));
            assert!(
                matches!(&warnings[..], [one] if one.starts_with("`b`") && one.contains(part)),
                "{policy}: {warnings:?}"
            );
        }
    }

    #[test]
    fn limits_that_can_refuse_are_not() {
        for other in [
            "limits.b = { requests = 599, window = '1h' }",
            "limits.b = { requests = 600, window = '1h', sliding = true }",
            "limits.b = { requests = 600, window = '1h', per = 'global' }",
            "limits.b = { requests = 600, window = '1h' }\nplans.pro.a = 11",
            "exempt = 'GET /a/*'\nlimits.b = { concurrent = 1, routes = '/a/*' }",
            "exempt = ['/a', '/a/{id}']\nlimits.b = { concurrent = 1, routes = '/a/*' }",
        ] {
            assert_eq!(
                warnings(&format!("limits.a = {{ requests = 10, window = '1m' }}\n{other}")),
                [""; 0],
                "{other}"
            );
        }
    }

    #[test]
    fn callers_without_a_limit_are_named() {
        let policy = "limits.a = { concurrent = 1, when.auth = 'api_key' }\nplans.gold.a = 'unlimited'";
        let expected = [
            "no limit covers all routes for callers with an API key on the plan `gold`",
            "no limit covers all routes for callers without a credential",
        ];
        assert_eq!(warnings(policy), expected);
        assert_eq!(warnings(&format!("identity.required = true\n{policy}")), expected[..1]);
        for free in ["tokens = 9", "requests = 9, cost = { '/*' = 0 }"] {
            assert_eq!(warnings(&format!("limits.a = {{ {free}, window = '1m' }}")).len(), 2, "{free}");
        }
    }
}
