//! One request's way through the gateway.

mod deciding;
mod forwarding;

#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::time::Instant;
use weir_config::{Name, Route};
use weir_limits::Timestamp;
use weir_store::clock;

pub use self::forwarding::Failure;
use crate::caller::{Caller, Rejection};
use crate::forwarded::{Origin, X_FORWARDED_FOR, X_REQUEST_ID};
use crate::idempotency::Claim;
use crate::queue::Turn;
use crate::routing::Matches;
use crate::snapshot::{CompiledRoute, Snapshot};
use crate::ticket::{Delivery, Ticket};
use crate::{Outcome, Problem, Reply, Request, Who, address, cors, limit_headers};

/// A request that has been matched and identified. The transport takes it from there:
///
/// 1. [`body_wanted`](Self::body_wanted), then [`decide`](Self::decide);
/// 2. [`wait_turn`](Self::wait_turn);
/// 3. [`edit_request`](Self::edit_request), [`sending`](Self::sending) and
///    [`request_chunk`](Self::request_chunk);
/// 4. [`edit_response`](Self::edit_response), [`response_chunk`](Self::response_chunk) and
///    [`finish`](Self::finish); or [`fail`](Self::fail).
///
/// Dropping it at any point settles what was reserved and records the metrics.
pub struct Exchange {
    snapshot: Arc<Snapshot>,
    /// `None` for a request that is only explained or replayed.
    live: Option<Live>,
    now: Timestamp,
    address: IpAddr,
    allowed_origin: Option<HeaderValue>,
    purpose: Purpose,
    matches: Matches,
    caller: Caller,
    /// Why the request cannot be served. The top-level limits are asked before it is told.
    obstacle: Option<Box<Problem>>,
    ticket: Option<Box<Ticket>>,
    claim: Option<Box<Claim>>,
    turn: Option<Turn>,
    /// When byte limits were last told how much has been transferred, if there are any.
    bytes_reported_at: Option<Timestamp>,
    delivery: Delivery,
    outcome: Outcome,
}

/// What a request needs in order to be forwarded, and to be counted in the metrics.
struct Live {
    started: Instant,
    origin: Origin,
}

/// What happened to a request, for logs and reports.
#[derive(Clone, Debug)]
pub struct Summary<'a> {
    pub time: Timestamp,
    pub client: IpAddr,
    pub request_id: &'a str,
    pub route: Option<&'a str>,
    pub consumer: Option<&'a str>,
    pub tier: Option<&'a str>,
    pub outcome: Outcome,
    pub status: Option<StatusCode>,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub duration: Duration,
    pub violated: Vec<Name>,
    /// The shadow limits that would have refused it.
    pub shadow_violated: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Api,
    Preflight,
    /// A caller reads its own use at `usage_path`.
    Usage,
}

impl Exchange {
    pub(crate) fn matched(snapshot: Arc<Snapshot>, request: &Request<'_>, is_live: bool) -> Self {
        let config = &snapshot.config;
        let peer = request.peer.to_canonical();
        let peer_is_trusted = address::is_trusted(peer, &config.trusted_proxies);
        if is_live && !peer_is_trusted {
            point_out_untrusted_proxy(&snapshot, request);
        }
        let preflight = cors::preflight_method(request);
        let method = preflight.as_ref().unwrap_or(request.method);
        let is_usage = config.usage_path.as_ref().is_some_and(|path| path == request.path())
            && matches!(*method, Method::GET | Method::HEAD);
        let purpose = match &preflight {
            Some(_) => Purpose::Preflight,
            None if is_usage => Purpose::Usage,
            None => Purpose::Api,
        };
        let needs_route = match purpose {
            Purpose::Api => true,
            Purpose::Preflight => config.cors.is_none(),
            Purpose::Usage => false,
        };
        let (matches, obstacle) =
            match needs_route.then(|| snapshot.router.find(&config.routes, request, method)) {
                Some(Ok(matches)) => (matches, None),
                Some(Err(problem)) => (Matches::new(), Some(Box::new(problem))),
                None => (Matches::new(), None),
            };
        Self {
            live: is_live.then(|| Live {
                started: clock::instant(),
                origin: Origin::of(request, peer, peer_is_trusted),
            }),
            now: snapshot.services.clock.now(),
            address: if peer_is_trusted {
                address::client(peer, request.headers, &config.trusted_proxies)
            } else {
                peer
            },
            allowed_origin: config
                .cors
                .as_ref()
                .and_then(|cors| cors::allowed_origin(cors, request.headers)),
            purpose,
            matches,
            caller: snapshot.directory.nobody(),
            obstacle,
            ticket: None,
            claim: None,
            turn: None,
            bytes_reported_at: None,
            delivery: Delivery::default(),
            outcome: Outcome::Abandoned,
            snapshot,
        }
    }

