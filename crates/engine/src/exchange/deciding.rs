//! From an identified request to a verdict.

use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use weir_config::Name;
use weir_store::{Decision, Subject};

use super::{Exchange, Purpose};
use crate::charges::{Charges, Reach, Tariff};
use crate::controls::Directives;
use crate::explain::Explanation;
use crate::idempotency::Attempt;
use crate::meter::Meters;
use crate::subject::Facts;
use crate::ticket::Ticket;
use crate::{
    AdminError, Outcome, Problem, Reply, Request, RequestBody, body_field, cors, idempotency,
    reply, report,
};

/// Stands where a limit's name would, for a request that an operator's ban refused.
static OPERATOR_BAN: LazyLock<Name> = LazyLock::new(|| "ban".into());

/// What the gateway means to do with a request, if its limits agree.
enum Intent {
    Forward,
    ForwardOnce(Box<Attempt>),
    Answer(Box<Reply>),
    ReportUsage,
}

impl Exchange {
    /// The most bytes of the request's body that [`decide`](Self::decide) needs to see, if it needs it.
    pub fn body_wanted(&self, request: &Request<'_>) -> Option<usize> {
        if self.reach() != Reach::Upstream {
            return None;
        }
        let reads_body = self.snapshot.reads_bodies
            && self
                .tariff(&self.snapshot.services.controls.current())
                .policies(Reach::Upstream)
                .any(|(policy, _)| policy.reads_body());
        let settings = self.route().and_then(|route| route.idempotency.as_ref());
        let to_fingerprint =
            settings.and_then(|settings| idempotency::body_wanted(settings, request));
        to_fingerprint.max(reads_body.then_some(body_field::MAX_BODY))
    }

    /// Charges all of the request's limits or none. `Ok` means that it is to be forwarded.
    pub async fn decide(
        &mut self,
        request: &Request<'_>,
        body: RequestBody<'_>,
    ) -> Result<(), Reply> {
        let verdict = self.judge(request, body).await;
        let refused_by =
            verdict.as_ref().err().filter(|reply| reply.outcome == Outcome::Limited).map(|_| {
                self.ticket
                    .as_deref()
                    .and_then(Ticket::last_to_clear)
                    .map_or(&*OPERATOR_BAN, |line| line.policy.name())
            });
        if self.live.is_some() {
            self.snapshot.services.activity.record(
                &self.caller,
                self.address,
                refused_by,
                self.now,
            );
        }
        verdict.map_err(|reply| self.answer(reply))
    }

    /// What [`decide`](Self::decide) would make of the request, with nothing charged or recorded.
    pub(crate) async fn explain(
        mut self,
        request: &Request<'_>,
        body: RequestBody<'_>,
    ) -> Result<Explanation, AdminError> {
        self.live = None;
        // A consumer that is only named shows no key, and a limit may count by that.
        let activity = &self.snapshot.services.activity;
        self.caller.key = self.caller.key.or_else(|| activity.recent_key(self.caller.account()?));
        let (charges, obstacle) = match self.charges(self.reach(), request, body) {
            Ok(charges) => (charges, self.obstacle.as_deref().cloned()),
            Err(problem) => {
                (self.charges(Reach::TopLevel, request, body).unwrap_or_default(), Some(problem))
            }
        };
        let decision = self.snapshot.services.store.peek(&charges.stored).await?;
        let ticket = Ticket::new(charges, decision);
        let refusal = self.operator_ban().or_else(|| ticket.refusal()).or(obstacle);
        Ok(Explanation::new(&self.summary(), self.route(), &ticket, refusal))
    }

    /// How long leaky buckets hold an admitted request.
    pub fn delay(&self) -> Duration {
        self.ticket.as_deref().map(Ticket::delay).unwrap_or_default()
    }

