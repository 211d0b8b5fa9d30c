//! Finds a request's route, however its path is spelled.
//!
//! Weir forwards paths untouched and cannot know how the upstream will read one. So it tries every
//! reading that servers are known to make, and a request answers to all the routes they lead to.

mod host;
mod reading;
mod tree;

#[cfg(test)]
mod tests;

use foldhash::HashMap;
use http::{Method, StatusCode};
use smallvec::SmallVec;
use weir_config::{Route, Segment};

use self::reading::Spelling;
use self::tree::Tree;
use crate::{Outcome, Problem, Request};

#[derive(Default)]
pub(crate) struct Router {
    /// By name, or by `.suffix` for a wildcard.
    by_host: HashMap<String, Tree>,
    any_host: Tree,
}

/// The route that handles the request comes first. Any others only add their limits.
pub(crate) type Matches = SmallVec<Match, 1>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Match {
    /// An index into the configuration's routes.
    pub route: usize,
    /// The values of the route's parameters in their order, still percent-encoded.
    pub params: Vec<String>,
    /// How many bytes of the path the route's pattern covers.
    pub matched: usize,
    /// 0 for the most specific host that has routes.
    host_rank: usize,
}

impl Router {
    pub fn new(routes: &[Route]) -> Self {
        let mut router = Self::default();
        for (index, route) in routes.iter().enumerate() {
            if route.hosts.is_empty() {
                router.any_host.insert(index, routes);
            }
            for host in &route.hosts {
                router
                    .by_host
                    .entry(host.trim_matches(['*', '[', ']']).to_owned())
                    .or_default()
                    .insert(index, routes);
            }
        }
        router
    }

    pub fn find(
        &self,
        routes: &[Route],
        request: &Request<'_>,
        method: &Method,
    ) -> Result<Matches, Problem> {
        let spelling = Spelling::of(request)?;
        let trees = self.trees(request)?;
        let mut matches = Matches::new();
        let mut some_reading_has_no_route = false;
        for reading in spelling.readings() {
            let mut found = false;
            // Each tree yields its routes from the most specific, and stops at one spelled exactly.
            trees.iter().enumerate().any(|(host_rank, tree)| {
                tree.search(routes, &reading, method, &mut |route| {
                    found = true;
                    let candidate = Match::new(route, &routes[route], &reading, host_rank);
                    if !matches.contains(&candidate) {
                        matches.push(candidate);
                    }
                })
            });
            some_reading_has_no_route |= !found;
        }

        if matches.len() > 1 {
            matches.sort_by_cached_key(|found| {
                (found.host_rank, tree::generality(&routes[found.route]))
            });
        }
        let Some((chosen, others)) = matches.split_first() else {
            let detail = "No route matches this request.";
            return Err(Problem::new(StatusCode::NOT_FOUND, Outcome::NotFound, "no_route", detail));
        };
        let route = &routes[chosen.route];
        // Dot segments could otherwise climb out of what the routes expose of this upstream.
        let leads_elsewhere = |found: &Match| {
            routes[found.route].strip_prefix || routes[found.route].upstream != route.upstream
        };
        let may_climb_out = spelling.has_dot_segments
            && (some_reading_has_no_route || matches.iter().any(leads_elsewhere));
        if may_climb_out || !others.iter().all(|other| can_stand_in(route, &routes[other.route])) {
            return Err(reading::ambiguous());
        }
        Ok(matches)
    }

    /// The trees that may hold the request's route, the most specific host first.
    fn trees(&self, request: &Request<'_>) -> Result<SmallVec<&Tree, 3>, Problem> {
        let mut trees = SmallVec::new();
        if !self.by_host.is_empty()
            && let Some(host) = host::of(request)?
        {
            let suffixes = host.match_indices('.').map(|(dot, _)| &host[dot..]);
            trees.extend(
                [&*host].into_iter().chain(suffixes).filter_map(|name| self.by_host.get(name)),
            );
        }
        trees.push(&self.any_host);
        Ok(trees)
    }
}

impl Match {
    fn new(index: usize, route: &Route, reading: &reading::Reading<'_>, host_rank: usize) -> Self {
        let pairs = || route.path.segments.iter().zip(&reading.segments);
        let params = pairs().filter(|(pattern, _)| matches!(pattern, Segment::Param(_)));
        Self {
            route: index,
            params: params.map(|(_, segment)| segment.text.to_owned()).collect(),
            matched: pairs().next_back().map_or(0, |(_, segment)| segment.end),
            host_rank,
        }
    }

    pub fn param(&self, route: &Route, name: &str) -> Option<&str> {
        let names = route.path.segments.iter().filter_map(|segment| match segment {
            Segment::Param(name) => Some(name),
            Segment::Literal(_) => None,
        });
        names.zip(&self.params).find(|(param, _)| *param == name).map(|(_, value)| value.as_str())
    }
}

/// Whether handling a request by `route`, with `other`'s limits added, loses nothing of `other`.
fn can_stand_in(route: &Route, other: &Route) -> bool {
    route.authenticate == other.authenticate
        && route.exempt == other.exempt
        && other.meters.iter().all(|meter| route.meters.contains(meter))
        && (other.idempotency.is_none() || other.idempotency == route.idempotency)
}
