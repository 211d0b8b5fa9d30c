//! Reads one line of an access log. Any line with a client and a time is a request.

use std::borrow::Cow;
use std::time::Duration;

use jiff::fmt::strtime;
use serde::Deserialize;
use smallvec::SmallVec;
use weir_limits::Timestamp;

use super::entry::{Client, Entry};

/// Why a line is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    TooLong,
    NoClient,
    NoTime,
    UnreadableTime,
    InvalidJson,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Common and Combined Log Format, which have no durations.
    Common,
    /// Weir's own, which has no query strings.
    Json,
}

#[derive(Default)]
pub struct Parser {
    /// Neighbouring lines mostly share their date and zone: those texts, and that day's midnight.
    day: (String, String, Option<Timestamp>),
}

#[derive(Deserialize)]
struct JsonLine<'a> {
    #[serde(borrow, default)]
    time: Text<'a>,
    #[serde(borrow, default)]
    client: Text<'a>,
    #[serde(borrow, default)]
    consumer: Option<Text<'a>>,
    #[serde(borrow, default)]
    tier: Option<Text<'a>>,
    #[serde(borrow, default)]
    method: Text<'a>,
    #[serde(borrow, default)]
    host: Option<Text<'a>>,
    #[serde(borrow, default)]
    path: Text<'a>,
    status: Option<u16>,
    request_bytes: Option<u64>,
    response_bytes: Option<u64>,
    duration_ms: Option<f64>,
}

/// Serde borrows a `Cow` only where it is a field of its own.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Flaw {
    pub fn describe(self) -> &'static str {
        match self {
            Self::TooLong => "the line is longer than 256 KiB",
            Self::NoClient => "it names no client",
            Self::NoTime => "it has no time in [brackets], nor a JSON `time`",
            Self::UnreadableTime => {
                "its time is neither like 10/Oct/2026:13:55:36 +0000 nor RFC 3339 with an offset"
            }
            Self::InvalidJson => "it is not JSON as Weir's access log writes it",
        }
    }
}

impl Parser {
    /// `line` is trimmed and not empty.
    pub fn parse<'a>(&mut self, line: &'a str) -> Result<(Entry<'a>, Layout), Flaw> {
        let (entry, layout) = if line.starts_with('{') {
            (json(line)?, Layout::Json)
        } else {
            (self.common(line)?, Layout::Common)
        };
        if matches!(&*entry.client.name, "" | "-") {
            Err(Flaw::NoClient)
        } else {
            Ok((entry, layout))
        }
    }

    /// `[HOST:PORT] CLIENT IDENT USER [TIME] "METHOD TARGET VERSION" STATUS BYTES ...`
    fn common<'a>(&mut self, line: &'a str) -> Result<Entry<'a>, Flaw> {
        // A bracket right at the start belongs to an IPv6 client.
        let opens = memchr::memchr_iter(b'[', line.as_bytes())
            .find(|at| line[..*at].ends_with([' ', '\t']));
        let (who, rest) = line.split_at(opens.ok_or(Flaw::NoTime)?);
        let (time, rest) = cut(&rest[1..], b']').ok_or(Flaw::NoTime)?;

        let (host, client, user) = parties(who);
        let (request, rest) = quoted(rest);
        let (method, target) = match cut(request.trim_ascii(), b' ') {
            Some((method, rest)) => {
                let rest = rest.trim_ascii_start();
                (method, cut(rest, b' ').map_or(rest, |(target, _)| target))
            }
            None => ("", ""),
        };
        let mut figures = rest.split_ascii_whitespace();
        Ok(Entry {
            time: self.time(time.trim()).ok_or(Flaw::UnreadableTime)?,
            client: Client::new(client),
            consumer: if user == "-" { "" } else { user }.into(),
            method: method.into(),
            host: host.into(),
            target: target.into(),
            status: figures.next().and_then(|status| status.parse().ok()).unwrap_or(0),
            response_bytes: figures.next().and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
            ..Entry::default()
        })
    }

    fn time(&mut self, text: &str) -> Option<Timestamp> {
        let Some((date, rest)) = cut(text, b':').filter(|(date, _)| cut(date, b'/').is_some())
        else {
            return rfc3339(text);
        };
        let (time, zone) = cut(rest, b' ')?;
        if (date, zone) != (&self.day.0, &self.day.1) {
            let midnight =
                strtime::parse("%d/%b/%Y %z", format!("{date} {}", zone.replace(':', "")));
            self.day = (
                date.into(),
                zone.into(),
                midnight
                    .and_then(|parsed| {
                        parsed
                            .offset()
                            .unwrap_or(jiff::tz::Offset::UTC)
                            .to_timestamp(parsed.to_date()?.into())
                    })
                    .ok()
                    .map(Timestamp::from),
            );
        }
        Some(self.day.2? + since_midnight(time)?)
    }
}

