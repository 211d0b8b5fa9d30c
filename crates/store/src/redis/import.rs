//! Carries a state folder over to Redis.

use futures_util::future::try_join_all;
use weir_limits::State;

use super::Redis;
use super::cells::{BAN, STRIKES, cell_id};
use super::keys::{SubjectKey, shard_of};
use super::ledger::labels;
use super::link::Traffic;
use super::records::NO_TOKEN;
use super::scripts::IMPORT;
use super::words::Words;
use crate::embedded::{Contents, SavedBan, SavedCounter};
use crate::{Progress, Record, RecordKey, RecordLimits, ScopeId, StoreError, Usage};

const CALLS_AT_ONCE: usize = 32;

/// How many counters, bans, ledger rows, notes and idempotency records an import came across.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Imported {
    pub added: u64,
    /// Imported before, or in Redis already with a value of its own, which stands.
    pub skipped: u64,
}

impl Redis {
    /// Adds what Redis lacks. Use of a calendar quota, and the ledger, are added to any that Redis
    /// has for the same period. Nothing is added twice, so an import can be run again.
    pub async fn import(&self, contents: &Contents) -> Result<Imported, StoreError> {
        let Contents { counters, strikes, bans, usage, notes, records } = contents;
        let mut imported = Imported::default();
        imported.each(counters, |saved| self.counter(saved, 0)).await?;
        imported.each(strikes, |saved| self.counter(saved, STRIKES)).await?;
        imported.each(bans, |ban| self.ban(ban)).await?;
        imported.each(usage, |usage| self.row(usage)).await?;
        imported.each(notes, |(kind, note)| self.write_note(kind, "add", note)).await?;
        imported.each(records, |(key, record)| self.saved_record(*key, record)).await?;
        Ok(imported)
    }

    async fn counter(&self, saved: &SavedCounter, tag: u64) -> Result<bool, StoreError> {
        let mut cell = Words::default();
        cell.push(cell_id(saved.counter) + tag).push(saved.expires_at);
        let kind = match &saved.state {
            State::Unused | State::Slots(_) => return Ok(false),
            State::Bucket(bucket) => {
                cell.push(bucket.drained_at).push(bucket.remainder).push(bucket.drain);
                "cell"
            }
            State::Windows(windows) => {
                cell.push(windows.ends_at).push(windows.current).push(windows.previous);
                "cell"
            }
            State::Period(usage) => {
                cell.push(usage.period.end).push(usage.used).push(usage.credit);
                "period"
            }
            State::Log(log) => {
                let oldest = log.entries().next().map(|entry| entry.expires_at);
                cell.push(log.used()).push(oldest.unwrap_or_default()).push(0_u64);
                for entry in log.entries() {
                    cell.push(entry.expires_at).push(entry.amount);
                }
                "log"
            }
        };
        self.carry(SubjectKey(saved.subject, saved.scope), kind, &cell, &[]).await
    }

    async fn ban(&self, ban: &SavedBan) -> Result<bool, StoreError> {
        let mut cell = Words::default();
        cell.push(cell_id(ban.counter) + BAN).push(ban.until).push(0_u64).push(0_u64).push(0_u64);
        self.carry(SubjectKey(ban.subject, ban.scope), "cell", &cell, &[]).await
    }

    async fn row(&self, usage: &Usage) -> Result<bool, StoreError> {
        let mut row = Words::default();
        row.push(cell_id(usage.counter)).push(usage.period.end).push(usage.period.start);
        row.push(usage.included).push(usage.credits).push(usage.forgiven).push(usage.adjustment);
        row.push(usage.rolling_overage.unwrap_or(0))
            .push(usage.rolling_overage.is_some())
            .push(true);
        for (&date, &used) in &usage.days {
            row.push(date).push(used);
        }
        let mut labels = labels(usage.counter, [&usage.scope, &usage.quota, &usage.unit]);
        labels.extend_from_slice(usage.consumer.as_bytes());
        self.carry(SubjectKey(usage.account, ScopeId::of(&usage.scope)), "row", &row, &labels).await
    }

    async fn saved_record(&self, key: RecordKey, record: &Record) -> Result<bool, StoreError> {
        let (state, response) = match &record.progress {
            Progress::Completed(response) => ("completed", &response[..]),
            Progress::Running | Progress::Unknown => ("unknown", &[][..]),
        };
        let (claimed_at, expires_at) =
            (record.claimed_at.as_micros(), record.expires_at.as_micros());
        let fields = (
            state,
            &record.request.0[..],
            claimed_at,
            expires_at,
            response,
            RecordLimits::OVERHEAD,
        );
        Ok(self.registrar.call(Traffic::Bulk, (key, NO_TOKEN), "import", fields).await?.0 == "ok")
    }

    async fn carry(
        &self,
        subject: SubjectKey,
        kind: &str,
        words: &Words,
        labels: &[u8],
    ) -> Result<bool, StoreError> {
        let (link, shard, mut key) = (&self.link, shard_of(subject.0), Vec::new());
        link.keys.write_subject(subject, &mut key);
        let mut command = IMPORT.call([key, link.keys.absent(shard).into_bytes()]);
        command.arg(link.clock.argument()).arg(kind).arg(&words.0[..]).arg(labels);
        link.call(shard, Traffic::Bulk, &IMPORT, &command).await
    }
}

impl Imported {
    async fn each<'a, T, F: Future<Output = Result<bool, StoreError>>>(
        &mut self,
        things: &'a [T],
        carry: impl Fn(&'a T) -> F,
    ) -> Result<(), StoreError> {
        for some in things.chunks(CALLS_AT_ONCE) {
            for is_added in try_join_all(some.iter().map(&carry)).await? {
                *(if is_added { &mut self.added } else { &mut self.skipped }) += 1;
            }
        }
        Ok(())
    }
}
