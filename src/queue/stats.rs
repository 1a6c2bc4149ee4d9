//! What a queue says about itself.

use std::fmt::Write;
use std::time::Duration;

use super::WhenFull;
use super::shared::Shared;
use crate::Name;

/// The upper bounds of [`QueueCounters::syncs_within`].
pub const SYNC_BUCKETS: [Duration; 10] = {
    let us = Duration::from_micros;
    [
        us(250),
        us(500),
        us(1000),
        us(2500),
        us(5000),
        us(10_000),
        us(50_000),
        us(250_000),
        us(1_000_000),
        us(10_000_000),
    ]
};

/// A queue's state at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueStats {
    /// The offset of the oldest record that is kept.
    pub first_offset: u64,
    /// The offset that the next record will get, and so the number of records ever stored.
    pub next_offset: u64,
    /// What its segments take on disk.
    pub bytes: u64,
    /// The part of that which some consumer has not committed, or all if there is no consumer.
    pub held_bytes: u64,
    /// Its size limit.
    pub max_size: u64,
    /// What it does at that limit.
    pub when_full: WhenFull,
    /// Whether it can store.
    pub condition: Condition,
    /// The sessions that have a call open.
    pub sessions: Vec<SessionStats>,
    /// Its consumers, by name.
    pub consumers: Vec<ConsumerStats>,
    /// Its counters since it was opened.
    pub counters: QueueCounters,
}

/// Whether a queue can store. Reading and committing go on in every condition but the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It can.
    Ready,
    /// It is at its size limit, and producers wait.
    Full,
    /// The disk is down to `min_free_space`, and producers wait.
    DiskFull,
    /// A write failed for this reason. It tries again every second.
    Failing(String),
    /// It was closed.
    Closed,
}

/// A session with a call open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionStats {
    /// Its id, which is its client's text.
    pub id: String,
    /// Its highest stored number.
    pub last_seq_no: u64,
}

/// A named consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// Its name.
    pub name: Name,
    /// The offset of its first entry that is not committed.
    pub position: u64,
    /// How many offsets it has not committed.
    pub lag: u64,
    /// By the wall clock. `None` if it has never committed.
    pub since_commit: Option<Duration>,
    /// Whether it keeps the oldest segment of a queue that is stalled, or 80% full, from going.
    pub holds_queue: bool,
}

/// A queue's counters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QueueCounters {
    /// Records written.
    pub stored: u64,
    /// Records that came again, and were dropped.
    pub deduplicated: u64,
    /// Records read from the disk for a reader, with repeats.
    pub served: u64,
    /// Uncommitted records that `DropOldest` deleted.
    pub dropped: u64,
    /// Damaged ranges that recovery or a reader met.
    pub checksum_errors: u64,
    /// Records that a reader met above `max_record_size`.
    pub oversized: u64,
    /// Gaps served, of any cause.
    pub gaps: u64,
    /// Writes or syncs that failed.
    pub write_errors: u64,
    /// Writes, each with its sync.
    pub syncs: u64,
    /// The time that they took together.
    pub sync_time: Duration,
    /// How many took at most each of [`SYNC_BUCKETS`].
    pub syncs_within: [u64; SYNC_BUCKETS.len()],
}

impl QueueStats {
    /// One sentence for an operator, if the queue is stalled or 80% full: why, and who holds it.
    pub fn warning(&self) -> Option<String> {
        let mut text = match &self.condition {
            Condition::Failing(cause) => return Some(format!("cannot store: {cause}")),
            Condition::Closed => return Some("closed".into()),
            Condition::Full => "full, so producers wait".to_owned(),
            Condition::DiskFull => "the disk is nearly full, so producers wait".to_owned(),
            Condition::Ready if self.is_nearly_full() => {
                format!("{}% full", self.held_bytes.saturating_mul(100) / self.max_size.max(1))
            }
            Condition::Ready => return None,
        };
        let holders = self.consumers.iter().filter(|consumer| consumer.holds_queue);
        for (index, holder) in holders.enumerate() {
            let lead = if index == 0 { "; the space is held by consumer" } else { "," };
            let _ = write!(text, "{lead} {}", holder.name);
        }
        if self.consumers.is_empty() {
            text.push_str("; it has no consumer, so nothing can be deleted");
        }
        Some(text)
    }

    fn is_nearly_full(&self) -> bool {
        self.when_full == WhenFull::Wait
            && self.held_bytes > 0
            && self.held_bytes >= self.max_size / 5 * 4
    }
}

impl QueueCounters {
    pub(super) fn note_sync(&mut self, took: Duration) {
        self.syncs += 1;
        self.sync_time += took;
        for (count, bound) in self.syncs_within.iter_mut().zip(SYNC_BUCKETS) {
            *count += u64::from(took <= bound);
        }
    }
}

impl Shared {
    /// The position of the consumer that is furthest behind, if there is any.
    pub(super) fn committed_by_all(&self) -> Option<u64> {
        self.cursors.lock().values().map(|cursor| cursor.position()).min()
    }

    pub(super) fn stats(&self) -> QueueStats {
        let committed = self.committed_by_all().unwrap_or(0);
        let seats = self.seats.lock();
        let sessions = seats
            .iter()
            .map(|(id, seat)| SessionStats { id: id.to_string(), last_seq_no: seat.last_seq_no() });
        let sessions = sessions.collect();
        drop(seats);

        let counters = self.counters.lock().clone();
        let view = self.view.lock();
        let held = view
            .segments
            .iter()
            .enumerate()
            .filter(|&(index, _)| view.end_offset_of(index) > committed);
        let mut stats = QueueStats {
            first_offset: view.first_offset(),
            next_offset: view.next_offset,
            bytes: view.bytes(),
            held_bytes: held.map(|(_, listed)| listed.file_len).sum(),
            max_size: self.config.max_size,
            when_full: self.config.when_full,
            condition: view.condition.clone(),
            sessions,
            consumers: Vec::new(),
            counters,
        };
        let mut ends = (0..view.segments.len()).map(|index| view.end_offset_of(index));
        let oldest_held_end = ends.find(|&end| end > committed).unwrap_or(0);
        drop(view);

        let is_tight = stats.is_nearly_full()
            || matches!(stats.condition, Condition::Full | Condition::DiskFull);
        let now_micros = self.storage.clock.unix_micros();
        for (name, cursor) in self.cursors.lock().iter() {
            let slot = cursor.slot();
            let committed_at = Some(slot.committed_at_micros).filter(|&micros| micros > 0);
            stats.consumers.push(ConsumerStats {
                name: name.clone(),
                position: slot.position,
                lag: stats.next_offset.saturating_sub(slot.position),
                since_commit: committed_at
                    .map(|at| Duration::from_micros(now_micros.saturating_sub(at))),
                holds_queue: is_tight && slot.position < oldest_held_end,
            });
        }
        stats
    }
}