/// The host, client and user, read from the right: syslog and others put their own words in front.
fn parties(text: &str) -> (&str, &str, &str) {
    let words: SmallVec<&str, 8> = text.split_ascii_whitespace().collect();
    let word = |at: usize| words.get(at).copied();
    // The ident is all but always a dash, and a user's name may have spaces.
    let last = words.len().saturating_sub(1);
    let ident = words[..last].iter().rposition(|word| *word == "-");
    let ident = ident.unwrap_or(last.saturating_sub(1)).max(1);
    // Of a logged X-Forwarded-For, the first entry is the client.
    let client = (1..ident).rfind(|at| !words[at - 1].ends_with(',')).unwrap_or(0);
    let name = word(client).map_or("", |list| cut(list, b',').map_or(list, |(first, _)| first));
    (if client == 1 { words[0] } else { "" }, name, word(ident + 1).unwrap_or("-"))
}

/// `HH:MM:SS`, perhaps with a fraction. jiff's general parser is slow for every line of a log.
fn since_midnight(time: &str) -> Option<Duration> {
    let (hours, rest) = time.split_at_checked(2)?;
    let (minutes, rest) = rest.strip_prefix(':')?.split_at_checked(2)?;
    let seconds = rest.strip_prefix(':')?;
    let (hours, minutes, seconds): (u64, u64, f64) =
        (hours.parse().ok()?, minutes.parse().ok()?, seconds.parse().ok()?);
    let micros = || (hours * 60 + minutes) * 60_000_000 + (seconds * 1e6 + 0.5) as u64;
    (hours < 24 && minutes < 60 && (0.0..61.0).contains(&seconds))
        .then(|| Duration::from_micros(micros()))
}

fn json(line: &str) -> Result<Entry<'_>, Flaw> {
    let fields: JsonLine<'_> = serde_json::from_str(line).map_err(|_| Flaw::InvalidJson)?;
    if fields.time.0.is_empty() {
        return Err(Flaw::NoTime);
    }
    Ok(Entry {
        time: rfc3339(&fields.time.0).ok_or(Flaw::UnreadableTime)?,
        client: Client::new(fields.client.0),
        consumer: fields.consumer.unwrap_or_default().0,
        tier: fields.tier.unwrap_or_default().0,
        method: fields.method.0,
        host: fields.host.unwrap_or_default().0,
        target: fields.path.0,
        status: fields.status.unwrap_or(0),
        request_bytes: fields.request_bytes.unwrap_or(0),
        response_bytes: fields.response_bytes.unwrap_or(0),
        duration_micros: (fields.duration_ms.unwrap_or(0.0) * 1000.0) as u64,
    })
}

fn rfc3339(text: &str) -> Option<Timestamp> {
    text.parse::<jiff::Timestamp>().ok().map(Timestamp::from)
}

/// `str::split_once`, at a fraction of its cost on short texts.
fn cut(text: &str, ascii: u8) -> Option<(&str, &str)> {
    let at = memchr::memchr(ascii, text.as_bytes())?;
    Some((&text[..at], &text[at + 1..]))
}

