use std::sync::Arc;
use std::time::Duration;

use weir_limits::{Calendar, Reading, Rule};

use crate::Fingerprint;

/// A cost to one subject under one limit.
#[derive(Clone, Debug)]
pub struct Charge {
    pub limit: Arc<Limit>,
    pub subject: Subject,
    pub cost: u64,
    pub on_failure: OnFailure,
    /// A configured consumer is calling, whoever the subject is. A store keeps some room for those.
    pub has_priority: bool,
}

/// What a store needs to know of a limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub counter: CounterId,
    pub rule: Rule,
    /// The ledger's labels. `scope` is `top`, `plan`, `route:NAME` or `upstream:NAME`.
    pub scope: Arc<str>,
    pub scope_id: ScopeId,
    pub name: Arc<str>,
    pub unit: Arc<str>,
    /// Never refuses a request, and is charged only for admitted requests that fit it.
    pub shadow: bool,
    /// How long the subject is refused once its [strikes](crate::Settlement::Strike) fill the rule.
    pub ban: Option<Duration>,
    /// Applies only if the charge just before it, a quota of the same subject, would end in overage.
    pub is_throttle: bool,
}

/// Names a limit's counters, one for each subject. It leaves out the allowance and the tier, so
/// that use survives a change of either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterId(pub u64);

/// Names the counters that Redis keeps together for a subject. A request meets `top` and `plan`
/// together, but only a few of the routes, and must not pay for all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(pub(crate) Option<[u8; 4]>);

/// Who is counted.
#[derive(Clone, Debug)]
pub struct Subject {
    pub id: Fingerprint,
    /// The consumer that the subject is, or belongs to.
    pub account: Option<Arc<Account>>,
}

/// A consumer, as far as counting goes.
#[derive(Debug, PartialEq)]
pub struct Account {
    pub id: Fingerprint,
    pub name: Arc<str>,
    pub calendar: Calendar,
    /// Listed in the configuration, rather than named by a token or a look-up.
    pub configured: bool,
}

/// What a shared store does with a charge while it cannot be reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Enforces this node's share, from the last state it knew.
    #[default]
    Local,
    Open,
    Closed,
}

impl Charge {
    /// Whether it is more than `before` has remaining, so that a quota would end in overage.
    pub(crate) fn exceeds(&self, before: &Reading) -> bool {
        before.remaining < self.cost.max(1)
    }

    /// The consumer whose [ledger](crate::Ledger) records this charge, if it is billed.
    pub fn billed_to(&self) -> Option<&Arc<Account>> {
        let is_billed = matches!(self.limit.rule, Rule::Quota(_)) && !self.limit.shadow;
        self.subject.consumer().filter(|_| is_billed)
    }
}

impl Limit {
    /// An enforced limit, with no ban.
    pub fn new(scope: &str, name: &str, unit: &str, rule: Rule) -> Self {
        let Fingerprint([id @ .., _, _, _, _]) =
            Fingerprint::of([scope, name, unit, &rule.family()]);
        Self {
            counter: CounterId(u64::from_le_bytes(id)),
            rule,
            scope: scope.into(),
            scope_id: ScopeId::of(scope),
            name: name.into(),
            unit: unit.into(),
            shadow: false,
            ban: None,
            is_throttle: false,
        }
    }
}

impl ScopeId {
    pub fn of(scope: &str) -> Self {
        let Fingerprint([a, b, c, d, ..]) = Fingerprint::of(["scope", scope]);
        Self((!matches!(scope, "top" | "plan")).then_some([a, b, c, d]))
    }
}

impl Subject {
    pub fn anonymous(id: Fingerprint) -> Self {
        Self { id, account: None }
    }

    /// The consumer that this subject is, rather than one of its keys, say.
    pub fn consumer(&self) -> Option<&Arc<Account>> {
        self.account.as_ref().filter(|account| account.id == self.id)
    }

    pub fn calendar(&self) -> &Calendar {
        self.account.as_ref().map_or(Calendar::utc(), |account| &account.calendar)
    }
}

impl From<Arc<Account>> for Subject {
    fn from(account: Arc<Account>) -> Self {
        Self { id: account.id, account: Some(account) }
    }
}

impl Account {
    /// A consumer that the configuration lists.
    pub fn configured(name: Arc<str>, calendar: Calendar) -> Self {
        Self { id: Fingerprint::of(["consumer", &name]), name, calendar, configured: true }
    }

    /// A consumer that a token or a look-up names. It shares no counter with a configured consumer
    /// of the same name.
    pub fn external(name: Arc<str>) -> Self {
        Self {
            id: Fingerprint::of(["external", &name]),
            name,
            calendar: Calendar::default(),
            configured: false,
        }
    }
}
