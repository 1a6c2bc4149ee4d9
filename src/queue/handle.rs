//! Opening a queue and closing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::storage::QUEUE_LOCK;
use super::gate::Gate;
use super::journal::Journal;
use super::log::era::Era;
use super::log::view::View;
use super::producers::sessions::Sessions;
use super::recovery::{Recovered, recover};
use super::rules::Rules;
use super::shared::Shared;
use super::worker::Worker;
use super::writer::Writer;
use super::{Condition, DirLock, Eras, QueueConfig, QueueCounters, QueueError, Storage};
use crate::model::status::QueueStatus;
use crate::runtime::{Lock, random_u64};
use crate::wire::{MAX_MESSAGE_BYTES, Point};

/// A durable queue in one directory. Clones share it, and it closes when the last one, and the
/// last of its readers, is dropped. No method blocks the calling thread.
#[derive(Clone)]
pub struct Queue(Arc<Owner>);

struct Owner(Arc<Worker>);

impl Queue {
    /// Opens the queue in `dir` on the real disk, making it if need be, and recovers it.
    ///
    /// If it is cancelled, the queue is opened and closed again.
    pub async fn open(dir: impl AsRef<Path>, config: QueueConfig) -> Result<Self, QueueError> {
        Self::open_on(&Storage::default(), dir, config).await
    }

    /// As [`Self::open`], on a storage that other queues share.
    pub async fn open_on(
        storage: &Storage,
        dir: impl AsRef<Path>,
        config: QueueConfig,
    ) -> Result<Self, QueueError> {
        let (own, dir) = (storage.clone(), dir.as_ref().to_owned());
        let open = move || {
            own.prepare_dir(&dir, QUEUE_LOCK)?;
            let lock = own.lock_queue(&dir)?;
            Self::open_blocking(own, dir, config, lock)
        };
        storage.unblock(open).await
    }

    /// For a queue in an agent's data directory, whose lock it shares. It keeps no descriptor.
    pub(crate) async fn open_under(
        agent_lock: DirLock,
        storage: &Storage,
        dir: PathBuf,
        config: QueueConfig,
    ) -> Result<Self, QueueError> {
        let own = storage.clone();
        let open = move || {
            own.prepare_dir(&dir, QUEUE_LOCK)?;
            let _while_it_opens = own.lock_dir(&dir, QUEUE_LOCK)?;
            Self::open_blocking(own, dir, config, agent_lock)
        };
        storage.unblock(open).await
    }

    /// The queue's random identity: a queue made anew in the same directory has another.
    pub fn id(&self) -> u64 {
        self.shared().id
    }

    /// Brings [`Self::condition`] up to date: an idle queue does not watch the disk's free space.
    /// Cancelling it changes nothing.
    pub async fn measure_room(&self) {
        self.worker().measure_room().await;
    }

    /// Whether it can store.
    pub fn condition(&self) -> Condition {
        self.shared().view.condition()
    }

    /// Its sizes, sessions and consumers, under the name of its directory.
    pub fn status(&self) -> QueueStatus {
        self.shared().status()
    }

    /// What it has done since it was opened.
    pub fn counters(&self) -> QueueCounters {
        self.shared().counters.lock().clone()
    }

    /// Closes it for every clone and reader, and frees the directory. What was acknowledged is
    /// safe without this. If it is cancelled after its first poll, the queue still closes.
    pub async fn close(&self) -> Result<(), QueueError> {
        match self.worker().ask(Writer::close).await {
            Err(QueueError::Closed) => Ok(()),
            result => result,
        }
    }

    pub(crate) async fn closed(&self) {
        self.shared().view.closed().await;
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.worker().has_panicked()
    }

    /// The offset that the next record will get.
    pub(crate) fn end(&self) -> u64 {
        self.shared().view.end()
    }

    /// The point in its history after the first `end` entries, or after all if it has fewer.
    pub(crate) fn point_at(&self, end: u64) -> Point {
        self.eras().point_at(end.min(self.end()))
    }

    /// Whether it has the entries that were before `point`. A restored backup may not.
    pub(crate) fn includes(&self, point: Point) -> bool {
        point.end <= self.end() && self.eras().include(point)
    }

    pub(crate) fn compresses(&self) -> bool {
        self.shared().config.compresses()
    }

    pub(crate) fn eras(&self) -> &Eras {
        &self.shared().eras
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.worker().shared
    }

    pub(super) fn worker(&self) -> &Arc<Worker> {
        &self.0.0
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.shared().storage
    }

    fn open_blocking(
        storage: Storage,
        dir: PathBuf,
        mut config: QueueConfig,
        dir_lock: DirLock,
    ) -> Result<Self, QueueError> {
        config.max_record_size = config.max_record_size.min(MAX_MESSAGE_BYTES);
        let rules = Rules::new(&config)?;
        let Recovered { end, segments, eras, reserve, cursors, damaged_ranges, leftovers } =
            recover(&storage, &dir)?;
        let era = Era::new(end.log.next_offset, random_u64(&*storage.clock));
        let mut counters = QueueCounters::default();
        counters.checksum_errors = damaged_ranges;
        let shared = Arc::new(Shared {
            storage,
            dir,
            config,
            rules,
            id: end.log.segment.name.queue_id,
            eras: Eras::new(&eras, era),
            reserve,
            view: View::new(segments, end.log.next_offset),
            cursors,
            sessions: Sessions::default(),
            counters: Lock::new(counters),
            room: Gate::new(0),
        });
        Ok(Self(Arc::new(Owner(Worker::start(Journal::open(shared, end), leftovers, dir_lock)))))
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Queue").field(&self.shared().dir).finish()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // The writer logs a failure.
        self.0.tell(|writer| drop(writer.close()));
    }
}
