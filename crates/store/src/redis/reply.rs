//! Reads what batch.lua replies.

use smallvec::SmallVec;
use weir_limits::Timestamp;

use super::cells::Cells;
use super::words::Reader;

/// In words.
const HEAD: usize = 3;
const SEPARATOR: [u8; 8] = [0xff; 8];

pub(super) struct Reply<'a> {
    /// When the batch ran, which is earlier than the call if it was sent again.
    pub time: Timestamp,
    /// The unread parts, each after a separator.
    parts: &'a [[u8; 8]],
}

impl<'a> Reply<'a> {
    /// Whether this is the reply to batch `number`, and any of its operations ran.
    pub fn is_from_a_run_of(number: u64, bytes: &[u8]) -> bool {
        let mut head = Reader::new(bytes);
        head.amount() == number && head.amount() > 0
    }

    pub fn new(bytes: &'a [u8]) -> Self {
        let mut head = Reader::new(bytes);
        let (_number, _operations) = (head.amount(), head.amount());
        Self { time: head.time(), parts: bytes.as_chunks().0.get(HEAD..).unwrap_or_default() }
    }

    /// The cells of the next request's subjects before its charges, and whether it was admitted.
    pub fn request(&mut self, subjects: usize) -> (SmallVec<Cells<'a>, 4>, bool) {
        let seen: SmallVec<_, 4> = (0..subjects).map(|_| Cells(self.part())).collect();
        // An empty part follows a refused request's.
        let is_refused = matches!(self.parts, [_] | [_, SEPARATOR, ..]);
        if is_refused {
            self.part();
        }
        let is_whole = seen.iter().all(|cells| !cells.0.is_empty());
        (seen, is_whole && !is_refused)
    }

    fn part(&mut self) -> &'a [u8] {
        let rest = self.parts.get(1..).unwrap_or_default();
        let length = rest.iter().take_while(|&&word| word != SEPARATOR).count();
        let (part, rest) = rest.split_at(length);
        self.parts = rest;
        part.as_flattened()
    }
}
