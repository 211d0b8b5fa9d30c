use smallvec::SmallVec;
use weir_limits::{Fit, Reading, Timestamp};

/// A store's answer to a request's charges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// On the store's clock, like every time in the outcomes.
    pub at: Timestamp,
    /// Whether every limit that is not a shadow let the request through.
    pub admitted: bool,
    /// One for each charge, in their order.
    pub outcomes: SmallVec<Outcome, 4>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// After the charge if one was made. Empty if no counter was read.
    pub reading: Reading,
    /// Present if the store wants to hear how the charge is [settled](crate::Counters::settle).
    pub receipt: Option<Receipt>,
}

/// What one limit makes of a request, whatever the others do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Counted(Fit),
    BannedUntil(Timestamp),
    /// A throttle outside overage, or an `open` limit while the store is down.
    Skipped,
    /// While the store is down: a `closed` limit, or a cost beyond this node's whole share.
    Unavailable,
}

/// What a store needs to find a charge again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub charged_at: Timestamp,
    /// From [`weir_limits::Counter::charge`].
    pub mark: Timestamp,
    pub home: Home,
}

/// Where a charge was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// The subject's own counter.
    Own,
    /// The one counter that subjects beyond the store's capacity share.
    Overflow,
    /// This node's stand-in for a shared store that was down.
    Fallback,
}

impl Verdict {
    pub fn passes(self) -> bool {
        matches!(self, Self::Counted(Fit::Now | Fit::Delayed(_)) | Self::Skipped)
    }
}
