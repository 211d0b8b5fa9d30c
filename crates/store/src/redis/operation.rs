//! What a lane carries to Redis, and what comes back.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use weir_limits::{Reading, Rule, Timestamp};

use super::desk::Desk;
use crate::{Charge, Decision, Outcome, Receipt, Settlement, Verdict};

pub(super) type Charges = SmallVec<Charge, 4>;

pub(super) enum Operation {
    /// Somebody waits for it, and hears of a failure by the loss of the sender.
    Ask {
        question: Question,
        charges: Charges,
        turn: u64,
        answer: Option<oneshot::Sender<Box<Answer>>>,
    },
    /// Nobody waits for it, and it is kept until Redis has it.
    Tell { charge: Charge, change: Change, failures: u8 },
}

/// Each is answered with the counters as they were before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    Decide,
    Peek,
    /// A peek for the headers of a refusal, which need not be the very latest.
    Report,
    Reset,
    Credit,
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    Refund(u64, Receipt),
    Extra(u64),
    Strike(u64),
    /// Quota use from an outage, less its refunds, and when it was.
    Late(i64, Timestamp),
    /// How many slots this node holds now.
    Hold(u64),
    /// Takes back a credit whose giver was told that it failed.
    Revoke,
}

/// Redis's decision on some charges. Unless it is [kept](Self::keep), the charges are given back.
pub(super) struct Answer {
    pub desk: Arc<Desk>,
    pub charges: Charges,
    pub decision: Decision,
    /// The readings without the charges.
    pub uncharged: SmallVec<Reading, 4>,
}

impl Operation {
    pub fn tell(charge: Charge, change: Change) -> Self {
        Self::Tell { charge, change, failures: 0 }
    }

    pub fn changes_quota(&self) -> bool {
        let charges = match self {
            Self::Ask { question: Question::Peek | Question::Report, .. } => &[][..],
            Self::Ask { charges, .. } => charges,
            Self::Tell { charge, .. } => std::slice::from_ref(charge),
        };
        charges.iter().any(|charge| matches!(charge.limit.rule, Rule::Quota(_)))
    }

    /// The number of counters that it touches, and at least 1.
    pub fn weight(&self) -> usize {
        match self {
            Self::Ask { charges, .. } => charges.len().max(1),
            Self::Tell { .. } => 1,
        }
    }
}

impl Answer {
    pub fn keep(mut self: Box<Self>) -> Decision {
        self.charges.clear();
        Decision { outcomes: std::mem::take(&mut self.decision.outcomes), ..self.decision }
    }

    /// Gives the charges back, and returns the outcomes as if they had never been made.
    pub fn release(self: Box<Self>) -> Decision {
        let mut decision = self.decision.clone();
        for (outcome, &reading) in decision.outcomes.iter_mut().zip(&self.uncharged) {
            (outcome.reading, outcome.receipt) = (reading, None);
        }
        decision
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        for (charge, outcome) in self.charges.iter().zip(&self.decision.outcomes) {
            if let Some(receipt) = &outcome.receipt {
                self.desk.settle(charge, receipt, Settlement::Refund(charge.cost));
            }
        }
    }
}

/// The outcome of a charge that no counter has judged.
pub(super) fn uncounted(verdict: Verdict) -> Outcome {
    Outcome { verdict, reading: Reading::default(), receipt: None }
}
