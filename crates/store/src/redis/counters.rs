use async_trait::async_trait;
use weir_limits::{Quota, QuotaPeriod, Rule, Timestamp};

use super::Redis;
use super::desk::{Asked, Desk};
use super::keys::shard_of;
use super::operation::{Charges, Question, uncounted};
use crate::{Charge, Counters, Decision, Home, Receipt, Settlement, StoreError, Verdict};

#[async_trait]
impl Counters for Redis {
    async fn decide(&self, charges: &[Charge]) -> Decision {
        let Some((first, rest)) = charges.split_first() else {
            return self.undecided(0);
        };
        if rest.iter().any(|charge| self.lane_of(charge) != self.lane_of(first)) {
            return Box::pin(self.decide_in_turn(charges)).await;
        }
        match self.desk_of(first).ask(Question::Decide, charges).await {
            Asked::Remembered(refusal) => refusal,
            Asked::Answered(answer) => answer.keep(),
            Asked::Failed(_) => self.decide_alone(charges, true),
        }
    }

    fn settle(&self, charge: &Charge, receipt: &Receipt, settlement: Settlement) {
        let desk = self.desk_of(charge);
        if receipt.home == Home::Fallback || desk.papers.lock().stall.is_some() {
            self.settle_alone(charge, receipt, settlement);
        }
        desk.settle(charge, receipt, settlement);
    }

    async fn peek(&self, charges: &[Charge]) -> Result<Decision, StoreError> {
        let mut whole = self.undecided(charges.len());
        for places in self.groups(charges) {
            let group = pick(charges, &places);
            let part = self.desk_of(&group[0]).answer(Question::Peek, &group).await?;
            merge(&mut whole, &places, part);
        }
        Ok(whole)
    }

    async fn reset(&self, charge: &Charge) -> Result<u64, StoreError> {
        // Asked about alone, a throttle would not apply, and so not tell its use.
        let mut charge = charge.clone();
        std::sync::Arc::make_mut(&mut charge.limit).is_throttle = false;
        let before = self.desk_of(&charge).answer(Question::Reset, &[charge]).await?;
        Ok(before.outcomes[0].reading.used)
    }

    async fn credit(&self, charge: &Charge) -> Result<(), StoreError> {
        if let Rule::Quota(Quota { period: QuotaPeriod::Calendar(_), .. }) = charge.limit.rule {
            self.desk_of(charge).answer(Question::Credit, std::slice::from_ref(charge)).await?;
        }
        Ok(())
    }
}

impl Redis {
    pub(super) fn desk_of(&self, charge: &Charge) -> &Desk {
        &self.desks[self.lane_of(charge)]
    }

    fn lane_of(&self, charge: &Charge) -> usize {
        if self.desks.len() == 1 { 0 } else { shard_of(charge.subject.id) }
    }

    /// On a Cluster, reserves on one shard after another, and releases all if one refuses.
    async fn decide_in_turn(&self, charges: &[Charge]) -> Decision {
        let mut whole = self.undecided(charges.len());
        let (mut reserved, mut unreached) = (Vec::new(), Vec::new());
        let mut groups = self.groups(charges);
        // A refusal that is remembered spares the other shards a reservation.
        let now = self.link.clock.now();
        groups.sort_by_cached_key(|places| {
            let group = pick(charges, places);
            self.desk_of(&group[0]).papers.lock().known.refusal(&group, now).is_none()
        });
        for places in groups {
            let group = pick(charges, &places);
            let question = if whole.admitted { Question::Decide } else { Question::Report };
            match self.desk_of(&group[0]).ask(question, &group).await {
                Asked::Remembered(part) => merge(&mut whole, &places, part),
                Asked::Answered(answer) => {
                    whole.admitted &= answer.decision.admitted;
                    reserved.push((places, answer));
                }
                Asked::Failed(_) => unreached.extend(places),
            }
        }
        if !unreached.is_empty() {
            let part = self.decide_alone(&pick(charges, &unreached), whole.admitted);
            merge(&mut whole, &unreached, part);
        }
        for (places, answer) in reserved {
            let part = if whole.admitted { answer.keep() } else { answer.release() };
            merge(&mut whole, &places, part);
        }
        whole
    }

    /// The places of the charges that share a lane. Consumers come first, and then the later limits
    /// before the earlier, so that a caller's own limits refuse before a shared one is touched.
    fn groups(&self, charges: &[Charge]) -> Vec<Vec<usize>> {
        let mut groups = Vec::<Vec<usize>>::new();
        for (place, charge) in charges.iter().enumerate() {
            let lane = self.lane_of(charge);
            match groups.iter_mut().find(|group| self.lane_of(&charges[group[0]]) == lane) {
                Some(group) => group.push(place),
                None => groups.insert(0, vec![place]),
            }
        }
        groups.sort_by_key(|group| charges[group[0]].subject.account.is_none());
        groups
    }

    fn undecided(&self, charges: usize) -> Decision {
        let at = if charges == 0 { self.link.clock.now() } else { Timestamp::EPOCH };
        Decision {
            at,
            admitted: true,
            outcomes: std::iter::repeat_n(uncounted(Verdict::Skipped), charges).collect(),
        }
    }
}

fn pick(charges: &[Charge], places: &[usize]) -> Charges {
    places.iter().map(|&place| charges[place].clone()).collect()
}

fn merge(whole: &mut Decision, places: &[usize], part: Decision) {
    whole.at = whole.at.max(part.at);
    whole.admitted &= part.admitted;
    for (&place, outcome) in places.iter().zip(part.outcomes) {
        whole.outcomes[place] = outcome;
    }
}
