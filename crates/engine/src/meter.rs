//! Reads a route's meters off the response as it streams past.

mod body;
mod events;
mod json;

#[cfg(test)]
mod tests;

use http::header::{ACCEPT_ENCODING, RANGE};
use http::{HeaderMap, HeaderName, HeaderValue};
use prometheus::Registry;
use smallvec::SmallVec;
use weir_config::{MeterSource, Name, Route};

use self::body::Body;
use self::json::Scanner;
use crate::Series;

pub(crate) struct MeterMetrics {
    missing: Series,
}

/// The meters of one request.
pub(crate) struct Meters {
    route: Name,
    meters: SmallVec<(Name, Source), 1>,
    /// `None` if no meter reads the body.
    body: Option<Body>,
    is_whole: bool,
}

enum Source {
    Header(HeaderName, Option<u64>),
    /// The place of its scanner in the body's.
    Body(usize),
}

impl MeterMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let help = "Responses that gave a meter no figure, so that its estimate was charged.";
        let labels = ["route", "meter"];
        Ok(Self { missing: Series::register(registry, "weir_meter_missing_total", help, &labels)? })
    }
}

impl Meters {
    pub fn new(route: &Route) -> Self {
        let mut scanners = Vec::new();
        let meters = route.meters.iter().map(|meter| {
            let source = match &meter.from {
                MeterSource::Header(name) => Source::Header(name.clone(), None),
                MeterSource::Body(pointer) => {
                    scanners.push(Scanner::new(pointer));
                    Source::Body(scanners.len() - 1)
                }
            };
            (meter.name.clone(), source)
        });
        Self {
            route: route.name.clone(),
            meters: meters.collect(),
            body: (!scanners.is_empty()).then(|| Body::new(scanners)),
            is_whole: false,
        }
    }

    /// Keeps the caller from asking for a form of the body in which the figure cannot be seen.
    pub fn edit_request(&self, headers: &mut HeaderMap) {
        if self.body.is_some() {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            headers.remove(RANGE);
        }
    }

    pub fn response_head(&mut self, headers: &HeaderMap) {
        for (_, source) in &mut self.meters {
            if let Source::Header(name, found) = source {
                let values = headers.get_all(&*name).into_iter();
                *found = values.filter_map(|value| amount(value.as_bytes())).max();
            }
        }
        self.body = self.body.take().and_then(|body| body.encoded_as(headers));
    }

    pub fn response_chunk(&mut self, chunk: &[u8]) {
        if let Some(body) = &mut self.body {
            body.feed(chunk);
        }
    }

    pub fn response_end(&mut self) {
        self.is_whole = true;
    }

    /// A request that was sent is over, whether or not its response was whole.
    pub fn finish(&mut self, metrics: &MeterMetrics) {
        if let Some(body) = &mut self.body {
            body.finish();
        }
        for (name, _) in self.meters.iter().filter(|(name, _)| self.figure(name).is_none()) {
            metrics.missing.with(&[&self.route, name]).inc();
        }
    }

    pub fn figure(&self, meter: &Name) -> Option<u64> {
        match self.meters.iter().find(|(name, _)| name == meter)? {
            (_, Source::Header(_, found)) => *found,
            // Some APIs put 0 in every event but the last, which must not make leaving early free.
            (_, Source::Body(index)) => {
                self.body.as_ref()?.figure(*index).filter(|figure| *figure > 0 || self.is_whole)
            }
        }
    }
}

/// A number that is not negative. A fraction is rounded up, so that small costs are not free.
fn amount(text: &[u8]) -> Option<u64> {
    let number: f64 = str::from_utf8(text).ok()?.trim().parse().ok()?;
    // Every amount that Weir can count is exact as a float.
    (number.is_finite() && number >= 0.0).then(|| number.ceil() as u64)
}
