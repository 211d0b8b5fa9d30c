//! Carries a desk's operations to Redis, one batch at a time and each exactly once.
//!
//! What arrives during a call shares the next. Batches are numbered, and Redis keeps the latest
//! number with its reply. So a batch can be sent again, and after a failure the lane can find out
//! whether the batch ran, and see to it that it never does if it has not.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval, timeout};
use weir_limits::{Reading, Rule, Timestamp};

use super::batch::{Batch, keys_of};
use super::desk::{Desk, Papers};
use super::keys::SubjectKey;
use super::link::Traffic;
use super::operation::{Answer, Change, Charges, Operation, Question, uncounted};
use super::reply::Reply;
use super::scripts::BATCH;
use super::time::TICK;
use crate::clock::instant;
use crate::{Decision, StoreError, Verdict};

/// How often a stalled lane tries again.
const RETRY: Duration = Duration::from_millis(100);
/// A settlement is given up once this many batches that held it have failed to run.
const MOST_FAILURES: u8 = 8;
/// The most turns of the runtime that a batch gathers for, and the size at which it stops sooner.
const MOST_TURNS: usize = 6;
const CROWD: usize = 64;

pub(super) struct Lane {
    desk: Arc<Desk>,
    index: usize,
    number: u64,
    batch: Batch,
}

impl Lane {
    pub fn new(desk: Arc<Desk>, index: usize) -> Self {
        Self { desk, index, number: 0, batch: Batch::default() }
    }

    pub async fn run(mut self) {
        let mut operations = Vec::new();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.desk.take(&mut operations);
            if operations.is_empty() {
                tokio::select! {
                    biased;
                    () = self.desk.bell.notified() => {}
                    _ = ticks.tick() => {}
                }
            } else {
                self.send(&mut operations).await;
            }
            self.gather().await;
        }
    }

    /// Lets the requests that can run now join the next batch, since a call costs Redis as much as
    /// ten decisions. It waits for no timer, and a quiet node goes on after one turn.
    async fn gather(&self) {
        let waiting = || self.desk.papers.lock().queue.len();
        let mut before = waiting();
        for _ in 0..MOST_TURNS {
            tokio::task::yield_now().await;
            let after = waiting();
            if after == before || after >= CROWD {
                break;
            }
            before = after;
        }
    }

    async fn send(&mut self, operations: &mut Vec<Operation>) {
        self.number += 1;
        let began = instant();
        match self.call(operations).await {
            Ok(reply) => {
                let metrics = &self.desk.link.metrics;
                metrics.latency.observe((instant() - began).as_secs_f64());
                metrics.batch_size.observe(operations.len() as f64);
                self.deliver(operations, reply.as_deref().unwrap_or_default());
            }
            Err(error) => {
                self.stall(operations, error);
                self.recover(operations).await;
            }
        }
    }

    /// Returns the reply, or `None` if no operation ran.
    async fn call(&mut self, operations: &[Operation]) -> Result<Option<Vec<u8>>, StoreError> {
        let link = &self.desk.link;
        let command = self.batch.call(link, self.index, self.number, operations);
        let (time, reply): (u64, Vec<u8>) =
            link.call(self.index, Traffic::Decisions, &BATCH, &command).await?;
        link.clock.observe(Timestamp::from_micros(time));
        Ok(Reply::is_from_a_run_of(self.number, &reply).then_some(reply))
    }

    fn deliver(&self, operations: &mut Vec<Operation>, reply: &[u8]) {
        let mut reply = Reply::new(reply);
        for operation in operations.drain(..) {
            let Operation::Ask { question, charges, turn, answer: to } = operation else {
                continue;
            };
            let answer =
                self.read(&mut self.desk.papers.lock(), &mut reply, question, charges, turn);
            match to {
                // An answer that nobody takes gives its charges back as it is dropped.
                Some(to) => drop(to.send(answer)),
                None if question == Question::Credit => {
                    self.desk.papers.lock().tell(&answer.charges[0], Change::Revoke);
                }
                None => {}
            }
        }
    }

    fn read(
        &self,
        papers: &mut Papers,
        reply: &mut Reply,
        question: Question,
        charges: Charges,
        turn: u64,
    ) -> Box<Answer> {
        let keys = keys_of(&charges);
        let (seen, admitted) = reply.request(keys.len());
        let commit = admitted && question == Question::Decide;
        let decision = Decision { at: reply.time, admitted, outcomes: Default::default() };
        let mut answer = Box::new(Answer {
            desk: self.desk.clone(),
            charges,
            decision,
            uncharged: Default::default(),
        });
        let mut is_in_overage = false;
        for charge in &answer.charges {
            let (mut outcome, mut uncharged) = (uncounted(Verdict::Skipped), Reading::default());
            let place = keys.iter().position(|&key| key == SubjectKey::of(charge));
            if let Some(place) = place.filter(|_| is_in_overage || !charge.limit.is_throttle) {
                let cells = seen[place];
                let (mut sighting, at) =
                    (cells.sighting(charge), reply.time.max(cells.charged_at()));
                (outcome, uncharged) = sighting.outcome(charge, at, commit);
                is_in_overage = charge.exceeds(&uncharged);
                answer.decision.at = answer.decision.at.max(at);
                if !matches!(question, Question::Reset | Question::Credit) {
                    papers.known.hear(charge, sighting, &outcome, at, turn);
                }
            }
            if outcome.receipt.is_some() && matches!(charge.limit.rule, Rule::Concurrency(_)) {
                papers.slots.granted(charge);
            }
            answer.decision.outcomes.push(outcome);
            answer.uncharged.push(uncharged);
        }
        answer
    }

    /// Sends all who wait to the fallback.
    fn stall(&self, operations: &mut [Operation], error: StoreError) {
        let mut papers = self.desk.papers.lock();
        papers.stall = Some(error.clone());
        papers.doubts_use = operations.iter().any(Operation::changes_quota);
        papers.queue.retain(|operation| matches!(operation, Operation::Tell { .. }));
        drop(papers);
        self.desk.link.set_stall(self.index, Some(error));
        for operation in operations {
            if let Operation::Ask { answer, .. } = operation {
                *answer = None;
            }
        }
    }

    /// Waits for Redis. Then undoes the batch's decisions if it ran, since the fallback has made
    /// them again, or else queues its settlements anew.
    async fn recover(&mut self, operations: &mut Vec<Operation>) {
        let mut rounds = self.desk.link.rounds.subscribe();
        let reply = loop {
            match self.call(&[]).await {
                Ok(reply) => break reply,
                Err(error) => self.desk.papers.lock().stall = Some(error),
            }
            _ = timeout(RETRY, rounds.changed()).await;
        };
        if let Some(reply) = reply {
            self.deliver(operations, &reply);
        }
        let mut papers = self.desk.papers.lock();
        for operation in operations.drain(..).rev() {
            match operation {
                Operation::Ask { .. } => {}
                Operation::Tell { charge, change: Change::Hold(_), .. } => {
                    _ = papers.hold(&charge, 0)
                }
                Operation::Tell { failures: MOST_FAILURES, .. } => {
                    self.desk.link.metrics.dropped.inc()
                }
                Operation::Tell { charge, change, failures } => {
                    papers.queue.push_front(Operation::Tell {
                        charge,
                        change,
                        failures: failures + 1,
                    });
                }
            }
        }
        (papers.stall, papers.doubts_use, papers.renew_at) = (None, false, Timestamp::EPOCH);
        drop(papers);
        self.desk.link.set_stall(self.index, None);
    }
}
