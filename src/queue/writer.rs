//! The one owner of the log's end. It runs in rounds on a worker thread, and only while there is
//! something to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::appending::Append;
use super::frame::Body;
use super::ledger::{self, ProducerKey};
use super::log::{Log, SMALL_WRITE_BYTES};
use super::marks::Marks;
use super::retention::Retention;
use super::segment::Kind;
use super::shared::{Control, Listed, Shared};
use super::storage::DirLock;
use super::{Condition, QueueError, cursor};
use crate::Name;
use crate::buffers::Buffer;
use crate::wire::stored;

/// After this long without a write, a frame is added that vouches for the last one.
const IDLE: Duration = Duration::from_millis(250);
/// How often a queue that cannot store looks again.
const RETRY: Duration = Duration::from_secs(1);
const RETURN_MS: u64 = 120_000;
/// Marks take at most this much of a snapshot, and this share of a segment. More are archived.
const MAX_SNAPSHOT_MARK_BYTES: u64 = 64 << 10;
const SNAPSHOT_SHARE: u64 = 16;
/// The reserve has this much for commits, beside a snapshot. A larger queue takes more commits to
/// free its first segment, and so has more.
const RESERVE_BYTES: std::ops::Range<u64> = 16 << 10..1 << 20;
const RESERVE_SHARE: u64 = 64;

pub(super) struct Writer {
    pub(super) shared: Arc<Shared>,
    pub(super) log: Log,
    pub(super) marks: Marks,
    /// Consumers that the log does not yet know to exist (`true`) or to be deleted.
    pub(super) unlogged: BTreeMap<Name, bool>,
    pub(super) retention: Retention,
    /// Set from a failed write until a later one works.
    pub(super) failure: Option<QueueError>,
    /// `None` once the queue is shut.
    pub(super) dir_lock: Option<DirLock>,
    pub(super) uptime: Uptime,
    pub(super) activity: Activity,
}

/// How long the queue has been open in all its life. Unlike the wall clock, it never jumps.
pub(super) struct Uptime {
    pub(super) at_open_ms: u64,
    pub(super) opened: Instant,
    /// `None` until the first look for expired producers.
    pub(super) last_sweep_ms: Option<u64>,
}

#[derive(Default)]
pub(super) struct Activity {
    pub(super) unsealed: bool,
    /// Keeps the write buffers from one round to the next.
    busy: Option<Buffer>,
    wrote_since_tick: bool,
    tick_booked: bool,
}

impl Activity {
    pub(super) fn at_open(unsealed: bool) -> Self {
        Self { unsealed, ..Self::default() }
    }
}

impl Writer {
    pub(super) fn round(&mut self, appends: Vec<Append>, controls: Vec<Control>) {
        self.forget_producers();
        let rooms = self.store(appends);
        for control in controls {
            if !self.is_shut() {
                control(self);
            }
        }
        if !self.is_shut() {
            self.make_room(rooms);
            self.book_tick();
        }
    }

    pub(super) fn uptime_ms(&self) -> u64 {
        let open_for = self.shared.storage.clock.now() - self.uptime.opened;
        self.uptime.at_open_ms.saturating_add(open_for.as_millis() as u64)
    }

    /// Makes the frames durable and shows them to readers, or leaves the log as it was.
    pub(super) fn write(&mut self, mut frames: Vec<Body>) -> Result<(), QueueError> {
        if self.left_in_segment() == 0 {
            self.roll(&BTreeSet::new())?;
        }
        let is_seal = frames.is_empty();
        if is_seal || !self.unlogged.is_empty() {
            let names = |exist| self.unlogged.iter().filter(move |(_, exists)| **exists == exist);
            let [consumers, deleted_consumers] =
                [true, false].map(|exist| names(exist).map(|(name, _)| name.to_string()).collect());
            frames.push(Body::State(stored::State {
                consumers,
                deleted_consumers,
                ..Default::default()
            }));
        }
        let spare = self
            .retention
            .spare
            .min(self.left_in_segment().saturating_sub(SMALL_WRITE_BYTES as u64));
        let storage = &self.shared.storage;
        self.activity.busy.get_or_insert_with(|| storage.pool.hold());
        let (started, uptime_ms) = (storage.clock.now(), self.uptime_ms());
        let written = self.log.append(&frames, uptime_ms, spare);
        self.shared.counters.lock().note_sync(storage.clock.now() - started);
        self.settle(written)?;
        self.activity.unsealed = !is_seal || !self.unlogged.is_empty();
        self.activity.wrote_since_tick = true;
        self.forget_deleted_cursors();
        Ok(())
    }

    /// Starts a segment, and leaves the producers in `forgotten` behind.
    pub(super) fn roll(&mut self, forgotten: &BTreeSet<ProducerKey>) -> Result<(), QueueError> {
        let consumers = self.shared.cursors.lock().keys().map(Name::to_string).collect();
        let first =
            stored::State { consumers, eras: self.shared.eras.stored(), ..Default::default() };
        let mark_bytes =
            (self.shared.config.segment_size() / SNAPSHOT_SHARE).min(MAX_SNAPSHOT_MARK_BYTES);
        let uptime_ms = self.uptime_ms();
        let rolled = self.marks.for_snapshot(&self.log, forgotten, mark_bytes).and_then(|marks| {
            let count = marks.len();
            self.log
                .roll(&Vec::from_iter(ledger::snapshot(first, marks.into_iter(), count)), uptime_ms)
        });
        self.settle(rolled)?;
        self.marks.forget(forgotten);
        self.retention.snapshot_in = self.log.segment.name.number;
        self.retention.snapshot_bytes = self.log.len;
        self.activity.unsealed = true;
        Ok(())
    }

