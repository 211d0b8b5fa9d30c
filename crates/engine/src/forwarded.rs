//! The headers that tell the upstream who is calling.

use std::io::Write;
use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::Request;
use crate::caller::Caller;
use crate::request::is_spelling_of;

pub(crate) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(crate) const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const X_CONSUMER: HeaderName = HeaderName::from_static("x-consumer");
const X_CONSUMER_TIER: HeaderName = HeaderName::from_static("x-consumer-tier");

const MAX_REQUEST_ID: usize = 128;

/// Where a request came from.
pub(crate) struct Origin {
    request_id: SmallVec<u8, 32>,
    peer: IpAddr,
    peer_is_trusted: bool,
}

impl Origin {
    pub fn of(request: &Request<'_>, peer: IpAddr, peer_is_trusted: bool) -> Self {
        let given = believed(request, peer_is_trusted, X_REQUEST_ID).next();
        Self { request_id: request_id(given), peer, peer_is_trusted }
    }

    pub fn request_id(&self) -> &str {
        str::from_utf8(&self.request_id).expect("an id is plain text")
    }

    pub fn request_id_value(&self) -> HeaderValue {
        HeaderValue::from_bytes(&self.request_id).expect("an id is plain text")
    }

    /// `headers` are those for the upstream. What goes into them is read from `request`.
    pub fn write(&self, request: &Request<'_>, caller: &Caller, headers: &mut HeaderMap) {
        let forged: Vec<HeaderName> =
            headers.keys().filter(|name| self.is_forged(name.as_str())).cloned().collect();
        for name in forged {
            headers.remove(name);
        }
        if let Some(consumer) = &caller.consumer {
            headers.insert(X_CONSUMER, consumer.header.clone());
        }
        headers.insert(X_CONSUMER_TIER, caller.plan.tier.header.clone());
        headers.insert(X_REQUEST_ID, self.request_id_value());
        if let Some(hops) = self.hops(request) {
            headers.insert(X_FORWARDED_FOR, hops);
        }
        let given = |name| believed(request, self.peer_is_trusted, name).next().cloned();
        let own_proto = || HeaderValue::from_static(if request.tls { "https" } else { "http" });
        headers.insert(X_FORWARDED_PROTO, given(X_FORWARDED_PROTO).unwrap_or_else(own_proto));
        let own_host = || HeaderValue::from_bytes(request.hosts().next()?).ok();
        if let Some(host) = given(X_FORWARDED_HOST).or_else(own_host) {
            headers.insert(X_FORWARDED_HOST, host);
        }
    }

    /// The upstream takes Weir for a trusted proxy, so it would believe any of these.
    fn is_forged(&self, name: &str) -> bool {
        const OURS: [&str; 6] = [
            "x-consumer",
            "x-consumer-tier",
            "x-request-id",
            "x-forwarded-for",
            "x-forwarded-host",
            "x-forwarded-proto",
        ];
        let from_a_proxy = || {
            name == "forwarded"
                || is_spelling_of(name, "x-real-ip")
                || name.get(..12).is_some_and(|start| is_spelling_of(start, "x-forwarded-"))
        };
        OURS.iter().any(|ours| is_spelling_of(name, ours))
            || (!self.peer_is_trusted && from_a_proxy())
    }

    fn hops(&self, request: &Request<'_>) -> Option<HeaderValue> {
        let mut hops = Vec::with_capacity(40);
        for line in believed(request, self.peer_is_trusted, X_FORWARDED_FOR) {
            hops.extend_from_slice(line.as_bytes());
            hops.extend_from_slice(b", ");
        }
        write!(hops, "{}", self.peer).ok()?;
        HeaderValue::from_bytes(&hops).ok()
    }
}

/// A header's values, if the peer's word counts.
fn believed<'a>(
    request: &Request<'a>,
    peer_is_trusted: bool,
    name: HeaderName,
) -> impl Iterator<Item = &'a HeaderValue> {
    peer_is_trusted.then(|| request.headers.get_all(name)).into_iter().flatten()
}

/// A trusted proxy's id if it is plain text, so that traces stay joined up, or else a random one.
fn request_id(believed: Option<&HeaderValue>) -> SmallVec<u8, 32> {
    let is_plain = |id: &&HeaderValue| {
        (1..=MAX_REQUEST_ID).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    believed.filter(is_plain).map(|id| id.as_bytes().into()).unwrap_or_else(|| {
        let mut digits = [0; 32];
        hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut digits)
            .expect("16 bytes make 32 digits");
        digits.into()
    })
}
