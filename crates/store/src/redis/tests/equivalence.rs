//! Holds the Lua to `weir_limits`: generated sequences get the same answers from both stores.

use fastrand::Rng;
use futures_util::future::join_all;
use weir_limits::{CalendarUnit, Ceiling, MAX_AMOUNT, Rate, Rule};

use super::*;
use crate::embedded::{self, Embedded};
use crate::{Limit, Receipt, Settlement, Subject};

const FAMILIES: usize = 8;
const STEPS: usize = 250;

/// One sequence: its limits, which are edited as it goes, and the charges that are not settled yet.
struct Play {
    random: Rng,
    stores: [Rig; 2],
    /// The size of the allowances and costs.
    scale: u64,
    length: Duration,
    unit: CalendarUnit,
    scopes: [&'static str; FAMILIES],
    limits: Vec<Arc<Limit>>,
    subjects: [Subject; 3],
    open: Vec<(Charge, Receipt)>,
}

#[tokio::test]
async fn generated_sequences_get_identical_answers() {
    let server = RedisServer::start();
    let seeds = std::env::var("SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let clock = Clock::manual(time("2027-03-12T22:59:58Z"));
        let options = Options { prefix: format!("seed{seed}"), ..options(&server) };
        let stores: [Arc<dyn Store>; 2] = [
            Arc::new(connect(options, clock.clone()).await),
            Arc::new(Embedded::in_memory(embedded::Options::default(), clock.clone())),
        ];
        let mut play = Play::new(seed, stores.map(|store| Rig { store, clock: clock.clone() }));
        for step in 0..STEPS {
            play.step(&format!("seed {seed}, step {step}")).await;
        }
        let [redis, reference] = &play.stores;
        assert_eq!(redis.ledger().await, reference.ledger().await, "seed {seed}");
        assert!(redis.store.status().up);
    }
}

impl Play {
    fn new(seed: u64, stores: [Rig; 2]) -> Self {
        use CalendarUnit::{Day, Hour, Month, Week, Year};
        let mut random = Rng::with_seed(seed);
        let lengths = [Duration::from_micros(7), SECOND, SECOND * 7 + TICK, HOUR, DAY * 3];
        let mut play = Self {
            scale: [4, 12, 1000, 1 << 36, MAX_AMOUNT / 16][seed as usize % 5],
            length: random.choice(lengths).unwrap(),
            unit: random.choice([Hour, Day, Week, Month, Year]).unwrap(),
            scopes: [(); FAMILIES].map(|()| random.choice(["top", "plan", "route:a"]).unwrap()),
            random,
            stores,
            limits: Vec::new(),
            subjects: [acme_in("America/New_York", 14), consumer("other"), stranger(1)],
            open: Vec::new(),
        };
        play.limits = (0..=FAMILIES).map(|family| play.limit(family)).collect();
        play
    }

    /// The last is the throttle of the one before it.
    fn limit(&mut self, family: usize) -> Arc<Limit> {
        let (allowance, other) = (self.allowance(), self.allowance());
        let rate = Rate::new(allowance, self.length);
        let ceilings =
            [Ceiling::Allowance, Ceiling::HardCap(allowance + other), Ceiling::Unlimited];
        let ceiling = self.random.choice(ceilings).unwrap();
        // A bucket that never drains keeps a rate only until it is swept, which is the store's choice.
        let draining = Rate::new(allowance.max(1), self.length);
        let rule = match family {
            0 | FAMILIES => Rule::TokenBucket { rate: draining, burst: other },
            1 => Rule::LeakyBucket { rate: draining, size: other },
            2 => Rule::FixedWindow(rate),
            3 => Rule::SlidingWindow(rate),
            4 => Rule::SlidingLog(rate),
            5 => Rule::Concurrency(allowance),
            6 => rolling(allowance, self.length, ceiling),
            _ => quota(allowance, self.unit, ceiling),
        };
        Arc::new(Limit {
            shadow: family < 7 && self.random.u8(..8) == 0,
            ban: matches!(family, 0 | 2..=4).then_some(self.length),
            is_throttle: family == FAMILIES,
            ..Limit::new(self.scopes[family.min(FAMILIES - 1)], &family.to_string(), "units", rule)
        })
    }

