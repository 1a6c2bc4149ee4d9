//! Room: how much the queue may grow, and which segments go when that is too little.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fs::BLOCK;
use super::producer::{BATCH_OVERHEAD, Room};
use super::shared::Shared;
use super::writer::Writer;
use super::{Condition, QueueError, WhenFull};
use crate::Name;

/// How soon the log repeats a warning, and how soon it gives another.
const REMINDER: Duration = Duration::from_secs(60);
const CORRECTION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Retention {
    /// Only segments before this one may go, as it carries their state forward.
    pub(super) snapshot_in: u64,
    pub(super) snapshot_bytes: u64,
    /// The bytes that nobody has reserved.
    pub(super) spare: u64,
    /// What the size limit and the disk leave.
    under_limit: u64,
    on_disk: u64,
    /// The request that could not be met. It outlives its producer until another is stored, so
    /// that health stays true.
    unmet: Option<u64>,
    /// Files that must go before any segment does: one that readers no longer see, or the cursor
    /// of a consumer that could not be made, which a restart would find behind the oldest record.
    pub(super) doomed: BTreeSet<PathBuf>,
    /// Steps that a stalled queue takes once between ticks, and not in every round.
    asked_others: bool,
    freed_after_failure: bool,
    dropped_in_vain: bool,
    /// What the disk lacks of `min_free_space`.
    deficit: u64,
    /// When the log last warned, and whether producers waited and for whom.
    warned: Option<(Instant, (bool, Vec<Name>))>,
}

impl Retention {
    pub(super) fn new(snapshot_in: u64) -> Self {
        Self { snapshot_in, ..Self::default() }
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.unmet.is_some() || !self.doomed.is_empty() || self.asked_others
    }

    pub(super) fn on_tick(&mut self) {
        self.dropped_in_vain = false;
        (self.asked_others, self.freed_after_failure) = (false, false);
    }

    fn capacity(&self) -> u64 {
        self.under_limit.min(self.on_disk)
    }
}

impl Writer {
    /// Admits producers up to what the limit and the disk leave.
    fn measure_room(&mut self) {
        let (shared, retention) = (&self.shared, &mut self.retention);
        let free = shared.storage.free_space(&shared.dir);
        let preallocated = self.log.file_len - self.log.len;
        let next_snapshot = retention.snapshot_bytes + 2 * BLOCK;
        let left = |bytes: u64| bytes.saturating_add(preallocated).saturating_sub(next_snapshot);
        retention.under_limit =
            left(shared.config.max_size).saturating_sub(shared.view.lock().bytes());
        retention.on_disk = left(free).saturating_sub(shared.config.min_free_space);
        retention.deficit = shared.config.min_free_space.saturating_sub(left(free));
        let capacity = if self.failure.is_some() { 0 } else { retention.capacity() };
        shared.room.set_capacity(capacity);
        retention.spare = capacity.saturating_sub(shared.room.used()) / 4;
    }

    /// Deletes what may go until nobody waits, and publishes the queue's condition.
    pub(super) fn make_room(&mut self, mut filled: Vec<Room>) {
        self.remove_doomed();
        // A quota shows in no figure of free space.
        if self.failure.as_ref().is_some_and(QueueError::is_out_of_space)
            && !std::mem::replace(&mut self.retention.freed_after_failure, true)
        {
            self.delete_oldest(self.shared.config.when_full);
        }
        let room = self.shared.room.clone();
        let mut unmet = self.retention.unmet.take().filter(|_| filled.is_empty());
        loop {
            self.measure_room();
            // The queue has grown by what was reserved, so the room shrinks before that is released.
            filled.clear();
            let waiting = room.first_request();
            let Some(request) = waiting.or(unmet.take()) else { break };
            let needed = room.used() + request;
            if needed <= self.retention.capacity() {
                break;
            }
            // Records are dropped only for a producer that still waits.
            let policy = waiting.map_or(WhenFull::Wait, |_| self.shared.config.when_full);
            let disk_is_short = needed > self.retention.on_disk;
            if disk_is_short {
                self.ask_others_for(needed);
            }
            if self.delete_oldest(WhenFull::Wait)
                || policy == WhenFull::DropOldest && self.drop_for(needed)
            {
                unmet = waiting.is_none().then_some(request);
                continue;
            }
            if !disk_is_short && self.is_empty() {
                // The batch is larger than the queue. It gets in alone, or it never would.
                if room.used() == 0 && self.failure.is_none() {
                    room.set_capacity(request);
                }
                self.retention.unmet = room.first_request();
                return self.publish_condition(None);
            }
            self.retention.unmet = Some(request);
            return self.publish_condition(Some(disk_is_short));
        }
        self.publish_condition(self.shortage_ahead());
    }

    /// What the next producer would wait for, however small its batch. It deletes nothing and
    /// books no tick, so an idle queue stays idle.
    fn shortage_ahead(&self) -> Option<bool> {
        let Retention { on_disk, under_limit, deficit, .. } = self.retention;
        if self.retention.capacity() > BATCH_OVERHEAD || self.shared.has_committed_segment() {
            return None;
        }
        let may_drop = self.shared.config.when_full == WhenFull::DropOldest && !self.is_empty();
        let bytes = self.shared.view.lock().bytes();
        let disk_can_be_freed =
            may_drop && bytes > deficit || self.others().any(|other| other.has_committed_segment());
        if on_disk <= BATCH_OVERHEAD && !disk_can_be_freed {
            return Some(true);
        }
        (under_limit <= BATCH_OVERHEAD && !may_drop && !self.is_empty()).then_some(false)
    }

