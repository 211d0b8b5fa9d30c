use std::sync::atomic::Ordering;

use smallvec::SmallVec;
use weir_limits::Reading;

use super::Memory;
use super::locked::{Locked, Place};
use crate::{Charge, Decision, Home, Outcome, Receipt, Verdict};

/// The unsaved tallies that a shard may hold before it refuses to bill more overflowing consumers.
const MAX_UNSAVED_TALLIES: usize = 1024;

impl Memory {
    /// See [`Counters::decide`](crate::Counters::decide).
    pub fn decide(&self, charges: &[Charge]) -> Decision {
        self.judge(charges, true)
    }

    /// See [`Counters::peek`](crate::Counters::peek).
    pub fn peek(&self, charges: &[Charge]) -> Decision {
        self.judge(charges, false)
    }

    fn judge<'a>(&self, charges: &'a [Charge], commit: bool) -> Decision {
        // A run of charges to one subject hashes it once.
        let mut subject = self.overflow;
        let place = |charge: &'a Charge| {
            if subject.id != charge.subject.id {
                subject = self.census.hashed(charge.subject.id);
            }
            Place::new(charge, subject, Home::Own)
        };
        let mut places: SmallVec<Place, 4> = charges.iter().map(place).collect();
        let is_full = self.is_full(charges.iter().any(|charge| charge.has_priority));
        let mut locked = Locked::new(self, &mut places, is_full);

        let mut decision = Decision { at: locked.now, admitted: true, outcomes: SmallVec::new() };
        for (index, place) in places.iter().enumerate() {
            let verdict = verdict(&mut locked, place, places[..index].last());
            decision.admitted &= verdict.passes() || place.charge.limit.shadow;
            decision.outcomes.push(Outcome { verdict, reading: Reading::default(), receipt: None });
        }
        for (place, outcome) in places.iter().zip(&mut decision.outcomes) {
            if matches!(outcome.verdict, Verdict::Skipped | Verdict::Unavailable) {
                continue;
            }
            if commit && decision.admitted && outcome.verdict.passes() {
                let (mark, reading) = locked.charge(place, place.charge.cost);
                outcome.reading = reading;
                outcome.receipt = Some(Receipt { charged_at: locked.now, mark, home: place.home });
            } else {
                outcome.reading = locked.reading(place);
            }
        }

        if let Some(place) = places.iter().find(|place| commit && place.home == Home::Overflow) {
            self.overflows.fetch_add(1, Ordering::Relaxed);
            locked.shard(place.subject).owe_sweep();
        }
        decision
    }
}

fn verdict(locked: &mut Locked, place: &Place, before: Option<&Place>) -> Verdict {
    let charge = place.charge;
    let ends_in_overage = |quota: &Place| quota.charge.exceeds(&locked.reading(quota));
    if charge.limit.is_throttle && !before.is_some_and(ends_in_overage) {
        return Verdict::Skipped;
    }
    if let Some(until) = locked.banned_until(place) {
        return Verdict::BannedUntil(until);
    }
    // With no room in memory and none on disk, this use could not be billed.
    if place.home == Home::Overflow
        && charge.billed_to().is_some()
        && locked.shard(place.subject).closed.len() >= MAX_UNSAVED_TALLIES
    {
        return Verdict::Unavailable;
    }
    let now = locked.now;
    Verdict::Counted(locked.visit(place, |state| place.counter(state, now).check(charge.cost)))
}
