//! Which headers belong to one connection, and so stop at the gateway (RFC 9110, section 7.6.1).

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

/// Room for the headers that the gateway adds, so that the map is allocated once.
const ADDED: usize = 8;

/// A copy of the headers that are meant for the far end.
pub fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut kept = HeaderMap::with_capacity(headers.len() + ADDED);
    for (name, value) in headers {
        if !is_hop_by_hop(name) {
            kept.append(name, value.clone());
        }
    }
    remove_named_by_connection(headers.get_all(header::CONNECTION), &mut kept);
    kept
}

/// Removes `Connection` and what it names, so that limits see the request that the upstream will.
pub fn apply_connection(headers: &mut HeaderMap) {
    // `entry` alone would make room for one more header.
    if headers.contains_key(header::CONNECTION)
        && let header::Entry::Occupied(connection) = headers.entry(header::CONNECTION)
    {
        let values: Vec<_> = connection.remove_entry_mult().1.collect();
        remove_named_by_connection(&values, headers);
    }
}

/// Adds the hop-by-hop headers of a WebSocket handshake, in either direction.
pub fn add_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Frames an HTTP/1.1 message whose length is not known.
pub fn add_chunked(headers: &mut HeaderMap) {
    headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
}

/// Whether the message is chunked; `Err` for any other transfer coding, which would be lost here.
pub fn is_chunked(headers: &HeaderMap) -> Result<bool, UnknownCoding> {
    let mut codings = headers.get_all(header::TRANSFER_ENCODING).iter();
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some(only), None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ => Err(UnknownCoding),
    }
}

pub struct UnknownCoding;

/// Whether the comma-separated list in `name` has `token`.
pub fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers.get_all(name)).any(|listed| listed.eq_ignore_ascii_case(token.as_bytes()))
}

pub fn number(headers: &HeaderMap, name: HeaderName) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// gRPC proper: gRPC-Web has its trailers in the body, and passes as ordinary HTTP.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"))
        .is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "http2-settings"
            | "keep-alive"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

fn remove_named_by_connection<'a>(
    connection: impl IntoIterator<Item = &'a HeaderValue>,
    headers: &mut HeaderMap,
) {
    let usual = |token: &[u8]| token.eq_ignore_ascii_case(b"keep-alive");
    for token in tokens(connection).filter(|token| !usual(token)) {
        let Ok(name) = HeaderName::from_bytes(token) else { continue };
        // Without these a message would change its framing, its route or its sender.
        let needed = matches!(name, header::CONTENT_LENGTH | header::HOST)
            || name.as_str().starts_with("x-forwarded-");
        if !needed {
            headers.remove(name);
        }
    }
}

fn tokens<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> impl Iterator<Item = &'a [u8]> {
    values
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}
