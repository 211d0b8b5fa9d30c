//! Reads the rows that books.lua and ledger.lua write.

use std::collections::BTreeMap;

use async_trait::async_trait;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use redis::Cmd;
use weir_limits::Period;

use super::Redis;
use super::cells::{Cells, LINE};
use super::keys::{SHARDS, shard_of};
use super::link::Traffic;
use super::scripts::USAGE;
use super::words::{Reader, date_of};
use crate::{CounterId, Fingerprint, Ledger, RETENTION, StoreError, Usage, UsageQuery};

/// Redis runs all the calls that it reads at once before it turns to another connection.
const SHARDS_AT_ONCE: usize = 3;
const DAY_SECS: u64 = 24 * 60 * 60;

/// A row's field, its value, and the cells of its consumer in its scope.
type Row = (Vec<u8>, Vec<u8>, Vec<u8>);

#[async_trait]
impl Ledger for Redis {
    async fn usage(&self, query: &UsageQuery) -> Result<Vec<Usage>, StoreError> {
        let shards = query.account.map(shard_of).map_or(0..SHARDS, |shard| shard..shard + 1);
        let lanes = shards.clone().take(self.desks.len());
        try_join_all(lanes.map(|shard| self.desks[shard % self.desks.len()].flush())).await?;
        let start = query.during.start.max(self.link.clock.now() - RETENTION);
        let query = &UsageQuery { during: Period { start, ..query.during }, ..*query };
        let reads = stream::iter(shards).map(|shard| self.read_shard(shard, query));
        reads.buffer_unordered(SHARDS_AT_ONCE).try_concat().await
    }
}

impl Redis {
    async fn read_shard(&self, shard: usize, query: &UsageQuery) -> Result<Vec<Usage>, StoreError> {
        let (link, during) = (&self.link, query.during);
        let start = |what: &str| -> Cmd {
            let mut command =
                USAGE.call([link.keys.named(shard, "books"), link.keys.absent(shard)]);
            command.arg(what);
            command
        };
        let mut list = start("books");
        list.arg(during.end.as_micros());
        let books: Vec<u64> = link.call(shard, Traffic::Bulk, &USAGE, &list).await?;
        let pattern = query.account.map_or("*".to_owned(), |account| format!("{account}*"));
        // A scan may give a row twice.
        let mut found = HashMap::default();
        for book in books.into_iter().filter(|&day| day >= during.start.as_secs() / DAY_SECS) {
            let mut cursor = Some(0);
            while let Some(from) = cursor {
                let mut page = start("rows");
                page.arg(book).arg(from).arg(&pattern);
                let (next, rows): (u64, Vec<Row>) =
                    link.call(shard, Traffic::Bulk, &USAGE, &page).await?;
                for row in rows {
                    let usage = usage_of(&row).ok_or_else(|| {
                        StoreError::Unusable("a row of the ledger in Redis is damaged".into())
                    })?;
                    if usage.period.start < during.end && usage.period.end > during.start {
                        found.insert(row.0, usage);
                    }
                }
                cursor = Some(next).filter(|&next| next != 0);
            }
        }
        Ok(found.into_values().collect())
    }
}

/// The start of a row's labels: the counter, and the scope, name and unit. The consumer follows.
pub(super) fn labels(counter: CounterId, names: [&str; 3]) -> Vec<u8> {
    let mut labels = counter.0.to_le_bytes().to_vec();
    for name in names {
        labels.extend_from_slice(name.as_bytes());
        labels.push(0);
    }
    labels
}

fn usage_of((field, value, cells): &Row) -> Option<Usage> {
    let (subject_key, field) = field.split_last_chunk::<16>()?;
    let (length, value) = value.split_first_chunk()?;
    let (labels, figures) = value.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let (counter, names) = labels.split_first_chunk()?;
    let mut names = str::from_utf8(names).ok()?.splitn(4, '\0').map(Into::into);
    let (mut field, mut figures) = (Reader::new(field), Reader::new(figures));
    let (id, end) = (field.amount(), field.time());
    let mut usage = Usage {
        account: Fingerprint(hex::FromHex::from_hex(subject_key.get(..24)?).ok()?),
        counter: CounterId(u64::from_le_bytes(*counter)),
        scope: names.next()?,
        quota: names.next()?,
        unit: names.next()?,
        consumer: names.next()?,
        period: Period { start: figures.time(), end },
        included: figures.amount(),
        credits: figures.amount(),
        forgiven: figures.amount(),
        adjustment: figures.signed(),
        rolling_overage: {
            let (overage, is_rolling) = (figures.amount(), figures.amount() == 1);
            is_rolling.then_some(overage)
        },
        days: BTreeMap::new(),
    };
    let _is_imported = figures.amount();

    let mut days = BTreeMap::<_, i64>::new();
    while !figures.is_empty() {
        days.insert(date_of(figures.signed())?, figures.signed());
    }
    let mut line = Cells(cells).find(id + LINE);
    if line.time() == end + RETENTION {
        let (date, used) = (date_of(line.signed())?, line.signed());
        *days.entry(date).or_default() += used;
        usage.included = line.amount();
    }
    let positive = |(date, used): (_, i64)| (used > 0).then_some((date, used.cast_unsigned()));
    usage.days = days.into_iter().filter_map(positive).collect();
    Some(usage)
}
