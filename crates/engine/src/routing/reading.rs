//! The ways in which servers cut a path into segments.

use std::borrow::Cow;

use http::StatusCode;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::{Problem, Request};

// Each is something that some servers do to a path and others do not.
const SPLIT_AT_ENCODED_SLASH: u8 = 1;
const SPLIT_AT_BACKSLASH: u8 = 2;
const MERGE_SLASHES: u8 = 4;
const RESOLVE_DOTS: u8 = 8;

/// A path, and the habits of servers that would make a difference to it.
pub(super) struct Spelling<'a> {
    path: &'a str,
    habits: u8,
    pub has_dot_segments: bool,
}

pub(super) struct Reading<'a> {
    pub segments: SmallVec<PathSegment<'a>, 8>,
    pub trailing_slash: bool,
}

#[derive(Clone, Copy)]
pub(super) struct PathSegment<'a> {
    pub text: &'a str,
    /// Where it ends in the path.
    pub end: usize,
}

impl<'a> Spelling<'a> {
    pub fn of(request: &Request<'a>) -> Result<Self, Problem> {
        let path = match request.path() {
            "" | "*" => "/",
            path => path,
        };
        let malformed =
            || Problem::invalid(StatusCode::BAD_REQUEST, "invalid_path", "The path is malformed.");
        if !path.starts_with('/') {
            return Err(malformed());
        }
        let bytes = path.as_bytes();
        let mut habits = 0;
        let (mut may_have_dots, mut in_params) = (false, false);
        for (at, byte) in bytes.iter().enumerate().filter(|(_, byte)| !byte.is_ascii_lowercase()) {
            let split = match (byte, &bytes[at + 1..]) {
                // Some servers end the path at these.
                (b'#' | ..=b' ', _) | (b'%', [b'0', b'0', ..]) => return Err(malformed()),
                (b'%', [b'2', b'f' | b'F', ..]) => SPLIT_AT_ENCODED_SLASH,
                (b'\\', _) | (b'%', [b'5', b'c' | b'C', ..]) => SPLIT_AT_BACKSLASH,
                (b'/', rest) => {
                    may_have_dots |= matches!(rest, [b'.', ..] | [b'%', b'2', b'e' | b'E', ..]);
                    if matches!(rest, [b'/' | b';', ..] | [b'%', b'3', b'b' | b'B', ..]) {
                        habits |= MERGE_SLASHES;
                    }
                    in_params = false;
                    continue;
                }
                _ => {
                    in_params |= *byte == b';';
                    continue;
                }
            };
            // Its meaning would depend on whether a server drops `;parameters` before or after it splits.
            if in_params {
                return Err(ambiguous());
            }
            habits |= split | MERGE_SLASHES;
        }
        let has_dot_segments = (may_have_dots || habits != 0) && has_dot_segments(path)?;
        if has_dot_segments {
            // Likewise, the order in which a server resolves dots, splits and merges would matter.
            if habits != 0 {
                return Err(ambiguous());
            }
            habits = RESOLVE_DOTS;
        }
        Ok(Self { path, habits, has_dot_segments })
    }

    /// One reading for each combination of habits, which for most paths is one in all.
    pub fn readings(&self) -> impl Iterator<Item = Reading<'a>> {
        (0..=self.habits)
            .filter(|habits| habits & !self.habits == 0)
            .map(|habits| self.read(habits))
    }

    fn read(&self, habits: u8) -> Reading<'a> {
        let mut reading = Reading { segments: SmallVec::new(), trailing_slash: false };
        for segment in split(self.path, habits) {
            let is_last = segment.end == self.path.len();
            reading.trailing_slash = true;
            match segment.text {
                "" if is_last => {}
                "." if habits & RESOLVE_DOTS != 0 => {}
                ".." if habits & RESOLVE_DOTS != 0 => drop(reading.segments.pop()),
                text if habits & MERGE_SLASHES != 0 && fold(text).is_empty() => {}
                _ => {
                    reading.segments.push(segment);
                    reading.trailing_slash = false;
                }
            }
        }
        reading.trailing_slash &= !reading.segments.is_empty();
        reading
    }
}

/// A segment as the most lenient server sees it: decoded, in lower case, without `;parameters`.
pub(super) fn fold(segment: &str) -> Cow<'_, str> {
    if segment.bytes().all(|byte| !matches!(byte, b'%' | b';' | b'A'..=b'Z' | 0x80..)) {
        return segment.into();
    }
    fold_decoded(&percent_decode_str(segment).decode_utf8_lossy()).into()
}

pub(super) fn fold_decoded(segment: &str) -> String {
    segment.split(';').next().unwrap_or_default().to_lowercase()
}

pub(super) fn ambiguous() -> Problem {
    let detail = "The path can be read in more than one way. Send it in its plain form.";
    Problem::invalid(StatusCode::BAD_REQUEST, "ambiguous_path", detail)
}

/// Refuses dot segments in disguise, such as `%2e%2e`, `..;` and `..%2F`. Servers resolve some and
/// not others, in more combinations than are worth following.
fn has_dot_segments(path: &str) -> Result<bool, Problem> {
    let is_dots = |text: &str| matches!(text, "." | "..");
    let plain = path.split('/').filter(|text| is_dots(text)).count();
    let all = split(path, SPLIT_AT_ENCODED_SLASH | SPLIT_AT_BACKSLASH)
        .filter(|segment| is_dots(&fold(segment.text)));
    if all.count() > plain { Err(ambiguous()) } else { Ok(plain > 0) }
}

/// The segments after the leading slash.
fn split(path: &str, habits: u8) -> impl Iterator<Item = PathSegment<'_>> {
    let separator_length = move |at: usize| match path.as_bytes()[at..] {
        [b'/', ..] => Some(1),
        [b'%', b'2', b'f' | b'F', ..] if habits & SPLIT_AT_ENCODED_SLASH != 0 => Some(3),
        [b'\\', ..] if habits & SPLIT_AT_BACKSLASH != 0 => Some(1),
        [b'%', b'5', b'c' | b'C', ..] if habits & SPLIT_AT_BACKSLASH != 0 => Some(3),
        _ => None,
    };
    let mut next = Some(1);
    std::iter::from_fn(move || {
        let start = next?;
        let mut candidates = memchr::memchr3_iter(b'/', b'%', b'\\', &path.as_bytes()[start..]);
        let separator = candidates.find_map(|at| Some((start + at, separator_length(start + at)?)));
        next = separator.map(|(at, length)| at + length);
        let end = separator.map_or(path.len(), |(at, _)| at);
        Some(PathSegment { text: &path[start..end], end })
    })
}
