//! A consumer that polls instead of holding a stream. Each poll starts at the committed position.
//! The simulator uses this as the HTTP API does.

use super::offers::{Key, Offer, Offers};
use super::{Agent, AgentError};
use crate::model::Name;
use crate::queue::{Committed, Condition, Queue, QueueError, Subscription};

/// The handle through which one request polls or commits for a consumer.
#[derive(Clone)]
pub struct Poller {
    subscription: Subscription,
    offers: Offers,
    key: Key,
}

#[doc(hidden)]
impl Agent {
    /// Starts a poll, making the consumer if need be. If it is cancelled, that may have happened.
    pub async fn begin_poll(&self, queue: &Name, consumer: &Name) -> Result<Poller, AgentError> {
        self.forwarders().check_free(queue, consumer)?;
        // It is looked up once, so that a shutdown that begins meanwhile does not refuse the poll.
        let found = self.queue(queue).await?;
        found.ensure_consumer(consumer).await?;
        self.poller_of(&found, queue, consumer)
    }

    /// A handle for committing what polls have returned. The consumer must exist.
    pub async fn poller(&self, queue: &Name, consumer: &Name) -> Result<Poller, AgentError> {
        self.forwarders().check_free(queue, consumer)?;
        self.poller_of(&self.queue(queue).await?, queue, consumer)
    }

    fn poller_of(&self, queue: &Queue, name: &Name, consumer: &Name) -> Result<Poller, AgentError> {
        let (offers, key) = (self.offers().clone(), (name.clone(), consumer.clone()));
        Ok(Poller { subscription: queue.share(consumer)?, offers, key })
    }
}

impl Poller {
    /// The queue that it reads.
    pub fn queue(&self) -> &Queue {
        self.subscription.queue()
    }

    /// Where the consumer stands.
    pub fn committed(&self) -> Result<Committed, QueueError> {
        self.subscription.committed()
    }

    /// Waits until no stream holds the consumer.
    pub async fn wait_until_free(&self) {
        let is_held = || matches!(self.committed(), Err(QueueError::Held { .. }));
        self.subscription.until(|| (!is_held()).then_some(())).await;
    }

    /// Waits until there is an entry at the committed position. It reads nothing from the disk.
    pub async fn wait_for_entry(&self) -> Result<Committed, QueueError> {
        let check = || match self.committed() {
            _ if self.queue().condition() == Condition::Closed => Some(Err(QueueError::Closed)),
            Ok(from) if from.position >= self.queue().end() => None,
            found => Some(found),
        };
        self.subscription.until(check).await
    }

    /// Notes a reply that reaches up to `end`. `false` means that the consumer has left `from`
    /// meanwhile, and the reply must not be sent.
    pub async fn offer(&self, from: Committed, end: u64) -> Result<bool, QueueError> {
        match self.subscription.note_delivered(from, end).await {
            Err(QueueError::TakenOver) => return Ok(false),
            result => result?,
        }
        self.offers.add(&self.key, Offer { from, end }, || Ok(self.committed()? == from))
    }

    /// Commits up to `end` only if the consumer still stands at `from`, so that of several polls
    /// at once one alone gets the entries.
    pub async fn take(&self, from: Committed, end: u64) -> Result<bool, QueueError> {
        self.subscription.commit_from(from, end).await
    }

    /// Commits the shortest reply since the consumer last moved, if there is one.
    pub async fn commit_offered(&self) -> Result<(), QueueError> {
        let from = self.committed()?;
        match self.offers.get(&self.key).filter(|offer| offer.from == from) {
            Some(offer) => self.take(from, offer.end).await.map(drop),
            None => Ok(()),
        }
    }

    /// Fails for an offset that no poll has returned since the last seek.
    pub async fn commit_through(&self, offset: u64) -> Result<(), QueueError> {
        self.subscription.commit_delivered(offset).await
    }
}

crate::model::opaque_debug!(Poller);
