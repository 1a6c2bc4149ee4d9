//! Who a forwarder is to the far side, and how it is doing.

use sha2::{Digest, Sha256};

use super::{Failure, ForwardConfig};
use crate::agent::ForwarderReport;
use crate::{InvalidTicket, Name, Ticket};

/// The queue and the forwarder that a [`Destination`](super::Destination) is opened for.
///
/// Its identities are one-way hashes of the queue's random id. They last as long as the queue, and
/// the ones that are published do not give the ticket's proof away.
#[derive(Clone)]
pub struct Source {
    pub(super) config: ForwardConfig,
    pub(super) queue_id: u64,
    pub(super) in_doubt: bool,
    pub(super) has_committed: bool,
    pub(super) health: Health,
}

/// Tells the log and `status` of each change.
#[derive(Clone)]
pub(super) struct Health(pub(super) ForwarderReport);

impl Source {
    /// The queue's name.
    pub fn queue(&self) -> &Name {
        &self.config.queue
    }

    /// 16 hex digits that tell this queue from all others, of the same name too.
    pub fn queue_identity(&self) -> String {
        self.derive("queue", "", 8)
    }

    /// 32 hex digits that tell this forwarder from all others, of the same queue too.
    pub fn identity(&self) -> String {
        self.derive("forwarder", self.config.consumer.as_str(), 16)
    }

    /// Whether the far side may have an entry that the forwarder has not committed.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Shows a failure that the destination is getting over by itself.
    pub fn report_paused(&self, failure: &Failure) {
        self.health.pause(failure);
    }

    /// Shows that it has passed.
    pub fn report_resumed(&self) {
        self.health.resume();
    }

    pub(super) fn ticket(&self) -> Result<Ticket, InvalidTicket> {
        let proof = self.derive("proof", self.config.consumer.as_str(), 16);
        format!("ticket1:{}:{proof}", self.identity()).parse()
    }

    /// Far sides store what this gives, so it never changes.
    fn derive(&self, purpose: &str, consumer: &str, bytes: usize) -> String {
        let input = format!("ackline forward 1 {purpose} {:016x} {consumer}", self.queue_id);
        Sha256::digest(input).iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Health {
    pub(super) fn pause(&self, failure: &Failure) {
        let news = self.0.update(|stats| {
            let earlier = stats.last_error.replace(failure.to_string());
            let is_news = !stats.paused || earlier != stats.last_error;
            (stats.paused, stats.errors) = (true, stats.errors + 1);
            is_news.then(|| stats.clone())
        });
        if let Some(stats) = news {
            tracing::warn!(queue = %stats.queue, to = stats.destination, "forwarding pauses: {failure}");
        }
    }

    pub(super) fn resume(&self) {
        let news = self.0.update(|stats| std::mem::take(&mut stats.paused).then(|| stats.clone()));
        if let Some(stats) = news {
            tracing::info!(queue = %stats.queue, to = stats.destination, "forwarding goes on");
        }
    }
}
