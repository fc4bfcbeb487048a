//! Routes, and the paths that are matched against them.

use pegel_core::model::Endpoint;
use pegel_core::{Policy, Request, Route, Target};
use percent_encoding::percent_decode_str;

use crate::mutation::{self, pick};
use crate::values::parsed;

const ROUTES: [&str; 7] =
    ["/contact", "POST /orders/{id}", "/docs/*", "GET /orders/{id}/items/", "/Stra%C3%9Fe/*", "/", "/*"];
const PATHS: [&str; 9] = [
    "/contact",
    "/orders/7/items/",
    "/docs/a/../../contact;v=1",
    "/docs/%2e%2e/orders/7?next=/a",
    "//Orders\\7",
    "/docs//..%2fcontact",
    "/Stra%C3%9Fe/1",
    "/v1/chat/completions",
    "/v1beta/models/small:generateContent",
];

/// How some kinds of backend split a path: as it is, decoded first, and like a servlet container.
fn backends(path: &str) -> [Vec<String>; 3] {
    let path = path.split(['?', '#']).next().unwrap();
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let resolved = |path: &str| {
        let mut kept = Vec::new();
        for segment in path.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(kept.pop()),
                _ => kept.push(segment.to_owned()),
            }
        }
        kept
    };
    let without_parameters: Vec<_> = path.split('/').map(|part| part.split(';').next().unwrap()).collect();
    [
        path.split('/').filter(|segment| !segment.is_empty()).map(decoded).collect(),
        resolved(&decoded(path)),
        resolved(&decoded(&without_parameters.join("/"))),
    ]
}

#[test]
fn a_limit_sees_what_any_backend_sees_and_an_exemption_only_what_all_do() {
    mutation::text(&PATHS, |path, _| {
        let (target, views) = (Target::new("POST", path), backends(path));
        _ = Endpoint::of(&target);
        let mut is_matched = false;
        for segments in views.iter().filter(|_| path.starts_with('/')) {
            let is_literal = |segment: &String| segment.bytes().all(|byte| byte.is_ascii_alphanumeric());
            if segments.iter().all(is_literal) {
                let route: Route = format!("/{}", segments.join("/")).parse().unwrap();
                assert!(route.may_match(&target), "{route}");
                assert!(
                    !route.plainly_matches(&target) || views.iter().all(|view| view == segments),
                    "{route}"
                );
                is_matched = true;
            }
        }
        let docs: Route = "/docs/*".parse().unwrap();
        if docs.surely_matches(&target) && path.starts_with('/') {
            assert!(views.iter().all(|view| view[0].to_lowercase() == "docs"), "{views:?}");
        }
        is_matched
    });
}

#[test]
fn a_route_matches_its_own_path_and_the_ways_of_matching_nest() {
    mutation::text(&ROUTES, |text, random| {
        let Some(route) = parsed::<Route>(text) else { return false };
        let method = route.method().unwrap_or("GET");
        let filled = route.path().split('/').map(|part| if part.starts_with('{') { "7" } else { part });
        let own = filled.collect::<Vec<_>>().join("/");
        assert!(route.may_match(&Target::new(method, &own)));
        for path in [own.as_str(), pick(&PATHS, random)] {
            let target = Target::new(method, path);
            assert!(
                route.may_match(&target)
                    || !(route.surely_matches(&target) || route.plainly_matches(&target))
            );
        }
        true
    });
}

#[test]
fn among_many_limits_those_apply_whose_routes_match() {
    let routes = ROUTES.into_iter().chain(["/{any}/7/*", "/docs/a", "/v1/chat/{what}"]);
    let limit = |(number, route)| format!("limits.l{number} = {{ concurrent = 1, routes = ['{route}'] }}\n");
    let policy: Policy = routes.enumerate().map(limit).collect::<String>().parse().unwrap();
    mutation::text(&PATHS, |path, random| {
        let request = Request::new(pick(&["GET", "POST"], random), path);
        let matching = policy.limits.iter().filter(|limit| limit.routes[0].may_match(&request.target));
        let names: Vec<_> = policy.limits_for(&request).map(|limit| &limit.name).collect();
        assert_eq!(names, matching.map(|limit| &limit.name).collect::<Vec<_>>());
        names.len() > 1
    });
}
