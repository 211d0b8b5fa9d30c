//! Reads what batch.lua replies.

use weir_limits::Timestamp;

use super::cells::Cells;
use super::words::Reader;

/// In bytes.
const HEAD: usize = 32;

pub(super) struct Reply<'a> {
    /// When the batch ran, which is earlier than the call if it was sent again.
    pub time: Timestamp,
    lengths: Reader<'a>,
    sightings: &'a [u8],
}

impl<'a> Reply<'a> {
    /// Whether this is the reply to batch `number`, and any of its operations ran.
    pub fn is_from_a_run_of(number: u64, bytes: &[u8]) -> bool {
        let mut head = Reader::new(bytes);
        head.amount() == number && head.amount() > 0
    }

    pub fn new(bytes: &'a [u8]) -> Self {
        let (head, rest) = bytes.split_at_checked(HEAD).unwrap_or_default();
        let mut head = Reader::new(head);
        let (_number, _operations) = (head.amount(), head.amount());
        let (time, count) = (head.time(), head.amount() as usize);
        let (lengths, sightings) =
            rest.split_at_checked(count.saturating_mul(8)).unwrap_or_default();
        Self { time, lengths: Reader::new(lengths), sightings }
    }

    /// The next subject's cells before the charges, and whether their request was admitted.
    pub fn sighting(&mut self) -> (Cells<'a>, bool) {
        let length = self.lengths.signed();
        let cells = self.sightings.split_off(..length.unsigned_abs() as usize);
        (Cells(cells.unwrap_or_default()), length > 0)
    }
}
