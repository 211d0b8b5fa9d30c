use parking_lot::MutexGuard;
use smallvec::SmallVec;
use weir_limits::{Reading, Rule, State, Timestamp, Windows};

use super::books::{Books, ClosedLines};
use super::shard::{Shard, Spot};
use super::table::{Hashed, Kind};
use super::{Memory, shard_of};
use crate::embedded::tally::Labels;
use crate::{Charge, Home};

/// The shards that a call needs, and the time at which it happens.
pub struct Locked<'a> {
    memory: &'a Memory,
    guards: SmallVec<(usize, MutexGuard<'a, Shard>), 4>,
    pub now: Timestamp,
}

/// A charge and where it is counted.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub charge: &'a Charge,
    pub subject: Hashed,
    pub home: Home,
    /// The counter as it was found when the shards were locked.
    pub spot: Option<Spot>,
}

impl<'a> Locked<'a> {
    /// Locks the places' shards in ascending order, so that no two calls wait for each other.
    ///
    /// With `assign`, the places of subjects that there is no room for move to the overflow.
    pub fn new(memory: &'a Memory, places: &mut [Place], assign: bool) -> Self {
        let mut locked = Self { memory, guards: SmallVec::new(), now: Timestamp::EPOCH };
        let mut from = 0;
        while let Some(next) =
            places.iter().map(|place| shard_of(place.subject)).filter(|&at| at >= from).min()
        {
            locked.lock(next);
            from = next + 1;
        }
        for place in places {
            locked.locate(place);
            if assign && place.spot.is_none() && !place.is_exempt() {
                place.home = Home::Overflow;
                locked.locate(place);
            }
        }
        // Read under the locks, so that each counter sees its calls in the order of their times.
        locked.now = memory.now();
        locked
    }

    pub fn shard(&mut self, subject: Hashed) -> &mut Shard {
        let wanted = shard_of(subject);
        match self.guards.iter_mut().find(|(at, _)| *at == wanted) {
            Some((_, shard)) => shard,
            None => unreachable!("every place's shard is locked"),
        }
    }

    /// Looks at the place's counter, and makes none.
    pub fn visit<R>(&mut self, place: &Place, visit: impl FnOnce(&mut State) -> R) -> R {
        let holder = self.holder(place);
        self.shard(holder).visit(place.spot, visit)
    }

    pub fn reading(&mut self, place: &Place) -> Reading {
        let now = self.now;
        self.visit(place, |state| place.counter(state, now).reading())
    }

    /// Changes the place's counter. A billed charge comes with its books.
    pub fn update<R>(
        &mut self,
        place: &Place,
        update: impl FnOnce(&mut State, Option<Books>) -> R,
    ) -> R {
        let (limit, holder, now) = (&*place.charge.limit, self.holder(place), self.now);
        let billed = match (place.charge.billed_to(), limit.rule) {
            (Some(account), Rule::Quota(quota)) if self.memory.keeps_ledger => {
                Some((account, quota))
            }
            _ => None,
        };
        let is_shared = place.home == Home::Overflow;
        let exempt = is_shared || place.is_exempt();
        let (mut closed, mut homeless) = (ClosedLines::new(), None);
        let shard = self.shard(holder);
        let spot =
            place.spot.unwrap_or_else(|| shard.find_or_insert(limit, Kind::Use, holder, exempt));
        let result = shard.update(spot, |state, own| {
            let (open, closed) = (if is_shared { &mut homeless } else { own }, &mut closed);
            let books = billed.map(|(account, quota)| Books { account, quota, now, open, closed });
            update(state, books)
        });
        for line in closed.iter().chain(&homeless) {
            self.shard(place.subject).closed.post(limit.counter, &Labels::of(limit), line);
        }
        result
    }

    /// Records use, whether or not it fits. Returns the mark, and the reading after it.
    pub fn charge(&mut self, place: &Place, amount: u64) -> (Timestamp, Reading) {
        let now = self.now;
        let is_cramped = matches!(place.charge.limit.rule, Rule::SlidingLog(_))
            && !place.is_exempt()
            && self.memory.taken() >= self.memory.capacity.saturating_mul(2);
        self.update(place, |state, books| {
            // A log that may not grow moves its newest entry up to now, which never admits more.
            let moved = match state {
                State::Log(log) if is_cramped => log.entries().last(),
                _ => None,
            };
            let mut counter = place.counter(state, now);
            if let Some(newest) = moved.filter(|newest| newest.expires_at > now) {
                counter.refund(newest.amount, newest.expires_at);
                counter.charge(newest.amount);
            }
            let (mark, reading) = (counter.charge(amount), counter.reading());
            if let Some(mut books) = books {
                books.charge(state, amount, reading.overage());
            }
            (mark, reading)
        })
    }

    /// Changes the subject's strikes or ban.
    pub fn penalise<R>(
        &mut self,
        place: &Place,
        kind: Kind,
        update: impl FnOnce(&mut State) -> R,
    ) -> R {
        let shard = self.shard(place.subject);
        let spot =
            shard.find_or_insert(&place.charge.limit, kind, place.subject, place.is_exempt());
        shard.update(spot, |state, _| update(state))
    }

    pub fn ban(&mut self, place: &Place, until: Timestamp) {
        let ban = State::Windows(Windows { ends_at: until, ..Windows::default() });
        self.penalise(place, Kind::Ban, |state| *state = ban);
    }

    pub fn banned_until(&mut self, place: &Place) -> Option<Timestamp> {
        let (limit, now) = (&place.charge.limit, self.now);
        limit.ban?;
        let shard = self.shard(place.subject);
        shard.visit(shard.find(limit, Kind::Ban, place.subject), |state| match state {
            State::Windows(ban) if ban.ends_at > now => Some(ban.ends_at),
            _ => None,
        })
    }

    fn locate(&mut self, place: &mut Place) {
        let holder = self.holder(place);
        if place.home == Home::Overflow {
            self.lock(shard_of(holder));
        }
        place.spot = self.shard(holder).find(&place.charge.limit, Kind::Use, holder);
    }

    fn holder(&self, place: &Place) -> Hashed {
        if place.home == Home::Overflow { self.memory.overflow } else { place.subject }
    }

    fn lock(&mut self, shard: usize) {
        if self.guards.last().is_none_or(|&(last, _)| last < shard) {
            self.guards.push((shard, self.memory.shards[shard].lock()));
        }
    }
}

/// Sweeping moves entries, so it waits until the places are done with.
impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.guards.iter_mut().for_each(|(_, shard)| shard.sweep_owed(self.now));
    }
}

impl<'a> Place<'a> {
    pub fn new(charge: &'a Charge, subject: Hashed, home: Home) -> Self {
        Self { charge, subject, home, spot: None }
    }

    pub fn counter<'s>(&self, state: &'s mut State, now: Timestamp) -> weir_limits::Counter<'s> {
        state.at(&self.charge.limit.rule, self.charge.subject.calendar(), now)
    }

    /// The configuration bounds its consumers, but not the subjects that belong to them.
    pub fn is_exempt(&self) -> bool {
        self.charge.subject.consumer().is_some_and(|account| account.configured)
    }
}