    async fn judge(&mut self, request: &Request<'_>, body: RequestBody<'_>) -> Result<(), Reply> {
        if let Some(ban) = self.operator_ban() {
            return Err(ban.into());
        }
        let mut intent = self.intent(request, body).await;
        let reach = match (&intent, self.reach()) {
            (Intent::Answer(_), Reach::Upstream) => Reach::Gateway,
            (Intent::ForwardOnce(attempt), _) if attempt.is_retry => Reach::Gateway,
            (_, reach) => reach,
        };
        let charges = self.charges(reach, request, body).unwrap_or_else(|problem| {
            intent = Intent::Answer(Box::new(problem.into()));
            self.charges(Reach::TopLevel, request, body).unwrap_or_default()
        });
        let spared = (reach == Reach::Gateway)
            .then(|| Box::new(self.charges(Reach::Upstream, request, body).unwrap_or_default()));

        let decision = match charges.stored.as_slice() {
            [] => Decision { at: self.now, admitted: true, outcomes: Default::default() },
            charges => self.snapshot.services.store.decide(charges).await,
        };
        let ticket = self.ticket.insert(Box::new(Ticket::new(charges, decision)));
        if self.live.is_some() {
            ticket.record(&self.caller.plan.tier);
        }
        if let Some(spared) = spared {
            Box::pin(ticket.show(&*self.snapshot.services.store, spared)).await;
        }
        if let Some(refusal) = ticket.refusal() {
            return Err(refusal.into());
        }
        self.bytes_reported_at = ticket.counts_bytes().then_some(self.now);

        match intent {
            Intent::Answer(reply) => return Err(*reply),
            Intent::ReportUsage => return Err(Box::pin(self.usage()).await),
            Intent::ForwardOnce(attempt) => {
                self.claim = Some(Box::new(Box::pin(attempt.claim()).await?))
            }
            Intent::Forward => {}
        }
        let metered =
            self.route().filter(|route| self.purpose == Purpose::Api && !route.meters.is_empty());
        self.delivery.meters = metered.map(|route| Box::new(Meters::new(route)));
        Ok(())
    }

    async fn intent(&self, request: &Request<'_>, body: RequestBody<'_>) -> Intent {
        let answer = |reply: Reply| Intent::Answer(Box::new(reply));
        if let Some(obstacle) = &self.obstacle {
            return answer(Problem::clone(obstacle).into());
        }
        let route = match (self.purpose, self.route()) {
            (Purpose::Usage, _) => return Intent::ReportUsage,
            (Purpose::Preflight, None) => return answer(cors::answer_preflight(request)),
            (Purpose::Api, Some(route)) if route.idempotency.is_some() => route,
            _ => return Intent::Forward,
        };
        match Box::pin(self.snapshot.services.idempotency.attempt(route, self.facts(request, body)))
            .await
        {
            Ok(Some(attempt)) => Intent::ForwardOnce(Box::new(attempt)),
            Ok(None) => Intent::Forward,
            Err(reply) => answer(reply),
        }
    }

    async fn usage(&self) -> Reply {
        let subject =
            Subject { id: self.caller.id(self.address), account: self.caller.account().cloned() };
        match report::read(&self.snapshot, &self.caller, subject, |policy| {
            policy.config.is_advertised()
        })
        .await
        {
            Ok(report) => Reply::new(StatusCode::OK, Outcome::Answered)
                .with_body("application/json", reply::json(&report)),
            Err(_) => Problem::store_unavailable().into(),
        }
    }

    fn operator_ban(&self) -> Option<Problem> {
        let until = self.snapshot.services.controls.current().banned_until(
            &self.caller,
            self.address,
            self.now,
        )?;
        let problem = Problem::new(
            StatusCode::TOO_MANY_REQUESTS,
            Outcome::Limited,
            "banned",
            "This caller is banned for now.",
        );
        Some(Problem {
            violated: vec![OPERATOR_BAN.clone()],
            ..problem.retry_after(until.since(self.now))
        })
    }

    fn reach(&self) -> Reach {
        if self.obstacle.is_none() && self.purpose == Purpose::Api {
            Reach::Upstream
        } else {
            Reach::TopLevel
        }
    }

    fn charges(
        &self,
        reach: Reach,
        request: &Request<'_>,
        body: RequestBody<'_>,
    ) -> Result<Charges, Problem> {
        let directives = self.snapshot.services.controls.current();
        self.tariff(&directives).charges(reach, self.facts(request, body))
    }

    fn tariff<'a>(&'a self, directives: &'a Directives) -> Tariff<'a> {
        Tariff {
            snapshot: &self.snapshot,
            directives,
            matches: &self.matches,
            caller: &self.caller,
            now: self.now,
        }
    }

    fn facts<'a>(&'a self, request: &'a Request<'a>, body: RequestBody<'a>) -> Facts<'a> {
        Facts {
            request,
            body,
            caller: &self.caller,
            address: self.address,
            route: self.route().zip(self.matches.first()),
        }
    }
}
