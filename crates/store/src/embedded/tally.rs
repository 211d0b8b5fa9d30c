//! The ledger's arithmetic. Counters write [`Line`]s, which add up to a [`Tally`] for each period.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::sync::Arc;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use weir_limits::{CalendarUnit, Period, Timestamp};

use crate::{Account, CounterId, Fingerprint, Limit, RETENTION, Usage, UsageQuery};

/// What happened to one consumer's quota in one period, on one day.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    account: Fingerprint,
    consumer: Arc<str>,
    pub period: Period,
    day: Day,
    /// The times that lie in both the day and the period.
    pub span: Period,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub used: i64,
    pub forgiven: i64,
    pub credits: i64,
    pub adjustment: i64,
    /// Only a rolling quota has one.
    pub overage: Option<i64>,
    pub allowance: u64,
    /// Whether `allowance` replaces an earlier one, as it does with a charge or a credit.
    pub restates: bool,
}

/// The sum of some lines of one period.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    account: Fingerprint,
    consumer: Arc<str>,
    counter: CounterId,
    labels: Labels,
    pub period: Period,
    /// In the order of their days.
    days: Vec<(Day, i64)>,
    total: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Labels {
    pub scope: Arc<str>,
    quota: Arc<str>,
    unit: Arc<str>,
}

/// A period is known by its end, which is all that a receipt holds of it.
pub type TallyKey = (Fingerprint, CounterId, Timestamp);

#[derive(Default)]
pub struct Tallies(HashMap<TallyKey, Tally, foldhash::fast::RandomState>);

/// A date that is stored as numbers rather than text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Day(i16, i8, i8);

impl Line {
    /// The line for the day of `time`.
    pub fn new(account: &Account, period: Period, time: Timestamp, change: Change) -> Self {
        let calendar = &account.calendar;
        // After a restart the clock may be behind a period that has already begun.
        let within = time.max(period.start);
        let (date, day) = (calendar.date(within), calendar.period(CalendarUnit::Day, within));
        Self {
            account: account.id,
            consumer: account.name.clone(),
            period,
            day: Day(date.year(), date.month(), date.day()),
            span: Period { start: day.start.max(period.start), end: day.end.min(period.end) },
            change,
        }
    }

    pub fn tally(&self, counter: CounterId, labels: &Labels) -> Tally {
        Tally {
            account: self.account,
            consumer: self.consumer.clone(),
            counter,
            labels: labels.clone(),
            period: self.period,
            days: vec![(self.day, self.change.used)],
            total: self.change,
        }
    }
}

impl AddAssign for Change {
    fn add_assign(&mut self, later: Self) {
        self.used = self.used.saturating_add(later.used);
        self.forgiven = self.forgiven.saturating_add(later.forgiven);
        self.credits = self.credits.saturating_add(later.credits);
        self.adjustment = self.adjustment.saturating_add(later.adjustment);
        self.overage = later.overage.map(|more| more.saturating_add(self.overage.unwrap_or(0)));
        if later.restates {
            (self.allowance, self.restates) = (later.allowance, true);
        }
    }
}

impl Tally {
    pub fn key(&self) -> TallyKey {
        (self.account, self.counter, self.period.end)
    }

    pub fn is_selected(&self, query: &UsageQuery, now: Timestamp) -> bool {
        query.account.is_none_or(|account| account == self.account)
            && self.period.start < query.during.end
            && self.period.end > query.during.start.max(now - RETENTION)
    }

    pub fn add(&mut self, later: &Self) {
        self.total += later.total;
        for &(day, used) in &later.days {
            match self.days.binary_search_by_key(&day, |&(day, _)| day) {
                Ok(at) => self.days[at].1 = self.days[at].1.saturating_add(used),
                Err(at) => self.days.insert(at, (day, used)),
            }
        }
    }
}

impl From<Tally> for Usage {
    fn from(tally: Tally) -> Self {
        let positive = |amount: i64| amount.max(0).cast_unsigned();
        let dated = |(Day(year, month, day), used): (Day, i64)| {
            Some((Date::new(year, month, day).ok().filter(|_| used > 0)?, positive(used)))
        };
        Self {
            account: tally.account,
            consumer: tally.consumer,
            counter: tally.counter,
            scope: tally.labels.scope,
            quota: tally.labels.quota,
            unit: tally.labels.unit,
            period: tally.period,
            included: tally.total.allowance,
            credits: positive(tally.total.credits),
            days: tally.days.into_iter().filter_map(dated).collect(),
            forgiven: positive(tally.total.forgiven),
            rolling_overage: tally.total.overage.map(positive),
            adjustment: tally.total.adjustment,
        }
    }
}

impl Labels {
    pub fn of(limit: &Limit) -> Self {
        Self { scope: limit.scope.clone(), quota: limit.name.clone(), unit: limit.unit.clone() }
    }
}

impl Tallies {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tally> {
        self.0.values()
    }

    pub fn into_values(self) -> impl Iterator<Item = Tally> {
        self.0.into_values()
    }

    /// Lines and tallies of one period must come in the order in which they were written.
    pub fn add(&mut self, later: Tally) {
        self.0.entry(later.key()).and_modify(|tally| tally.add(&later)).or_insert(later);
    }

    pub fn post(&mut self, counter: CounterId, labels: &Labels, line: &Line) {
        // Where nothing saves them, tallies past their retention make way before the table grows.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, tally| tally.period.end + RETENTION > line.period.start);
        }
        self.add(line.tally(counter, labels));
    }
}

/// Amounts stop growing at [`weir_limits::MAX_AMOUNT`], as counters do.
pub fn signed(amount: u64) -> i64 {
    amount.min(weir_limits::MAX_AMOUNT).cast_signed()
}
