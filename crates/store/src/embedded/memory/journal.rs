//! Counters on their way to and from the disk.
//!
//! A page of the journal is a run of [`Item`]s. Pages are read in order, and a counter's last
//! version stands.

use std::borrow::Cow;
use std::mem;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_limits::{State, Timestamp};

use super::entry::Flag;
use super::table::{Kind, Saving, Shape, Table, TableKey};
use super::{Memory, OVERFLOW, SHARDS, shard_of};
use crate::embedded::codec::{self, Damaged};
use crate::embedded::contents::SavedCounter;
use crate::embedded::tally::{Line, Tally};
use crate::{Fingerprint, ScopeId, UsageQuery};

/// One pass over the shards, which takes the changes to quotas and bans from all of them.
pub struct Round {
    pub next_shard: usize,
    /// The shards whose changes to rate limits go too.
    pub leisurely: Range<usize>,
    /// The shards whose counters all go, changed or not.
    pub whole: Range<usize>,
}

/// The changes of some shards, to be written all or nothing.
#[derive(Default)]
pub struct Changes {
    pub page: Vec<u8>,
    /// To be added to the ledger.
    pub tallies: Vec<Tally>,
}

#[derive(Serialize, Deserialize)]
enum Item<'a> {
    /// The table of the counters that follow.
    Table(TableKey, Cow<'a, Shape>),
    Counter {
        subject: Fingerprint,
        exempt: bool,
        state: Cow<'a, State>,
        line: Option<Cow<'a, Line>>,
    },
}

/// [`Changes`] end with the shard that takes them past either, so that saving needs little memory.
const PAGE_BYTES: usize = 256 * 1024;
const PAGE_TALLIES: usize = 4096;

impl Memory {
    /// Takes a round some shards further.
    pub(in crate::embedded) fn take_changes(&self, round: &mut Round) -> Changes {
        let (Changes { mut page, mut tallies }, now) = (Changes::default(), self.now());
        while round.next_shard < SHARDS && page.len() < PAGE_BYTES && tallies.len() < PAGE_TALLIES {
            let number = round.next_shard;
            round.next_shard += 1;
            let mut shard = self.shards[number].lock();
            for (&key, table) in &mut shard.tables {
                let mut writer = TableWriter { page: &mut page, untold: Some(key), now };
                match table.shape.saving {
                    Saving::Never => {}
                    _ if round.whole.contains(&number) => {
                        table.take_changed(|_, _| {});
                        (0..table.len()).for_each(|slot| writer.write(table, slot));
                    }
                    Saving::Leisurely if !round.leisurely.contains(&number) => {}
                    _ => table.take_changed(|table, slot| writer.write(table, slot)),
                }
            }
            let closed = mem::take(&mut shard.closed);
            drop(shard);
            tallies.extend(closed.into_values());
        }
        Changes { page, tallies }
    }

    pub(in crate::embedded) fn restore(&self, mut page: &[u8]) -> Result<(), Damaged> {
        let (mut current, now) = (None, self.now());
        while !page.is_empty() {
            match codec::take(&mut page)? {
                Item::Table(key, shape) => current = Some((key, shape.into_owned())),
                Item::Counter { subject, exempt, state, line } => {
                    let (key, shape) = current.as_ref().ok_or(Damaged)?;
                    let subject = self.census.hashed(subject);
                    let mut shard = self.shards[shard_of(subject)].lock();
                    let table = shard.table(*key, || shape.clone());
                    let found = table.find(subject);
                    if line.is_none() && shape.expires_at(&state) <= now {
                        found.into_iter().for_each(|slot| table.remove(slot));
                        continue;
                    }
                    let slot = found.unwrap_or_else(|| table.insert(subject, exempt));
                    table.entry(slot).set(Flag::Saved, true);
                    table.edit(slot, |own_state, own_line| {
                        *own_state = state.into_owned();
                        *own_line = line.map(|line| Box::new(line.into_owned()));
                    });
                }
            }
        }
        Ok(())
    }

    /// The part of the ledger that is held here, oldest first within each period.
    pub(in crate::embedded) fn tallies(&self, query: &UsageQuery) -> Vec<Tally> {
        let account = query.account.map(|account| self.census.hashed(account));
        let shards = account.map_or(0..SHARDS, |one| shard_of(one)..shard_of(one) + 1);
        let (mut tallies, now) = (Vec::new(), self.now());
        for shard in &self.shards[shards] {
            let shard = shard.lock();
            let is_selected = |tally: &Tally| tally.is_selected(query, now);
            tallies.extend(shard.closed.iter().filter(|tally| is_selected(tally)).cloned());
            for (key, table) in &shard.tables {
                let slots = match account.map(|account| table.find(account)) {
                    None if table.shape.saving == Saving::Prompt => 0..table.len(),
                    Some(Some(slot)) => slot..slot + 1,
                    _ => continue,
                };
                let tally = |slot| {
                    table.read(slot, |_, _, line| Some(line?.tally(key.0, &table.shape.labels)))
                };
                tallies.extend(slots.filter_map(tally).filter(is_selected));
            }
        }
        tallies
    }

    /// Every subject's own counter of a kind that has not expired.
    pub(in crate::embedded) fn counters(&self, kind: Kind) -> Vec<SavedCounter> {
        let (mut counters, now) = (Vec::new(), self.now());
        for shard in &self.shards {
            for (key, table) in shard.lock().tables.iter().filter(|(key, _)| key.1 == kind) {
                let scope = ScopeId::of(&table.shape.labels.scope);
                let saved = (0..table.len()).map(|slot| {
                    table.read(slot, |entry, state, _| SavedCounter {
                        counter: key.0,
                        scope,
                        subject: entry.subject,
                        state: state.clone(),
                        expires_at: table.shape.expires_at(state),
                    })
                });
                counters.extend(saved.filter(|it| it.expires_at > now && it.subject != OVERFLOW));
            }
        }
        counters
    }
}

struct TableWriter<'a> {
    page: &'a mut Vec<u8>,
    /// The table's key, until the page has it.
    untold: Option<TableKey>,
    now: Timestamp,
}

impl TableWriter<'_> {
    fn write(&mut self, table: &mut Table, slot: usize) {
        let is_live = table.read(slot, |entry, state, line| {
            let is_live = line.is_some() || table.shape.expires_at(state) > self.now;
            // An expired counter is written only to cancel an earlier version.
            if is_live || entry.is(Flag::Saved) {
                if let Some(key) = self.untold.take() {
                    codec::put(self.page, &Item::Table(key, Cow::Borrowed(&table.shape)));
                }
                let counter = Item::Counter {
                    subject: entry.subject,
                    exempt: entry.is(Flag::Exempt),
                    state: Cow::Borrowed(state),
                    line: line.map(Cow::Borrowed),
                };
                codec::put(self.page, &counter);
            }
            is_live
        });
        table.entry(slot).set(Flag::Saved, is_live);
    }
}