    fn allowance(&mut self) -> u64 {
        if self.random.u8(..20) == 0 { 0 } else { self.random.u64(1..=self.scale) }
    }

    fn amount(&mut self) -> u64 {
        let most = self.random.choice([1, self.scale / 4, self.scale / 4, self.scale]).unwrap();
        self.random.u64(0..=most)
    }

    fn charge(&mut self, family: usize) -> Charge {
        let subject = self.random.choice(&self.subjects).unwrap().clone();
        Charge { cost: self.amount(), ..charge((*self.limits[family]).clone(), subject) }
    }

    fn request(&mut self) -> Vec<Charge> {
        let count = self.random.usize(1..=3);
        let families = self.random.choose_multiple(0..FAMILIES, count);
        let mut charges = Vec::new();
        for family in families {
            // A request that repeats a value is charged under one limit for several subjects.
            let (count, cost) = (self.random.choice([1, 1, 2]).unwrap(), self.amount());
            for subject in self.random.choose_multiple(self.subjects.clone(), count) {
                let limit = self.limits[family].clone();
                let throttle = Charge { subject: subject.clone(), ..self.charge(FAMILIES) };
                charges.push(Charge { limit, subject, cost, ..self.charge(family) });
                charges.extend((family == FAMILIES - 1).then_some(throttle));
            }
        }
        charges
    }

    async fn step(&mut self, at: &str) {
        let [redis, reference] = self.stores.each_ref().map(|rig| rig.store.clone());
        let family = self.random.usize(..FAMILIES);
        match self.random.u8(..100) {
            0..10 => {
                // These share one call of the script.
                let requests: Vec<_> = (0..4).map(|_| self.request()).collect();
                let decisions = join_all(requests.iter().map(|it| redis.decide(it))).await;
                for (charges, decision) in requests.iter().zip(decisions) {
                    assert_eq!(decision, reference.decide(charges).await, "{at}: {charges:#?}");
                }
            }
            10..45 => {
                let charges = self.request();
                // A refusal that is repeated has to be the same when it comes from memory.
                for _ in 0..self.random.usize(1..=3) {
                    let decision = reference.decide(&charges).await;
                    assert_eq!(redis.decide(&charges).await, decision, "{at}: {charges:#?}");
                    let receipts = charges.iter().zip(decision.outcomes);
                    self.open.extend(receipts.filter_map(|(c, o)| Some((c.clone(), o.receipt?))));
                    self.pass(self.length / 200).await;
                }
            }
            45..50 => {
                let charges = self.request();
                assert_eq!(redis.peek(&charges).await, reference.peek(&charges).await, "{at}");
            }
            50..75 if !self.open.is_empty() => {
                let recent = self.open.len().saturating_sub(6)..self.open.len();
                let (charge, receipt) = self.open.remove(self.random.usize(recent));
                let settlement = match self.random.u8(..4) {
                    0 => Settlement::Refund(charge.cost),
                    1 => Settlement::Refund(self.random.u64(0..=charge.cost)),
                    2 => Settlement::Extra(self.amount()),
                    _ => Settlement::Strike(self.amount()),
                };
                redis.settle(&charge, &receipt, settlement);
                reference.settle(&charge, &receipt, settlement);
            }
            75..80 => self.limits[family] = self.limit(family),
            80..82 => {
                let charge = self.charge(family);
                assert_eq!(redis.reset(&charge).await, reference.reset(&charge).await, "{at}");
            }
            82..84 => {
                let charge = self.charge(FAMILIES - 1);
                assert_eq!(redis.credit(&charge).await, reference.credit(&charge).await, "{at}");
            }
            84 => self.pass(DAY * 12).await,
            85..88 => self.pass(HOUR * 2).await,
            _ => self.pass(self.length).await,
        }
    }

    /// Moves the clock by up to `most`, once Redis has the settlements that were made before.
    async fn pass(&mut self, most: Duration) {
        let [redis, _] = &self.stores;
        redis.store.peek(&[acme(monthly(0))]).await.unwrap();
        redis.clock.advance(Duration::from_micros(self.random.u64(0..=most.as_micros() as u64)));
    }
}
