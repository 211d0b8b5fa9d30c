//! Works out what a request owes to which limits.

use std::sync::Arc;

use smallvec::SmallVec;
use weir_config::{OnStoreFailure, Per, Route, Unit};
use weir_limits::{MAX_AMOUNT, Rule, Timestamp};
use weir_store::{Charge, OnFailure, Subject};

use crate::Problem;
use crate::caller::Caller;
use crate::controls::Directives;
use crate::policy::Policy;
use crate::routing::Match;
use crate::snapshot::Snapshot;
use crate::subject::Facts;

/// Charges in the store's form, each beside the policy that it comes from.
#[derive(Default)]
pub(crate) struct Charges {
    pub stored: SmallVec<Charge, 4>,
    pub policies: SmallVec<Arc<Policy>, 4>,
}

/// How far a request is going to get, which decides the limits that it meets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// It has no route or no valid credentials, or is a preflight or a usage request.
    TopLevel,
    /// It is in order, but the gateway will answer it, as with an idempotent replay.
    Gateway,
    Upstream,
}

/// The limits that a caller meets on some routes, and the prices of the request under them.
pub(crate) struct Tariff<'a> {
    pub snapshot: &'a Snapshot,
    pub directives: &'a Directives,
    pub matches: &'a [Match],
    pub caller: &'a Caller,
    pub now: Timestamp,
}

impl<'a> Tariff<'a> {
    /// The limits that a caller meets on every route.
    pub fn unrouted(
        snapshot: &'a Snapshot,
        directives: &'a Directives,
        caller: &'a Caller,
    ) -> Self {
        Self { snapshot, directives, matches: &[], caller, now: snapshot.services.clock.now() }
    }

    /// Each limit that applies, with the match whose parameters it reads.
    pub fn policies(
        &self,
        reach: Reach,
    ) -> impl Iterator<Item = (&'a Arc<Policy>, Option<&'a Match>)> + use<'a> {
        let Self { snapshot, caller, matches, .. } = *self;
        let route = self.route();
        let (plan, routed) = match reach {
            Reach::TopLevel => (&[][..], &[][..]),
            Reach::Gateway | Reach::Upstream => (&caller.plan.policies[..], matches),
        };
        let general = snapshot.top_level.iter().chain(plan);
        let general = general
            .filter(move |policy| route.is_none_or(|route| !route.exempt.contains(policy.name())));
        let of_route = |found: &'a Match| {
            snapshot.routes[found.route].policies.iter().map(move |own| (own, Some(found)))
        };
        general
            .map(|policy| (policy, matches.first()))
            .chain(routed.iter().flat_map(of_route))
            .filter(move |(policy, _)| {
                policy.applies_to(&caller.plan.tier)
                    && (reach == Reach::Upstream || !policy.is_for_upstream_work())
            })
    }

    pub fn charges(&self, reach: Reach, facts: Facts<'_>) -> Result<Charges, Problem> {
        let mut charges = Charges::default();
        for (policy, found) in self.policies(reach) {
            let Some(cost) = self.cost(policy, &facts) else {
                continue;
            };
            let route = found.map(|found| (&self.snapshot.config.routes[found.route], found));
            let subjects = match (Facts { route, ..facts }).subjects(&policy.config.per) {
                Ok(subjects) => subjects,
                // A shadow limit must not be felt, and a request that is refused anyway needs no more.
                Err(_) if policy.config.shadow || reach == Reach::TopLevel => {
                    facts.subjects(&[Per::Ip])?
                }
                Err(problem) => return Err(problem),
            };
            for subject in subjects {
                if charges.contains(policy, &subject) {
                    continue;
                }
                let throttled = policy.throttle.as_ref().and_then(|throttle| {
                    Some((throttle, subject.clone(), self.cost(throttle, &facts)?))
                });
                charges.push(policy, self.charge(policy, subject, cost));
                if let Some((throttle, subject, cost)) = throttled {
                    charges.push(throttle, self.charge(throttle, subject, cost));
                }
            }
        }
        Ok(charges)
    }

    /// A charge under `policy`, with any allowance that an operator has set for the subject.
    pub fn charge(&self, policy: &Policy, subject: Subject, cost: u64) -> Charge {
        let on_route = self.route().map(|route| route.on_store_failure);
        let on_failure = match policy.config.on_store_failure.or(on_route).unwrap_or_default() {
            OnStoreFailure::Local => OnFailure::Local,
            OnStoreFailure::Open => OnFailure::Open,
            OnStoreFailure::Closed => OnFailure::Closed,
        };
        Charge {
            limit: self.directives.limit_for(policy, &subject, self.now),
            subject,
            cost,
            on_failure,
            has_priority: self.caller.account().is_some_and(|account| account.configured),
        }
    }

    /// What is reserved up front. `None` if the limit has nothing to count on this route.
    fn cost(&self, policy: &Policy, facts: &Facts<'_>) -> Option<u64> {
        let routes = self.matches.iter().map(|found| &self.snapshot.config.routes[found.route]);
        match &policy.config.unit {
            Unit::Requests if matches!(policy.config.rule, Rule::Concurrency(_)) => Some(1),
            // What is free needs no room, but a ban or a limit of 0 still refuses it.
            Unit::Requests => {
                Some(routes.map(|route| route.cost).max().unwrap_or(1)).filter(|cost| {
                    *cost > 0 || policy.config.ban.is_some() || policy.config.rule.capacity() == 0
                })
            }
            // Nothing would refuse an absurd length here. It would fill the counter to its end, and
            // its refund would take the real use with it.
            Unit::Bytes if policy.config.rule.capacity() > MAX_AMOUNT => Some(0),
            Unit::Bytes => Some(facts.request.content_length().unwrap_or(0).min(MAX_AMOUNT)),
            Unit::Meter(name) => self
                .route()?
                .meters
                .iter()
                .find(|meter| meter.name == *name)
                .map(|meter| meter.reserve),
        }
    }

    fn route(&self) -> Option<&'a Route> {
        self.matches.first().map(|found| &self.snapshot.config.routes[found.route])
    }
}

impl Charges {
    pub fn push(&mut self, policy: &Arc<Policy>, charge: Charge) {
        self.stored.push(charge);
        self.policies.push(policy.clone());
    }

    fn contains(&self, policy: &Policy, subject: &Subject) -> bool {
        self.stored.iter().any(|charge| {
            charge.limit.counter == policy.stored.counter && charge.subject.id == subject.id
        })
    }
}
