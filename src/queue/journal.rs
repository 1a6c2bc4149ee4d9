//! What the writer makes durable: records, the marks of their producers, and which consumers exist.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::QueueError;
use super::config::MAX_SEGMENT_BYTES;
use super::consumers::file;
use super::consumers::times::CommitTimes;
use super::disk::fs::BLOCK;
use super::log::frame::Body;
use super::log::ledger::{self, Mark, ProducerKey};
use super::log::segment::{Kind, Listed, Segment};
use super::log::tail::{Log, SMALL_WRITE_BYTES};
use super::producers::marks::Marks;
use super::producers::sessions::OpenSession;
use super::recovery::LogEnd;
use super::shared::Shared;
use crate::model::Name;
use crate::runtime::Buffer;
use crate::wire::stored;

/// After opening, how long producers get at most to reconnect before expired ones are forgotten.
const RETURN_MS: u64 = 120_000;
/// Marks take at most this much of a snapshot, and this share of a segment. More are archived.
const MAX_SNAPSHOT_MARK_BYTES: u64 = 64 << 10;
const SNAPSHOT_SHARE: u64 = 16;
/// The reserve has this much for commits, beside a snapshot. A larger queue takes more commits to
/// free its first segment, and so has more.
const RESERVE_BYTES: std::ops::Range<u64> = 16 << 10..1 << 20;
const RESERVE_SHARE: u64 = 64;

pub(super) struct Journal {
    shared: Arc<Shared>,
    log: Log,
    marks: Marks,
    /// Consumers that the log does not yet know to exist (`true`) or to be deleted.
    unlogged: BTreeMap<Name, bool>,
    commit_times: CommitTimes,
    /// The newest segment with a whole snapshot. Only the segments before it may be deleted.
    snapshot_in: u64,
    snapshot_bytes: u64,
    /// The bytes that nobody has reserved, which a small write may take ahead of need.
    spare: u64,
    /// Set from a failed write until a later one works.
    failure: Option<QueueError>,
    uptime: Uptime,
    /// No frame follows the last write yet, so recovery would take damage in it for a torn write.
    is_unsealed: bool,
    /// Keeps the write buffers from one round to the next.
    busy: Option<Buffer>,
    wrote_since_tick: bool,
}

/// How long the queue has been open in all its life. Unlike the wall clock, it never jumps.
struct Uptime {
    at_open_ms: u64,
    opened: Instant,
    /// `None` until the first look for expired producers.
    last_sweep_ms: Option<u64>,
}

