//! Rules out most of many routes in one walk along the path.

use hashbrown::HashMap;

use super::{Route, Segment, Target};

/// Up to this many routes, trying each is faster.
const FEW_ROUTES: usize = 8;

/// Tells which entries of a list, each with its routes, are worth trying for a request.
#[derive(Debug)]
pub(crate) struct Sieve {
    root: Node,
    /// By entry: it has no routes, and so applies everywhere.
    is_everywhere: Vec<bool>,
}

#[derive(Debug, Default)]
struct Node {
    /// The entries with a route whose segments end here.
    entries: Vec<usize>,
    literals: HashMap<Box<str>, Node>,
    any: Option<Box<Node>>,
}

impl Sieve {
    /// `None` where it would save nothing.
    pub(crate) fn new<'r>(entries: impl Iterator<Item = &'r [Route]>) -> Option<Self> {
        let (mut sieve, mut count) = (Self { root: Node::default(), is_everywhere: Vec::new() }, 0);
        for (entry, routes) in entries.enumerate() {
            sieve.is_everywhere.push(routes.is_empty());
            routes.iter().for_each(|route| sieve.root.add(route, entry));
            count += routes.len();
        }
        (count > FEW_ROUTES).then_some(sieve)
    }

    /// By entry: `false` only if none of its routes [may match](Route::may_match).
    pub(crate) fn passes(&self, target: &Target<'_>) -> Vec<bool> {
        let mut passes = self.is_everywhere.clone();
        let is_unreadable = target.may_be_routed_as(|reading| {
            self.root.mark(reading.trim_prefix('/'), &mut passes);
            false
        });
        if is_unreadable {
            passes.fill(true);
        }
        passes
    }
}

impl Node {
    /// Longer routes are entered by their start, which bounds the depth of every walk.
    const DEEPEST: usize = 16;

    fn add(&mut self, route: &Route, entry: usize) {
        let end = route.segments.iter().take(Self::DEEPEST).fold(self, |node, segment| match segment {
            Segment::Literal { folded, .. } => node.literals.entry(folded.clone()).or_default(),
            Segment::Any => node.any.get_or_insert_default(),
        });
        end.entries.push(entry);
    }

    fn mark(&self, rest: &str, passes: &mut [bool]) {
        self.entries.iter().for_each(|&entry| passes[entry] = true);
        let (segment, rest) = rest.split_once('/').unwrap_or((rest, ""));
        for next in self.literals.get(segment).into_iter().chain(self.any.as_deref()) {
            next.mark(rest, passes);
        }
    }
}
