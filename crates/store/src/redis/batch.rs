//! Writes operations as one call of batch.lua.

use foldhash::HashMap;
use redis::Cmd;
use smallvec::SmallVec;
use weir_limits::{Rule, Timestamp};

use super::keys::SubjectKey;
use super::link::Link;
use super::operation::{Change, Operation, Question};
use super::scripts::BATCH;
use super::terms::{Terms, billing_unit};
use super::time::LEASE;
use super::words::{Texts, Words};
use crate::Charge;

/// Its buffers serve one batch after another.
#[derive(Default)]
pub(super) struct Batch {
    /// Each key's index among the script's, as Lua counts.
    subjects: HashMap<SubjectKey, usize>,
    /// The keys one after another, and where each ends.
    keys: Vec<u8>,
    key_ends: Vec<usize>,
    /// For each key, where its consumer's name lies among the texts.
    names: Vec<[u8; 4]>,
    terms: Terms,
    operations: Words,
    texts: Texts,
    words: Words,
    /// The lane's session, and its absent key.
    last_keys: Vec<String>,
}

#[derive(Clone, Copy)]
enum Code {
    /// Stands between two subjects of one request.
    And,
    Decide,
    Peek,
    Refund,
    Extra,
    Strike,
    Late,
    Renew,
    Credit,
    Reset,
}

impl Batch {
    /// With no operations, the call only makes sure that no other of this `number` runs after it.
    pub fn call(&mut self, link: &Link, lane: usize, number: u64, operations: &[Operation]) -> Cmd {
        let now = link.clock.now();
        self.begin(link, lane, now);
        for operation in operations {
            match operation {
                Operation::Ask { question, charges, .. } => self.ask(link, *question, charges),
                Operation::Tell { charge, change, .. } => self.tell(link, charge, *change),
            }
        }
        self.words.push(number).push(now);
        self.terms.write(&mut self.words);
        self.words.extend(&self.operations);
        for key in &self.last_keys {
            self.keys.extend_from_slice(key.as_bytes());
            self.key_ends.push(self.keys.len());
        }
        let mut call = BATCH.call(self.key_ends.windows(2).map(|at| &self.keys[at[0]..at[1]]));
        call.arg(link.clock.argument()).arg(link.node).arg(LEASE.as_secs() * 1_000_000);
        call.arg(&self.words.0[..]).arg(&self.texts.0[..]).arg(self.names.as_flattened());
        call
    }

    fn begin(&mut self, link: &Link, lane: usize, now: Timestamp) {
        self.terms.begin(now);
        self.subjects.clear();
        self.names.clear();
        for bytes in [&mut self.keys, &mut self.operations.0, &mut self.words.0, &mut self.texts.0]
        {
            bytes.clear();
        }
        self.key_ends.clear();
        self.key_ends.push(0);
        if self.last_keys.is_empty() {
            let session = link.keys.named(lane, format_args!("session:{}", link.node));
            self.last_keys = vec![session, link.keys.absent(lane)];
        }
    }

    fn ask(&mut self, link: &Link, question: Question, charges: &[Charge]) {
        let mut code = if question == Question::Decide { Code::Decide } else { Code::Peek };
        for (rank, key) in keys_of(charges).into_iter().enumerate() {
            let own = charges.iter().filter(|charge| SubjectKey::of(charge) == key);
            let subject = self.subject(link, key, own.clone());
            let plan = self.terms.plan(rank, own, &mut self.texts);
            self.operations.push(code as u64).push(subject).push(plan);
            code = Code::And;
        }
        for charge in charges {
            match question {
                Question::Decide | Question::Peek | Question::Report => break,
                Question::Reset => self.change(link, Code::Reset, charge, 0, &[]),
                Question::Credit => self.change(link, Code::Credit, charge, charge.cost, &[1]),
            }
        }
    }

    fn tell(&mut self, link: &Link, charge: &Charge, change: Change) {
        match change {
            Change::Refund(amount, receipt) => {
                let mark = receipt.mark.as_micros().cast_signed();
                self.change(
                    link,
                    Code::Refund,
                    charge,
                    amount,
                    &dated(mark, charge, receipt.charged_at),
                );
            }
            Change::Extra(amount) => self.change(link, Code::Extra, charge, amount, &[]),
            Change::Strike(amount) => self.change(link, Code::Strike, charge, amount, &[]),
            Change::Late(amount, at) => {
                let more = dated(amount.signum(), charge, at);
                self.change(link, Code::Late, charge, amount.unsigned_abs(), &more);
            }
            Change::Hold(slots) => self.change(link, Code::Renew, charge, slots, &[]),
            Change::Revoke => self.change(link, Code::Credit, charge, charge.cost, &[-1]),
        }
    }

    /// An operation on one counter, with `more` words after it.
    fn change(&mut self, link: &Link, code: Code, charge: &Charge, amount: u64, more: &[i64]) {
        let level = match (code, charge.limit.rule) {
            (Code::Strike, Rule::Quota(quota)) => i128::from(quota.allowance) - 1,
            (Code::Strike, rule) => i128::from(rule.capacity()) - 1,
            _ => i128::MAX,
        };
        let subject = self.subject(link, SubjectKey::of(charge), [charge]);
        let term = self.terms.single(charge, amount, level, &mut self.texts);
        self.operations.push(code as u64).push(subject).push(term).push(more.len());
        for &word in more {
            self.operations.push(word);
        }
    }

    /// The index of the charges' key, which is sent once however often it is named.
    fn subject<'a>(
        &mut self,
        link: &Link,
        key: SubjectKey,
        charges: impl IntoIterator<Item = &'a Charge>,
    ) -> usize {
        let subject = *self.subjects.entry(key).or_insert_with(|| {
            link.keys.write_subject(key, &mut self.keys);
            self.key_ends.push(self.keys.len());
            self.names.push([0; 4]);
            self.names.len()
        });
        if self.names[subject - 1] == [0; 4]
            && let Some(account) = charges.into_iter().find_map(Charge::billed_to)
        {
            self.names[subject - 1] = self.texts.push(account.name.as_bytes()).to_le_bytes();
        }
        subject
    }
}

/// The keys that a request names, in the order in which Redis is asked and answers.
pub(super) fn keys_of(charges: &[Charge]) -> SmallVec<SubjectKey, 4> {
    let mut keys = SmallVec::new();
    for key in charges.iter().map(SubjectKey::of) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}

/// `first`, and then `time` with its period and date if the charge is to a quota.
fn dated(first: i64, charge: &Charge, time: Timestamp) -> [i64; 5] {
    let Some(unit) = billing_unit(charge) else { return [first, 0, 0, 0, 0] };
    let calendar = charge.subject.calendar();
    let period = calendar.period(unit, time);
    let [time_word, start, end] =
        [time, period.start, period.end].map(|t| t.as_micros().cast_signed());
    [first, time_word, start, end, super::words::Word::number(calendar.date(time)) as i64]
}
