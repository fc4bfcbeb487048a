//! Headers do not say which routes a quota covers, so that is learned from where it is reported.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::Method;

/// Deeper path segments are not told apart.
const MAX_SEGMENTS: usize = 8;

/// A path and all below it, for one method or for all. A request's own route is the narrowest scope.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    method: Option<Method>,
    segment_hashes: Vec<u64>,
}

impl Scope {
    pub fn of(method: &Method, path: &str) -> Self {
        let hash = |segment: &str| {
            let mut hasher = DefaultHasher::new();
            segment.hash(&mut hasher);
            hasher.finish()
        };
        Self {
            method: Some(method.clone()),
            segment_hashes: path.split('/').take(MAX_SEGMENTS).map(hash).collect(),
        }
    }

    pub fn covers(&self, route: &Self) -> bool {
        (self.method.is_none() || self.method == route.method)
            && route.segment_hashes.starts_with(&self.segment_hashes)
    }

    /// Grows just enough to cover `route`.
    pub fn widen(&mut self, route: &Self) {
        self.method.take_if(|method| Some(&*method) != route.method.as_ref());
        let shared =
            self.segment_hashes.iter().zip(&route.segment_hashes).take_while(|(a, b)| a == b).count();
        self.segment_hashes.truncate(shared);
    }
}
