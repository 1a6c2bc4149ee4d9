//! Opening a queue and closing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use event_listener::Event;

use super::era::{Era, Eras};
use super::gate::Gate;
use super::recovery::{Recovered, recover};
use super::retention::Retention;
use super::shared::{Shared, View};
use super::storage::{DirLock, QUEUE_LOCK};
use super::writer::{Activity, Uptime, Writer};
use super::{Condition, QueueConfig, QueueCounters, QueueError, QueueStats, Storage};
use crate::clock::random_u64;
use crate::sync::Lock;
use crate::wire::{MAX_MESSAGE_BYTES, Point};

/// A durable queue in one directory. Clones share it, and it closes when the last one, and the
/// last of its readers, is dropped. No method blocks the calling thread.
#[derive(Clone)]
pub struct Queue(Arc<Owner>);

struct Owner(Arc<Shared>);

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
        self.shared().measure_room().await;
    }

    /// Whether it can store.
    pub fn condition(&self) -> Condition {
        self.shared().view.lock().condition.clone()
    }

    /// Its sizes, sessions, consumers and counters.
    pub fn stats(&self) -> QueueStats {
        self.shared().stats()
    }

    /// Closes it for every clone and reader, and frees the directory. What was acknowledged is
    /// safe without this. If it is cancelled after its first poll, the queue still closes.
    pub async fn close(&self) -> Result<(), QueueError> {
        match self.shared().ask(Writer::close).await {
            Err(QueueError::Closed) => Ok(()),
            result => result,
        }
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.shared().view.lock().has_crashed
    }

    /// The offset that the next record will get.
    pub(crate) fn end(&self) -> u64 {
        self.shared().view.lock().next_offset
    }

    /// The point in its history after the first `end` entries, or after all if it has fewer.
    pub(crate) fn point_at(&self, end: u64) -> Point {
        self.eras().point_at(end.min(self.end()))
    }

    /// Whether it has the entries that were before `point`. A restored backup may not.
    pub(crate) fn includes(&self, point: Point) -> bool {
        point.end <= self.end() && self.eras().include(point)
    }

    pub(crate) fn eras(&self) -> &Eras {
        &self.shared().eras
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    fn open_blocking(
        storage: Storage,
        dir: PathBuf,
        mut config: QueueConfig,
        dir_lock: DirLock,
    ) -> Result<Self, QueueError> {
        config.max_record_size = config.max_record_size.min(MAX_MESSAGE_BYTES);
        let Recovered {
            log,
            segments,
            ledger,
            marks,
            reserve,
            cursors,
            snapshot_in,
            uptime_ms,
            unsealed,
            damaged_ranges,
        } = recover(&storage, &dir)?;
        let uptime =
            Uptime { at_open_ms: uptime_ms, opened: storage.clock.now(), last_sweep_ms: None };
        let era = Era::new(log.next_offset, random_u64(&*storage.clock));
        let shared = Arc::new(Shared {
            storage,
            dir,
            config,
            id: log.segment.name.queue_id,
            eras: Eras::new(&ledger.eras, era),
            reserve,
            view: Lock::new(View {
                segments,
                next_offset: log.next_offset,
                condition: Condition::Ready,
                has_crashed: false,
            }),
            grown: Event::new(),
            measured: Event::new(),
            cursors: Lock::new(cursors),
            seats: Lock::default(),
            counters: Lock::new(QueueCounters {
                checksum_errors: damaged_ranges,
                ..Default::default()
            }),
            room: Gate::new(0),
            inbox: Lock::default(),
            writer: Lock::default(),
        });
        let mut writer = Writer {
            shared: shared.clone(),
            log,
            marks,
            unlogged: ledger.consumers,
            retention: Retention::new(snapshot_in),
            failure: None,
            dir_lock: Some(dir_lock),
            uptime,
            activity: Activity::at_open(unsealed),
        };
        if unsealed {
            // A failure is noted and retried: the queue opens on a full disk too.
            let _ = writer.write(Vec::new());
        }
        writer.refill_reserve();
        writer.log.rest();
        *shared.writer.lock() = Some(writer);
        shared.storage.enrol(&shared);
        shared.look_for_room();
        Ok(Self(Arc::new(Owner(shared))))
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
