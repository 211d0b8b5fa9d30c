//! The store that a fleet shares.
//!
//! A request leaves its charges at a [desk](desk), and the desk's [lane](lane) carries them to
//! Redis in [batches](batch), over the [link](link) that the [supervisor](supervisor) keeps up.
//! There is one lane, or on a Cluster one for each shard. While a lane is stalled, its requests go
//! to the [fallback](fallback).

mod arrears;
mod batch;
mod calendars;
mod cells;
mod counters;
mod desk;
mod dialer;
mod fallback;
mod import;
mod inspection;
mod keys;
mod known;
mod lane;
mod ledger;
mod link;
mod metrics;
mod notes;
mod operation;
mod options;
mod records;
mod registrar;
mod reply;
mod scripts;
mod supervisor;
mod terms;
mod time;
mod words;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::task::JoinSet;

use self::desk::Desk;
use self::dialer::Dialer;
use self::fallback::Fallback;
pub use self::import::Imported;
use self::keys::Keys;
use self::lane::Lane;
use self::link::{Link, Traffic};
use self::metrics::Metrics;
pub use self::options::{Options, Topology};
use self::registrar::Registrar;
use self::supervisor::{Supervisor, announcement};
use self::time::TICK;
use crate::clock::instant;
use crate::{Clock, RecordLimits, Status, Store, StoreError};

/// How long a stop waits for Redis to come back, if there is something left to tell it.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// Dropping it without [closing](Store::close) it is, to the fleet, the death of the node.
pub struct Redis {
    link: Arc<Link>,
    desks: Vec<Arc<Desk>>,
    fallback: Fallback,
    registrar: Arc<Registrar>,
    capacity: usize,
    record_limits: RecordLimits,
    tasks: Mutex<JoinSet<()>>,
}

impl Redis {
    /// Returns once the first attempt to reach Redis is over, whether or not it succeeded.
    ///
    /// Fails if the options are unusable, or if Redis holds the state of a newer release.
    pub async fn connect(
        options: Options,
        clock: Clock,
        registry: &Registry,
    ) -> Result<Self, StoreError> {
        let keys = Keys::new(&options.prefix);
        let dialer = Dialer::new(&options, &keys)?;
        let metrics =
            Metrics::register(registry).map_err(|error| StoreError::Unusable(error.to_string()))?;
        let link =
            Arc::new(Link::new(keys, clock.clone(), metrics, dialer.lanes(), options.timeout));
        let mut supervisor = Supervisor::new(link.clone(), dialer);
        supervisor.round().await?;

        let desk = |_| Arc::new(Desk::new(link.clone(), options.capacity));
        let desks: Vec<_> = (0..link.lanes()).map(desk).collect();
        let registrar = Arc::new(Registrar::new(link.clone()));
        let mut tasks = JoinSet::new();
        tasks.spawn(supervisor.run());
        tasks.spawn(registrar.clone().run());
        for (index, desk) in desks.iter().enumerate() {
            tasks.spawn(Lane::new(desk.clone(), index).run());
        }
        Ok(Self {
            link,
            desks,
            fallback: Fallback::new(options.capacity, clock),
            registrar,
            capacity: options.capacity,
            record_limits: options.records,
            tasks: Mutex::new(tasks),
        })
    }

    async fn write_out(&self) -> Result<(), StoreError> {
        let flush = async |desk: &Arc<Desk>| match desk.flush().await {
            Err(_) if desk.owes_nothing() => Ok(()),
            result => result,
        };
        try_join_all(self.desks.iter().map(flush)).await?;
        self.registrar.catch_up(None).await
    }
}

#[async_trait]
impl Store for Redis {
    fn status(&self) -> Status {
        self.link.status()
    }

    async fn close(&self) -> Result<(), StoreError> {
        let give_up_at = instant() + LAST_CHANCE;
        let mut result = self.write_out().await;
        while result.is_err() && instant() < give_up_at {
            tokio::time::sleep(TICK).await;
            result = self.write_out().await;
        }
        self.tasks.lock().abort_all();
        // If this fails, the node drops off the list by itself.
        if self.status().up {
            let (script, farewell) = announcement(&self.link, Duration::ZERO);
            _ = self.link.call::<()>(0, Traffic::Decisions, script, &farewell).await;
        }
        result
    }
}
