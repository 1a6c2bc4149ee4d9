//! A consumer that polls instead of holding a stream. Each poll starts at the committed position.
//! All polls share one lease, which is good only while no stream holds the consumer.

use std::sync::Arc;

use futures::future::select;

use super::cursor::{Cursor, POLLS, Slot};
use super::{Condition, Queue, QueueError};
use crate::Name;
use crate::sync::Lock;
use crate::wire::v1::Lease;

/// One request's hold on a consumer. It never reaches a later consumer of the same name.
#[derive(Clone)]
pub struct Poller {
    queue: Queue,
    name: Name,
    cursor: Arc<Cursor>,
}

/// Where a consumer stood. After a seek it stands elsewhere, even at the same position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    epoch: u64,
    /// The offset of its first entry that is not committed.
    pub position: u64,
}

/// What a cursor remembers of its polls. A restart forgets it, and the replies come again.
#[derive(Default)]
pub(super) struct Polled {
    shortest: Lock<Option<Offer>>,
    /// Makes a comparison and its commit one step. Only worker threads take it.
    turn: Lock<()>,
}

/// A reply that is not committed to its end.
#[derive(Clone, Copy)]
struct Offer {
    from: Place,
    end: u64,
}

impl Queue {
    /// For a poll, which makes the consumer if need be. If it is cancelled, that may have happened.
    pub(crate) async fn begin_poll(&self, name: &Name) -> Result<Poller, QueueError> {
        let cursor = self.ensure_cursor(name).await?;
        Ok(Poller { queue: self.clone(), name: name.clone(), cursor })
    }

    /// For a commit.
    pub(crate) fn poller(&self, name: &Name) -> Result<Poller, QueueError> {
        Ok(Poller { queue: self.clone(), name: name.clone(), cursor: self.shared().cursor(name)? })
    }
}

impl Poller {
    /// The queue that it reads.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Waits until no stream holds the consumer.
    pub async fn wait_until_free(&self) {
        loop {
            let changed = self.cursor.changed.listen();
            if !matches!(self.place(), Err(QueueError::Held { .. })) {
                return;
            }
            changed.await;
        }
    }

    /// Waits until there is an entry at the committed position. It reads nothing from the disk.
    pub async fn wait_for_entry(&self) -> Result<Place, QueueError> {
        loop {
            let (grown, moved) = (self.queue.shared().grown.listen(), self.cursor.changed.listen());
            if self.queue.condition() == Condition::Closed {
                return Err(QueueError::Closed);
            }
            let place = self.place()?;
            if place.position < self.queue.end() {
                return Ok(place);
            }
            select(grown, moved).await;
        }
    }

    /// Notes a reply that reaches up to `end`. `false` means that the consumer has left `from`
    /// meanwhile, and the reply must not be sent.
    pub async fn offer(&self, from: Place, end: u64) -> Result<bool, QueueError> {
        if self.cursor.slot().delivered < end {
            let lease = Lease { epoch: from.epoch, holder: POLLS };
            let note = move |poller: &Self| {
                poller.cursor.deliver(&poller.queue.shared().storage, lease, end)
            };
            match self.unblock(note).await {
                Err(QueueError::TakenOver) => return Ok(false),
                result => result?,
            }
        }
        let mut shortest = self.cursor.polled.shortest.lock();
        if self.place()? != from {
            return Ok(false);
        }
        let earlier = shortest.filter(|offer| offer.from == from);
        *shortest = Some(Offer { from, end: earlier.map_or(end, |offer| offer.end.min(end)) });
        Ok(true)
    }

    /// Commits up to `end` only if the consumer still stands at `from`, so that of several polls
    /// at once one alone gets the entries.
    pub async fn take(&self, from: Place, end: u64) -> Result<bool, QueueError> {
        let take = move |poller: &Self| {
            let _turn = poller.cursor.polled.turn.lock();
            if poller.place()? != from {
                return Ok(false);
            }
            match poller.commit(from.epoch, end) {
                Err(QueueError::TakenOver) => Ok(false),
                result => result.map(|()| true),
            }
        };
        self.unblock(take).await
    }

    /// Commits the shortest reply since the consumer last moved, if there is one.
    pub async fn commit_offered(&self) -> Result<(), QueueError> {
        let offer = *self.cursor.polled.shortest.lock();
        match offer {
            Some(offer) => self.take(offer.from, offer.end).await.map(drop),
            None => self.place().map(drop),
        }
    }

    /// Fails for an offset that no poll has returned since the last seek. It may be from before
    /// that seek or from before a restore, and would skip entries.
    pub async fn commit_through(&self, offset: u64) -> Result<(), QueueError> {
        self.place()?;
        let (Slot { epoch, position, delivered, .. }, end) = (self.cursor.slot(), self.queue.end());
        if offset >= end {
            return Err(QueueError::PastTheEnd { end });
        }
        if offset >= delivered.max(position) {
            return Err(QueueError::NotDelivered { offset });
        }
        self.unblock(move |poller| poller.commit(epoch, offset.saturating_add(1))).await
    }

    /// Where the consumer stands.
    pub fn place(&self) -> Result<Place, QueueError> {
        let slot = self.cursor.slot();
        if slot.deleted {
            return Err(QueueError::UnknownConsumer(self.name.clone()));
        }
        match self.cursor.check(Lease { epoch: slot.epoch, holder: POLLS }) {
            // A seek has come in between, which the next step under this place will find.
            Ok(()) | Err(QueueError::TakenOver) => {
                Ok(Place { epoch: slot.epoch, position: slot.position })
            }
            Err(error) => Err(error),
        }
    }

    /// This blocks.
    fn commit(&self, epoch: u64, position: u64) -> Result<(), QueueError> {
        self.queue.shared().commit(&self.cursor, Lease { epoch, holder: POLLS }, position, None)?;
        let is_done = |offer: &mut Offer| offer.from.epoch == epoch && offer.end <= position;
        self.cursor.polled.shortest.lock().take_if(is_done);
        Ok(())
    }

    async fn unblock<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, QueueError> + Send + 'static,
    ) -> Result<T, QueueError> {
        let poller = self.clone();
        self.queue.shared().storage.unblock(move || work(&poller)).await
    }
}