    /// Vouches for the last write, records the uptime, and lets go of the directory.
    pub(super) fn close(&mut self) -> Result<(), QueueError> {
        let sealed = self.write(Vec::new());
        self.shut();
        sealed
    }

    pub(super) fn shut(&mut self) {
        let shared = &self.shared;
        shared.view.lock().condition = Condition::Closed;
        let seats = std::mem::take(&mut *shared.seats.lock());
        seats.values().for_each(|seat| seat.end(QueueError::Closed));
        let cursors: Vec<_> = shared.cursors.lock().values().cloned().collect();
        cursors.iter().for_each(|cursor| cursor.close());
        // Those who wait for room go on, and find the queue closed.
        shared.room.set_capacity(u64::MAX);
        shared.grown.notify(usize::MAX);
        self.dir_lock = None;
    }

    pub(super) fn is_shut(&self) -> bool {
        self.dir_lock.is_none()
    }

    pub(super) fn refill_reserve(&self) {
        let for_commits = (self.shared.view.lock().bytes() / RESERVE_SHARE)
            .clamp(RESERVE_BYTES.start, RESERVE_BYTES.end);
        self.shared
            .reserve
            .refill(for_commits + self.retention.snapshot_bytes + self.marks.unarchived_bytes());
    }

    fn left_in_segment(&self) -> u64 {
        if self.log.segment.name.kind == Kind::OldLog {
            return 0;
        }
        (self.retention.snapshot_bytes + self.shared.config.segment_size())
            .saturating_sub(self.log.len)
    }

    /// Publishes the log's new end, or notes why there is none.
    fn settle(&mut self, result: Result<(), QueueError>) -> Result<(), QueueError> {
        if let Err(error) = &result {
            if self.failure.is_none() {
                tracing::error!(%error, "the queue cannot store; producers wait");
            }
            self.shared.counters.lock().write_errors += 1;
            // If this fails too, the next write or `Initialize` tries again and reports it.
            let _ = self.log.repair();
        } else if self.failure.is_some() {
            tracing::info!(queue = ?self.shared.dir, "the queue stores again");
        }
        self.failure = result.clone().err();

        let Log { segment, len, file_len, next_offset, .. } = &self.log;
        let mut view = self.shared.view.lock();
        if view.segments.back().is_some_and(|last| last.segment.name == segment.name) {
            view.segments.pop_back();
        }
        view.segments.push_back(Listed {
            segment: segment.clone(),
            len: *len,
            file_len: *file_len,
        });
        let grew = std::mem::replace(&mut view.next_offset, *next_offset) < *next_offset;
        drop(view);
        if grew {
            self.shared.grown.notify(usize::MAX);
        }
        result
    }

    fn forget_deleted_cursors(&mut self) {
        let Shared { storage, dir, .. } = &*self.shared;
        for (name, _) in std::mem::take(&mut self.unlogged).iter().filter(|(_, exists)| !**exists) {
            if let Err(error) = storage.remove(dir, &cursor::path(dir, name)) {
                tracing::warn!(%error, "the file of a deleted consumer stays until the next start");
            }
        }
    }

    /// A producer is forgotten through a new snapshot, so that no crash can bring it back after
    /// its id has been given a fresh start.
    pub(super) fn forget_producers(&mut self) {
        let retention_ms =
            self.shared.config.session_retention.as_millis().min(u64::MAX.into()) as u64;
        let now_ms = self.uptime_ms();
        // The first sweep waits only for those to come back who were live before a crash.
        let first_ms = self.uptime.at_open_ms.saturating_add((retention_ms / 64).min(RETURN_MS));
        let due_ms = self
            .uptime
            .last_sweep_ms
            .map_or(first_ms, |last| last.saturating_add(retention_ms / 8));
        let config = &self.shared.config;
        if now_ms <= due_ms && !self.marks.is_crowded(config) || self.failure.is_some() {
            return;
        }
        self.uptime.last_sweep_ms = Some(now_ms);
        let seats = self.shared.seats.lock();
        seats.values().for_each(|seat| self.marks.touch(&seat.key, now_ms, false));
        let live: BTreeSet<_> = seats.values().map(|seat| seat.key.clone()).collect();
        drop(seats);
        let (forgotten, early) = self.marks.to_forget(config, now_ms, |key| live.contains(key));
        // A failure is noted, and the producers are remembered a while longer.
        if !forgotten.is_empty() && self.roll(&forgotten).is_ok() && early > 0 {
            tracing::warn!(
                queue = ?self.shared.dir,
                sessions = early,
                "the queue remembers too many sessions, and forgets the longest idle early"
            );
        }
    }

    fn book_tick(&mut self) {
        let stalled = self.failure.is_some() || self.retention.is_stalled();
        let unfinished =
            self.activity.unsealed || self.activity.busy.is_some() || !self.unlogged.is_empty();
        if (stalled || unfinished) && !std::mem::replace(&mut self.activity.tick_booked, true) {
            let shared = Arc::downgrade(&self.shared);
            let tick =
                move || shared.upgrade().into_iter().for_each(|shared| shared.tell(Self::tick));
            self.shared
                .storage
                .workers
                .run_after(if stalled { RETRY } else { IDLE }, Box::new(tick));
        }
    }

    fn tick(&mut self) {
        self.activity.tick_booked = false;
        self.retention.on_tick();
        self.warn_if_tight();
        self.refill_reserve();
        if !self.activity.wrote_since_tick {
            if self.activity.unsealed || self.failure.is_some() || !self.unlogged.is_empty() {
                // A failure is noted, and the next tick tries again.
                let _ = self.write(Vec::new());
            }
            self.activity.busy = None;
        }
        self.activity.wrote_since_tick = false;
    }
}
