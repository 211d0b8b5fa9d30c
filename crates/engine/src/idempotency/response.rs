//! A response on its way into a record, and out of it again.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

/// The first byte of a stored response. A [`Head`] in postcard follows, and then the body.
const FORMAT: u8 = 1;

/// The framing is made afresh for a replay, and so are the limit headers.
const NOT_STORED: [&str; 9] = [
    "content-length",
    "transfer-encoding",
    "trailer",
    "ratelimit",
    "ratelimit-policy",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-quota-overage",
];

/// A response as it passes through.
pub(super) struct Recording {
    pub status: StatusCode,
    headers: HeaderMap,
    /// `None` once it has outgrown the limit.
    body: Option<Vec<u8>>,
    limit: usize,
}

pub(super) struct Stored {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `None` if it was too large to keep.
    pub body: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    status: u16,
    has_body: bool,
    #[serde(borrow)]
    headers: Vec<(&'a str, &'a [u8])>,
}

impl Recording {
    pub fn new(status: StatusCode, headers: &HeaderMap, limit: usize) -> Self {
        Self { status, headers: headers.clone(), body: Some(Vec::new()), limit }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.body.take_if(|body| body.len() + chunk.len() > self.limit);
        if let Some(body) = &mut self.body {
            body.extend_from_slice(chunk);
        }
    }

    pub fn is_whole(&self) -> bool {
        self.body.is_some()
    }

    pub fn encode(mut self) -> Bytes {
        if let Some(plain) = self.decompressed() {
            self.headers.remove(CONTENT_ENCODING);
            self.body = Some(plain);
        }
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let head = Head {
            status: self.status.as_u16(),
            has_body: self.is_whole(),
            headers: headers.filter(|(name, _)| !NOT_STORED.contains(name)).collect(),
        };
        let mut bytes = vec![FORMAT];
        postcard::to_extend(&head, &mut bytes).expect("a vector takes anything");
        bytes.extend_from_slice(self.body.as_deref().unwrap_or_default());
        bytes.into()
    }

    /// For an upstream that compresses although it was asked not to.
    fn decompressed(&self) -> Option<Vec<u8>> {
        let body = self.body.as_deref()?;
        let coding = self.headers.get(CONTENT_ENCODING)?.as_bytes().to_ascii_lowercase();
        let decoder: Box<dyn Read> = match &coding[..] {
            b"gzip" | b"x-gzip" => Box::new(MultiGzDecoder::new(body)),
            b"deflate" => Box::new(ZlibDecoder::new(body)),
            _ => return None,
        };
        let mut plain = Vec::new();
        decoder.take(self.limit as u64 + 1).read_to_end(&mut plain).ok()?;
        (plain.len() <= self.limit).then_some(plain)
    }
}

impl Stored {
    /// `None` if it is damaged, or from a later release.
    pub fn decode(bytes: &Bytes) -> Option<Self> {
        let (head, body) =
            postcard::take_from_bytes::<Head>(bytes.strip_prefix(&[FORMAT])?).ok()?;
        let mut headers = HeaderMap::new();
        for (name, value) in head.headers {
            let name = HeaderName::try_from(name).ok()?;
            headers.try_append(name, HeaderValue::from_bytes(value).ok()?).ok()?;
        }
        let body = head.has_body.then(|| bytes.slice_ref(body));
        Some(Self { status: StatusCode::from_u16(head.status).ok()?, headers, body })
    }
}
