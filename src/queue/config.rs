//! The settings of a queue.

use std::time::Duration;

use crate::wire::HAS_ZSTD;

/// Also of its records once they are decompressed.
pub(super) const MAX_SEGMENT_BYTES: u64 = 64 << 20;

const BATCH_BYTES: std::ops::Range<u64> = 1 << 10..1 << 20;

/// The settings of a [`Queue`](super::Queue). None of them acknowledges a record before its sync.
#[derive(Clone, Debug)]
pub struct QueueConfig {
    /// The most bytes that its segments may take on disk: 10 GiB. An empty queue still takes one batch.
    pub max_size: u64,
    /// What happens at that size, or on a nearly full disk, once nothing committed is left.
    pub when_full: WhenFull,
    /// Whether records are compressed, on disk and on the network: yes. It takes the feature `zstd`.
    pub compress: bool,
    /// Deletes records this long after the queue received them, committed or not: never.
    pub max_age: Option<Duration>,
    /// Deletes records this long after the last consumer committed them: only when space is needed.
    pub keep_committed: Option<Duration>,
    /// Regular expressions. Each match in a payload or a metadata value becomes `[REDACTED]` before
    /// it reaches the disk. It takes the feature `regex`, as does `drop`.
    pub redact: Vec<String>,
    /// Regular expressions. A record whose payload contains one is acknowledged, and not stored.
    pub drop: Vec<String>,
    /// How much of the disk to leave free: 256 MiB.
    pub min_free_space: u64,
    /// The largest record to append or serve: 16 MiB. Values above 256 MiB count as that.
    pub max_record_size: usize,
    /// How long an idle producer is remembered, counting only while the queue is open: 7 days.
    pub session_retention: Duration,
    /// How many producers are remembered: 1,000,000. Beyond that, the longest idle are forgotten.
    /// Sessions that had no id of their own and closed cleanly take a sixteenth of this at most.
    pub max_sessions: usize,
}

/// What a queue does when it has no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// Producers wait, and nothing is lost.
    #[default]
    Wait,
    /// The oldest segment goes, and consumers who had not committed it get a gap.
    DropOldest,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self {
            max_size: 10 << 30,
            when_full: WhenFull::Wait,
            compress: true,
            max_age: None,
            keep_committed: None,
            redact: Vec::new(),
            drop: Vec::new(),
            min_free_space: 256 << 20,
            max_record_size: 16 << 20,
            session_retention: Duration::from_secs(7 * 86_400),
            max_sessions: 1_000_000,
        }
    }
}

impl QueueConfig {
    pub(super) fn compresses(&self) -> bool {
        self.compress && HAS_ZSTD
    }

    /// The target size of a batch. Damage loses a whole batch, so a small queue uses small ones.
    pub(super) fn batch_bytes(&self) -> usize {
        self.segment_size().clamp(BATCH_BYTES.start, BATCH_BYTES.end) as usize
    }

    /// Space is freed a segment at a time, so a small queue has small segments.
    pub(super) fn segment_size(&self) -> u64 {
        (self.max_size / 8).clamp(1, MAX_SEGMENT_BYTES)
    }
}
