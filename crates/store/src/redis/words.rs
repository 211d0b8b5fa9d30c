//! Lists of numbers as the scripts read and write them: little-endian doubles, all whole.

use jiff::civil::Date;
use weir_limits::Timestamp;

#[derive(Default)]
pub(super) struct Words(pub Vec<u8>);

/// Texts one after another, each after its length.
#[derive(Default)]
pub(super) struct Texts(pub Vec<u8>);

pub(super) trait Word {
    fn number(self) -> f64;
}

/// Reads words one by one, and zeros after their end.
pub(super) struct Reader<'a>(std::slice::Iter<'a, [u8; 8]>);

impl Words {
    pub fn push(&mut self, word: impl Word) -> &mut Self {
        self.0.extend_from_slice(&word.number().to_le_bytes());
        self
    }

    pub fn extend(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }

    pub fn len(&self) -> usize {
        self.0.len() / 8
    }
}

impl Texts {
    /// Returns the text's place, as Lua counts.
    pub fn push(&mut self, text: &[u8]) -> u32 {
        let place = self.0.len() + 1;
        self.0.extend_from_slice(&(text.len() as u32).to_le_bytes());
        self.0.extend_from_slice(text);
        place as u32
    }
}

impl<'a> Reader<'a> {
    pub fn new(packed: &'a [u8]) -> Self {
        Self(packed.as_chunks().0.iter())
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    pub fn signed(&mut self) -> i64 {
        self.0.next().map_or(0, |&bytes| f64::from_le_bytes(bytes) as i64)
    }

    /// A negative number reads as 0.
    pub fn amount(&mut self) -> u64 {
        self.signed().max(0).cast_unsigned()
    }

    pub fn time(&mut self) -> Timestamp {
        Timestamp::from_micros(self.amount())
    }
}

pub(super) fn date_of(word: i64) -> Option<Date> {
    let (year, month, day) = (word / 10_000, word / 100 % 100, word % 100);
    Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
}

impl Word for u64 {
    fn number(self) -> f64 {
        self as f64
    }
}

impl Word for i64 {
    fn number(self) -> f64 {
        self as f64
    }
}

impl Word for usize {
    fn number(self) -> f64 {
        self as f64
    }
}

impl Word for bool {
    fn number(self) -> f64 {
        self.into()
    }
}

impl Word for Timestamp {
    fn number(self) -> f64 {
        self.as_micros().number()
    }
}

/// In microseconds.
impl Word for std::time::Duration {
    fn number(self) -> f64 {
        (Timestamp::EPOCH + self).number()
    }
}

/// As YYYYMMDD.
impl Word for Date {
    fn number(self) -> f64 {
        f64::from(self.year()) * 1e4 + f64::from(self.month()) * 100.0 + f64::from(self.day())
    }
}
