//! The counters themselves.

mod books;
mod decide;
mod entry;
mod journal;
mod locked;
mod settle;
mod shard;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use weir_limits::Timestamp;

pub(super) use self::books::is_rolling;
pub(super) use self::journal::{Changes, Round};
use self::shard::Shard;
pub(super) use self::table::Kind;
use self::table::{Census, Hashed};
use crate::{Clock, Fingerprint};

/// Bounded counters in memory, with the behaviour of [`Counters`](crate::Counters) and no waiting.
///
/// It needs no thread: expired counters are swept as new ones come.
pub struct Memory {
    /// The last holds the overflow counters, so that it is always locked last.
    shards: Box<[Mutex<Shard>]>,
    census: Arc<Census>,
    capacity: usize,
    keeps_ledger: bool,
    overflow: Hashed,
    clock: Clock,
    /// The latest time read, in microseconds.
    latest: AtomicU64,
    /// When a full store next sweeps all its shards, in microseconds.
    next_search: AtomicU64,
    overflows: AtomicU64,
}

/// Enough that a whole shard can be saved or reindexed under its lock without being felt.
pub(super) const SHARDS: usize = 256 + 1;
/// The subject of the overflow counters.
const OVERFLOW: Fingerprint = Fingerprint([0xff; 12]);
/// A sweep takes this part of each shard, and at least `MIN_SWEEP` entries.
const SWEEP_PART: usize = 64;
const MIN_SWEEP: usize = 16;
/// This part of the capacity again is for charges with priority, so that a flood of strangers does
/// not make a configured consumer share the counter of its address or key with them.
const RESERVE_PART: usize = 4;
const SEARCH_EVERY: Duration = Duration::from_millis(100);

impl Memory {
    /// Counters with no ledger. See [`Options::capacity`](super::Options::capacity).
    pub fn new(capacity: usize, clock: Clock) -> Self {
        let census = Arc::new(Census::default());
        Self {
            shards: (0..SHARDS).map(|_| Mutex::new(Shard::new(census.clone()))).collect(),
            overflow: census.hashed(OVERFLOW),
            census,
            capacity,
            keeps_ledger: false,
            clock,
            latest: AtomicU64::new(0),
            next_search: AtomicU64::new(0),
            overflows: AtomicU64::new(0),
        }
    }

    pub(super) fn with_ledger(capacity: usize, clock: Clock) -> Self {
        Self { keeps_ledger: true, ..Self::new(capacity, clock) }
    }

    /// Drops some of the expired counters, so that memory also falls when no new subjects come.
    /// Returns how many counters, strike counts and bans are left.
    pub(super) fn sweep(&self) -> usize {
        let sweep = |shard: &Mutex<Shard>| {
            let mut shard = shard.lock();
            let steps = (shard.len() / SWEEP_PART).max(MIN_SWEEP);
            shard.sweep(steps, self.now());
            shard.drop_empty_tables();
            shard.len()
        };
        self.shards.iter().map(sweep).sum()
    }

    /// How much of the capacity is taken.
    pub fn taken(&self) -> usize {
        self.census.taken.load(Ordering::Relaxed)
    }

    /// How many decisions have used an overflow counter.
    pub(super) fn overflows(&self) -> u64 {
        self.overflows.load(Ordering::Relaxed)
    }

    /// The clock's time, which stands still here while the clock makes up for a step backwards.
    pub(super) fn now(&self) -> Timestamp {
        let now = self.clock.now().as_micros();
        Timestamp::from_micros(self.latest.fetch_max(now, Ordering::Relaxed).max(now))
    }

    /// Whether new subjects must share. It takes shards' locks, so the caller holds none.
    fn is_full(&self, has_priority: bool) -> bool {
        let reserve = if has_priority { self.capacity / RESERVE_PART } else { 0 };
        let room = self.capacity.saturating_add(reserve);
        if self.taken() < room {
            return false;
        }
        // The counters that have expired may all be in shards that no request is sweeping.
        let now = self.now();
        let claim = |due| (due <= now.as_micros()).then(|| (now + SEARCH_EVERY).as_micros());
        if self.next_search.try_update(Ordering::Relaxed, Ordering::Relaxed, claim).is_ok() {
            for mut shard in self.shards.iter().filter_map(Mutex::try_lock) {
                shard.sweep(MIN_SWEEP, now);
            }
        }
        self.taken() >= room
    }
}

fn shard_of(subject: Hashed) -> usize {
    // A table's index uses the hash's lowest and highest bits.
    if subject.id == OVERFLOW { SHARDS - 1 } else { (subject.hash >> 32) as usize % (SHARDS - 1) }
}
