//! The memory that request bodies and replies may take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::error::ApiError;
use crate::Name;
use crate::sync::Lock;

/// Longer than a stalled client can hold memory.
const PATIENCE: Duration = Duration::from_secs(30);
const MIN_QUEUE_SHARE_BYTES: usize = 32 << 20;

/// Bytes, or slots, handed out in the order in which they are asked for.
#[derive(Clone)]
pub(super) struct Budget {
    free: Arc<Semaphore>,
    total: usize,
}

/// A part of a [`Budget`], until it is dropped.
pub(super) type Grant = OwnedSemaphorePermit;

/// No queue gets more than half, so the pushes that wait for a full one leave room for the others.
pub(super) struct BodyBudget {
    all: Budget,
    shares: Lock<BTreeMap<Name, Budget>>,
}

impl Budget {
    pub(super) fn new(total: usize) -> Self {
        let total = total.min(Semaphore::MAX_PERMITS).min(u32::MAX as usize);
        Self { free: Arc::new(Semaphore::new(total)), total }
    }

    /// What is above the whole budget gets all of it.
    pub(super) async fn take(&self, amount: usize) -> Result<Grant, ApiError> {
        let grant = self.free.clone().acquire_many_owned(amount.min(self.total) as u32);
        let grant = timeout(PATIENCE, grant).await.ok().and_then(Result::ok);
        grant.ok_or_else(|| ApiError::unavailable("the agent is busy with other requests"))
    }

    /// 0 while anyone waits.
    pub(super) fn left(&self) -> usize {
        self.free.available_permits()
    }

    pub(super) fn try_take(&self, amount: usize) -> Option<Grant> {
        self.free.clone().try_acquire_many_owned(amount.min(self.total) as u32).ok()
    }
}

/// Gives back all but `amount`.
pub(super) fn shrink(grant: &mut Grant, amount: usize) {
    drop(grant.split(grant.num_permits().saturating_sub(amount)));
}

impl BodyBudget {
    pub(super) fn new(max_body: usize) -> Self {
        let share = (2 * max_body).max(MIN_QUEUE_SHARE_BYTES);
        Self { all: Budget::new(2 * share), shares: Lock::default() }
    }

    /// `queue` must exist, which bounds the number of shares.
    pub(super) async fn take(&self, queue: &Name, bytes: usize) -> Result<[Grant; 2], ApiError> {
        let new_share = || Budget::new(self.all.total / 2);
        let share = self.shares.lock().entry(queue.clone()).or_insert_with(new_share).clone();
        Ok([share.take(bytes).await?, self.all.take(bytes).await?])
    }
}
