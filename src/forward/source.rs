//! Who a forwarder is to the far side, and how it is doing.

use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{Failure, ForwardConfig};
use crate::agent::ForwarderReport;
use crate::queue::Eras;
use crate::{InvalidTicket, Name, Queue, Ticket};

/// The queue and the forwarder that a [`Destination`](super::Destination) is opened for.
///
/// Its identities are one-way hashes of the queue's random ids. They last as long as the queue, and
/// the ones that are published do not give a ticket's proof away.
#[derive(Clone)]
pub struct Source {
    pub(super) config: ForwardConfig,
    /// The first offset that is not committed.
    pub(super) position: u64,
    checkpoint: Bytes,
    pub(super) health: Health,
    pub(super) eras: Eras,
    /// One for each era.
    identities: Arc<[String]>,
    queue_id: u64,
    in_doubt: bool,
}

/// Tells the log and `status` of each change.
#[derive(Clone)]
pub(super) struct Health(pub(super) ForwarderReport);

impl Source {
    /// No offset from `unsent_from` on has ever been sent.
    pub(super) fn new(
        queue: &Queue,
        config: ForwardConfig,
        health: Health,
        position: u64,
        unsent_from: u64,
        checkpoint: Bytes,
    ) -> Self {
        let (queue_id, eras, consumer) = (queue.id(), queue.eras().clone(), &config.consumer);
        let identities = eras.all().iter().map(|era| derive("era", era.id, consumer.as_str()));
        let (identities, in_doubt) = (identities.collect(), position < unsent_from);
        Self { config, position, checkpoint, health, eras, identities, queue_id, in_doubt }
    }

    /// The queue's name.
    pub fn queue(&self) -> &Name {
        &self.config.queue
    }

    /// 16 hex digits that tell this queue from all others but copies of it, of the same name too.
    pub fn queue_identity(&self) -> String {
        format!("{:.16}", derive("queue", self.queue_id, ""))
    }

    /// 32 hex digits that tell this forwarder from all others but those of the queue's copies.
    pub fn identity(&self) -> String {
        derive("forwarder", self.queue_id, self.config.consumer.as_str())
    }

    /// 32 hex digits that, with the offset, name one entry to the far side. They are new each time
    /// that the queue is opened, for the records stored from then on. So a backup or a copy of the
    /// queue shares them only for the records that it shares.
    pub fn identity_at(&self, offset: u64) -> &str {
        &self.identities[self.eras.index_at(offset)]
    }

    /// Whether the far side may have an entry that the forwarder has not committed.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// What [`Destination::checkpoint`](super::Destination::checkpoint) gave at the last commit.
    /// It is empty at first, and after the destination's description has changed.
    pub fn checkpoint(&self) -> &[u8] {
        &self.checkpoint
    }

    /// Shows a failure that the destination is getting over by itself.
    pub fn report_paused(&self, failure: &Failure) {
        self.health.pause(failure);
    }

    /// Shows that it has passed.
    pub fn report_resumed(&self) {
        self.health.resume();
    }

    pub(super) fn warn(&self, text: &str) {
        tracing::warn!(queue = %self.queue(), consumer = %self.config.consumer, "{text}");
    }

    pub(super) fn ticket_at(&self, offset: u64) -> Result<Ticket, InvalidTicket> {
        let era = self.eras.all()[self.eras.index_at(offset)];
        let proof = derive("proof", era.id, self.config.consumer.as_str());
        format!("ticket1:{}:{proof}", self.identity_at(offset)).parse()
    }
}

/// Far sides store what this gives, so it never changes.
fn derive(purpose: &str, id: u64, consumer: &str) -> String {
    let input = format!("ackline forward 1 {purpose} {id:016x} {consumer}");
    Sha256::digest(input).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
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
