//! What a destination is told about the queue and the forwarder that it is opened for.

use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{Failure, ForwardConfig, Health};
use crate::model::Name;
use crate::queue::{Eras, Reader};
use crate::session::Ticket;

/// The queue and the forwarder that a [`Destination`](super::Destination) is opened for.
///
/// Its identities are one-way hashes of the queue's random ids. They last as long as the queue, and
/// the ones that are published do not give a ticket's proof away.
#[derive(Clone)]
pub struct Source {
    config: ForwardConfig,
    position: u64,
    checkpoint: Bytes,
    health: Health,
    eras: Eras,
    /// One for each era.
    identities: Arc<[String]>,
    queue_id: u64,
    in_doubt: bool,
}

impl Source {
    /// No offset from `unsent_from` on has ever been sent.
    pub(super) fn new(
        (reader, eras, checkpoint): (&Reader, Eras, Bytes),
        config: ForwardConfig,
        health: Health,
        unsent_from: u64,
    ) -> Self {
        let (queue_id, position) = (reader.queue_id(), reader.position());
        let identity = |id| format!("{:032x}", derive("era", id, config.consumer.as_str()));
        let identities = eras.all().iter().map(|era| identity(era.id)).collect();
        let in_doubt = position < unsent_from;
        Self { config, position, checkpoint, health, eras, identities, queue_id, in_doubt }
    }

    /// The first offset that was not committed when the destination was opened.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The first offset of each era, rising from 0. [`Self::identity_at`] changes at these.
    pub fn era_starts(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.eras.all().iter().map(|era| era.first_offset)
    }

    /// A ticket whose id is [`Self::identity_at`], for a session that carries that era's entries.
    pub fn ticket_at(&self, offset: u64) -> Ticket {
        Ticket::named(self.identity_at(offset).into(), self.proof_at(offset))
    }

    /// The queue's name.
    pub fn queue(&self) -> &Name {
        &self.config.queue
    }

    /// 16 hex digits that tell this queue from all others but copies of it, of the same name too.
    pub fn queue_identity(&self) -> String {
        format!("{:016x}", derive("queue", self.queue_id, "") >> 64)
    }

    /// 32 hex digits that tell this forwarder from all others but those of the queue's copies.
    pub fn identity(&self) -> String {
        format!("{:032x}", derive("forwarder", self.queue_id, self.config.consumer.as_str()))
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

    /// Shows that the failure given to `report_paused` is over.
    pub fn report_resumed(&self) {
        self.health.resume();
    }

    /// Logs something that an operator should know, with the forwarder's names.
    pub fn warn(&self, text: &str) {
        tracing::warn!(queue = %self.queue(), consumer = %self.config.consumer, "{text}");
    }

    pub(super) fn proof_at(&self, offset: u64) -> u128 {
        let era = self.eras.all()[self.eras.index_at(offset)];
        derive("proof", era.id, self.config.consumer.as_str())
    }
}

crate::model::opaque_debug!(Source);

/// Destinations store these hashes, so the formula must never change.
fn derive(purpose: &str, id: u64, consumer: &str) -> u128 {
    let input = format!("ackline forward 1 {purpose} {id:016x} {consumer}");
    bytes::Buf::get_u128(&mut Sha256::digest(input).as_slice())
}
