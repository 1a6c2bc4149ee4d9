//! The loop: read a batch, deliver it, and commit it while the next one is on its way.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{Either, join, select};
use futures::{FutureExt, StreamExt};

use super::upstream::{Subscribed, Upstream};
use super::{
    Delivery, Destination, Failure, FailureKind, ForwardConfig, Health, Source, dead_letter,
};
use crate::agent::Agent;
use crate::client::Client;
use crate::model::Entry;
use crate::model::status::ForwarderStatus;
use crate::queue::{Committer, MAX_CHECKPOINT_BYTES, Queue, ReadError, Reader};
use crate::runtime::{Backoff, Lock, sleep_for};

const BATCH_ENTRIES: usize = 32_768;
const BATCH_BYTES: usize = 8 << 20;
/// Between commits while there is more to send, so that small deliveries do not wait for syncs.
const COMMIT_INTERVAL: Duration = Duration::from_millis(50);
const MAX_OWN_CHECKPOINT_BYTES: usize = 256;
const _: () = assert!(MAX_OWN_CHECKPOINT_BYTES + size_of::<u32>() <= MAX_CHECKPOINT_BYTES);

/// Forwards one queue to one destination.
#[must_use = "a forwarder does nothing unless it is run"]
#[derive(Debug)]
pub struct Forwarder<D> {
    upstream: Upstream,
    config: ForwardConfig,
    destination: D,
    health: Health,
    backoff: Backoff,
    /// No offset from here on has ever been sent. It is known once the queue has been opened.
    unsent_from: Option<u64>,
}

/// Why the forwarder starts over.
enum Break {
    Moved,
    Failed(Failure),
}

/// The consumer, and how far it may commit.
struct Progress {
    committer: Committer,
    /// A position, and the checkpoint that goes with it.
    uncommitted: Option<(u64, Bytes)>,
    commit_due: Instant,
}

impl<D: Destination> Forwarder<D> {
    /// For one of an agent's queues. It shows in the agent's status, and ends with the agent.
    pub fn new(agent: &Agent, config: ForwardConfig, destination: D) -> Self {
        let forwarder = Self::of(Upstream::Agent(agent.clone()), config, destination);
        agent.forwarders().add(&forwarder.health.0);
        forwarder
    }

    /// For a queue with no agent. It ends when `queue` is closed. The names of queues in `config`
    /// serve only the destination and the log.
    pub fn on_queue(
        queue: &Queue,
        dead_letters: &Queue,
        config: ForwardConfig,
        destination: D,
    ) -> Self {
        let (queue, dead_letters) = (queue.clone(), dead_letters.clone());
        Self::of(Upstream::Bare { queue, dead_letters }, config, destination)
    }

    /// For a queue of the agent that `client` reaches, where its dead letters go too. To that
    /// agent it is a consumer like any other.
    pub fn remote(client: &Client, config: ForwardConfig, destination: D) -> Self {
        Self::of(Upstream::Remote(client.clone()), config, destination)
    }

    /// A way to see how it does while it runs.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Forwards through any failure.
    ///
    /// Cancelling it loses nothing: the next one goes on from where the far side stands.
    pub async fn run(mut self) {
        select(pin!(self.upstream.clone().ended()), pin!(self.keep_trying())).await;
    }

    fn of(upstream: Upstream, config: ForwardConfig, destination: D) -> Self {
        let health = Health(Arc::new(Lock::new(ForwarderStatus {
            queue: config.queue.to_string(),
            consumer: config.consumer.to_string(),
            destination: destination.describe(),
            ..ForwarderStatus::default()
        })));
        let backoff = Backoff::standard(&*upstream.clock());
        Self { upstream, config, destination, health, backoff, unsent_from: None }
    }

    async fn pause(&mut self, failure: &Failure) {
        self.health.pause(failure);
        if failure.kind() == FailureKind::Refused {
            self.backoff.slow_down();
        }
        let delay = self.backoff.next_delay().max(failure.delay().unwrap_or_default());
        sleep_for(&*self.upstream.clock(), delay).await;
    }