    /// On a short disk, records are dropped only if nothing else can go and it will help. Says
    /// whether there is more room now.
    fn drop_for(&mut self, needed: u64) -> bool {
        if needed <= self.retention.on_disk {
            return self.delete_oldest(WhenFull::DropOldest);
        }
        let others_can = self.others().any(|other| other.has_committed_segment());
        // One of them may just have given up its last.
        self.measure_room();
        let Retention { on_disk, deficit, dropped_in_vain, .. } = self.retention;
        if needed <= on_disk {
            return true;
        }
        let can_help = self.shared.view.lock().bytes() > deficit;
        if dropped_in_vain || others_can || !can_help || !self.delete_oldest(WhenFull::DropOldest) {
            return false;
        }
        // Some file systems show freed space late.
        self.measure_room();
        self.retention.dropped_in_vain =
            self.retention.on_disk <= on_disk && self.retention.deficit >= deficit;
        true
    }

    fn others(&self) -> impl Iterator<Item = Arc<Shared>> {
        self.shared.storage.queues().into_iter().filter(|other| !Arc::ptr_eq(other, &self.shared))
    }

    fn is_empty(&self) -> bool {
        self.shared.view.lock().first_offset() == self.log.next_offset
    }

    /// Says whether a segment went.
    fn delete_oldest(&mut self, policy: WhenFull) -> bool {
        let committed = self.shared.committed_by_all();
        let view = self.shared.view.lock();
        let (first_offset, end_offset) = (view.first_offset(), view.end_offset_of(0));
        let Some(oldest) = view.segments.front().map(|listed| listed.segment.clone()) else {
            return false;
        };
        let is_all_there_is = view.segments.len() == 1 && first_offset == end_offset;
        drop(view);
        let is_needed = end_offset > committed.unwrap_or(0).max(first_offset);
        if is_all_there_is
            || !self.retention.doomed.is_empty()
            || is_needed && policy == WhenFull::Wait
        {
            return false;
        }
        let shared = self.shared.clone();
        if oldest.name.number >= self.retention.snapshot_in
            && shared.reserve.spend_on(|| self.roll(&BTreeSet::new())).is_err()
        {
            return false;
        }
        if is_needed {
            let (queue, last_offset) = (&self.shared.dir, end_offset - 1);
            tracing::warn!(
                ?queue,
                first_offset,
                last_offset,
                "the queue is full; dropping its oldest records"
            );
            self.shared.counters.lock().dropped +=
                end_offset - committed.unwrap_or(0).max(first_offset);
        }
        self.shared.view.lock().segments.pop_front();
        self.retention.doomed.insert(oldest.path.clone());
        self.remove_doomed();
        true
    }

    fn remove_doomed(&mut self) {
        let Shared { storage, dir, .. } = &*self.shared;
        self.retention.doomed.retain(|path| {
            storage
                .remove(dir, path)
                .inspect_err(|error| tracing::error!(%error, "a file stays for now"))
                .is_err()
        });
    }

    /// The disk is short, and an idle queue on it may hold segments that nobody needs.
    fn ask_others_for(&mut self, needed: u64) {
        if std::mem::replace(&mut self.retention.asked_others, true) {
            return;
        }
        for other in self.others() {
            let asker = self.shared.clone();
            other.tell(move |writer| {
                writer.measure_room();
                while writer.retention.on_disk < needed && writer.delete_oldest(WhenFull::Wait) {
                    writer.measure_room();
                    asker.look_for_room();
                }
            });
        }
    }

    /// `shortage` says whether it is the disk, as against the size limit, that stops producers.
    fn publish_condition(&mut self, shortage: Option<bool>) {
        let condition = match (&self.failure, shortage) {
            (Some(error), _) => Condition::Failing(error.to_string()),
            (None, Some(true)) => Condition::DiskFull,
            (None, Some(false)) => Condition::Full,
            (None, None) => Condition::Ready,
        };
        self.shared.view.lock().condition = condition;
    }

    /// At a tick, so that a consumer who is only a moment behind is not blamed.
    pub(super) fn warn_if_tight(&mut self) {
        let is_roomy = self.retention.under_limit > self.shared.config.max_size / 4;
        if is_roomy && self.retention.unmet.is_none() || self.failure.is_some() {
            return;
        }
        let (stats, now) = (self.shared.stats(), self.shared.storage.clock.now());
        let holders = stats.consumers.iter().filter(|consumer| consumer.holds_queue);
        let gist =
            (stats.condition != Condition::Ready, holders.map(|it| it.name.clone()).collect());
        let is_due = |(at, said): &(Instant, _)| {
            now - *at >= if *said == gist { REMINDER } else { CORRECTION }
        };
        if let Some(warning) =
            stats.warning().filter(|_| self.retention.warned.as_ref().is_none_or(is_due))
        {
            tracing::warn!(queue = ?self.shared.dir, "{warning}");
            self.retention.warned = Some((now, gist));
        }
    }
}

impl Shared {
    fn has_committed_segment(&self) -> bool {
        let committed = self.committed_by_all().unwrap_or(0);
        let view = self.view.lock();
        let can_delete = !matches!(view.condition, Condition::Closed | Condition::Failing(_));
        can_delete && view.first_offset() < committed && view.end_offset_of(0) <= committed
    }
}