    pub(crate) async fn identify(&mut self, request: &Request<'_>) {
        if self.checks_credentials() {
            let identified =
                self.snapshot.directory.identify(request.headers, self.address, self.now).await;
            self.accept(identified);
        }
    }

    pub(crate) fn assume(&mut self, who: Who<'_>) {
        if self.checks_credentials() {
            self.accept(self.snapshot.directory.named(who));
        }
    }

    /// Where no credentials are checked, this makes the caller anonymous.
    fn checks_credentials(&mut self) -> bool {
        let is_open = self.purpose == Purpose::Preflight
            || self.route().is_some_and(|route| !route.authenticate);
        if is_open {
            self.caller = self.snapshot.directory.anonymous();
        }
        !is_open && self.obstacle.is_none()
    }

    fn accept(&mut self, identified: Result<Caller, Rejection>) {
        match identified {
            Ok(caller) => self.caller = caller,
            Err(rejection) => self.obstacle = Some(Box::new(rejection.into())),
        }
    }

    /// The configuration that the request began with.
    pub fn config(&self) -> &weir_config::Config {
        &self.snapshot.config
    }

    pub fn route(&self) -> Option<&Route> {
        self.matches.first().map(|found| &self.snapshot.config.routes[found.route])
    }

    /// A preflight is forwarded without credentials, so its response's body must not be passed on:
    /// an upstream that ignores the method would put there what only a consumer may see.
    pub fn is_preflight(&self) -> bool {
        self.purpose == Purpose::Preflight
    }

    /// Ends the request with an answer of the transport's own, such as for a body that is too large.
    pub fn refuse(&mut self, problem: Problem) -> Reply {
        self.answer(problem.into())
    }

    pub fn summary(&self) -> Summary<'_> {
        let over =
            |shadow| self.ticket.as_ref().map(|ticket| ticket.over(shadow)).unwrap_or_default();
        let live = self.live.as_ref();
        Summary {
            time: self.now,
            client: self.address,
            request_id: live.map(|live| live.origin.request_id()).unwrap_or_default(),
            route: self.route().map(|route| &*route.name),
            consumer: self.caller.account().map(|account| &*account.name),
            tier: Some(&*self.caller.plan.tier.name).filter(|name| !name.is_empty()),
            outcome: self.outcome,
            status: self.delivery.status,
            request_bytes: self.delivery.request_bytes,
            response_bytes: self.delivery.response_bytes,
            duration: live.map(|live| live.started.elapsed()).unwrap_or_default(),
            violated: over(false),
            shadow_violated: over(true),
        }
    }

    fn compiled_route(&self) -> Option<&CompiledRoute> {
        self.matches.first().map(|found| &self.snapshot.routes[found.route])
    }

    /// Settles the request and dresses the gateway's own answer to it.
    fn answer(&mut self, mut reply: Reply) -> Reply {
        self.outcome = reply.outcome;
        self.delivery.status = Some(reply.status);
        self.delivery.shed = !self.delivery.sent
            && reply.outcome != Outcome::Replayed
            && matches!(reply.status.as_u16(), 429 | 503);
        self.settle();
        self.add_response_headers(&mut reply.headers);
        reply
    }

    fn add_response_headers(&self, headers: &mut HeaderMap) {
        let config = &self.snapshot.config;
        if let Some(ticket) = &self.ticket {
            limit_headers::write(ticket, config.pinned_limit.as_ref(), headers);
        }
        if let Some(cors) = &config.cors {
            cors::write(cors, self.allowed_origin.as_ref(), headers);
        }
        if let Some(live) = &self.live {
            headers.entry(X_REQUEST_ID).or_insert_with(|| live.origin.request_id_value());
        }
    }

    fn settle(&mut self) {
        self.turn = None;
        if let Some(ticket) = &mut self.ticket {
            ticket.settle(&self.snapshot.services, &mut self.delivery);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.settle();
        let Some(live) = &self.live else { return };
        let metrics = self.compiled_route().map_or(&self.snapshot.unrouted, |route| &route.metrics);
        metrics.record(&self.caller.plan.tier, self.outcome, live.started.elapsed().as_secs_f64());
    }
}

fn point_out_untrusted_proxy(snapshot: &Snapshot, request: &Request<'_>) {
    let warned = &snapshot.services.warned_of_untrusted_proxy;
    if !warned.load(Ordering::Relaxed)
        && request.headers.contains_key(X_FORWARDED_FOR)
        && !warned.swap(true, Ordering::Relaxed)
    {
        tracing::warn!(
            peer = %request.peer.to_canonical(),
            "ignoring X-Forwarded-For from a peer that is not in trusted_proxies; \
             if it is your load balancer, list it there, or all its callers are counted as one"
        );
    }
}
