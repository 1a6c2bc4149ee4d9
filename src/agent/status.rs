//! An agent's status. Free space is measured only on request, as an idle agent runs no timer.

use std::time::Duration;

use futures::future::join_all;

use super::Agent;
use crate::model::Name;
use crate::model::status::{AgentStatus, QueueStatus};
use crate::queue::{Queue, QueueError};
use crate::runtime::timeout;

/// How long `measure_room` waits for the disk. After that, the status has the older figures.
const PATIENCE: Duration = Duration::from_secs(1);

impl Agent {
    /// What it holds, and what is stuck. It waits for no disk: [`Self::measure_room`] does that.
    pub fn status(&self) -> AgentStatus {
        let status = |(name, queue): (Name, Result<Queue, QueueError>)| {
            queue.map_or_else(|error| QueueStatus::unopened(&name, error), |queue| queue.status())
        };
        let queues: Vec<_> = self.queues().into_iter().map(status).collect();
        let mut forwarders = self.forwarders().list();
        for forwarder in &mut forwarders {
            let Some(queue) = queues.iter().find(|it| it.name == forwarder.queue) else { continue };
            let own = queue.consumers.iter().find(|it| it.name == forwarder.consumer);
            // Until its consumer is made, it has the whole queue before it.
            forwarder.lag = own.map_or(queue.next_offset - queue.first_offset, |own| own.lag);
        }
        AgentStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            queues,
            forwarders,
            inputs: self.inputs().list(),
        }
    }

    /// Brings each queue's condition up to date with the disk's free space, for [`Self::status`].
    /// It waits 1 s at most. Cancelling it changes nothing.
    pub async fn measure_room(&self) {
        let queues: Vec<_> = self.queues().into_iter().flat_map(|(_, queue)| queue).collect();
        self.measure_room_of(&queues).await;
    }

    pub(crate) async fn measure_room_of(&self, queues: &[Queue]) {
        timeout(&**self.clock(), PATIENCE, join_all(queues.iter().map(Queue::measure_room))).await;
    }

    /// Whether the disk is down to `min_free_space`, for an agent that has no queue to say so.
    #[cfg(feature = "http")]
    pub(crate) async fn is_disk_short(&self) -> bool {
        let (storage, dir) = (self.storage().clone(), self.config().data_directory.clone());
        let free = self.storage().unblock(move || Ok(storage.free_space(&dir)));
        let free = timeout(&**self.clock(), PATIENCE, free).await;
        matches!(free, Some(Ok(free)) if free < self.config().queue.min_free_space)
    }
}
