//! Where forwarders post how they are doing, for `status` and the metrics.

use std::sync::{Arc, Weak};

use super::Agent;
use crate::Name;
use crate::queue::QueueError;
use crate::sync::Lock;

/// How one forwarder is doing. Its lag is that of its consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ForwarderStats {
    /// The queue that it reads.
    pub queue: Name,
    /// The consumer that it reads as.
    pub consumer: Name,
    /// Where it sends to, with no credential in it.
    pub destination: String,
    /// Entries that the far side has acknowledged since the forwarder started.
    pub forwarded: u64,
    /// Records put in the dead-letter queue since the forwarder started.
    pub dead_lettered: u64,
    /// Failures since the forwarder started.
    pub errors: u64,
    /// The last of them, which stays after it has passed.
    pub last_error: Option<String>,
    /// Whether that failure still stops it.
    pub paused: bool,
}

/// A forwarder's entry in [`Agent::forwarders`], which lasts as long as this or a clone.
#[derive(Clone)]
pub struct ForwarderReport(Arc<Lock<ForwarderStats>>);

pub(super) type Forwarders = Lock<Vec<Weak<Lock<ForwarderStats>>>>;

impl Agent {
    /// Adds an entry to [`Self::forwarders`].
    pub fn report_forwarder(&self, stats: ForwarderStats) -> ForwarderReport {
        let entry = Arc::new(Lock::new(stats));
        let mut board = self.forwarder_board().lock();
        board.retain(|entry| entry.strong_count() > 0);
        board.push(Arc::downgrade(&entry));
        ForwarderReport(entry)
    }

    /// A forwarder owns its consumer from when it is made, also while it waits to try again.
    pub(super) fn check_not_forwarded(
        &self,
        queue: &Name,
        consumer: &Name,
    ) -> Result<(), QueueError> {
        let owns = |stats: &ForwarderStats| stats.queue == *queue && stats.consumer == *consumer;
        let board = self.forwarder_board().lock();
        if board.iter().filter_map(Weak::upgrade).any(|entry| owns(&entry.lock())) {
            return Err(QueueError::Held { consumer: consumer.clone(), holder: "a forwarder" });
        }
        Ok(())
    }

    /// How each running forwarder is doing.
    pub fn forwarders(&self) -> Vec<ForwarderStats> {
        let board = self.forwarder_board().lock();
        board.iter().filter_map(Weak::upgrade).map(|entry| entry.lock().clone()).collect()
    }
}

impl ForwarderReport {
    /// Changes the entry.
    pub fn update<T>(&self, change: impl FnOnce(&mut ForwarderStats) -> T) -> T {
        change(&mut self.0.lock())
    }
}