/// The text in the first pair of quotes, and what follows. A line that is cut short has no closing one.
fn quoted(text: &str) -> (&str, &str) {
    let Some((_, inside)) = cut(text, b'"') else {
        return ("", "");
    };
    let closes =
        memchr::memchr_iter(b'"', inside.as_bytes()).find(|at| !inside[..*at].ends_with('\\'));
    closes.map_or((inside, ""), |at| (&inside[..at], &inside[at + 1..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(line: &str) -> Result<Entry<'_>, Flaw> {
        Parser::default().parse(line).map(|(entry, _)| entry)
    }

    fn noon(client: &'static str) -> Entry<'static> {
        Entry {
            time: rfc3339("2027-01-02T12:00:00Z").unwrap(),
            client: Client::new(client),
            ..Entry::default()
        }
    }

    #[test]
    fn every_layout_gives_the_same_entry() {
        let expected = Entry {
            consumer: "acme".into(),
            method: "GET".into(),
            target: "/a".into(),
            status: 200,
            response_bytes: 51,
            ..noon("192.0.2.1")
        };
        for line in [
            r#"192.0.2.1 - acme [02/Jan/2027:12:00:00 +0000] "GET /a HTTP/1.1" 200 51"#,
            r#"192.0.2.1 - acme [02/Jan/2027:06:30:00 -0530] "GET /a HTTP/1.1" 200 51 "-" "curl [en] \"x\"""#,
            "192.0.2.1\t-  acme\t[2/JAN/2027:13:00:00.000 +01:00]  \"GET  /a\"  200  51",
            r#"192.0.2.1 - acme [2027-01-02T13:00:00+01:00] "GET /a HTTP/2.0" 200 51"#,
            r#"{"time":"2027-01-02T12:00:00Z","client":"192.0.2.1","consumer":"acme","tier":null,"method":"GET","path":"\/a","status":200,"response_bytes":51}"#,
        ] {
            assert_eq!(parse(line), Ok(expected.clone()), "{line}");
        }
    }

    #[test]
    fn the_client_is_found_behind_what_other_programs_put_in_front() {
        for (start, host, user) in [
            ("Jan  2 12:00:00 web nginx[7]: 192.0.2.1 - -", "", ""),
            ("<14>1 2027-01-02T12:00:00Z web nginx 7 - - 192.0.2.1 - acme", "", "acme"),
            ("web-1  | 192.0.2.1 - -", "", ""),
            ("192.0.2.1, 10.0.0.1, 10.0.0.2 - -", "", ""),
            ("a.example 192.0.2.1,10.0.0.1 - acme", "a.example", "acme"),
            ("192.0.2.1:4711 ident acme", "", "acme"),
            ("192.0.2.1 - acme corp", "", "acme"),
            ("192.0.2.1", "", ""),
        ] {
            let expected = Entry { host: host.into(), consumer: user.into(), ..noon("192.0.2.1") };
            assert_eq!(parse(&format!("{start} [02/Jan/2027:12:00:00 +0000]")), Ok(expected));
        }
    }

    #[test]
    fn a_client_and_a_time_are_enough() {
        let cases = [
            ("host.example - - [02/Jan/2027:12:00:00 +0000]", noon("host.example")),
            (
                r#"[2001:db8::1]:443 - - [02/Jan/2027:12:00:00 +0000] "GE"#,
                noon("[2001:db8::1]:443"),
            ),
            (
                r#"::1 - - [02/Jan/2027:12:00:00 +0000] "\x16\"\x03" 400 -"#,
                Entry { status: 400, ..noon("::1") },
            ),
            (
                "a.example:443 ::1 - - [02/Jan/2027:12:00:00 +0000]",
                Entry { host: "a.example:443".into(), ..noon("::1") },
            ),
        ];
        for (line, expected) in cases {
            assert_eq!(parse(line), Ok(expected), "{line}");
        }
    }

    #[test]
    fn a_skipped_line_says_why() {
        let cases = [
            ("# a comment", Flaw::NoTime),
            ("- - - [02/Jan/2027:12:00:00 +0000]", Flaw::NoClient),
            ("::1 - - [02/01/2027:12:00:00 +0000]", Flaw::UnreadableTime),
            ("::1 - - [02/Jan/2027:12:00:00]", Flaw::UnreadableTime),
            ("::1 - - [31/Feb/2027:12:00:00 +0000]", Flaw::UnreadableTime),
            ("::1 - - [02/Jan/2027:24:00:00 +0000]", Flaw::UnreadableTime),
            ("::1 - - [02/Jan/2027:12100100 +0000]", Flaw::UnreadableTime),
            (r#"{"client":"::1"}"#, Flaw::NoTime),
            (r#"{"client":"#, Flaw::InvalidJson),
        ];
        for (line, flaw) in cases {
            assert_eq!(parse(line), Err(flaw), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_follows_the_time_the_line_counts(rest in r#"[ "\\\[\]a-z0-9é/-]{0,30}"#) {
            let line = format!("::1 - - [02/Jan/2027:12:00:00 +0000]{rest}");
            prop_assert_eq!(parse(&line).map(|entry| entry.time), Ok(noon("").time));
        }

        #[test]
        fn damage_anywhere_is_an_entry_with_a_client_or_a_flaw(at in 0..60usize, cut in 0..9usize, junk in r#"[ "\[\]:/é{]{0,3}"#) {
            let mut line = String::from(r#"192.0.2.1 - acme [02/Jan/2027:12:00:00 +0000] "GET /a HTTP/1.1" 200 51"#);
            line.replace_range(at..at + cut, &junk);
            prop_assert!(parse(&line).map_or(true, |entry| !entry.client.name.is_empty()));
        }
    }
}
