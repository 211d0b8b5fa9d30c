//! The last that this node heard of each counter: enough to repeat a refusal without asking, and
//! to go on from there in an outage.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;
use weir_limits::{Period, Rule, State, Timestamp};

use super::cells::Sighting;
use super::operation::uncounted;
use crate::{Charge, CounterId, Decision, Fingerprint, Limit, Outcome, Verdict};

/// The longest that a refusal is repeated, and so that another node's reset or refund goes unseen.
const MEMORY: Duration = Duration::from_millis(500);
/// Slots are freed all the time.
const SLOT_MEMORY: Duration = Duration::from_millis(10);
const FIRST_SWEEP: usize = 1024;

pub(super) type CounterKey = (Fingerprint, CounterId);

pub(super) struct Known {
    counters: HashMap<CounterKey, Heard>,
    capacity: usize,
    /// How many more counters are added before the expired ones are swept out.
    until_sweep: usize,
    /// No refusal is remembered beyond this time.
    refuses_until: Timestamp,
}

struct Heard {
    limit: Arc<Limit>,
    cost: u64,
    sighting: Sighting,
    at: Timestamp,
    /// The first and the latest of a run of refusals, which a request that passes does not end.
    refusals: Option<Period>,
    is_refusing: bool,
    /// The turn of this node's latest change to it. Answers to earlier turns do not show that.
    changed_in: u64,
    is_current: bool,
    is_handed_over: bool,
}

impl Known {
    pub fn new(capacity: usize) -> Self {
        let (counters, refuses_until) = (HashMap::default(), Timestamp::EPOCH);
        Self { counters, capacity, until_sweep: FIRST_SWEEP, refuses_until }
    }

    /// Notes the answer to the question that was asked in `turn`.
    pub fn hear(
        &mut self,
        charge: &Charge,
        sighting: Sighting,
        outcome: &Outcome,
        at: Timestamp,
        turn: u64,
    ) {
        if self.until_sweep == 0 {
            self.counters.retain(|_, heard| heard.expires_at() > at);
            self.until_sweep = self.counters.len().max(FIRST_SWEEP);
        }
        let is_full = self.counters.len() >= self.capacity;
        let heard = match self.counters.entry(key_of(charge)) {
            Entry::Occupied(entry) => {
                let heard = entry.into_mut();
                if !Arc::ptr_eq(&heard.limit, &charge.limit) {
                    heard.limit = charge.limit.clone();
                }
                (heard.cost, heard.sighting, heard.at) = (charge.cost, sighting, at);
                heard
            }
            Entry::Vacant(entry) => {
                self.until_sweep -= 1;
                if is_full && !charge.subject.consumer().is_some_and(|account| account.configured) {
                    return;
                }
                entry.insert(Heard::new(charge, sighting, at))
            }
        };
        // What a charge has added to a log does not tell when the next will fit.
        let is_vague = outcome.receipt.is_some() && matches!(heard.sighting.state, State::Log(_));
        heard.is_current = turn > heard.changed_in && !is_vague;
        heard.is_handed_over = false;
        let was_refusing = heard.is_refusing;
        heard.is_refusing = !outcome.verdict.passes() && !charge.limit.shadow;
        if heard.is_refusing {
            let run = heard.refusals.filter(|run| was_refusing || at < run.end + MEMORY * 2);
            heard.refusals = Some(Period { start: run.map_or(at, |run| run.start), end: at });
        }
        self.refuses_until = self.refuses_until.max(heard.refuses_until());
    }

    /// Notes that this node changes the counter in `turn`.
    pub fn outdate(&mut self, charge: &Charge, turn: u64) {
        if let Some(heard) = self.counters.get_mut(&key_of(charge)) {
            (heard.changed_in, heard.is_current, heard.refusals) = (turn, false, None);
        }
    }

