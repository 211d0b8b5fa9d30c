//! Reads a subject's key, as cells.lua lays it out.

use weir_limits::{
    Bucket, Log, LogEntry, Period, PeriodUse, Quota, QuotaPeriod, Reading, Rule, State, Timestamp,
    Windows,
};

use super::words::Reader;
use crate::{Charge, CounterId, Home, Outcome, Receipt, Verdict};

/// Added to a [`cell_id`].
pub(super) const STRIKES: u64 = 1;
pub(super) const BAN: u64 = 2;
pub(super) const LINE: u64 = 3;

/// In bytes.
const HEAD: usize = 16;
const CELL: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Cells<'a>(pub &'a [u8]);

/// A counter as Redis saw it.
#[derive(Clone)]
pub(super) struct Sighting {
    pub state: State,
    pub banned_until: Timestamp,
    /// When a log's oldest entry expires, after which `state` no longer tells its use.
    pub exact_until: Timestamp,
}

impl<'a> Cells<'a> {
    /// The latest time at which any of them was charged.
    pub fn charged_at(self) -> Timestamp {
        Reader::new(self.0).time()
    }

    /// The words after the cell's id, which are zeros if there is no such cell.
    pub fn find(self, id: u64) -> Reader<'a> {
        let cells = self.0.get(HEAD..).unwrap_or_default().chunks(CELL).map(Reader::new);
        let mut found = cells.filter_map(|mut cell| (cell.amount() == id).then_some(cell));
        found.next().unwrap_or(Reader::new(&[]))
    }

    pub fn sighting(self, Charge { limit, cost, .. }: &Charge) -> Sighting {
        let id = cell_id(limit.counter);
        let mut cell = self.find(id);
        let cell = [(); 4].map(|()| cell.amount());
        let state = state_of(cell, &limit.rule, *cost);
        let exact_until = match &state {
            State::Log(log) if log.used() > 0 => Timestamp::from_micros(cell[2]),
            _ => Timestamp::MAX,
        };
        let banned_until = limit.ban.map_or(Timestamp::EPOCH, |_| self.find(id + BAN).time());
        Sighting { state, banned_until, exact_until }
    }
}

impl Sighting {
    /// Works out what the script did. Also returns the reading before any charge.
    pub fn outcome(&mut self, charge: &Charge, now: Timestamp, commit: bool) -> (Outcome, Reading) {
        let mut counter = self.state.at(&charge.limit.rule, charge.subject.calendar(), now);
        let verdict = match self.banned_until {
            until if until > now => Verdict::BannedUntil(until),
            _ => Verdict::Counted(counter.check(charge.cost)),
        };
        let before = counter.reading();
        if !(commit && verdict.passes()) {
            return (Outcome { verdict, reading: before, receipt: None }, before);
        }
        let receipt =
            Receipt { charged_at: now, mark: counter.charge(charge.cost), home: Home::Own };
        (Outcome { verdict, reading: counter.reading(), receipt: Some(receipt) }, before)
    }
}

/// 50 bits of the counter's id, which leaves room in a double to tell its cells apart.
pub(super) fn cell_id(counter: CounterId) -> u64 {
    counter.0 >> 14 << 3
}

/// The state in a cell. That of a log or of slots is one that a script has checked for `cost`.
///
/// Of a log Redis tells only the sum, the newest entry's time, and when the cost will fit. The log
/// made of those gives the same answers for this cost, and never a kinder one for another.
fn state_of([expires, first, second, third]: [u64; 4], rule: &Rule, cost: u64) -> State {
    let time = Timestamp::from_micros;
    match rule {
        Rule::TokenBucket { .. } | Rule::LeakyBucket { .. } => {
            State::Bucket(Bucket { drained_at: time(first), remainder: second, drain: third })
        }
        Rule::FixedWindow(_) | Rule::SlidingWindow(_) => {
            State::Windows(Windows { ends_at: time(first), current: second, previous: third })
        }
        Rule::Concurrency(_) => State::Slots(third),
        Rule::Quota(Quota { period: QuotaPeriod::Calendar(_), .. }) => {
            let period =
                Period { start: time((2 * first).saturating_sub(expires)), end: time(first) };
            State::Period(Box::new(PeriodUse { period, used: second, credit: third }))
        }
        Rule::SlidingLog(_) | Rule::Quota(_) => {
            let level = rule.capacity().saturating_sub(cost.max(1));
            let excess = if third > 0 { first.saturating_sub(level) } else { 0 };
            let entries = [(third, excess), (expires, first - excess)]
                .map(|(expires_at, amount)| LogEntry { expires_at: time(expires_at), amount });
            State::Log(Box::new(Log::from_iter(entries)))
        }
    }
}
