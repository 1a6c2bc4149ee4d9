//! The work that a queue does beside its writer: packing segments, and deleting what has expired.
//!
//! It runs one chore at a time on a worker thread. A chore changes nothing that a reader or a
//! recovery sees: the writer applies its outcome.

use std::io::ErrorKind;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::log::segment::Kind;
use super::pack::backlog::Backlog;
use super::pack::write::{self, NewPack, Refusal};
use super::retention::expiry::{Expiry, find_aged};
use super::retention::room::{EXPIRED, Retention, remove_replaced};
use super::shared::Shared;
use super::{Permit, QueueError};

const RETRY: Duration = Duration::from_secs(10);
/// A timer keeps a thread, even after its queue is closed.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(super) type Chore = Box<dyn FnOnce() -> Outcome + Send>;

pub(super) enum Outcome {
    Removed(Result<(), QueueError>),
    Aged(Result<u64, QueueError>),
    Trimmed(Result<NewPack, Refusal>),
    /// With the number of the segment.
    Packed(u64, Result<NewPack, Refusal>),
}

pub(super) struct Upkeep {
    shared: Arc<Shared>,
    /// Starts a round of the writer.
    waker: Waker,
    backlog: Backlog,
    expiry: Expiry,
    /// Expired records may lie at the start of a segment. It is tried once after each check.
    is_trim_due: bool,
    /// While a chore runs: the queue's oldest offset when it began.
    running: Option<u64>,
    /// The place in line for the disk's one packer.
    turn: Option<Permit>,
    /// Set after a failure, until a chore succeeds.
    retry_at: Option<Instant>,
    /// When the round that it has asked for begins.
    alarm: Option<Instant>,
}

impl Upkeep {
    pub(super) fn new(shared: Arc<Shared>, waker: Waker) -> Self {
        let (backlog, expiry, is_trim_due, running, turn, retry_at, alarm) = Default::default();
        Self { shared, waker, backlog, expiry, is_trim_due, running, turn, retry_at, alarm }
    }

    /// Whether a segment is about to be packed, which may well free space.
    pub(super) fn is_packing(&mut self, journal: &mut Journal) -> bool {
        self.retry_at.is_none()
            && journal.failure().is_none()
            && upgrade(journal)
            && self.backlog.first(journal).is_some()
    }

    /// Deletes the segments that have expired, and gives the next chore if there is one.
    pub(super) fn poll(
        &mut self,
        journal: &mut Journal,
        retention: &mut Retention,
    ) -> Option<Chore> {
        let now = self.shared.storage.clock.now();
        let busy_until = self.backlog.busy_until(journal, now);
        self.expiry.follow_settings(&self.shared);
        retention.delete_below(journal, self.expiry.floor(&self.shared));
        // A stalled writer starts a round every second.
        if self.running.is_some()
            || journal.failure().is_some()
            || retention.has_garbage()
            || !upgrade(journal)
        {
            self.turn = None;
            return None;
        }
        let turn = self.turn.take();
        let chore = self.check_expiry(journal, retention, now).or_else(|| {
            if self.wait_until(self.retry_at, now) {
                return None;
            }
            self.removal(retention)
                .or_else(|| self.rewriting(journal, retention, turn, busy_until, now))
        });
        self.running = chore.as_ref().map(|_| self.shared.view.offsets().start);
        chore
    }

    pub(super) fn finish(&mut self, outcome: Outcome, retention: &mut Retention) {
        let has_deleted = self.running.take() != Some(self.shared.view.offsets().start);
        let result = match outcome {
            // The writer has deleted a segment that the chore was about to read.
            Outcome::Aged(Err(error))
            | Outcome::Trimmed(Err(Refusal::Failed(error)))
            | Outcome::Packed(_, Err(Refusal::Failed(error)))
                if has_deleted && error.io_kind() == Some(ErrorKind::NotFound) =>
            {
                Ok(())
            }
            Outcome::Removed(result) => result.map(|()| retention.replaced().clear()),
            Outcome::Aged(found) => {
                self.expiry.note_aged(*found.as_ref().unwrap_or(&0));
                // The next check tries again, and packing goes on meanwhile.
                return found.map_or_else(|error| self.warn(&error), drop);
            }
            Outcome::Trimmed(Ok(pack)) | Outcome::Packed(_, Ok(pack)) => {
                self.backlog.note_success();
                self.adopt(pack, retention)
            }
            Outcome::Trimmed(Err(Refusal::Unfit { .. })) => Ok(()),
            Outcome::Trimmed(Err(Refusal::Failed(error))) => return self.warn(&error),
            Outcome::Packed(number, Err(Refusal::Unfit { was_merging })) => {
                self.backlog.note_unfit(number, was_merging);
                Ok(())
            }
            Outcome::Packed(number, Err(Refusal::Failed(error))) => {
                if !error.is_out_of_space() {
                    self.backlog.note_failure(number);
                }
                Err(error)
            }
        };
        if let (Err(error), None) = (&result, self.retry_at) {
            self.warn(error);
        }
        self.retry_at = result.err().map(|_| self.shared.storage.clock.now() + RETRY);
    }