    /// The refusal that Redis would give, if it gave one a moment ago.
    pub fn refusal(&self, charges: &[Charge], now: Timestamp) -> Option<Decision> {
        if now >= self.refuses_until {
            return None;
        }
        let heard = self.look_up(charges);
        let is_trusted = |heard: &&Heard| heard.refuses_until() > now;
        let refuser = heard.iter().find_map(|heard| heard.filter(is_trusted))?;
        let decision = peek(charges, &heard, now.max(refuser.at))?;
        // Other counters may look full too, but have not earned the same trust.
        let mut outcomes = heard.iter().zip(&decision.outcomes);
        outcomes
            .any(|(heard, outcome)| !outcome.verdict.passes() && heard.filter(is_trusted).is_some())
            .then_some(decision)
    }

    /// What a peek would tell, if all the counters were heard of a moment ago.
    pub fn recall(&self, charges: &[Charge], at: Timestamp) -> Option<Decision> {
        peek(charges, &self.look_up(charges), at)
    }

    /// The counter's last sighting, unless that has been handed over before.
    pub fn hand_over(&mut self, charge: &Charge) -> Option<Sighting> {
        let heard = self.counters.get_mut(&key_of(charge))?;
        (!std::mem::replace(&mut heard.is_handed_over, true)).then(|| heard.sighting.clone())
    }

    fn look_up(&self, charges: &[Charge]) -> SmallVec<Option<&Heard>, 8> {
        charges.iter().map(|charge| self.counters.get(&key_of(charge))).collect()
    }
}

fn peek(charges: &[Charge], heard: &[Option<&Heard>], at: Timestamp) -> Option<Decision> {
    let mut decision = Decision { at, admitted: true, outcomes: Default::default() };
    let mut is_in_overage = false;
    for (charge, heard) in charges.iter().zip(heard) {
        if charge.limit.is_throttle && !is_in_overage {
            decision.outcomes.push(uncounted(Verdict::Skipped));
            continue;
        }
        let heard = heard.filter(|heard| heard.answers(charge, at))?;
        let (outcome, _) = heard.sighting.clone().outcome(charge, at, false);
        is_in_overage = charge.exceeds(&outcome.reading);
        decision.admitted &= outcome.verdict.passes() || charge.limit.shadow;
        decision.outcomes.push(outcome);
    }
    Some(decision)
}

impl Heard {
    fn new(charge: &Charge, sighting: Sighting, at: Timestamp) -> Self {
        Self {
            limit: charge.limit.clone(),
            cost: charge.cost,
            sighting,
            at,
            refusals: None,
            is_refusing: false,
            changed_in: 0,
            is_current: false,
            is_handed_over: false,
        }
    }

    /// A refusal is trusted for half as long as its run has lasted. So one that rests on a reservation,
    /// which another node may give back at any moment, is soon forgotten, and a flood's is not.
    fn refuses_until(&self) -> Timestamp {
        let most =
            if matches!(self.limit.rule, Rule::Concurrency(_)) { SLOT_MEMORY } else { MEMORY };
        let until = |run: Period| run.end + (run.end.since(run.start) / 2).min(most);
        self.refusals.filter(|_| self.is_refusing).map_or(Timestamp::EPOCH, until)
    }

    fn answers(&self, charge: &Charge, now: Timestamp) -> bool {
        self.is_current
            && now < self.sighting.exact_until.min(self.at + MEMORY)
            && (self.cost, self.limit.rule, self.limit.ban)
                == (charge.cost, charge.limit.rule, charge.limit.ban)
    }

    fn expires_at(&self) -> Timestamp {
        let counts_until = match &self.sighting.state {
            State::Slots(_) => Timestamp::EPOCH,
            state => state.expires_at(&self.limit.rule),
        };
        counts_until.max(self.sighting.banned_until).max(self.at + MEMORY)
    }
}

pub(super) fn key_of(charge: &Charge) -> CounterKey {
    (charge.subject.id, charge.limit.counter)
}
