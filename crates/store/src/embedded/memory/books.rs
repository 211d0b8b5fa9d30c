use smallvec::SmallVec;
use weir_limits::{CalendarUnit, Period, Quota, QuotaPeriod, Rule, State, Timestamp};

use super::table::OpenLine;
use crate::embedded::tally::{Change, Line, signed};
use crate::{Account, GRACE, Receipt};

/// Writes a billed counter's changes into the ledger, while the counter is at hand.
///
/// Today's line stays with the counter, so that the two are saved as one and always agree.
pub struct Books<'a> {
    pub account: &'a Account,
    pub quota: Quota,
    pub now: Timestamp,
    pub open: &'a mut OpenLine,
    /// The lines to file elsewhere, oldest first.
    pub closed: &'a mut ClosedLines,
}

pub type ClosedLines = SmallVec<Box<Line>, 2>;

/// What a refund did to its counter.
pub struct Refunded {
    pub amount: u64,
    pub fall_in_use: u64,
    pub fall_in_overage: u64,
}

impl Books<'_> {
    /// `overage` is the counter's, after the charge.
    pub fn charge(&mut self, state: &State, amount: u64, overage: u64) {
        let overage = self.overage(signed(overage.min(amount)));
        self.today(state, Change { used: signed(amount), overage, restates: true, ..self.blank() });
    }

    pub fn credit(&mut self, state: &State, amount: u64) {
        self.today(state, Change { credits: signed(amount), restates: true, ..self.blank() });
    }

    pub fn forgive(&mut self, state: &State, used: u64, overage: u64) {
        let overage = self.overage(-signed(overage));
        self.today(state, Change { forgiven: signed(used), overage, ..self.blank() });
    }

    pub fn refund(&mut self, state: &State, receipt: &Receipt, refunded: &Refunded) {
        let Receipt { charged_at, mark, .. } = *receipt;
        // What should still have been on the counter, and was not, has been forgiven by a reset.
        let forgiven = if mark > self.now { refunded.amount - refunded.fall_in_use } else { 0 };
        let change = Change {
            used: -signed(refunded.amount),
            forgiven: -signed(forgiven),
            overage: self.overage(-signed(refunded.fall_in_overage)),
            ..self.blank()
        };
        let period = self.period_of(receipt);
        match self.open.as_deref_mut() {
            _ if self.now >= period.end + GRACE => {
                self.today(state, Change { adjustment: change.used, ..self.blank() });
            }
            Some(line) if line.period == period && charged_at >= line.span.start => {
                line.change += change;
            }
            _ => self.closed.push(Box::new(Line::new(self.account, period, charged_at, change))),
        }
    }

    /// `state` has been brought up to now.
    fn today(&mut self, state: &State, change: Change) {
        if let Some(line) = self.open.as_deref_mut().filter(|line| self.now < line.span.end) {
            line.change += change;
            return;
        }
        // Like a calendar quota's period, a month runs to the end that it was given.
        let period = match (state, self.open.as_deref()) {
            (State::Period(usage), _) => usage.period,
            (_, Some(line)) if self.now < line.period.end => line.period,
            (_, line) => {
                let Period { start, end } = self.period_at(self.now);
                Period { start: line.map_or(start, |line| start.max(line.period.end)), end }
            }
        };
        let line = Box::new(Line::new(self.account, period, self.now, change));
        self.closed.extend(self.open.replace(line));
    }

    fn period_of(&self, receipt: &Receipt) -> Period {
        match (self.open.as_deref().map(|line| line.period), self.quota.period) {
            (Some(open), QuotaPeriod::Calendar(_)) if open.end == receipt.mark => open,
            (_, QuotaPeriod::Calendar(_)) => {
                Period { end: receipt.mark, ..self.period_at(receipt.charged_at) }
            }
            (Some(open), _) if (open.start..open.end).contains(&receipt.charged_at) => open,
            _ => self.period_at(receipt.charged_at),
        }
    }

    fn period_at(&self, time: Timestamp) -> Period {
        let unit = match self.quota.period {
            QuotaPeriod::Calendar(unit) => unit,
            QuotaPeriod::Rolling(_) => CalendarUnit::Month,
        };
        self.account.calendar.period(unit, time)
    }

    fn blank(&self) -> Change {
        Change { allowance: self.quota.allowance, overage: self.overage(0), ..Change::default() }
    }

    fn overage(&self, change: i64) -> Option<i64> {
        is_rolling(&Rule::Quota(self.quota)).then_some(change)
    }
}

pub fn is_rolling(rule: &Rule) -> bool {
    matches!(rule, Rule::Quota(Quota { period: QuotaPeriod::Rolling(_), .. }))
}
