//! The memory that request bodies and replies may take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::ApiError;
use crate::model::Name;
use crate::runtime::{Lock, timeout};
use crate::transports::TokioClock;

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

/// A body takes memory from `arriving` as it comes in, so a slow one holds little. It never waits
/// for that pool, as partly received bodies could deadlock. When that is empty, it waits for all
/// that it can need from `whole`, whose holders never ask for more.
pub(super) struct BodyBudget {
    arriving: Shares,
    whole: Shares,
    /// For what compressed bodies stand for. Its holders ask for nothing more either.
    unpacked: Shares,
}

/// What one body holds.
#[derive(Default)]
pub(super) struct BodyMemory(Vec<[Grant; 2]>);

/// No queue gets more than half, so the pushes that wait for a full one leave room for the others.
struct Shares {
    all: Budget,
    by_queue: Lock<BTreeMap<Name, Budget>>,
}

impl Budget {
    pub(super) fn new(total: usize) -> Self {
        let total = total.min(Semaphore::MAX_PERMITS).min(u32::MAX as usize);
        Self { free: Arc::new(Semaphore::new(total)), total }
    }

    /// What is above the whole budget gets all of it.
    pub(super) async fn take(&self, amount: usize) -> Result<Grant, ApiError> {
        let grant = self.free.clone().acquire_many_owned(amount.min(self.total) as u32);
        let grant = timeout(&TokioClock, PATIENCE, grant).await.and_then(Result::ok);
        grant.ok_or_else(ApiError::busy)
    }

    /// How much is free, which is 0 while anyone waits.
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
        let [arriving, whole, unpacked] =
            [(); 3].map(|()| Shares { all: Budget::new(2 * share), by_queue: Lock::default() });
        Self { arriving, whole, unpacked }
    }

    pub(super) async fn for_unpacking(
        &self,
        queue: &Name,
        most: usize,
    ) -> Result<BodyMemory, ApiError> {
        Ok(BodyMemory(vec![self.unpacked.take(queue, most).await?]))
    }

    /// Makes room in `body` for `needed` bytes, of the `most` that it can come to. `queue` must
    /// exist, which bounds the number of shares.
    pub(super) async fn grow(
        &self,
        queue: &Name,
        (body, memory): (&mut Vec<u8>, &mut BodyMemory),
        needed: usize,
        most: usize,
    ) -> Result<(), ApiError> {
        let held = memory.bytes();
        if needed <= held {
            return Ok(());
        }
        let more = (2 * held).min(most).max(needed) - held;
        match self.arriving.try_take(queue, more) {
            Some(grants) => memory.0.push(grants),
            None => memory.0 = vec![self.whole.take(queue, most).await?],
        }
        body.reserve_exact(memory.bytes().saturating_sub(body.len()));
        Ok(())
    }
}

impl BodyMemory {
    /// Gives back what a body that has ended at `len` does not need.
    pub(super) fn shrink_to(&mut self, mut len: usize) {
        for grants in &mut self.0 {
            grants.iter_mut().for_each(|grant| shrink(grant, len));
            len -= grants[0].num_permits();
        }
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|[of_queue, _]| of_queue.num_permits()).sum()
    }
}

impl Shares {
    fn try_take(&self, queue: &Name, bytes: usize) -> Option<[Grant; 2]> {
        Some([self.of(queue).try_take(bytes)?, self.all.try_take(bytes)?])
    }

    async fn take(&self, queue: &Name, bytes: usize) -> Result<[Grant; 2], ApiError> {
        let both = async { Ok([self.of(queue).take(bytes).await?, self.all.take(bytes).await?]) };
        both.await.inspect_err(|_| {
            tracing::warn!(%queue, bytes, "a push is refused: other bodies hold the memory for it");
        })
    }

    fn of(&self, queue: &Name) -> Budget {
        let new_share = || Budget::new(self.all.total / 2);
        self.by_queue.lock().entry(queue.clone()).or_insert_with(new_share).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const MOST: usize = 16 << 20;

    /// What a chunked body of this length holds, if it need not wait.
    fn receive(budget: &BodyBudget, len: usize) -> Option<BodyMemory> {
        let (queue, mut body, mut memory) = (Name::default(), Vec::new(), BodyMemory::default());
        for needed in [len / 3, len / 2, len] {
            budget.grow(&queue, (&mut body, &mut memory), needed, MOST).now_or_never()?.ok()?;
        }
        Some(memory)
    }

    #[tokio::test]
    async fn bodies_hold_what_has_arrived_and_together_no_more_than_the_bound() {
        let budget = BodyBudget::new(MOST);
        let slow: Option<Vec<_>> = (0..100).map(|_| receive(&budget, 30_000)).collect();
        assert!(slow.unwrap().iter().all(|memory| memory.bytes() <= 60_000));

        let mut large: Vec<_> = (0..9).map_while(|_| receive(&budget, MOST)).collect();
        assert_eq!(large.len(), 4);
        large[0].shrink_to(1000);
        assert_eq!(large[0].bytes(), 1000);
        assert!(receive(&budget, 1 << 20).is_some());
    }
}
