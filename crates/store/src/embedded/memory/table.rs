use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use slab::Slab;
use weir_limits::{Rate, Rule, State, Timestamp};

use super::entry::{Entry, Flag, Value};
use crate::embedded::tally::{Labels, Line};
use crate::{CounterId, Fingerprint, Limit};

/// One shard's subjects under one limit: entries without gaps, and an index of their positions.
///
/// The entries lie in small chunks, so that growing neither copies them nor leaves room unused.
pub struct Table {
    pub shape: Shape,
    census: Arc<Census>,
    index: HashTable<u32>,
    chunks: Vec<Chunk>,
    outside: Slab<Outside>,
    changed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableKey(pub CounterId, pub Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Use,
    Strikes,
    /// A ban is kept as a window that ends with it.
    Ban,
}

/// What sweeping and saving need to know of a limit, also of one that is no longer configured.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shape {
    pub labels: Labels,
    pub saving: Saving,
    /// How long a window counts after its end.
    overlap: Duration,
}

/// How soon a change is saved.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Saving {
    Prompt,
    Leisurely,
    Never,
}

/// What all tables share.
#[derive(Default)]
pub struct Census {
    /// A keyed hash, since callers choose their addresses and those are their fingerprints.
    hasher: RandomState,
    /// How much of the capacity is taken.
    pub taken: AtomicUsize,
}

/// A subject with its hash, which picks its shard and its place in each table.
#[derive(Clone, Copy)]
pub struct Hashed {
    pub id: Fingerprint,
    pub hash: u64,
}

/// The ledger line that a billed counter is adding to.
pub type OpenLine = Option<Box<Line>>;

const CHUNK: usize = 64;

#[derive(Default)]
struct Chunk {
    entries: Vec<Entry>,
    changed: bool,
}

struct Outside {
    state: State,
    line: OpenLine,
    /// The log entries that the state has room for. Each takes capacity like a counter.
    room: usize,
}

