//! How long a response may be owed, and how large a batch may be on a slow link.

use std::time::{Duration, Instant};

/// With more than this on the wire, silence may be a slow link instead of a stuck agent.
const SLOW_LINK_BYTES: u64 = 64 << 10;
const MAX_SLOWNESS: u32 = 5;
const MIN_BATCH_BYTES: usize = 16 << 10;
const PROMPT: Duration = Duration::from_secs(1);

/// A batch that takes longer to send than a timeout would be cancelled and sent again for ever.
/// So each silence in mid-transfer doubles the timeout and quarters the batches, and each prompt
/// ack takes one such step back.
#[derive(Debug)]
pub(super) struct Watchdog {
    timeout: Duration,
    slowness: u32,
    owed_since: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout: timeout.max(Duration::from_millis(1)), slowness: 0, owed_since: None }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.owed_since.is_some()
    }

    /// Starts waiting anew, and says for how long.
    pub(super) fn wait(&mut self, now: Instant) -> Duration {
        self.owed_since = Some(now);
        self.timeout.saturating_mul(1 << self.slowness)
    }

    pub(super) fn rest(&mut self) {
        self.owed_since = None;
    }

    pub(super) fn batch_bytes(&self, full: usize) -> usize {
        (full >> (2 * self.slowness)).max(MIN_BATCH_BYTES).min(full)
    }

    pub(super) fn saw_ack(&mut self, now: Instant) {
        if self.owed_since.is_some_and(|since| now - since < PROMPT) {
            self.slowness = self.slowness.saturating_sub(1);
        }
    }

    pub(super) fn ran_out(&mut self, bytes_on_the_wire: u64) {
        if bytes_on_the_wire > SLOW_LINK_BYTES {
            self.slowness = (self.slowness + 1).min(MAX_SLOWNESS);
        }
    }
}