    fn check_expiry(
        &mut self,
        journal: &mut Journal,
        retention: &mut Retention,
        now: Instant,
    ) -> Option<Chore> {
        if self.wait_until(Some(self.expiry.next_check(&self.shared, now)?), now) {
            return None;
        }
        let (time, shared) = (self.expiry.check(journal, now), self.shared.clone());
        self.wait_until(self.expiry.next_check(&shared, now), now);
        self.is_trim_due = true;
        retention.delete_below(journal, self.expiry.floor(&shared));
        time.map(|time| Box::new(move || Outcome::Aged(find_aged(&shared, time))) as Chore)
    }

    fn removal(&self, retention: &mut Retention) -> Option<Chore> {
        let (shared, paths) = (self.shared.clone(), retention.replaced().clone());
        (!paths.is_empty())
            .then(|| Box::new(move || Outcome::Removed(remove_replaced(&shared, &paths))) as Chore)
    }

    fn rewriting(
        &mut self,
        journal: &mut Journal,
        retention: &Retention,
        turn: Option<Permit>,
        busy_until: Option<Instant>,
        now: Instant,
    ) -> Option<Chore> {
        let (shared, floor) = (self.shared.clone(), self.expiry.floor(&self.shared));
        let (oldest, offsets) = shared.view.oldest();
        self.is_trim_due &= offsets.start < floor && floor < offsets.end;
        if self.is_trim_due {
            let turn = self.await_turn(turn)?;
            self.is_trim_due = false;
            let is_last = oldest.segment.name == journal.last_segment().name;
            if !is_last || journal.close_segment() {
                let oldest = shared.view.oldest();
                return Some(with(turn, move || {
                    Outcome::Trimmed(write::trim(&shared, oldest, floor))
                }));
            }
            return None;
        }
        let due = self.backlog.close_tail(journal, now);
        self.wait_until(due, now);
        let segment = self.backlog.first(journal)?;
        // Once producers are about to wait for the space, packing is the faster way for them too.
        let is_urgent = retention.is_tight() && !shared.has_committed_segment();
        if !is_urgent && self.wait_until(busy_until, now) {
            return None;
        }
        let (number, merge_from) = (segment.0.segment.name.number, self.backlog.merge_from);
        let pack = move || Outcome::Packed(number, write::pack(&shared, segment, merge_from));
        Some(with(self.await_turn(turn)?, pack))
    }

    /// Puts a pack in the place of its sources, unless it has been overtaken.
    fn adopt(&mut self, mut pack: NewPack, retention: &mut Retention) -> Result<(), QueueError> {
        let (view, segment) = (&self.shared.view, pack.listed.segment.clone());
        let cut_off = pack.sources[0].name.first_offset..segment.name.first_offset;
        let is_wanted_again = !cut_off.is_empty() && self.expiry.floor(&self.shared) < cut_off.end;
        if is_wanted_again || !pack.sources.iter().all(|source| view.lists(&source.name)) {
            return Ok(());
        }
        retention.make_file(segment.path.clone(), || pack.publish())?;
        view.replace(pack.listed);
        retention.note_dropped(cut_off, EXPIRED);
        retention.replaced().extend(pack.sources.iter().map(|source| source.path.clone()));
        Ok(())
    }

    fn await_turn(&mut self, turn: Option<Permit>) -> Option<Permit> {
        self.turn = turn.or_else(|| Some(self.shared.storage.packing.request(1)));
        self.turn.take_if(|turn| turn.poll_granted(&self.waker).is_ready())
    }

    /// Says whether `due` is still to come, and then sees to a round by that time.
    fn wait_until(&mut self, due: Option<Instant>, now: Instant) -> bool {
        let Some(due) = due.filter(|&due| due > now) else { return false };
        if self.alarm.is_none_or(|alarm| alarm <= now || due < alarm) {
            let (delay, waker) = ((due - now).min(LONGEST_SLEEP), self.waker.clone());
            self.alarm = Some(now + delay);
            self.shared.storage.run_after(delay, Box::new(|| waker.wake()));
        }
        true
    }

    fn warn(&self, error: &QueueError) {
        tracing::warn!(queue = ?self.shared.dir, %error, "cannot pack or expire records for now");
    }
}

/// Release 0.1.0 would overlook packs. A segment of the present format keeps it out.
fn upgrade(journal: &mut Journal) -> bool {
    journal.last_segment().name.kind != Kind::OldLog || journal.close_segment()
}

/// The chore gives up its turn when it ends.
fn with(turn: Permit, chore: impl FnOnce() -> Outcome + Send + 'static) -> Chore {
    Box::new(move || {
        let _turn = turn;
        chore()
    })
}