    async fn keep_trying(&mut self) -> Infallible {
        loop {
            // The panic hook has reported a panic, and the agent must outlive it.
            let attempt = AssertUnwindSafe(self.attempt()).catch_unwind().await;
            let Err(cause) =
                attempt.unwrap_or_else(|_| Err(Failure::new("the destination panicked").into()));
            let _ = std::panic::catch_unwind(AssertUnwindSafe(|| self.destination.close()));
            match cause {
                Break::Failed(failure) => self.pause(&failure).await,
                Break::Moved => {
                    tracing::warn!(
                        queue = %self.config.queue,
                        consumer = %self.config.consumer,
                        "a forwarder's consumer was moved or deleted; it is opened again"
                    );
                    sleep_for(&*self.upstream.clock(), self.backoff.next_delay()).await;
                }
            }
        }
    }

    async fn attempt(&mut self) -> Result<Infallible, Break> {
        let Subscribed { consumer, eras, checkpoint, local } =
            self.upstream.subscribe(&self.config).await?;
        let (mut reader, committer) = consumer.into_parts();
        let end_at_open = reader.end_at_open();
        let known_end = || local.as_ref().map_or(end_at_open, Queue::end);
        let unsent_from = *self.unsent_from.get_or_insert(end_at_open);
        let checkpoint =
            checkpoint.slice_ref(checkpoint.strip_prefix(&self.tag()).unwrap_or_default());
        let (config, health) = (self.config.clone(), self.health.clone());
        let source = Source::new((&reader, eras, checkpoint), config, health, unsent_from)?;
        let far = self.destination.open(&source).await?;
        if far.start > known_end() {
            Err(Failure::new(format_args!(
                "the destination claims all before offset {}, and the queue ends at {}",
                far.start,
                known_end()
            )))?;
        }
        if far.has_lost && far.start < reader.position() {
            self.upstream.seek(&self.config, far.start).await?;
            Err(Failure::new(format_args!(
                "the far side has lost records that it acknowledged: going back to offset {}",
                far.start
            )))?;
        }
        if reader.position() < far.start {
            tracing::info!(
                queue = %self.config.queue,
                consumer = %self.config.consumer,
                records = far.start - reader.position(),
                "forwarding skips records, as the far side stands past them; \
                 a new `consumer` name sends them again"
            );
        }
        let commit_due = self.upstream.clock().now();
        // Stored at once, since the far side may lose its records before another one comes.
        let uncommitted = Some((reader.position(), self.checkpoint()?));
        let mut progress = Progress { committer, uncommitted, commit_due };
        loop {
            let mut batch = Vec::new();
            if reader.position() >= known_end() {
                progress.commit().await?;
                self.health.resume();
                match select(reader.next(), self.destination.idle()).await {
                    Either::Left((entry, _)) => batch.push(entry.ok_or(Break::Moved)??),
                    Either::Right((failure, _)) => Err(failure)?,
                }
            }
            if let Err(cause) = fill(&mut batch, &mut reader, known_end()).await {
                progress.commit().await?;
                return Err(cause);
            }
            let known = batch.partition_point(|entry| entry.offset() < far.start);
            progress.settle(&batch[..known], self.checkpoint()?);
            if let Some(Entry::Gap(gap)) = batch.get_mut(known) {
                gap.from = gap.from.max(far.start);
            }
            if let Err(cause) = self.deliver(&batch[known..], &source, &mut progress).await {
                progress.commit().await?;
                return Err(cause);
            }
        }
    }

