//! The loop. While one batch is delivered, the one before is committed and the next is read.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{self, Either, join, select};
use futures::{FutureExt, StreamExt};

use super::batch::{Batch, Window};
use super::dead_letter::DeadLetters;
use super::progress::Progress;
use super::retry::{self, Offer};
use super::upstream::{Subscribed, Upstream};
use super::{Delivery, Destination, Failure, FailureKind, ForwardConfig, Health, Source};
use crate::agent::{Agent, RetryRoute};
use crate::client::Client;
use crate::model::Entry;
use crate::model::status::ForwarderStatus;
use crate::queue::{MAX_CHECKPOINT_BYTES, Queue, ReadError, Reader};
use crate::runtime::{Backoff, Lock, after, sleep_for, timeout, unless};

/// How often a forwarder that waits to flush looks whether its queue is running full.
const ROOM_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Most failures have nothing to do with size, so they do not shrink the window below this.
const MIN_WINDOW_AFTER_FAILURE: usize = 16;
const MAX_OWN_CHECKPOINT_BYTES: usize = 256;
const _: () = assert!(MAX_OWN_CHECKPOINT_BYTES + size_of::<u32>() <= MAX_CHECKPOINT_BYTES);

/// Forwards one queue to one destination.
#[must_use = "a forwarder does nothing unless it is run"]
pub struct Forwarder<D> {
    upstream: Upstream,
    config: ForwardConfig,
    destination: D,
    health: Health,
    backoff: Backoff,
    window: Window,
    /// No offset from here on has ever been sent. It is known once the queue has been opened.
    unsent_from: Option<u64>,
    /// Its consumer has been moved since the destination was last opened.
    was_moved: bool,
    /// Whether it makes its queue, or else ends once an agent does not have that.
    creates_queue: bool,
    /// It sends the dead letters that are retried.
    twin: Option<(Box<Self>, Arc<Lock<RetryRoute>>)>,
    /// In that twin: the offset that each letter of the present batch had in the forwarded queue.
    first_offsets: BTreeMap<u64, u64>,
}

/// Why the forwarder starts over.
enum Break {
    /// Its queue was deleted, so it ends.
    Deleted,
    Moved,
    Failed(Failure),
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

    /// Lets [`Agent::retry_dead_letters`] offer it its dead letters again. They go out through
    /// `destination`, a second one for the same place, and with identities of their own. It has no
    /// effect unless the forwarder was made by [`Self::new`].
    pub fn with_retries(mut self, destination: D) -> Self {
        let Some(agent) = self.upstream.agent() else { return self };
        let ForwardConfig { queue, consumer, dead_letter_queue } = self.config.clone();
        let route = Arc::new(Lock::new(RetryRoute { queue, consumer, dead_letter_queue }));
        agent.retries().forwarders.add(&route);
        let twin = Self::of(self.upstream.clone(), self.config.clone(), destination);
        self.twin = Some((Box::new(Self { health: self.health(), ..twin }), route));
        self
    }

    /// A way to see how it does while it runs.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Forwards through any failure.
    ///
    /// Cancelling it loses nothing: the next one goes on from where the far side stands.
    pub async fn run(mut self) {
        let (ended, twin) = (self.upstream.clone().ended(), self.twin.take());
        let retrying = async {
            match twin {
                Some((mut twin, _listed_meanwhile)) => twin.keep_retrying().await,
                None => future::pending().await,
            }
        };
        unless(ended, unless(retrying.boxed(), self.keep_forwarding().boxed())).await;
    }

    pub(super) fn until_deleted(self) -> Self {
        Self { creates_queue: false, ..self }
    }

    fn of(upstream: Upstream, config: ForwardConfig, destination: D) -> Self {
        let health = Health(Arc::new(Lock::new(ForwarderStatus {
            queue: config.queue.to_string(),
            consumer: config.consumer.to_string(),
            destination: destination.describe(),
            dead_letter_queue: config.dead_letter_queue.to_string(),
            ..ForwarderStatus::default()
        })));
        let backoff = Backoff::standard(&*upstream.clock());
        Self {
            upstream,
            config,
            destination,
            health,
            backoff,
            window: Window::full(),
            unsent_from: None,
            was_moved: false,
            creates_queue: true,
            twin: None,
            first_offsets: BTreeMap::new(),
        }
    }

