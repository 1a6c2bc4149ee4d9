//! The loop: read a batch, deliver it, and commit it while the next one is on its way.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{Either, join, select};
use futures::{FutureExt, StreamExt};

use super::source::Health;
use super::{Delivery, Destination, Failure, Source, dead_letter};
use crate::agent::{Agent, ForwarderStats};
use crate::clock::{Backoff, sleep_for};
use crate::queue::{MAX_CHECKPOINT_BYTES, SeekTo};
use crate::{Committer, Entry, Name, ReadError, Reader};

const BATCH_ENTRIES: usize = 32_768;
const BATCH_BYTES: usize = 8 << 20;
/// Between commits while there is more to send, so that small deliveries do not wait for syncs.
const COMMIT_INTERVAL: Duration = Duration::from_millis(50);
const MAX_OWN_CHECKPOINT_BYTES: usize = 256;
const _: () = assert!(MAX_OWN_CHECKPOINT_BYTES + size_of::<u32>() <= MAX_CHECKPOINT_BYTES);
const DEAD_LETTER_SUFFIX: &str = "-dead-letters";

/// What a [`Forwarder`] reads, and as whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForwardConfig {
    /// The queue to forward, which is made if need be.
    pub queue: Name,
    /// The consumer to read as. To the far side, another name is another forwarder.
    pub consumer: Name,
    /// Where records go that the far side can never take. It must not be `queue`.
    pub dead_letter_queue: Name,
}

/// Forwards one of an agent's queues, and shows up in [`Agent::forwarders`].
#[must_use = "a forwarder does nothing unless it is run"]
pub struct Forwarder<D> {
    agent: Agent,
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

impl ForwardConfig {
    /// Dead letters go to `<queue>-dead-letters`, of which a long queue name loses its end.
    pub fn new(queue: Name, consumer: Name) -> Self {
        let name = format!("{queue:.115}{DEAD_LETTER_SUFFIX}");
        Self { dead_letter_queue: Name::new(name).unwrap_or_default(), queue, consumer }
    }
}

impl<D: Destination> Forwarder<D> {
    /// A forwarder that waits on the agent's clock.
    pub fn new(agent: &Agent, config: ForwardConfig, destination: D) -> Self {
        let health = Health(agent.report_forwarder(ForwarderStats {
            queue: config.queue.clone(),
            consumer: config.consumer.clone(),
            destination: destination.describe(),
            ..ForwarderStats::default()
        }));
        let backoff = Backoff::standard(&**agent.clock());
        Self { agent: agent.clone(), config, destination, health, backoff, unsent_from: None }
    }

    /// Forwards until the agent shuts down, through any failure.
    ///
    /// Cancelling it loses nothing: the next one goes on from where the far side stands.
    pub async fn run(mut self) {
        let stopping = self.agent.stopping();
        select(pin!(stopping), pin!(self.keep_trying())).await;
    }

    async fn keep_trying(&mut self) -> Infallible {
        loop {
            // The panic hook has reported a panic, and the agent must outlive it.
            let attempt = AssertUnwindSafe(self.attempt()).catch_unwind().await;
            let Err(cause) =
                attempt.unwrap_or_else(|_| Err(Failure::new("the destination panicked").into()));
            let _ = std::panic::catch_unwind(AssertUnwindSafe(|| self.destination.close()));
            match cause {
                Break::Failed(failure) => self.health.pause(&failure),
                Break::Moved => tracing::warn!(
                    queue = %self.config.queue,
                    consumer = %self.config.consumer,
                    "a forwarder's consumer was moved or deleted; it is opened again"
                ),
            }
            sleep_for(&**self.agent.clock(), self.backoff.next_delay()).await;
        }
    }

    async fn attempt(&mut self) -> Result<Infallible, Break> {
        let queue = self.agent.create_queue(&self.config.queue).await.map_err(Failure::new)?;
        let (mut reader, committer) = queue.consumer(&self.config.consumer).await?.into_parts();
        let unsent_from = *self.unsent_from.get_or_insert(reader.end_at_open());
        let (config, health) = (self.config.clone(), self.health.clone());
        let stored = queue.checkpoint(&self.config.consumer);
        let checkpoint = stored.slice_ref(stored.strip_prefix(&self.tag()).unwrap_or_default());
        let source =
            Source::new(&queue, config, health, reader.position(), unsent_from, checkpoint);
        let far = self.destination.open(&source).await?;
        if far.start > queue.end() {
            Err(Failure::new(format_args!(
                "the destination claims all before offset {}, and the queue ends at {}",
                far.start,
                queue.end()
            )))?;
        }
        if far.has_lost && far.start < reader.position() {
            let back = queue.seek_consumer(&self.config.consumer, SeekTo::Offset(far.start));
            back.await.map_err(Failure::new)?;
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
        let commit_due = self.agent.clock().now();
        // Stored at once, since the far side may lose its records before another one comes.
        let uncommitted = Some((reader.position(), self.checkpoint()?));
        let mut progress = Progress { committer, uncommitted, commit_due };
        loop {
            let mut batch = Vec::new();
            if reader.position() >= queue.end() {
                progress.commit().await?;
                self.health.resume();
                match select(reader.next(), self.destination.idle()).await {
                    Either::Left((entry, _)) => batch.push(entry.ok_or(Break::Moved)??),
                    Either::Right((failure, _)) => Err(failure)?,
                }
            }
            fill(&mut batch, &mut reader, queue.end()).await?;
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
        while let Some(first) = entries.first() {
            let commit = progress.commit_if_due(self.agent.clock().now());
            let (committed, delivery) = join(commit, self.destination.deliver(entries)).await;
            committed?;
            let count = match (delivery?, first) {
                (Delivery::Stored(count), _) if !(1..=entries.len()).contains(&count) => {
                    let offered = entries.len();
                    Err(Failure::new(format_args!(
                        "the destination claims {count} of {offered} entries"
                    )))?
                }
                (Delivery::Stored(count), _) => {
                    self.health.0.update(|stats| stats.forwarded += count as u64);
                    count
                }
                (Delivery::Rejected(reason), entry) => {
                    let record = entry.stored().ok_or_else(|| Failure::new(&reason))?;
                    dead_letter::store(&self.agent, source, record, &reason).await?;
                    1
                }
            };
            let (settled, rest) = entries.split_at(count);
            progress.settle(settled, self.checkpoint()?);
            entries = rest;
            self.backoff.reset();
            self.health.resume();
        }
        Ok(())
    }

    /// A checkpoint says nothing of another destination, so it is stored under this.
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

/// Waits for the disk, but never for a record that is not there yet.
async fn fill(batch: &mut Vec<Entry>, reader: &mut Reader, end: u64) -> Result<(), Break> {
    let mut bytes = 0;
    while reader.position() < end && batch.len() < BATCH_ENTRIES && bytes < BATCH_BYTES {
        let entry = reader.next().await.ok_or(Break::Moved)??;
        if let Some(record) = entry.stored() {
            let labels = record.meta().map(|(key, value)| key.len() + value.len());
            bytes += record.payload().len() + labels.sum::<usize>();
        }
        batch.push(entry);
    }
    Ok(())
}
