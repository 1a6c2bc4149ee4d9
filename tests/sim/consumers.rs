//! Remote consumers, which check that they resume where they committed and skip nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ackline::{Client, Entry, ReadError};
use futures::TryStreamExt;

use crate::run::Run;

#[derive(Clone)]
pub(crate) struct Consumer {
    run: Arc<Run>,
    name: String,
    memory: Arc<Mutex<Option<Progress>>>,
}

#[derive(Clone, Copy)]
struct Progress {
    /// A commit of this position has returned.
    confirmed: u64,
    /// None above this has been asked for.
    attempted: u64,
}

impl Consumer {
    pub(crate) fn new(run: &Arc<Run>, name: String) -> Self {
        Self { run: run.clone(), name, memory: Arc::default() }
    }

    pub(crate) fn confirmed(&self) -> Option<u64> {
        self.memory.lock().unwrap().map(|progress| progress.confirmed)
    }

    pub(crate) async fn live(self) {
        loop {
            // A late call of an earlier life can take the name over.
            let Err(error) = self.consume().await;
            assert!(matches!(error, ReadError::TakenOver), "{error}");
        }
    }

    async fn consume(&self) -> Result<std::convert::Infallible, ReadError> {
        let (run, world) = (&self.run, &self.run.world);
        let client = Client::new(run.node.network.clone(), world.clock.clone()).waiting();
        let mut consumer = client.consumer("default", &self.name).await?;
        let mut position = consumer.reader().position();
        self.resume_at(position);
        loop {
            let next =
                futures::future::select(consumer.try_next(), Box::pin(world.pause(300))).await;
            let entry = match next {
                futures::future::Either::Left((entry, _)) => {
                    Some(entry?.expect("the stream has no end"))
                }
                _ if self.confirmed() < Some(position) => None,
                futures::future::Either::Right((_, entry)) => {
                    Some(entry.await?.expect("the stream has no end"))
                }
            };
            if let Some(entry) = &entry {
                let first = if let Entry::Gap(gap) = entry { gap.from } else { entry.offset() };
                assert_eq!(first, position, "{} skipped or repeated within one stream", self.name);
                position = entry.offset() + 1;
                run.seen.lock().unwrap().note(entry);
            }
            if entry.is_none() || world.percent(15) {
                self.update(|progress| progress.attempted = progress.attempted.max(position));
                consumer.commit().await?;
                self.update(|progress| progress.confirmed = progress.confirmed.max(position));
            }
        }
    }

    fn resume_at(&self, position: u64) {
        let mut memory = self.memory.lock().unwrap();
        let progress = memory.get_or_insert_with(|| {
            self.run.seen.lock().unwrap().new_consumer_at(position);
            Progress { confirmed: position, attempted: position }
        });
        if self.run.cursor_rotted.load(Relaxed) {
            progress.confirmed = progress.confirmed.min(position);
        }
        assert!(position >= progress.confirmed, "{} lost a commit", self.name);
        assert!(position <= progress.attempted, "{} skipped ahead", self.name);
        progress.confirmed = position;
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(self.memory.lock().unwrap().as_mut().unwrap());
    }
}
