//! The limits and costs of a batch, as terms.lua reads them. Each is sent once, and so is each plan:
//! the terms that a request has for one subject.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use weir_limits::{CalendarUnit, MAX_AMOUNT, Quota, QuotaPeriod, Rule, Timestamp};

use super::calendars::Calendars;
use super::cells::cell_id;
use super::ledger::labels;
use super::words::{Texts, Words};
use crate::{Charge, Limit};

/// A level that any use is below, and that Lua can still add to.
const BOUNDLESS: i64 = 4 * MAX_AMOUNT.cast_signed();

/// Its indices start at 1, as Lua's do.
#[derive(Default)]
pub(super) struct Terms {
    now: Timestamp,
    calendars: Calendars,
    indices: HashMap<TermKey, usize>,
    terms: Words,
    plan_indices: HashMap<SmallVec<usize, 4>, usize>,
    plans: Words,
}

/// All that a term is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TermKey {
    limit: usize,
    cost: u64,
    level: i64,
    is_billed: bool,
    calendar: Option<usize>,
    /// For a throttle, the term before it; or else 0.
    quota: usize,
    /// Of its subject among the request's. Lua keeps notes in a term until the request is decided.
    rank: usize,
}

impl Terms {
    pub fn begin(&mut self, now: Timestamp) {
        self.now = now;
        self.calendars.prune(now);
        self.indices.clear();
        self.plan_indices.clear();
        self.terms.0.clear();
        self.plans.0.clear();
    }

    pub fn write(&self, words: &mut Words) {
        words.push(self.indices.len()).extend(&self.terms);
        words.push(self.plan_indices.len()).extend(&self.plans);
    }

    /// The plan for a request's charges to its `rank`th subject.
    pub fn plan<'a>(
        &mut self,
        rank: usize,
        charges: impl Iterator<Item = &'a Charge>,
        texts: &mut Texts,
    ) -> usize {
        let mut plan = SmallVec::new();
        for charge in charges {
            let quota = match (charge.limit.is_throttle, plan.last()) {
                (true, Some(&quota)) => quota,
                (true, None) => continue,
                (false, _) => 0,
            };
            let level = i128::from(charge.limit.rule.capacity()) - i128::from(charge.cost.max(1));
            let key = TermKey { quota, rank, ..self.key(charge, charge.cost, level) };
            plan.push(self.index(&charge.limit, key, texts));
        }
        let next = self.plan_indices.len() + 1;
        *self.plan_indices.entry(plan).or_insert_with_key(|plan| {
            self.plans.push(plan.len());
            plan.iter().for_each(|&term| _ = self.plans.push(term));
            next
        })
    }

    /// The term for an operation on the charge's counter alone.
    pub fn single(&mut self, charge: &Charge, cost: u64, level: i128, texts: &mut Texts) -> usize {
        let key = self.key(charge, cost, level);
        self.index(&charge.limit, key, texts)
    }

    fn key(&mut self, charge: &Charge, cost: u64, level: i128) -> TermKey {
        let calendar = |unit| self.calendars.index(charge.subject.calendar(), unit, self.now);
        TermKey {
            limit: Arc::as_ptr(&charge.limit).addr(),
            cost,
            level: level.clamp((-BOUNDLESS).into(), BOUNDLESS.into()) as i64,
            is_billed: charge.billed_to().is_some(),
            calendar: billing_unit(charge).map(calendar),
            quota: 0,
            rank: 0,
        }
    }

    fn index(&mut self, limit: &Limit, key: TermKey, texts: &mut Texts) -> usize {
        let next = self.indices.len() + 1;
        let index = *self.indices.entry(key).or_insert(next);
        if index == next {
            self.define(limit, key, texts);
        }
        index
    }

    fn define(&mut self, limit: &Limit, key: TermKey, texts: &mut Texts) {
        let (algorithm, amount) = match limit.rule {
            Rule::TokenBucket { rate, .. } => (1_u64, rate.amount),
            Rule::LeakyBucket { rate, .. } => (2, rate.amount),
            Rule::FixedWindow(_) => (3, 0),
            Rule::SlidingWindow(_) => (4, 0),
            Rule::SlidingLog(_) => (5, 0),
            Rule::Concurrency(_) => (6, 0),
            Rule::Quota(Quota { allowance, period: QuotaPeriod::Calendar(_), .. }) => {
                (7, allowance)
            }
            Rule::Quota(Quota { allowance, .. }) => (8, allowance),
        };
        let per = limit.rule.window().unwrap_or_default();
        let labels = match key.is_billed {
            true => texts.push(&labels(limit.counter, [&limit.scope, &limit.name, &limit.unit])),
            false => 0,
        };
        let terms = &mut self.terms;
        terms.push(algorithm).push(cell_id(limit.counter)).push(key.cost.min(MAX_AMOUNT));
        terms.push(key.level).push(per).push(amount).push(u64::from(labels));
        terms.push(limit.shadow).push(key.quota).push(limit.ban.unwrap_or_default());
        if let Some(calendar) = key.calendar.map(|index| self.calendars.words(index)) {
            terms.push(calendar.len()).extend(calendar);
        } else if matches!(limit.rule, Rule::TokenBucket { .. } | Rule::LeakyBucket { .. }) {
            terms.push(4_u64);
            for units in [key.cost, key.level.max(0).cast_unsigned()] {
                let (debt, drain) =
                    (u128::from(units) * per.as_micros(), u128::from(amount.max(1)));
                let time =
                    u64::try_from(debt / drain).map_or(Timestamp::MAX, Timestamp::from_micros);
                terms.push(time).push((debt % drain) as u64);
            }
        } else {
            terms.push(0_u64);
        }
    }
}

/// A rolling quota is billed by month.
pub(super) fn billing_unit(charge: &Charge) -> Option<CalendarUnit> {
    match charge.limit.rule {
        Rule::Quota(Quota { period: QuotaPeriod::Calendar(unit), .. }) => Some(unit),
        Rule::Quota(_) => Some(CalendarUnit::Month),
        _ => None,
    }
}