impl Table {
    pub fn new(shape: Shape, census: Arc<Census>) -> Self {
        let (index, chunks, outside) = Default::default();
        Self { shape, census, index, chunks, outside, changed: false }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn entry(&mut self, slot: usize) -> &mut Entry {
        &mut self.chunks[slot / CHUNK].entries[slot % CHUNK]
    }

    pub fn find(&self, subject: Hashed) -> Option<usize> {
        let is_it = |&slot: &u32| subject_at(&self.chunks, slot) == subject.id;
        self.index.find(subject.hash, is_it).map(|&slot| slot as usize)
    }

    pub fn insert(&mut self, subject: Hashed, exempt: bool) -> usize {
        let slot = self.len();
        if slot.is_multiple_of(CHUNK) {
            // Most tables stay small, and with many routes most hold a single entry.
            let entries = Vec::with_capacity(slot.clamp(1, CHUNK));
            self.chunks.reserve_exact(usize::from(slot == 0));
            self.chunks.push(Chunk { entries, changed: false });
        }
        let mut entry = Entry::unused(subject.id);
        entry.set(Flag::Exempt, exempt);
        self.chunks[slot / CHUNK].entries.push(entry);
        self.index.insert_unique(subject.hash, slot as u32, rehash(&self.census, &self.chunks));
        self.census.resize(&entry, 0, 1);
        slot
    }

    /// The last entry takes the freed slot.
    pub fn remove(&mut self, slot: usize) {
        let last = self.len() - 1;
        let (removed, moved) = (*self.entry(slot), *self.entry(last));
        let hash = |entry: Entry| self.census.hashed(entry.subject).hash;
        if let Ok(found) = self.index.find_entry(hash(removed), |&at| at as usize == slot) {
            found.remove();
        }
        if let Some(at) = self.index.find_mut(hash(moved), |&at| at as usize == last) {
            *at = slot as u32;
        }
        *self.entry(slot) = moved;
        self.chunks[slot / CHUNK].changed |= moved.is(Flag::Changed);
        self.chunks[last / CHUNK].entries.pop();
        self.chunks.pop_if(|chunk| chunk.entries.is_empty());

        let room = match removed.value() {
            Value::Outside(position) => self.outside.remove(position).room,
            Value::Packed(_) => 0,
        };
        self.census.resize(&removed, 1 + room, 0);
        if self.index.capacity() > 8 * self.len().max(CHUNK) {
            self.index.shrink_to(2 * self.len(), rehash(&self.census, &self.chunks));
            self.outside.shrink_to_fit();
        }
    }

    pub fn read<R>(&self, slot: usize, read: impl FnOnce(&Entry, &State, Option<&Line>) -> R) -> R {
        let entry = &self.chunks[slot / CHUNK].entries[slot % CHUNK];
        match entry.value() {
            Value::Packed(state) => read(entry, &state, None),
            Value::Outside(position) => {
                let Outside { state, line, .. } = &self.outside[position];
                read(entry, state, line.as_deref())
            }
        }
    }

    /// It is for the caller to [mark](Self::mark_changed) a change that is worth saving.
    pub fn edit<R>(&mut self, slot: usize, edit: impl FnOnce(&mut State, &mut OpenLine) -> R) -> R {
        let entry = &mut self.chunks[slot / CHUNK].entries[slot % CHUNK];
        let (result, position) = match entry.value() {
            Value::Packed(mut state) => {
                let mut line = None;
                let result = edit(&mut state, &mut line);
                if line.is_none() && entry.pack(&state) {
                    return result;
                }
                let position = self.outside.insert(Outside { state, line, room: 0 });
                entry.point_outside(position);
                (result, position)
            }
            Value::Outside(position) => {
                let Outside { state, line, .. } = &mut self.outside[position];
                (edit(state, line), position)
            }
        };
        let outside = &mut self.outside[position];
        let room = outside.room;
        outside.fit_room();
        self.census.resize(entry, room, outside.room);
        result
    }

    pub fn mark_changed(&mut self, slot: usize) {
        self.entry(slot).set(Flag::Changed, true);
        self.chunks[slot / CHUNK].changed = true;
        self.changed = true;
    }

    /// Visits the slots that are marked as changed, and takes their marks away.
    pub fn take_changed(&mut self, mut visit: impl FnMut(&mut Self, usize)) {
        if !mem::take(&mut self.changed) {
            return;
        }
        for chunk in 0..self.chunks.len() {
            if !mem::take(&mut self.chunks[chunk].changed) {
                continue;
            }
            for slot in chunk * CHUNK..self.len().min((chunk + 1) * CHUNK) {
                if self.entry(slot).is(Flag::Changed) {
                    self.entry(slot).set(Flag::Changed, false);
                    visit(self, slot);
                }
            }
        }
    }
}

impl Shape {
    pub fn of(limit: &Limit, kind: Kind) -> Self {
        let (saving, overlap) = match (kind, limit.rule) {
            (Kind::Ban, _) | (_, Rule::Quota(_)) => (Saving::Prompt, Duration::ZERO),
            (_, Rule::Concurrency(_)) => (Saving::Never, Duration::ZERO),
            (_, Rule::SlidingWindow(rate)) => (Saving::Leisurely, rate.per),
            _ => (Saving::Leisurely, Duration::ZERO),
        };
        Self { labels: Labels::of(limit), saving, overlap }
    }

    pub fn expires_at(&self, state: &State) -> Timestamp {
        // The overlap is all that a state's expiry takes from its rule.
        state.expires_at(&Rule::SlidingWindow(Rate::new(0, self.overlap)))
    }
}

impl Census {
    pub fn hashed(&self, id: Fingerprint) -> Hashed {
        let mut wide = [0; 16];
        wide[..12].copy_from_slice(&id.0);
        Hashed { id, hash: self.hasher.hash_one(u128::from_le_bytes(wide)) }
    }

    fn resize(&self, entry: &Entry, from: usize, to: usize) {
        if from != to && !entry.is(Flag::Exempt) {
            self.taken.fetch_add(to.wrapping_sub(from), Ordering::Relaxed);
        }
    }
}

impl Outside {
    /// A log keeps the memory of its longest moment, until a copy takes its place.
    fn fit_room(&mut self) {
        let State::Log(log) = &mut self.state else {
            self.room = 0;
            return;
        };
        let len = log.entries().len();
        if len < self.room / 4 {
            *log = log.clone();
            self.room = len;
        }
        self.room = self.room.max(len);
    }
}

fn subject_at(chunks: &[Chunk], slot: u32) -> Fingerprint {
    chunks[slot as usize / CHUNK].entries[slot as usize % CHUNK].subject
}

fn rehash(census: &Census, chunks: &[Chunk]) -> impl Fn(&u32) -> u64 {
    |&slot| census.hashed(subject_at(chunks, slot)).hash
}
