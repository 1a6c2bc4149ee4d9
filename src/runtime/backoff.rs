//! How long to wait before the next attempt.

use std::time::Duration;

use super::{Clock, random_u64};

/// Delays between attempts: doubling up to a limit, each cut by up to a quarter at random.
#[derive(Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
    jitter: u64,
}

impl Backoff {
    pub(crate) const FIRST: Duration = Duration::from_millis(50);
    pub(crate) const LONGEST: Duration = Duration::from_secs(5);

    pub(crate) fn new(first: Duration, longest: Duration, seed: u64) -> Self {
        let first = first.max(Duration::from_millis(1));
        Self { first, longest: longest.max(first), next: first, jitter: seed }
    }

    pub(crate) fn standard(clock: &dyn Clock) -> Self {
        Self::new(Self::FIRST, Self::LONGEST, random_u64(clock))
    }

    pub(crate) fn reset(&mut self) {
        self.next = self.first;
    }

    pub(crate) fn slow_down(&mut self) {
        self.next = self.longest;
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.longest);
        self.jitter = self.jitter.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        delay - delay / 1024 * (self.jitter >> 56) as u32
    }
}