    async fn pause(&mut self, failure: &Failure) {
        // A stop on another thread can close the queue under a forwarder, which is no fault.
        if self.upstream.clone().ended().now_or_never().is_none() {
            self.health.pause(failure);
        }
        if failure.kind() == FailureKind::Refused {
            self.backoff.slow_down();
        }
        let delay = self.backoff.next_delay().max(failure.delay().unwrap_or_default());
        sleep_for(&*self.upstream.clock(), delay).await;
    }

    async fn keep_forwarding(&mut self) {
        loop {
            let Err(cause) = contained(self.attempt().boxed()).await;
            self.close();
            match cause {
                Break::Deleted => return,
                Break::Failed(failure) => self.pause(&failure).await,
                Break::Moved => {
                    self.was_moved = true;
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

    /// It is connected only while letters are on offer.
    async fn keep_retrying(&mut self) -> Infallible {
        loop {
            let offer = retry::next_offer(&self.upstream, &self.config).await;
            // Boxed, so that a forwarder with no letters to send does not carry its size.
            let outcome = contained(self.retry(&offer).boxed()).await;
            self.close();
            match outcome {
                Ok(()) => self.health.resume(),
                Err(Break::Failed(failure)) => self.pause(&failure).await,
                Err(_) => sleep_for(&*self.upstream.clock(), self.backoff.next_delay()).await,
            }
        }
    }

    fn close(&mut self) {
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| self.destination.close()));
    }

    /// Forwards its letters in the dead-letter queue, at the offsets that they have there. A far
    /// side that loses them is not refilled from here, so it keeps no checkpoint.
    async fn retry(&mut self, offer: &Offer) -> Result<(), Break> {
        let Subscribed { consumer, eras, .. } =
            Subscribed::to(offer.letters.clone(), &offer.cursor).await?;
        let ((mut reader, committer), clock) = (consumer.into_parts(), self.upstream.clock());
        let mut progress = Progress::new(committer, clock.now());
        let config = ForwardConfig { consumer: offer.cursor.clone(), ..self.config.clone() };
        let source = Source::new(
            (&reader, eras, Bytes::new()),
            config,
            (self.health.clone(), clock),
            offer.end,
        )?;
        let start = self.destination.open(&source).await?.start;
        while reader.position() < offer.end {
            let mut batch = Batch::default();
            batch.fill(&mut reader, offer.end, &Arc::default()).await?;
            let records;
            (records, self.first_offsets) =
                retry::originals(&batch.entries, start..offer.end, &self.config);
            for gap in records
                .iter()
                .filter_map(|it| if let Entry::Gap(gap) = it { Some(gap) } else { None })
            {
                let loss =
                    Failure::new(format_args!("dead letters have gone before their retry: {gap}"));
                source.warn(&loss.to_string());
                self.health.note(&loss);
            }
            if let Err(cause) = self.deliver(&records, &source, &mut progress).await {
                progress.commit().await?;
                return Err(cause);
            }
        }
        self.flush(&mut progress).await?;
        progress.settle(offer.end, Bytes::new());
        Ok(progress.commit().await?)
    }

    async fn attempt(&mut self) -> Result<Infallible, Break> {
        let subscribed = self.upstream.subscribe(&self.config, self.creates_queue).await?;
        let Subscribed { consumer, eras, checkpoint, local } = subscribed.ok_or(Break::Deleted)?;
        let (mut reader, committer) = consumer.into_parts();
        let end_at_open = reader.end_at_open();
        let known_end = || local.as_ref().map_or(end_at_open, Queue::end);
        let unsent_from = *self.unsent_from.get_or_insert(end_at_open);
        let checkpoint =
            checkpoint.slice_ref(checkpoint.strip_prefix(&self.tag()).unwrap_or_default());
        let (config, host) = (self.config.clone(), (self.health.clone(), self.upstream.clock()));
        let source = Source::new((&reader, eras, checkpoint), config, host, unsent_from)?;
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
        let skipped = far.start.saturating_sub(reader.position());
        if std::mem::take(&mut self.was_moved) && skipped > 0 {
            let text = format!(
                "after a seek, {skipped} records are skipped, as the far side stands past them; \
                 a new `consumer` name sends them again"
            );
            source.warn(&text);
            self.health.0.lock().last_error = Some(text);
        } else if skipped > 0 {
            tracing::info!(queue = %self.config.queue, consumer = %self.config.consumer, skipped, "the far side has records that were not committed");
        }
        let mut progress = Progress::new(committer, self.upstream.clock().now());
        // Stored at once, since the far side may lose its records before another one comes.
        progress.settle(reader.position(), self.checkpoint()?);
        let (agent, alone, mut next) = (self.upstream.agent(), Arc::default(), Batch::default());
        let others = agent.as_ref().map_or(&alone, Agent::batches);
        loop {
            let mut batch = std::mem::take(&mut next);
            if batch.entries.is_empty() && reader.position() >= known_end() {
                batch.push(
                    self.next_entry(&mut reader, local.as_ref(), &mut progress).await?,
                    others,
                );
            }
            let forwarded = async {
                batch.fill(&mut reader, known_end(), others).await?;
                let known = batch.entries.partition_point(|entry| entry.offset() < far.start);
                let (known, new) = batch.entries.split_at_mut(known);
                self.settle(known, &mut progress)?;
                if let Some(Entry::Gap(gap)) = new.first_mut() {
                    gap.from = gap.from.max(far.start);
                }
                let (delivered, read) = join(
                    self.deliver(new, &source, &mut progress),
                    next.fill(&mut reader, known_end(), others),
                )
                .await;
                delivered.and(read.map_err(Break::from))
            };
            if let Err(cause) = forwarded.await {
                progress.commit().await?;
                return Err(cause);
            }
        }
    }

    /// Commits, and waits for an entry. Meanwhile it flushes the destination when that is due.
    async fn next_entry(
        &mut self,
        reader: &mut Reader,
        local: Option<&Queue>,
        progress: &mut Progress,
    ) -> Result<Entry, Break> {
        let clock = self.upstream.clock();
        loop {
            // A backlog has waited already, and another wait after each restart could last for ever.
            self.flush_if_due(progress, local, reader.end_at_open()).await?;
            progress.commit().await?;
            self.health.resume();
            let next = select(reader.next(), self.destination.idle());
            let next = match &progress.buffered {
                Some(buffered) => {
                    let left = buffered.due.saturating_duration_since(clock.now());
                    timeout(&*clock, left.min(ROOM_CHECK_INTERVAL), next).await
                }
                None => Some(next.await),
            };
            match next {
                Some(Either::Left((entry, _))) => return Ok(entry.ok_or(Break::Moved)??),
                Some(Either::Right((failure, _))) => Err(failure)?,
                None => {}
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
            let offered = self.window.of(entries);
            let commit = progress.commit_if_due(self.upstream.clock().now());
            let (committed, delivery) = join(commit, self.destination.deliver(offered)).await;
            committed?;
            let failure = match delivery {
                Ok(delivery) => {
                    entries = &entries[self.accept(delivery, offered, source, progress).await?..];
                    continue;
                }
                Err(failure) => failure,
            };
            if failure.kind() != FailureKind::Refused {
                self.window.shrink_below(offered.len().max(MIN_WINDOW_AFTER_FAILURE * 2));
            }
            if failure.kind() != FailureKind::Throttled {
                return Err(failure.into());
            }
            progress.commit().await?;
            self.pause(&failure).await;
            progress.check_held().await?;
        }
        Ok(())
    }

    /// Acts on the destination's answer, and returns how many of `offered` that has dealt with.
    async fn accept(
        &mut self,
        delivery: Delivery,
        offered: &[Entry],
        source: &Source,
        progress: &mut Progress,
    ) -> Result<usize, Break> {
        let count = delivery.checked_count(offered.len(), progress.buffered.is_some())?;
        let entries = &offered[..count];
        let (upstream, config) = (&self.upstream.clone(), &self.config.clone());
        // Only a retry has any, and only a refusal needs them.
        let first_offsets = &match delivery {
            Delivery::Stored(_) | Delivery::Buffered { .. } => BTreeMap::new(),
            _ => self.first_offsets.clone(),
        };
        let letters = DeadLetters { upstream, config, source, first_offsets };
        let rejected = match delivery {
            Delivery::Stored(_) => BTreeMap::new(),
            Delivery::Mixed { rejected, .. } => rejected,
            Delivery::Rejected(reason) | Delivery::BatchRejected { count: 1, reason } => {
                BTreeMap::from([(0, reason)])
            }
            Delivery::BatchRejected { .. } => {
                self.window.shrink_below(count);
                return Ok(0);
            }
            Delivery::Partial { reason, .. } => {
                let (from, to) = (entries[0].offset(), entries[count - 1].offset());
                let loss = Failure::new(format_args!("of offsets {from} to {to}, {reason}"));
                // Starting over would send again what the far side has taken.
                while let Err(failure) = letters.report(to, &loss.to_string()).await {
                    self.pause(&failure).await;
                    progress.check_held().await?;
                }
                self.health.note(&loss);
                BTreeMap::new()
            }
            Delivery::Buffered { flush_within, .. } => {
                let now = self.upstream.clock().now();
                progress.buffer(entries, after(now, flush_within));
                if count == 0 || progress.buffered.as_ref().is_some_and(|it| it.due <= now) {
                    self.flush(progress).await?;
                }
                self.window.grow();
                return Ok(count);
            }
        };
        let mut done = 0;
        for (&index, reason) in &rejected {
            // Settled first, so that a letter that cannot be stored holds up only what follows.
            self.count_forwarded(&entries[done..index], progress)?;
            match &entries[index] {
                Entry::Record(record) => letters.store(record, reason).await?,
                Entry::Gap(gap) => {
                    letters
                        .report(gap.to, &format!("{gap}, and this was refused: {reason}"))
                        .await?
                }
            }
            self.health.0.lock().dead_lettered += 1;
            self.settle(&entries[index..=index], progress)?;
            done = index + 1;
        }
        self.count_forwarded(&entries[done..], progress)?;
        self.window.grow();
        self.backoff.reset();
        self.health.resume();
        Ok(count)
    }

    /// It is also due if the queue is running full, or the first entry is below `overdue_below`.
    async fn flush_if_due(
        &mut self,
        progress: &mut Progress,
        local: Option<&Queue>,
        overdue_below: u64,
    ) -> Result<(), Break> {
        let is_due = progress.buffered.as_ref().is_some_and(|buffered| {
            buffered.due <= self.upstream.clock().now()
                || buffered.offsets.start < overdue_below
                || local.is_some_and(|queue| queue.status().warning.is_some())
        });
        if is_due { self.flush(progress).await } else { Ok(()) }
    }

    async fn flush(&mut self, progress: &mut Progress) -> Result<(), Break> {
        let Some(buffered) = progress.buffered.take() else { return Ok(()) };
        let (committed, flushed) = join(progress.commit(), self.destination.flush()).await;
        committed?;
        flushed?;
        self.health.0.lock().forwarded += buffered.count as u64;
        progress.settle(buffered.offsets.end, self.checkpoint()?);
        self.backoff.reset();
        self.health.resume();
        Ok(())
    }

    fn count_forwarded(&self, entries: &[Entry], progress: &mut Progress) -> Result<(), Failure> {
        self.health.0.lock().forwarded += entries.len() as u64;
        self.settle(entries, progress)
    }

    fn settle(&self, entries: &[Entry], progress: &mut Progress) -> Result<(), Failure> {
        if let Some(last) = entries.last() {
            progress.settle(last.offset() + 1, self.checkpoint()?);
        }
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

crate::model::opaque_debug!(Forwarder<D>);

/// The panic hook has reported a panic, and the agent must outlive it.
async fn contained<T>(work: impl Future<Output = Result<T, Break>>) -> Result<T, Break> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Failure::new("the destination panicked").into()))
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