    async fn deliver(
        &mut self,
        mut entries: &[Entry],
        source: &Source,
        progress: &mut Progress,
    ) -> Result<(), Break> {
        let Some(last) = entries.last() else { return Ok(progress.commit().await?) };
        self.unsent_from = self.unsent_from.max(Some(last.offset() + 1));
        while !entries.is_empty() {
            let commit = progress.commit_if_due(self.upstream.clock().now());
            let (committed, delivery) = join(commit, self.destination.deliver(entries)).await;
            committed?;
            let (count, rejected) = match delivery {
                Ok(Delivery::Stored(count)) => (count, BTreeMap::new()),
                Ok(Delivery::Rejected(reason)) => (1, BTreeMap::from([(0, reason)])),
                Ok(Delivery::Mixed { count, rejected }) => (count, rejected),
                Err(failure) if failure.kind() == FailureKind::Throttled => {
                    progress.commit().await?;
                    self.pause(&failure).await;
                    // It moves nothing, and fails if the consumer was moved during the pause.
                    progress.committer.commit_below(0, None).await?;
                    continue;
                }
                Err(failure) => Err(failure)?,
            };
            let offered = entries.len();
            if !(1..=offered).contains(&count) || rejected.range(count..).next().is_some() {
                Err(Failure::new(format_args!(
                    "the destination claims {count} of {offered} entries"
                )))?;
            }
            let (settled, rest) = entries.split_at(count);
            let mut done = 0;
            for (&index, reason) in &rejected {
                // Settled first, so that a letter that cannot be stored holds up only what follows.
                self.count_forwarded(&settled[done..index], progress)?;
                let record = settled[index].stored().ok_or_else(|| Failure::new(reason))?;
                dead_letter::store(&self.upstream, &self.config, source, record, reason).await?;
                self.health.0.lock().dead_lettered += 1;
                progress.settle(&settled[index..=index], self.checkpoint()?);
                done = index + 1;
            }
            self.count_forwarded(&settled[done..], progress)?;
            entries = rest;
            self.backoff.reset();
            self.health.resume();
        }
        Ok(())
    }

    fn count_forwarded(&self, entries: &[Entry], progress: &mut Progress) -> Result<(), Failure> {
        self.health.0.lock().forwarded += entries.len() as u64;
        progress.settle(entries, self.checkpoint()?);
        Ok(())
    }

    /// A hash of the destination's description. A stored checkpoint with another prefix is ignored.
    fn tag(&self) -> [u8; 4] {
        crc32fast::hash(self.destination.describe().as_bytes()).to_le_bytes()
    }

    fn checkpoint(&self) -> Result<Bytes, Failure> {
        let own = self.destination.checkpoint();
        if own.len() > MAX_OWN_CHECKPOINT_BYTES {
            return Err(Failure::new("the destination's checkpoint is above 256 bytes"));
        }
        Ok([&self.tag(), &own[..]].concat().into())
    }
}

impl Progress {
    fn settle(&mut self, entries: &[Entry], checkpoint: Bytes) {
        if let Some(last) = entries.last() {
            self.uncommitted = Some((last.offset() + 1, checkpoint));
        }
    }

    async fn commit_if_due(&mut self, now: Instant) -> Result<(), ReadError> {
        if now < self.commit_due || self.uncommitted.is_none() {
            return Ok(());
        }
        self.commit_due = now + COMMIT_INTERVAL;
        self.commit().await
    }

    async fn commit(&mut self) -> Result<(), ReadError> {
        match self.uncommitted.take() {
            Some((position, checkpoint)) => {
                self.committer.commit_below(position, Some(checkpoint)).await
            }
            None => Ok(()),
        }
    }
}

impl From<Failure> for Break {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<ReadError> for Break {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::TakenOver => Self::Moved,
            other => Self::Failed(Failure::new(other)),
        }
    }
}

/// Waits for the disk, but never for a record past `end`, which may not be there yet.
async fn fill(batch: &mut Vec<Entry>, reader: &mut Reader, end: u64) -> Result<(), Break> {
    let mut bytes = 0;
    while batch.len() < BATCH_ENTRIES && bytes < BATCH_BYTES {
        let next = match reader.position() < end {
            true => Some(reader.next().await),
            false => reader.next().now_or_never(),
        };
        let Some(next) = next else { break };
        let entry = next.ok_or(Break::Moved)??;
        if let Some(record) = entry.stored() {
            let labels = record.meta().map(|(key, value)| key.len() + value.len());
            bytes += record.payload().len() + labels.sum::<usize>();
        }
        batch.push(entry);
    }
    Ok(())
}
