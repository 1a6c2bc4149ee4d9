//! Looks at the disk when somebody asks, since an idle agent runs no timer.

use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, select_biased};

use super::Agent;
use crate::Queue;
use crate::clock::sleep_for;

/// After this, whoever asks gets what was known before.
const PATIENCE: Duration = Duration::from_secs(1);

impl Agent {
    /// Brings each queue's condition up to date with the disk's free space, for [`Self::status`].
    /// It waits 1 s at most. Cancelling it changes nothing.
    pub async fn measure_room(&self) {
        let queues: Vec<_> = self.queues().into_iter().flat_map(|(_, queue)| queue).collect();
        self.measure_room_of(&queues).await;
    }

    pub(crate) async fn measure_room_of(&self, queues: &[Queue]) {
        self.briefly(join_all(queues.iter().map(Queue::measure_room))).await;
    }

    /// Whether the disk is down to `min_free_space`, for an agent that has no queue to say so.
    #[cfg(feature = "http")]
    pub(crate) async fn is_disk_short(&self) -> bool {
        let (storage, dir) = (self.storage().clone(), self.config().data_directory.clone());
        let free = self.briefly(self.storage().unblock(move || Ok(storage.free_space(&dir)))).await;
        matches!(free, Some(Ok(free)) if free < self.config().queue.min_free_space)
    }

    async fn briefly<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        select_biased! {
            outcome = work.fuse() => Some(outcome),
            () = sleep_for(&**self.clock(), PATIENCE).fuse() => None,
        }
    }
}
