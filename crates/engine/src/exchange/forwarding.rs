//! From a verdict to the end of the upstream's response.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use weir_config::Upstream;

use super::Exchange;
use crate::ticket::Delivery;
use crate::{Outcome, Problem, Reply, Request};

/// How often a stream's bytes are charged while it lasts.
const BYTES_REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// Why an admitted request got no response from the upstream.
#[derive(Clone, Debug)]
pub enum Failure {
    /// No connection could be made, or it broke before the response began.
    Unreachable,
    TimedOut,
    /// The transport has its own reason, such as a body that is too large.
    Refused(Problem),
}

impl Exchange {
    /// Whether [`wait_turn`](Self::wait_turn) may take time, so that the client is worth watching.
    pub fn may_wait(&self) -> bool {
        self.compiled_route().is_some_and(|route| route.queue.is_some()) || !self.delay().is_zero()
    }

    /// Waits out leaky buckets and the upstream's queue. A retry calls this again, and queues again.
    pub async fn wait_turn(&mut self) -> Result<(), Reply> {
        if self.may_wait() { Box::pin(self.wait()).await } else { Ok(()) }
    }

    async fn wait(&mut self) -> Result<(), Reply> {
        let is_retry = self.turn.take().is_some() || self.delivery.sent;
        if !is_retry && !self.delay().is_zero() {
            tokio::time::sleep(self.delay()).await;
        }
        if let Some(queue) = self.compiled_route().and_then(|route| route.queue.as_ref()) {
            match queue.enter(self.caller.id(self.address), self.caller.plan.tier.weight).await {
                Ok(turn) => self.turn = Some(turn),
                Err(shed) => return Err(self.fail(Failure::Refused(shed)).await),
            }
        }
        Ok(())
    }

    /// The upstream of a request that [`decide`](Self::decide) admitted.
    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.compiled_route().expect("an admitted request has a route").upstream
    }

    /// The path and query to send: the caller's own bytes, less any `strip_prefix`.
    pub fn upstream_target<'r>(&self, request: &Request<'r>) -> Cow<'r, str> {
        let stripped =
            self.route().zip(self.matches.first()).filter(|(route, _)| route.strip_prefix);
        let target = request.origin_form();
        match target.get(stripped.map_or(0, |(_, found)| found.matched)..).unwrap_or(target) {
            rest if rest.starts_with('/') || target == "*" => rest.into(),
            rest => format!("/{rest}").into(),
        }
    }

    /// Adds the identity headers. Call it once, after the hop-by-hop headers are gone.
    pub fn edit_request(&self, request: &Request<'_>, headers: &mut HeaderMap) {
        if let Some(credentials) = self.snapshot.directory.header_to_strip(&self.caller) {
            headers.remove(credentials);
        }
        if let Some(live) = &self.live {
            live.origin.write(request, &self.caller, headers);
        }
        if let Some(meters) = &self.delivery.meters {
            meters.edit_request(headers);
        }
        if let Some(claim) = &self.claim {
            claim.edit_request(headers);
        }
    }

    /// Whether the upstream call must run to its end even if the client leaves or the gateway drains.
    pub fn outlives_client(&self) -> bool {
        self.claim.is_some()
    }

    /// Whether the request counts towards the `concurrency` of its upstream's queue.
    pub fn holds_upstream_slot(&self) -> bool {
        self.turn.is_some() && self.upstream().queue.is_some_and(|it| it.concurrency.is_some())
    }

    /// Call this just before the first byte is written: from here on the request may have run.
    pub fn sending(&mut self) {
        self.delivery.sent = true;
        if let Some(claim) = &mut self.claim {
            claim.sending();
        }
    }

    /// Counts request body bytes that went to the upstream.
    pub fn request_chunk(&mut self, length: usize) {
        self.delivery.request_bytes += length as u64;
        self.report_bytes();
    }

    /// Notes the final response's head, and adds the limit headers. Call it after the hop-by-hop
    /// headers are gone, and not for interim responses other than 101.
    pub fn edit_response(&mut self, status: StatusCode, headers: &mut HeaderMap) {
        self.outcome = Outcome::Admitted;
        self.delivery.status = Some(status);
        if let Some(turn) = &mut self.turn {
            turn.answered(status, headers);
        }
        if let Some(meters) = &mut self.delivery.meters {
            meters.response_head(headers);
        }
        if let Some(claim) = &mut self.claim {
            claim.response_head(status, headers);
        }
        self.add_response_headers(headers);
    }

    pub fn response_chunk(&mut self, chunk: &[u8]) {
        if let Some(meters) = &mut self.delivery.meters {
            meters.response_chunk(chunk);
        }
        if let Some(claim) = &mut self.claim {
            claim.response_chunk(chunk);
        }
        self.delivery.response_bytes += chunk.len() as u64;
        self.report_bytes();
    }

    /// Stands in for all the steps of forwarding, where a log says how they went.
    pub fn assume_response(&mut self, status: StatusCode, request_bytes: u64, response_bytes: u64) {
        self.outcome = Outcome::Admitted;
        self.delivery = Delivery {
            sent: true,
            status: Some(status),
            request_bytes,
            response_bytes,
            ..Delivery::default()
        };
    }

    /// The upstream's response is complete. Call this before its last bytes go to the client, so
    /// that the client's next request finds slots free and the response stored.
    pub async fn finish(&mut self) {
        if let Some(meters) = &mut self.delivery.meters {
            meters.response_end();
        }
        self.settle();
        if let Some(claim) = self.claim.take() {
            Box::pin(claim.complete()).await;
        }
    }

    /// Ends an admitted request that got no response, and gives the answer for it.
    pub async fn fail(&mut self, failure: Failure) -> Reply {
        if let Some(turn) = &mut self.turn
            && !matches!(failure, Failure::Refused(_))
        {
            turn.failed();
        }
        let upstream =
            |status, code, detail| Problem::new(status, Outcome::UpstreamFailed, code, detail);
        let reply = self.refuse(match failure {
            Failure::Unreachable => upstream(
                StatusCode::BAD_GATEWAY,
                "upstream_unreachable",
                "The API cannot be reached.",
            ),
            Failure::TimedOut => upstream(
                StatusCode::GATEWAY_TIMEOUT,
                "upstream_timeout",
                "The API did not answer in time.",
            ),
            Failure::Refused(problem) => problem,
        });
        if let Some(claim) = self.claim.take() {
            Box::pin(claim.abandon()).await;
        }
        reply
    }

    fn report_bytes(&mut self) {
        if let (Some(reported_at), Some(ticket)) = (&mut self.bytes_reported_at, &mut self.ticket) {
            let services = &self.snapshot.services;
            let now = services.clock.now();
            if now.since(*reported_at) >= BYTES_REPORT_INTERVAL {
                ticket.report_bytes(&*services.store, &self.delivery);
                *reported_at = now;
            }
        }
    }
}
