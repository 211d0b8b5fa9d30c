use std::path::Path;

use weir_limits::{Period, State, Timestamp};

use super::counts::{self, Counts, ledger};
use super::desk::{self, notes, records};
use super::folder::{self, Folder};
use super::memory::{Kind, Memory};
use crate::{
    Clock, CounterId, Fingerprint, Note, Record, RecordKey, ScopeId, StoreError, Usage, UsageQuery,
};

/// All that a state folder holds and that has not expired, for moving it to another store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub counters: Vec<SavedCounter>,
    pub strikes: Vec<SavedCounter>,
    pub bans: Vec<SavedBan>,
    pub usage: Vec<Usage>,
    /// Each with its kind.
    pub notes: Vec<(String, Note)>,
    /// None is running.
    pub records: Vec<(RecordKey, Record)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedCounter {
    pub counter: CounterId,
    pub scope: ScopeId,
    pub subject: Fingerprint,
    pub state: State,
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedBan {
    pub counter: CounterId,
    pub scope: ScopeId,
    pub subject: Fingerprint,
    pub until: Timestamp,
}

impl Contents {
    /// Reads a folder that no gateway is using, and leaves its contents as they are.
    pub fn read(folder: &Path, clock: Clock) -> Result<Self, StoreError> {
        if !folder.join(counts::LAYOUT.file).is_file() {
            return Err(StoreError::Unusable(format!("{} holds no state", folder.display())));
        }
        let folder = Folder::lock(folder)?;
        let (now, memory) = (clock.now(), Memory::with_ledger(usize::MAX, clock));
        let counts = Counts::open(&folder, &memory)?;
        let during = Period { start: Timestamp::EPOCH, end: Timestamp::MAX };
        let everything = UsageQuery { account: None, during };
        let saved = ledger::saved(&counts.database, &everything, now)
            .map_err(|error| folder::unreadable(&counts.file, &error))?;
        let (_, (notes, records)) = folder.open(&desk::LAYOUT, |database| {
            let never_committed = database.unchecked_transaction()?;
            records::abandon_running(&never_committed, now)?;
            Ok((notes::all(database, now)?, records::all(database, now)?))
        })?;
        let ban = |SavedCounter { counter, scope, subject, expires_at, .. }| SavedBan {
            counter,
            scope,
            subject,
            until: expires_at,
        };
        Ok(Self {
            counters: memory.counters(Kind::Use),
            strikes: memory.counters(Kind::Strikes),
            bans: memory.counters(Kind::Ban).into_iter().map(ban).collect(),
            usage: ledger::usage(saved.into_iter().chain(memory.tallies(&everything))),
            notes,
            records,
        })
    }
}
