//! Works out who a limit counts, from its `per`.

mod fold;

use std::borrow::Cow;
use std::net::IpAddr;

use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use smallvec::SmallVec;
use weir_config::{Per, Route};
use weir_store::{Fingerprint, Subject};

use self::fold::fold;
use crate::caller::Caller;
use crate::request::is_spelling_of;
use crate::routing::Match;
use crate::{Problem, Request, RequestBody, body_field};

/// A request that repeats a value is counted under each, up to this many for one limit.
const MAX_SUBJECTS: usize = 16;
const GLOBAL: Fingerprint = Fingerprint([0; 12]);

/// Everything that a `per` can read.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub request: &'a Request<'a>,
    pub body: RequestBody<'a>,
    pub caller: &'a Caller,
    pub address: IpAddr,
    pub route: Option<(&'a Route, &'a Match)>,
}

pub(crate) type Values<'a> = SmallVec<Cow<'a, [u8]>, 1>;

impl<'a> Facts<'a> {
    /// One subject, unless the request gives several values and the upstream might use any of them.
    pub fn subjects(&self, per: &[Per]) -> Result<SmallVec<Subject, 1>, Problem> {
        let is_consumers_own = per.iter().any(|per| matches!(per, Per::Consumer | Per::Key));
        let account = self.caller.account().filter(|_| is_consumers_own);
        let subject = |id| Subject { id, account: account.cloned() };
        let (first, rest) = per.split_first().unwrap_or((&Per::Global, &[]));
        if let Some(id) = self.sole_fingerprint(first).filter(|_| rest.is_empty()) {
            return Ok([subject(id)].into());
        }
        let mut ids = self.fingerprints(first)?;
        for per in rest {
            let more = self.fingerprints(per)?;
            ids = ids
                .iter()
                .flat_map(|id| more.iter().map(|next| Fingerprint::of([id.0, next.0])))
                .collect();
            within_bound(ids.len())?;
        }
        Ok(ids.into_iter().map(subject).collect())
    }

    /// The values that the request has for `per`, exactly as it gives them.
    pub fn values(&self, per: &Per) -> Result<Values<'a>, Problem> {
        let owned = |text: String| Cow::Owned(text.into_bytes());
        Ok(match per {
            Per::Global => [Cow::Borrowed(&GLOBAL.0[..])].into(),
            Per::Ip => [Cow::Owned(Fingerprint::of_address(self.address).0.into())].into(),
            Per::Consumer => self
                .caller
                .account()
                .map(|account| Cow::Borrowed(&account.id.0[..]))
                .into_iter()
                .collect(),
            Per::Key => self.caller.key.iter().map(|hash| Cow::Borrowed(&hash.0[..])).collect(),
            Per::Header(name) => {
                let headers = self.request.headers.iter();
                let matching =
                    headers.filter(|(sent, _)| is_spelling_of(sent.as_str(), name.as_str()));
                matching.map(|(_, value)| value.as_bytes().into()).collect()
            }
            Per::Query(name) => {
                let name = body_field::Folded::new(name);
                let pairs = form_urlencoded::parse(self.request.query().as_bytes());
                pairs
                    .filter(|(key, _)| name.matches(key))
                    .map(|(_, value)| owned(value.into()))
                    .collect()
            }
            Per::Param(name) => {
                let value = self.route.and_then(|(route, found)| found.param(route, name));
                value.map(|value| percent_decode_str(value).into()).into_iter().collect()
            }
            Per::Claim(name) => {
                match self.caller.vouched.as_ref().and_then(|vouched| vouched.claims.get(name)) {
                    None | Some(Value::Null) => Values::new(),
                    Some(Value::String(text)) => [text.as_bytes().into()].into(),
                    Some(other) => [owned(other.to_string())].into(),
                }
            }
            Per::Body(field) => {
                body_field::values(self.request, self.body, field)?.into_iter().map(owned).collect()
            }
        })
    }

    /// For the kinds of `per` that every request has exactly one of.
    fn sole_fingerprint(&self, per: &Per) -> Option<Fingerprint> {
        match per {
            Per::Global => Some(GLOBAL),
            Per::Ip => Some(Fingerprint::of_address(self.address)),
            Per::Consumer => Some(self.caller.id(self.address)),
            _ => None,
        }
    }

    fn fingerprints(&self, per: &Per) -> Result<SmallVec<Fingerprint, 1>, Problem> {
        let hash = |value: &[u8]| Fingerprint::of([b"value", value]);
        let mut ids: SmallVec<Fingerprint, 1> = match per {
            Per::Global | Per::Ip | Per::Consumer => {
                self.sole_fingerprint(per).into_iter().collect()
            }
            // The caller cannot respell these.
            Per::Key | Per::Claim(_) => self.values(per)?.iter().map(|value| hash(value)).collect(),
            Per::Header(_) | Per::Query(_) | Per::Param(_) | Per::Body(_) => {
                let values = self.values(per)?;
                let folded = values.iter().map(|value| match per {
                    Per::Param(_) => {
                        fold(value.split(|byte| *byte == b';').next().unwrap_or(value))
                    }
                    _ => fold(value),
                });
                folded.filter(|value| !value.is_empty()).map(|value| hash(&value)).collect()
            }
        };
        ids.sort_unstable();
        ids.dedup();
        within_bound(ids.len())?;
        if ids.is_empty() {
            ids.push(Fingerprint::of_address(self.address));
        }
        Ok(ids)
    }
}

fn within_bound(subjects: usize) -> Result<(), Problem> {
    if subjects <= MAX_SUBJECTS {
        return Ok(());
    }
    let detail = format!(
        "The request gives more than {MAX_SUBJECTS} values for a field that a limit counts by."
    );
    Err(Problem::invalid(StatusCode::BAD_REQUEST, "too_many_values", detail))
}
