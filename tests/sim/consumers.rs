//! Consumers, which check that they resume where they committed and skip nothing.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ackline::agent::{Agent, AgentError};
use ackline::queue::QueueError;
use ackline::transport::Code;
use ackline::{Client, Entry, Name, ReadError};
use futures::future::{Either, select};
use futures::{StreamExt, TryStreamExt};

use crate::oracle::Handled;
use crate::run::Run;

#[derive(Clone)]
pub(crate) struct Consumer {
    run: Arc<Run>,
    pub(crate) name: Name,
    /// It polls and commits as a client of the HTTP API does, instead of holding a stream.
    polls: bool,
    progress: Arc<Mutex<Option<Progress>>>,
    pub(crate) handled: Arc<Mutex<Handled>>,
}

#[derive(Clone, Copy)]
struct Progress {
    /// A commit of this position has returned.
    confirmed: u64,
    /// None above this has been asked for.
    attempted: u64,
}

impl Consumer {
    pub(crate) fn new(run: &Arc<Run>, name: &str, polls: bool) -> Self {
        let name = name.parse().unwrap();
        Self { run: run.clone(), name, polls, progress: Arc::default(), handled: Arc::default() }
    }

    pub(crate) async fn live(self) {
        loop {
            if self.polls {
                // Its requests die with the agent's process.
                self.poll_and_commit().await;
                self.run.world.pause(200).await;
                continue;
            }
            match self.consume().await {
                // A late call of an earlier life can take the name over.
                Err(ReadError::TakenOver) => {}
                Err(ReadError::Agent(status)) if status.code() == Code::DataLoss => {
                    assert!(self.run.node.backup.was_restored(), "a false alarm: {status}");
                }
                Err(error) => panic!("{error}"),
            }
        }
    }

    async fn consume(&self) -> Result<Infallible, ReadError> {
        let (run, world) = (&self.run, &self.run.world);
        let client = Client::new(run.node.network.clone(), world.clock.clone()).waiting();
        let mut consumer = client.consumer("default", &self.name).await?;
        let (mut position, mut is_committed) = (consumer.reader().position(), true);
        self.resume_at(position);
        loop {
            let entry = match select(consumer.try_next(), Box::pin(world.pause(300))).await {
                Either::Left((entry, _)) => Some(entry?.expect("the stream has no end")),
                _ if !is_committed => None,
                Either::Right((_, entry)) => Some(entry.await?.expect("the stream has no end")),
            };
            if let Some(entry) = &entry {
                let first = if let Entry::Gap(gap) = entry { gap.from } else { entry.offset() };
                assert_eq!(first, position, "{} skipped or repeated within one stream", self.name);
                (position, is_committed) = (entry.offset() + 1, false);
                self.handle(entry);
            }
            if entry.is_none() || world.percent(15) {
                self.update(|progress| progress.attempted = progress.attempted.max(position));
                consumer.commit().await?;
                self.update(|progress| progress.confirmed = progress.confirmed.max(position));
                is_committed = true;
            }
        }
    }

    async fn poll_and_commit(&self) {
        let (node, world) = (&self.run.node, &self.run.world);
        let name = self.name.clone();
        let count = world.pick(1..8) as usize;
        let Some(Ok((position, entries))) =
            node.request(move |agent| poll(agent, name, count)).await
        else {
            return;
        };
        self.resume_at(position);
        entries.iter().for_each(|entry| self.handle(entry));
        let Some(last) = entries.last().map(Entry::offset) else { return };
        self.update(|progress| progress.attempted = progress.attempted.max(last + 1));
        let offset = world.percent(70).then_some(last);
        // Anything may befall the agent meanwhile, and a commit that fails is sent again.
        loop {
            world.pause(2000).await;
            let name = self.name.clone();
            match node.request(move |agent| commit(agent, name, offset)).await {
                Some(Ok(())) if offset.is_some() => {
                    return self
                        .update(|progress| progress.confirmed = progress.confirmed.max(last + 1));
                }
                Some(Err(AgentError::Queue(QueueError::Io { .. }))) | None => {}
                Some(_) => return,
            }
        }
    }

    fn handle(&self, entry: &Entry) {
        self.handled.lock().unwrap().note(entry);
        // After a restore, this may be of the history before it.
        if !self.run.has_restores {
            self.run.seen.lock().unwrap().note(entry);
        }
    }

    fn resume_at(&self, position: u64) {
        let mut progress = self.progress.lock().unwrap();
        let progress = progress.get_or_insert_with(|| {
            self.run.seen.lock().unwrap().new_consumer_at(position);
            Progress { confirmed: position, attempted: position }
        });
        let start = &mut self.handled.lock().unwrap().start;
        start.get_or_insert(position);
        if self.run.cursor_rotted.load(Relaxed) || self.run.node.backup.was_restored() {
            progress.confirmed = progress.confirmed.min(position);
        }
        assert!(position >= progress.confirmed, "{} lost a commit", self.name);
        assert!(position <= progress.attempted, "{} skipped ahead", self.name);
        progress.confirmed = position;
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(self.progress.lock().unwrap().as_mut().unwrap());
    }
}

/// A poll that does not wait: where the consumer stands, and the entries there.
pub(crate) async fn poll(
    agent: Agent,
    name: Name,
    count: usize,
) -> Result<(u64, Vec<Entry>), AgentError> {
    let poller = agent.begin_poll(&Name::default(), &name).await?;
    let place = poller.committed()?;
    let mut reader = poller.queue().reader(Some(place.position)).up_to_present();
    let entries: Vec<_> = reader.by_ref().take(count).try_collect().await.unwrap_or_default();
    let stands = !entries.is_empty() && poller.offer(place, reader.position()).await?;
    Ok((place.position, if stands { entries } else { Vec::new() }))
}

pub(crate) async fn commit(
    agent: Agent,
    name: Name,
    offset: Option<u64>,
) -> Result<(), AgentError> {
    let poller = agent.poller(&Name::default(), &name).await?;
    Ok(match offset {
        Some(offset) => poller.commit_through(offset).await,
        None => poller.commit_offered().await,
    }?)
}

/// Reads within the agent's process, and so sees only the present history.
pub(crate) async fn audit(run: Arc<Run>, agent: Agent) {
    let follow = async || {
        let mut consumer =
            agent.queue(&Name::default()).await.ok()?.consumer(AUDITOR).await.ok()?;
        while let Some(entry) = consumer.try_next().await.ok()? {
            run.seen.lock().unwrap().note(&entry);
            consumer.commit().await.ok()?;
        }
        Some(())
    };
    loop {
        follow().await;
        run.world.pause(500).await;
    }
}

pub(crate) const AUDITOR: &str = "auditor";