impl Journal {
    pub(super) fn open(shared: Arc<Shared>, end: LogEnd) -> Self {
        let LogEnd { log, marks, unlogged, snapshot_in, uptime_ms, committed, is_unsealed } = end;
        let opened = shared.storage.clock.now();
        let mut journal = Self {
            shared,
            log,
            marks,
            unlogged,
            commit_times: CommitTimes::replay(committed),
            snapshot_in,
            snapshot_bytes: 0,
            spare: 0,
            failure: None,
            uptime: Uptime { at_open_ms: uptime_ms, opened, last_sweep_ms: None },
            is_unsealed,
            busy: None,
            wrote_since_tick: false,
        };
        if is_unsealed {
            // A failure is noted and retried: the queue opens on a full disk too.
            let _ = journal.seal();
        }
        journal.resize_reserve();
        journal.rest();
        journal
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub(super) fn failure(&self) -> Option<&QueueError> {
        self.failure.as_ref()
    }

    pub(super) fn uptime_ms(&self) -> u64 {
        let open_for = self.shared.storage.clock.now() - self.uptime.opened;
        self.uptime.at_open_ms.saturating_add(open_for.as_millis() as u64)
    }

    /// How many bytes of records fit in `bytes` more of disk, beside the next snapshot.
    pub(super) fn usable(&self, bytes: u64) -> u64 {
        let preallocated = self.log.file_len - self.log.len;
        bytes.saturating_add(preallocated).saturating_sub(self.snapshot_bytes + 2 * BLOCK)
    }

    pub(super) fn set_spare(&mut self, bytes: u64) {
        self.spare = bytes;
    }

    pub(super) fn mark(&self, key: &ProducerKey) -> Option<&Mark> {
        self.marks.get(key)
    }

    /// A producer's durable mark. It fails for a new producer if the queue remembers too many.
    pub(super) fn settled_mark(&mut self, key: &ProducerKey) -> Result<Option<Mark>, QueueError> {
        // What a failed write left could come back after a crash, above `last_seq_no`.
        self.log.repair()?;
        self.forget_producers();
        match self.marks.get(key) {
            Some(&mark) => Ok(Some(mark)),
            None => self.check_producer_limit().map(|()| None),
        }
    }

    /// The limit is met only while the disk fails, or while that many have a call open.
    pub(super) fn check_producer_limit(&self) -> Result<(), QueueError> {
        let (what, limit) = ("remembered sessions in a queue", self.shared.config().max_sessions);
        if self.marks.len() < limit { Ok(()) } else { Err(QueueError::Limit { what, limit }) }
    }

    pub(super) fn end_session(&mut self, session: &Arc<OpenSession>, is_finished: bool) {
        self.marks.touch(&session.key, self.uptime_ms(), is_finished);
        self.shared.sessions.remove(session);
    }

    /// The next write records that the consumer exists, or is deleted.
    pub(super) fn note_consumer(&mut self, name: Name, exists: bool) {
        self.unlogged.insert(name, exists);
    }

    /// Logs where the consumers stand, if that is news. Returns the offset below which all was
    /// committed by the time `then`.
    pub(super) fn committed_by(&mut self, then: Option<u64>) -> u64 {
        let (at, position) =
            (self.shared.storage.clock.unix_micros(), self.shared.cursors.committed_by_all());
        if self.commit_times.note(stored::Committed { at, position }) {
            let committed = vec![stored::Committed { at, position }];
            // A failure is noted, and the next snapshot has the time too.
            let _ =
                self.write(vec![Body::State(stored::State { committed, ..Default::default() })]);
        }
        then.map_or(0, |then| self.commit_times.position_at(then))
    }

    /// Writes and syncs the frames, and only then adopts the producers' new marks.
    pub(super) fn write_records(
        &mut self,
        frames: Vec<Body>,
        marks: BTreeMap<ProducerKey, Mark>,
    ) -> Result<(), QueueError> {
        if !frames.is_empty() {
            self.write(frames)?;
        }
        marks.into_iter().for_each(|(key, mark)| self.marks.insert(key, mark));
        Ok(())
    }

    /// Adds a frame with no records, which proves to recovery that the last write was synced.
    pub(super) fn seal(&mut self) -> Result<(), QueueError> {
        self.write(Vec::new())
    }

    /// Makes segment `number` safe to delete, by starting a new one if no later one has a snapshot.
    pub(super) fn outgrow(&mut self, number: u64) -> Result<(), QueueError> {
        if number < self.snapshot_in {
            return Ok(());
        }
        self.shared.clone().reserve.spend_on(|| self.roll(&BTreeSet::new()))
    }

    pub(super) fn last_segment(&self) -> &Segment {
        &self.log.segment
    }

    /// Starts a new segment, so that the last can be packed. It does not if the disk is short.
    pub(super) fn close_segment(&mut self) -> bool {
        let Shared { storage, dir, room, .. } = &*self.shared;
        let needed = self.snapshot_bytes + self.marks.unarchived_bytes() + 2 * BLOCK;
        storage.free_space(dir) >= room.used() + needed && self.roll(&BTreeSet::new()).is_ok()
    }

    /// Closes the file until the next write.
    pub(super) fn rest(&mut self) {
        self.log.rest();
    }

    /// Whether a tick has something to do.
    pub(super) fn is_unfinished(&self) -> bool {
        self.is_unsealed || self.busy.is_some() || !self.unlogged.is_empty()
    }

    pub(super) fn tick(&mut self) {
        self.resize_reserve();
        if !self.wrote_since_tick {
            if self.is_unsealed || self.failure.is_some() || !self.unlogged.is_empty() {
                // A failure is noted, and the next tick tries again.
                let _ = self.seal();
            }
            self.busy = None;
        }
        self.wrote_since_tick = false;
    }

    /// Makes the frames durable and shows them to readers, or leaves the log as it was.
    fn write(&mut self, mut frames: Vec<Body>) -> Result<(), QueueError> {
        if self.left_in_segment() == 0 {
            self.roll(&BTreeSet::new())?;
        }
        let is_seal = frames.is_empty();
        if is_seal || !self.unlogged.is_empty() {
            let (consumers, deleted_consumers) = ledger::split_consumers(&self.unlogged);
            frames.push(Body::State(stored::State {
                consumers,
                deleted_consumers,
                ..Default::default()
            }));
        }
        let spare = self.spare.min(self.left_in_segment().saturating_sub(SMALL_WRITE_BYTES as u64));
        let storage = &self.shared.storage;
        self.busy.get_or_insert_with(|| storage.pool.hold());
        let (started, len_before, uptime_ms) =
            (storage.clock.now(), self.log.len, self.uptime_ms());
        let written = self.log.append(&frames, uptime_ms, spare);
        let took = storage.clock.now() - started;
        self.shared.counters.lock().note_sync(took);
        storage.compressor.note_write(self.log.len.saturating_sub(len_before), took);
        storage.ingested.fetch_add(frames.iter().map(Body::unpacked_len).sum(), Ordering::Relaxed);
        self.settle(written)?;
        self.is_unsealed = !is_seal || !self.unlogged.is_empty();
        self.wrote_since_tick = true;
        self.forget_deleted_cursors();
        Ok(())
    }

    /// Starts a segment, and leaves the producers in `forgotten` behind.
    fn roll(&mut self, forgotten: &BTreeSet<ProducerKey>) -> Result<(), QueueError> {
        let consumers =
            self.shared.cursors.all().iter().map(|cursor| cursor.name().to_string()).collect();
        let first = stored::State {
            consumers,
            eras: self.shared.eras.stored(),
            committed: self.commit_times.stored(),
            ..Default::default()
        };
        let mark_bytes =
            (self.shared.config().segment_size() / SNAPSHOT_SHARE).min(MAX_SNAPSHOT_MARK_BYTES);
        let uptime_ms = self.uptime_ms();
        let rolled = self.marks.for_snapshot(&self.log, forgotten, mark_bytes).and_then(|marks| {
            let count = marks.len();
            self.log
                .roll(&Vec::from_iter(ledger::snapshot(first, marks.into_iter(), count)), uptime_ms)
        });
        self.settle(rolled)?;
        self.marks.forget(forgotten);
        self.snapshot_in = self.log.segment.name.number;
        self.snapshot_bytes = self.log.len;
        self.is_unsealed = true;
        Ok(())
    }

    pub(super) fn resize_reserve(&self) {
        let for_commits = (self.shared.view.bytes() / RESERVE_SHARE)
            .clamp(RESERVE_BYTES.start, RESERVE_BYTES.end);
        self.shared
            .reserve
            .resize(for_commits + self.snapshot_bytes + self.marks.unarchived_bytes());
    }

    pub(super) fn left_in_segment(&self) -> u64 {
        let Segment { name, index, .. } = &*self.log.segment;
        if name.kind != Kind::Log || index.bytes() >= MAX_SEGMENT_BYTES {
            return 0;
        }
        (self.snapshot_bytes + self.shared.config().segment_size()).saturating_sub(self.log.len)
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
        let last = Listed { segment: segment.clone(), len: *len, file_len: *file_len };
        self.shared.view.publish(last, *next_offset);
        result
    }

    fn forget_deleted_cursors(&mut self) {
        let Shared { storage, dir, .. } = &*self.shared;
        for (name, _) in std::mem::take(&mut self.unlogged).iter().filter(|(_, exists)| !**exists) {
            if let Err(error) = file::remove(storage, dir, name) {
                tracing::warn!(%error, "the file of a deleted consumer stays until the next start");
            }
        }
    }

    /// A producer is forgotten through a new snapshot, so that no crash can bring it back after
    /// its id has been given a fresh start.
    pub(super) fn forget_producers(&mut self) {
        let retention_ms =
            self.shared.config().session_retention.as_millis().min(u64::MAX.into()) as u64;
        let now_ms = self.uptime_ms();
        // The first sweep waits briefly, so that producers cut off by a crash can reconnect.
        let first_ms = self.uptime.at_open_ms.saturating_add((retention_ms / 64).min(RETURN_MS));
        let due_ms = self
            .uptime
            .last_sweep_ms
            .map_or(first_ms, |last| last.saturating_add(retention_ms / 8));
        let config = &self.shared.config();
        if now_ms <= due_ms && !self.marks.is_crowded(config) || self.failure.is_some() {
            return;
        }
        self.uptime.last_sweep_ms = Some(now_ms);
        let live: BTreeSet<_> =
            self.shared.sessions.all().iter().map(|it| it.key.clone()).collect();
        live.iter().for_each(|key| self.marks.touch(key, now_ms, false));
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
}
