//! What the producers were told and what the consumers saw, and the check that the two agree.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ackline::{Entry, GapCause, Record};

/// One life of a producer, or one atomic push. It numbers its records from 0.
pub(crate) type Source = u64;

#[derive(Default)]
pub(crate) struct Oracle {
    sources: BTreeMap<Source, Promise>,
}

#[derive(Default)]
pub(crate) struct Promise {
    pub(crate) offered: u64,
    pub(crate) acknowledged: u64,
    /// All that was offered is stored, or none of it.
    pub(crate) is_atomic: bool,
    /// It sends again whatever a restore takes, so no gap may stand for its records.
    pub(crate) resends: bool,
}

/// What a queue has at one offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Record {
        source: Source,
        number: u64,
        session: String,
    },
    /// A session's report of what a restore took.
    Loss {
        session: String,
    },
}

/// What is known of one queue's present history.
#[derive(Default)]
pub(crate) struct Sightings {
    pub(crate) stored: BTreeMap<u64, Stored>,
    in_gaps: BTreeSet<u64>,
    pub(crate) allowed_gaps: Vec<GapCause>,
    pub(crate) restores: u64,
}

/// All that one reader has been given, in any history.
#[derive(Default)]
pub(crate) struct Handled {
    /// Where it began. `None` until it has.
    pub(crate) start: Option<u64>,
    stored: BTreeMap<u64, Vec<Stored>>,
    in_gaps: BTreeSet<u64>,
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
    match random.u8(..40) {
        // Large and even enough to travel compressed.
        0 => payload.resize(9000, b'x'),
        1..20 => payload[16..].fill(b'\n'),
        _ => {}
    }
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
            seen.stored.keys().all(|&offset| offset < end),
            "a record that was seen has vanished"
        );
        let unseen: Vec<_> = (0..end).filter(|offset| !seen.stored.contains_key(offset)).collect();
        assert!(
            unseen.iter().all(|offset| seen.in_gaps.contains(offset)),
            "offsets {unseen:?} were skipped silently"
        );

        let (mut next, mut reporting, mut missing) = (BTreeMap::new(), BTreeSet::new(), 0);
        for (offset, stored) in &seen.stored {
            let (source, number, session) = match stored {
                Stored::Record { source, number, session } => (*source, *number, session),
                Stored::Loss { session } => {
                    assert!(seen.restores > 0, "the loss at {offset} is a false alarm");
                    reporting.insert(session);
                    continue;
                }
            };
            let (next, promise) = (next.entry(source).or_insert(0), &self.sources[&source]);
            assert!(
                number >= *next,
                "record {source}/{number} at {offset} is repeated or out of order"
            );
            assert!(number < promise.offered, "record {source}/{number} was invented");
            if !reporting.remove(session) || promise.resends {
                missing += number - *next;
            }
            *next = number + 1;
        }
        for (source, promise) in &self.sources {
            let stored = next.get(source).copied().unwrap_or(0);
            let due = match promise.is_atomic && stored > 0 {
                true => promise.offered,
                // A producer that was gone by the time of a restore can tell nobody.
                false if seen.restores > 0 && !promise.resends => 0,
                false => promise.acknowledged,
            };
            missing += due.saturating_sub(stored);
        }
        let accounted = unseen.len() as u64;
        assert!(
            missing <= accounted,
            "{missing} records are lost, and gaps account for {accounted}"
        );
        seen.stored.len() as u64
    }
}

impl Sightings {
    /// A new consumer starts at the oldest record, and is owed no gap for what was dropped before.
    pub(crate) fn new_consumer_at(&mut self, position: u64) {
        if self.allowed_gaps == [GapCause::Dropped] {
            self.in_gaps.extend(0..position);
        }
    }

    /// The queue has come back from a backup, with `end` entries.
    pub(crate) fn restore(&mut self, end: u64) {
        self.stored.split_off(&end);
        self.restores += 1;
    }

    pub(crate) fn note(&mut self, entry: &Entry) {
        match (Stored::of(entry), entry) {
            (Some(stored), _) => self.note_stored(entry.offset(), stored),
            (None, Entry::Gap(gap)) => {
                assert!(self.allowed_gaps.contains(&gap.cause), "{gap}");
                self.note_gap(gap.from..=gap.to);
            }
            (None, Entry::Record(_)) => unreachable!(),
        }
    }

    pub(crate) fn note_gap(&mut self, offsets: RangeInclusive<u64>) {
        assert!(!self.allowed_gaps.is_empty(), "offsets {offsets:?} are lost");
        self.in_gaps.extend(offsets);
    }

    pub(crate) fn note_stored(&mut self, offset: u64, stored: Stored) {
        let known = self.stored.entry(offset).or_insert_with(|| stored.clone());
        assert_eq!(*known, stored, "offset {offset} was given twice");
    }
}

impl Handled {
    pub(crate) fn note(&mut self, entry: &Entry) {
        match (Stored::of(entry), entry) {
            (Some(stored), _) => self.note_stored(entry.offset(), stored),
            (None, Entry::Gap(gap)) => self.note_gap(gap.from..=gap.to),
            (None, Entry::Record(_)) => unreachable!(),
        }
    }

    pub(crate) fn note_stored(&mut self, offset: u64, stored: Stored) {
        self.stored.entry(offset).or_default().push(stored);
    }

    pub(crate) fn note_gap(&mut self, offsets: RangeInclusive<u64>) {
        self.in_gaps.extend(offsets);
    }

    /// It has been given each entry of the final history, or a gap in its place.
    pub(crate) fn judge(&self, who: &str, seen: &Sightings) {
        for (offset, stored) in seen.stored.range(self.start.unwrap_or(u64::MAX)..) {
            let was_given = self.stored.get(offset).is_some_and(|all| all.contains(stored));
            assert!(
                was_given || self.in_gaps.contains(offset),
                "{who} skipped {stored:?} at {offset}"
            );
        }
    }
}

impl Stored {
    /// `None` for a gap that the queue itself has made. A session stays the same when its entry is
    /// forwarded, and when the agent gives it a new id.
    pub(crate) fn of(entry: &Entry) -> Option<Self> {
        let session = |record: &Record| {
            let named = ["_source", "_origin_session"].map(|key| record.meta_value(key));
            named.into_iter().flatten().next().unwrap_or(record.session_id()).into()
        };
        match entry {
            Entry::Gap(gap) => gap.report().map(|report| Self::Loss { session: session(report) }),
            Entry::Record(record) => {
                let (source, number) = identify(record);
                Some(Self::Record { source, number, session: session(record) })
            }
        }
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
