//! Where counts live: one interface, [`Store`], with two homes, [`embedded`] and [`redis`].

pub mod clock;
pub mod embedded;
pub mod redis;

#[cfg(test)]
mod behaviour;
mod charge;
mod counters;
mod decision;
mod error;
mod fingerprint;
mod ledger;
mod metrics;
mod notes;
mod records;

use async_trait::async_trait;

pub use charge::{Account, Charge, CounterId, Limit, OnFailure, ScopeId, Subject};
pub use clock::Clock;
pub use counters::{Counters, Settlement};
pub use decision::{Decision, Home, Outcome, Receipt, Verdict};
pub use error::StoreError;
pub use fingerprint::Fingerprint;
pub use ledger::{GRACE, Ledger, RETENTION, Usage, UsageQuery};
pub use metrics::registered;
pub use notes::{Note, Notes};
pub use records::{
    Claim, ClaimToken, Conclusion, Progress, Record, RecordKey, RecordLimits, Records,
};

#[async_trait]
pub trait Store: Counters + Ledger + Notes + Records + Send + Sync {
    fn status(&self) -> Status;

    /// Writes out all that is still held back. Nothing is asked of the store afterwards.
    async fn close(&self) -> Result<(), StoreError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Whether other nodes share this store.
    pub shared: bool,
    pub up: bool,
    /// The nodes last seen, this one included.
    pub nodes: u64,
    /// What an operator should mend, each as a sentence.
    pub problems: Vec<String>,
}
