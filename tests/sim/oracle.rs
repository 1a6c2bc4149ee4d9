//! What the producers were told and what the consumers saw, and the check that the two agree.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ackline::{Entry, GapCause, Record};

/// One life of a producer. It numbers its records from 0.
pub(crate) type Source = u64;

#[derive(Default)]
pub(crate) struct Oracle {
    sources: BTreeMap<Source, Promise>,
}

#[derive(Default)]
pub(crate) struct Promise {
    pub(crate) offered: u64,
    pub(crate) acknowledged: u64,
}

/// All that anyone has read from one queue.
#[derive(Default)]
pub(crate) struct Sightings {
    records: BTreeMap<u64, (Source, u64)>,
    in_gaps: BTreeSet<u64>,
    pub(crate) allowed_gaps: Vec<GapCause>,
}

/// Everything about a record follows from its source and number, so a reader can check each byte.
pub(crate) struct Expected {
    pub(crate) payload: Vec<u8>,
    pub(crate) timestamp: u64,
    pub(crate) meta: &'static [(&'static str, &'static str)],
}

pub(crate) fn expected(source: Source, number: u64) -> Expected {
    let mut random = fastrand::Rng::with_seed(source << 32 | number);
    let mut payload = vec![0; 16 + (random.usize(..3000) >> random.u32(..8))];
    random.fill(&mut payload);
    payload[..16].copy_from_slice([source.to_le_bytes(), number.to_le_bytes()].as_flattened());
    let meta: [&[_]; 3] = [&[], &[("a", "1")], &[("a", "2"), ("b", "")]];
    Expected { payload, timestamp: random.u64(..), meta: meta[random.usize(..3)] }
}

impl Oracle {
    pub(crate) fn new_source(&mut self) -> Source {
        let source = self.sources.len() as u64;
        self.sources.insert(source, Promise::default());
        source
    }

    pub(crate) fn promise(&mut self, source: Source) -> &mut Promise {
        self.sources.get_mut(&source).unwrap()
    }

    /// Each acknowledged record is there once, in its producer's order, unless a gap stands for it.
    /// Any other is there at most once, and none was invented.
    pub(crate) fn judge(&self, seen: &Sightings, end: u64) -> u64 {
        assert!(
            seen.records.keys().all(|&offset| offset < end),
            "a record that was seen has vanished"
        );
        let unseen: Vec<_> = (0..end).filter(|offset| !seen.records.contains_key(offset)).collect();
        assert!(
            unseen.iter().all(|offset| seen.in_gaps.contains(offset)),
            "offsets {unseen:?} were skipped silently"
        );

        let (mut next, mut missing) = (BTreeMap::new(), 0);
        for (offset, &(source, number)) in &seen.records {
            let next = next.entry(source).or_insert(0);
            assert!(
                number >= *next,
                "record {source}/{number} at {offset} is repeated or out of order"
            );
            assert!(
                number < self.sources[&source].offered,
                "record {source}/{number} was invented"
            );
            missing += number - *next;
            *next = number + 1;
        }
        for (source, promise) in &self.sources {
            missing += promise.acknowledged.saturating_sub(next.get(source).copied().unwrap_or(0));
        }
        let accounted = unseen.len() as u64;
        assert!(
            missing <= accounted,
            "{missing} records are lost, and gaps account for {accounted}"
        );
        seen.records.len() as u64
    }
}

impl Sightings {
    /// A new consumer starts at the oldest record, and is owed no gap for what was dropped before.
    pub(crate) fn new_consumer_at(&mut self, position: u64) {
        if self.allowed_gaps == [GapCause::Dropped] {
            self.in_gaps.extend(0..position);
        }
    }

    pub(crate) fn note(&mut self, entry: &Entry) {
        match entry {
            Entry::Gap(gap) => {
                assert!(self.allowed_gaps.contains(&gap.cause), "{gap}");
                self.note_gap(gap.from..=gap.to);
            }
            Entry::Record(record) => self.note_record(record.offset(), record),
        }
    }

    pub(crate) fn note_gap(&mut self, offsets: RangeInclusive<u64>) {
        assert!(!self.allowed_gaps.is_empty(), "offsets {offsets:?} are lost");
        self.in_gaps.extend(offsets);
    }

    pub(crate) fn note_record(&mut self, offset: u64, record: &Record) {
        let identity = identify(record);
        assert_eq!(
            *self.records.entry(offset).or_insert(identity),
            identity,
            "offset {offset} was given twice"
        );
    }
}

fn identify(record: &Record) -> (Source, u64) {
    let number = |at: usize| u64::from_le_bytes(record.payload()[at..at + 8].try_into().unwrap());
    let expected = expected(number(0), number(8));
    assert!(
        record.payload() == expected.payload && record.timestamp() == expected.timestamp,
        "{record:?} has changed"
    );
    let mut meta: Vec<_> = record.meta().filter(|(key, _)| !key.starts_with('_')).collect();
    meta.sort_unstable();
    assert_eq!(meta, expected.meta);
    (number(0), number(8))
}
