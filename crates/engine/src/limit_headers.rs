//! Tells callers where they stand: `X-RateLimit-*`, and the IETF draft's `RateLimit` fields.

use core::fmt::NumBuffer;
use std::cmp::Reverse;
use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;
use weir_config::{Name, Unit};
use weir_limits::{Rule, Timestamp};
use weir_store::Verdict;

use crate::ticket::{Line, Ticket};

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const STATE: HeaderName = HeaderName::from_static("ratelimit");
const OVERAGE: HeaderName = HeaderName::from_static("x-quota-overage");

/// The largest integer that a structured field can hold.
const MAX_INTEGER: u64 = 999_999_999_999_999;

pub(crate) fn write(ticket: &Ticket, pinned: Option<&Name>, headers: &mut HeaderMap) {
    let lines = advertised(ticket);
    let Some(headline) = headline(ticket, &lines, pinned) else {
        return;
    };
    let now = ticket.decision.at;
    let reading = &headline.outcome.reading;

    // All the values are cut from one buffer, which makes one allocation.
    let mut text = Text(Vec::with_capacity(48 + 96 * lines.len()));
    let limit = text.field(|text| text.number("", reading.limit));
    let remaining = text.field(|text| text.number("", reading.remaining));
    let reset = text.field(|text| text.number("", reset_of(ticket, headline).as_secs_ceil()));
    let policies = text.list(lines.iter(), describe_policy);
    let states = text.list(lines.iter(), |text, line| {
        text.number(";r=", line.outcome.reading.remaining);
        if !is_concurrency(line) {
            // The draft has clients hold back for `t`, which must then not outlast `Retry-After`.
            let until = if line.is_violated() {
                now + line.wait(&ticket.decision)
            } else {
                line.outcome.reading.reset
            };
            text.number(";t=", until.secs_since_ceil(now));
        }
    });
    let in_overage = lines.iter().filter(|line| ticket.decision.admitted && is_in_overage(line));
    let overage =
        text.list(in_overage, |text, line| text.number(";over=", line.outcome.reading.overage()));

    let text = Bytes::from(text.0);
    let value = |range: Range<usize>| {
        HeaderValue::from_maybe_shared(text.slice(range)).expect("names are printable")
    };
    headers.insert(LIMIT, value(limit));
    headers.insert(REMAINING, value(remaining));
    headers.insert(RESET, value(reset));
    append(headers, POLICY, value(policies));
    append(headers, STATE, value(states));
    if !overage.is_empty() {
        headers.insert(OVERAGE, value(overage));
    }
}

/// The limits to show. Of several counters under one name, it is the one with the least left.
fn advertised(ticket: &Ticket) -> SmallVec<Line<'_>, 8> {
    let mut lines = SmallVec::<Line<'_>, 8>::new();
    let was_counted = |line: &Line<'_>| matches!(line.outcome.verdict, Verdict::Counted(_));
    let room = |line: &Line<'_>| (!line.is_violated(), line.outcome.reading.remaining);
    for line in
        ticket.lines().filter(|line| line.policy.config.is_advertised() && was_counted(line))
    {
        match lines.iter_mut().find(|shown| shown.policy.name() == line.policy.name()) {
            Some(shown) if room(&line) < room(shown) => *shown = line,
            Some(_) => {}
            None => lines.push(line),
        }
    }
    lines
}

/// The limit that `X-RateLimit-*` describe.
fn headline<'a>(ticket: &Ticket, lines: &[Line<'a>], pinned: Option<&Name>) -> Option<Line<'a>> {
    let lines = || lines.iter().copied();
    let pinned = pinned.and_then(|name| lines().find(|line| line.policy.name() == name));
    pinned
        .or_else(|| {
            lines().filter(Line::is_violated).max_by_key(|line| line.wait(&ticket.decision))
        })
        .or_else(|| {
            lines().min_by_key(|line| (requests_left(line), Reverse(line.outcome.reading.reset)))
        })
}

/// Sorts by how many more such requests fit. Bytes and meters are not requests, so they come into it
/// only once they run out; slots come back by themselves, so they come last.
fn requests_left(line: &Line<'_>) -> (u8, u64) {
    let reading = &line.outcome.reading;
    let ceiling = line.charge.limit.rule.capacity().max(reading.limit);
    let left = ceiling.saturating_sub(reading.used) / line.charge.cost.max(1);
    match &line.policy.config.unit {
        _ if is_concurrency(line) => (2, left),
        Unit::Bytes | Unit::Meter(_) if left > 0 => (1, left),
        _ => (0, left),
    }
}

/// A sliding window can refuse past its own end, and a reset must not come before the retry.
fn reset_of(ticket: &Ticket, line: Line<'_>) -> Timestamp {
    line.outcome.reading.reset.max(ticket.decision.at + line.wait(&ticket.decision))
}

fn describe_policy(text: &mut Text, line: &Line<'_>) {
    text.number(";q=", line.outcome.reading.limit);
    match &line.policy.config.unit {
        _ if is_concurrency(line) => return text.push(";qu=\"concurrent-requests\""),
        Unit::Requests => {}
        Unit::Bytes => text.push(";qu=\"content-bytes\""),
        Unit::Meter(name) => {
            text.push(";qu=");
            text.push(&crate::policy::quoted(name));
        }
    }
    text.number(";w=", line.outcome.reading.window_secs.max(1));
}

fn is_concurrency(line: &Line<'_>) -> bool {
    matches!(line.charge.limit.rule, Rule::Concurrency(_))
}

/// Bytes are not known up front, so a request that finds the allowance used up is already beyond it.
fn is_in_overage(line: &Line<'_>) -> bool {
    let reading = &line.outcome.reading;
    matches!(line.charge.limit.rule, Rule::Quota(_))
        && reading.used + u64::from(line.charge.cost == 0) > reading.limit
}

/// Adds to the upstream's own field on the same line, since many clients read only one.
fn append(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    match headers.entry(name) {
        http::header::Entry::Vacant(entry) => drop(entry.insert(value)),
        http::header::Entry::Occupied(mut entry) => {
            let members: Vec<&[u8]> =
                entry.iter().chain([&value]).map(HeaderValue::as_bytes).collect();
            let joined = HeaderValue::from_bytes(&members.join(&b", "[..])).unwrap_or(value);
            entry.insert(joined);
        }
    }
}

struct Text(Vec<u8>);

impl Text {
    fn push(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    fn number(&mut self, label: &str, number: u64) {
        self.push(label);
        self.push(number.min(MAX_INTEGER).format_into(&mut NumBuffer::new()));
    }

    fn field(&mut self, write: impl FnOnce(&mut Self)) -> Range<usize> {
        let start = self.0.len();
        write(self);
        start..self.0.len()
    }

    /// A structured-field list of limits' names, each with the parameters that `describe` writes.
    fn list<'a>(
        &mut self,
        lines: impl Iterator<Item = &'a Line<'a>>,
        describe: impl Fn(&mut Self, &Line<'a>),
    ) -> Range<usize> {
        self.field(|text| {
            for (index, line) in lines.enumerate() {
                text.push(if index == 0 { "" } else { ", " });
                text.push(&line.policy.quoted_name);
                describe(text, line);
            }
        })
    }
}
