//! Puts entries in time order in bounded memory, however far out of order they come.
//!
//! Sorted runs go to a temporary file and are merged from there. Entries of the same time keep the
//! order of their lines.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::entry::Entry;

const RUN_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 256 << 10;
const FILE_BUFFER: usize = 64 << 10;

pub struct Sorter {
    run_bytes: usize,
    unsorted: Batch,
    spill: Option<Arc<File>>,
    runs: Runs,
}

/// Each run is a sorted list of labels, each followed by its encoded entry.
#[derive(Default)]
pub struct Runs(Vec<Box<dyn BufRead + Send>>);

/// Encoded entries, and where each starts.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    index: Vec<(Label, usize)>,
}

/// What is known of an entry without decoding it, in the order by which entries are sorted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Label {
    micros: u64,
    ordinal: u64,
    length: u64,
    lot: u64,
}

/// One run of the temporary file.
struct Section {
    file: Arc<File>,
    left: Range<u64>,
}

impl Default for Sorter {
    fn default() -> Self {
        let (unsorted, spill, runs) = Default::default();
        Self { run_bytes: RUN_BYTES, unsorted, spill, runs }
    }
}

impl Sorter {
    pub fn push(&mut self, entry: &Entry<'_>, ordinal: u64) -> io::Result<()> {
        let Batch { bytes, index } = &mut self.unsorted;
        let start = bytes.len();
        postcard::to_extend(entry, bytes).map_err(io::Error::other)?;
        let (micros, length) = (entry.time.as_micros(), (bytes.len() - start) as u64);
        index.push((Label { micros, ordinal, length, lot: entry.lot() }, start));
        if bytes.len() >= self.run_bytes { self.spill() } else { Ok(()) }
    }

    /// The last run stays in memory, so that small logs need no file.
    pub fn finish(mut self) -> io::Result<Runs> {
        let mut last = Vec::new();
        self.unsorted.drain_sorted(&mut last)?;
        self.runs.0.push(Box::new(Cursor::new(last)));
        Ok(self.runs)
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &self.spill {
            Some(file) => file.clone(),
            None => self.spill.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let left = {
            let mut writer = BufWriter::with_capacity(FILE_BUFFER, &*file);
            let start = writer.stream_position()?;
            self.unsorted.drain_sorted(&mut writer)?;
            start..writer.stream_position()?
        };
        self.runs.0.push(Box::new(BufReader::with_capacity(FILE_BUFFER, Section { file, left })));
        Ok(())
    }
}

impl Runs {
    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Hands all the entries to `emit`, in order.
    pub fn merge(mut self, mut emit: impl FnMut(Batch)) -> io::Result<()> {
        let mut heads = BinaryHeap::new();
        for (number, run) in self.0.iter_mut().enumerate() {
            heads.extend(Label::read(run)?.map(|label| Reverse((label, number))));
        }
        let mut batch = Batch::default();
        while let Some(mut head) = heads.peek_mut() {
            let Reverse((label, number)) = *head;
            let (run, start) = (&mut self.0[number], batch.bytes.len());
            batch.bytes.resize(start + label.length as usize, 0);
            run.read_exact(&mut batch.bytes[start..])?;
            batch.index.push((label, start));
            match Label::read(run)? {
                Some(label) => *head = Reverse((label, number)),
                None => drop(PeekMut::pop(head)),
            }
            if batch.bytes.len() >= BATCH_BYTES {
                emit(std::mem::take(&mut batch));
            }
        }
        emit(batch);
        Ok(())
    }
}

impl Batch {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// The entries whose [lot](Entry::lot) is wanted.
    pub fn entries(&self, is_wanted: impl Fn(u64) -> bool) -> impl Iterator<Item = Entry<'_>> {
        self.index.iter().filter(move |(label, _)| is_wanted(label.lot)).map(|(_, start)| {
            postcard::from_bytes(&self.bytes[*start..]).expect("it was encoded here")
        })
    }

    fn drain_sorted(&mut self, run: &mut impl Write) -> io::Result<()> {
        // The sort is stable, and quick on what is nearly in order.
        self.index.sort_by_key(|(label, _)| label.micros);
        for (Label { micros, ordinal, length, lot }, start) in self.index.drain(..) {
            run.write_all([micros, ordinal, length, lot].map(u64::to_le_bytes).as_flattened())?;
            run.write_all(&self.bytes[start..][..length as usize])?;
        }
        self.bytes.clear();
        Ok(())
    }
}

impl Label {
    fn read(run: &mut impl BufRead) -> io::Result<Option<Self>> {
        if run.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut words = [[0; 8]; 4];
        run.read_exact(words.as_flattened_mut())?;
        let [micros, ordinal, length, lot] = words.map(u64::from_le_bytes);
        Ok(Some(Self { micros, ordinal, length, lot }))
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..wanted], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use weir_limits::Timestamp;

    use super::*;

    #[test]
    fn entries_come_out_in_time_order_and_ties_keep_theirs() {
        let mut random = fastrand::Rng::with_seed(1);
        let lines: Vec<_> =
            (0..20_000).map(|ordinal| (Timestamp::from_secs(random.u64(..500)), ordinal)).collect();
        let mut expected = lines.clone();
        expected.sort();

        for run_bytes in [1000, RUN_BYTES] {
            let mut sorters = [(); 2].map(|()| Sorter { run_bytes, ..Sorter::default() });
            for &(time, ordinal) in &lines {
                let entry = Entry { time, response_bytes: ordinal, ..Entry::default() };
                sorters[random.usize(..2)].push(&entry, ordinal).unwrap();
            }
            let (mut runs, mut sorted) = (Runs::default(), Vec::new());
            sorters.into_iter().for_each(|sorter| runs.append(sorter.finish().unwrap()));
            let collect = |batch: Batch| {
                let entries = batch.entries(|_| true);
                sorted.extend(entries.map(|entry| (entry.time, entry.response_bytes)));
            };
            runs.merge(collect).unwrap();
            assert_eq!(sorted, expected, "in runs of {run_bytes} bytes");
        }
    }
}
