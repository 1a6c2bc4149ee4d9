//! What a queue has done since it was opened.

use std::time::Duration;

const SYNC_BUCKETS: [Duration; 10] = {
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

/// A queue's counters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QueueCounters {
    /// Records written.
    pub stored: u64,
    /// Records that came again, and were dropped.
    pub deduplicated: u64,
    /// Records that a `drop` rule has left out.
    pub filtered: u64,
    /// Records read from the disk for a reader, with repeats.
    pub served: u64,
    /// Uncommitted records that `DropOldest` or `max_age` deleted.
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
    syncs_within: [u64; SYNC_BUCKETS.len()],
}

impl QueueCounters {
    /// For some rising durations, how many syncs took at most that long.
    pub fn syncs_within(&self) -> impl Iterator<Item = (Duration, u64)> + use<> {
        SYNC_BUCKETS.into_iter().zip(self.syncs_within)
    }

    pub(super) fn note_sync(&mut self, took: Duration) {
        self.syncs += 1;
        self.sync_time += took;
        for (count, bound) in self.syncs_within.iter_mut().zip(SYNC_BUCKETS) {
            *count += u64::from(took <= bound);
        }
    }
}
