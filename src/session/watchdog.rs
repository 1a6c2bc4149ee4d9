//! How long a response may be owed.

use std::time::{Duration, Instant};

/// With more than this on the wire, silence may be a slow link instead of a stuck agent.
const SLOW_LINK_BYTES: u64 = 64 << 10;
const MAX_DOUBLINGS: u32 = 5;

/// A batch that takes longer to send than the timeout would be cancelled and sent again for ever.
/// So each cancellation in mid-transfer doubles the timeout, until acks come in time again.
#[derive(Debug)]
pub(super) struct Watchdog {
    timeout: Duration,
    doublings: u32,
    owed_since: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout: timeout.max(Duration::from_millis(1)), doublings: 0, owed_since: None }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.owed_since.is_some()
    }

    /// Starts waiting anew, and says for how long.
    pub(super) fn wait(&mut self, now: Instant) -> Duration {
        self.owed_since = Some(now);
        self.timeout.saturating_mul(1 << self.doublings)
    }

    pub(super) fn rest(&mut self) {
        self.owed_since = None;
    }

    pub(super) fn saw_ack(&mut self, now: Instant) {
        if self.owed_since.is_some_and(|since| now - since < self.timeout / 2) {
            self.doublings = 0;
        }
    }

    pub(super) fn cancelled(&mut self, bytes_on_the_wire: u64) {
        if bytes_on_the_wire > SLOW_LINK_BYTES {
            self.doublings = (self.doublings + 1).min(MAX_DOUBLINGS);
        }
    }
}
