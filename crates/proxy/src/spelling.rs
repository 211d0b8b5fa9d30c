//! The letter case of header names in HTTP/1. It should not matter, but many programs look a
//! header up exactly as its sender spells it.

use memchr::{memchr, memchr_iter};
use smallvec::SmallVec;

/// Gives the lower-case names in a `written` head their spelling in the `original` head, or else
/// the customary one. Names that pingora has capitalised, the framing ones among them, stay so.
pub fn restore(written: &mut [u8], original: &[u8]) {
    let mut originals: Option<SmallVec<&[u8], 32>> = None;
    // The two heads are in much the same order, so each search goes on from the last find.
    let mut next = 0;
    let mut rest = written;
    while let Some(end) = memchr(b'\n', rest) {
        rest = &mut rest[end + 1..];
        if rest.first().is_some_and(u8::is_ascii_uppercase) {
            continue;
        }
        let Some(length) = rest.iter().position(|&byte| byte == b':') else { return };
        let name;
        (name, rest) = rest.split_at_mut(length);
        if let Some(spelt) = own(name) {
            name.copy_from_slice(spelt);
            continue;
        }
        let originals = originals.get_or_insert_with(|| {
            memchr_iter(b'\n', original).map(|end| &original[end + 1..]).collect()
        });
        let is_it = |at: &usize| {
            let line = originals[*at];
            line.get(length) == Some(&b':') && line[..length].eq_ignore_ascii_case(name)
        };
        match (next..originals.len()).chain(0..next).find(is_it) {
            Some(at) => {
                name.copy_from_slice(&originals[at][..length]);
                next = at + 1;
            }
            None => capitalise(name),
        }
    }
}

/// The gateway's own headers. A caller must not be able to hide one from a case-sensitive upstream
/// by respelling it.
fn own(name: &[u8]) -> Option<&'static [u8]> {
    Some(match name {
        b"ratelimit" => b"RateLimit",
        b"ratelimit-policy" => b"RateLimit-Policy",
        b"x-consumer" => b"X-Consumer",
        b"x-consumer-tier" => b"X-Consumer-Tier",
        b"x-forwarded-for" => b"X-Forwarded-For",
        b"x-forwarded-host" => b"X-Forwarded-Host",
        b"x-forwarded-proto" => b"X-Forwarded-Proto",
        b"x-ratelimit-limit" => b"X-RateLimit-Limit",
        b"x-ratelimit-remaining" => b"X-RateLimit-Remaining",
        b"x-ratelimit-reset" => b"X-RateLimit-Reset",
        b"x-request-id" => b"X-Request-Id",
        _ => return None,
    })
}

fn capitalise(name: &mut [u8]) {
    let firsts = name.split_mut(|&byte| byte == b'-').filter_map(<[u8]>::first_mut);
    firsts.for_each(u8::make_ascii_uppercase);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn head<'a>(names: impl Iterator<Item = &'a String>) -> String {
        let lines: String = names.map(|name| format!("{name}: a:b\r\n")).collect();
        format!("GET /a:b HTTP/1.1\r\n{lines}\r\n")
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_name_gets_its_spelling_back_in_any_order(
            mut names in prop::collection::vec("[aAbB_-]{1,4}", 0..40),
        ) {
            names.sort_by_key(|name| name.to_lowercase());
            names.dedup_by_key(|name| name.to_lowercase());
            let lower: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
            let mut written = head(lower.iter().rev()).into_bytes();
            restore(&mut written, head(names.iter()).as_bytes());
            prop_assert_eq!(written, head(names.iter().rev()).into_bytes());
        }

        #[test]
        fn nothing_but_letter_case_changes(written in "[aB:\r\n -]{0,30}", original in "[Ab:\r\n -]{0,30}") {
            let mut respelt = written.clone().into_bytes();
            restore(&mut respelt, original.as_bytes());
            prop_assert!(respelt.eq_ignore_ascii_case(written.as_bytes()));
        }
    }
}
