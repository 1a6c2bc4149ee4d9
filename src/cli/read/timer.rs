//! Sleeps and timeouts on the transport's clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::runtime::{Backoff, Clock, random_u64, sleep_for, timeout};

#[derive(Clone)]
pub(super) struct Timer(pub(super) Arc<dyn Clock>);

impl Timer {
    pub(super) fn now(&self) -> Instant {
        self.0.now()
    }

    pub(super) async fn sleep(&self, delay: Duration) {
        sleep_for(&*self.0, delay).await;
    }

    /// `None` if `work` takes longer than `limit`, which cancels it.
    pub(super) async fn timeout<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        timeout(&*self.0, limit, work).await
    }

    pub(super) fn backoff(&self, first: Duration, longest: Duration) -> Backoff {
        Backoff::new(first, longest, random_u64(&*self.0))
    }
}
