//! Runs the writer on a worker thread, and only while its inbox has something to do.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use event_listener::Event;
use futures::channel::oneshot;

use super::compressor::Offer;
use super::consumers::cursor::{Cursor, Update};
use super::disk::storage::Neighbour;
use super::journal::Journal;
use super::producers::request::{Append, BATCH_OVERHEAD};
use super::retention::room::Retention;
use super::shared::Shared;
use super::upkeep::{Chore, Upkeep};
use super::writer::{Control, Sequel, Writer};
use super::{Condition, DirLock, QueueError, Reservation, Storage};
use crate::runtime::Lock;
use crate::wire::v1::Lease;

/// One write takes all that waits, up to this: a larger one is no faster and takes more memory.
const MAX_ROUND_BYTES: u64 = 2 << 20;
/// After this many rounds a busy queue lets other work have its thread.
const ROUNDS_PER_JOB: usize = 16;

pub(super) struct Runner {
    pub(super) shared: Arc<Shared>,
    inbox: Lock<Inbox>,
    /// `None` once the queue is shut.
    writer: Lock<Option<Writer>>,
    round_ended: Event,
    /// Why the queue has closed, unless its owner has closed it.
    pub(super) end: OnceLock<End>,
}

/// What an agent is to make of a queue that has closed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    /// Only its files say what state it is in, so it is opened again.
    Crashed,
    Deleted,
}

#[derive(Default)]
struct Inbox {
    commands: VecDeque<Command>,
    is_running: bool,
}

enum Command {
    /// If there are offers, they hold the bodies of its parts.
    Append(Box<Append>, Vec<Arc<Offer>>),
    Control(Control),
}

/// Starts a round, unless the queue is gone.
struct Nudge(Weak<Runner>);

impl Wake for Nudge {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().into_iter().for_each(Runner::look_for_room);
    }
}

impl Runner {
    pub(super) fn start(journal: Journal, leftovers: Vec<PathBuf>, dir_lock: DirLock) -> Arc<Self> {
        let shared = journal.shared().clone();
        let runner = Arc::new_cyclic(|own: &Weak<Self>| {
            let retention = Retention::new(shared.clone(), own.clone(), leftovers);
            let upkeep = Upkeep::new(shared.clone(), Waker::from(Arc::new(Nudge(own.clone()))));
            Self {
                shared,
                inbox: Lock::default(),
                writer: Lock::new(Some(Writer::new(journal, retention, upkeep, dir_lock))),
                round_ended: Event::new(),
                end: OnceLock::new(),
            }
        });
        runner.shared.storage.register(Arc::<Self>::downgrade(&runner));
        runner.clone().look_for_room();
        runner
    }

    /// Waits for room for an append of about this size.
    pub(super) async fn reserve(self: Arc<Self>, bytes: usize) -> Reservation {
        let in_queue = self.shared.room.request(bytes as u64 + BATCH_OVERHEAD);
        if !in_queue.is_granted() {
            self.clone().look_for_room();
        }
        Reservation::complete(in_queue, &self.shared.storage).await
    }

    /// Stores a commit beside the writer, which then looks for room if it needs any. This blocks.
    pub(super) fn commit(
        self: Arc<Self>,
        cursor: &Cursor,
        lease: Lease,
        update: &Update,
    ) -> Result<bool, QueueError> {
        let Shared { storage, reserve, view, room, .. } = &*self.shared;
        let stood_there = reserve.spend_on(|| cursor.commit(storage, lease, update))?;
        if view.condition() != Condition::Ready || room.first_request().is_some() {
            self.look_for_room();
        }
        Ok(stood_there)
    }

    pub(super) fn append(self: &Arc<Self>, mut append: Append) {
        let Storage { compressor, workers, .. } = &self.shared.storage;
        let parts = if self.should_compress() { &mut append.parts[..] } else { &mut [] };
        let bodies = parts.iter_mut().map(|part| std::mem::take(&mut part.batch.body));
        let offers = bodies.map(|body| compressor.offer(body, &**workers)).collect();
        self.post(Command::Append(Box::new(append), offers));
    }

    /// Whether a new append would wait for a slow disk, and so has the time to be compressed.
    fn should_compress(&self) -> bool {
        let Storage { compressor, memory, .. } = &self.shared.storage;
        memory.used() >= MAX_ROUND_BYTES
            && compressor.is_disk_slow()
            && self.inbox.lock().is_running
            && self.shared.config().compresses()
            // The writer would have to decompress it again to apply them.
            && self.shared.rules.lock().is_none()
    }

    pub(super) fn tell(self: &Arc<Self>, control: impl FnOnce(&mut Writer) + Send + 'static) {
        self.post(Command::Control(Box::new(control)));
    }

    pub(super) async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        question: impl FnOnce(&mut Writer) -> Result<T, QueueError> + Send + 'static,
    ) -> Result<T, QueueError> {
        let (reply, answer) = oneshot::channel();
        self.tell(|writer| drop(reply.send(question(writer))));
        answer.await.unwrap_or(Err(QueueError::Closed))
    }

    /// Waits for a round to measure free space. Many callers add at most one command to the inbox.
    pub(super) async fn measure_room(self: &Arc<Self>) {
        let measured = self.round_ended.listen();
        if self.shared.view.condition() == Condition::Closed {
            return;
        }
        if self.inbox.lock().commands.is_empty() {
            self.clone().look_for_room();
        }
        measured.await;
    }

    fn post(self: &Arc<Self>, command: Command) {
        let mut inbox = self.inbox.lock();
        inbox.commands.push_back(command);
        let was_running = std::mem::replace(&mut inbox.is_running, true);
        drop(inbox);
        if !was_running {
            self.start_job();
        }
    }

    fn start_job(self: &Arc<Self>) {
        let runner = self.clone();
        self.shared.storage.run(Box::new(move || runner.work()));
    }

    fn work(self: Arc<Self>) {
        for _ in 0..ROUNDS_PER_JOB {
            let Some((appends, controls)) = self.take_round() else { return };
            let mut slot = self.writer.lock();
            let Some(writer) = &mut *slot else { continue };
            let round = catch_unwind(AssertUnwindSafe(|| writer.round(appends, controls)));
            let Sequel { tick, chore } = round.unwrap_or_else(|_| {
                // The writer's state is now unreliable. Reopening recovers it from the log.
                writer.shut();
                self.end.get_or_init(|| End::Crashed);
                Sequel::default()
            });
            tick.into_iter().for_each(|delay| self.book_tick(delay));
            if self.inbox.lock().commands.is_empty() {
                writer.journal().rest();
            }
            slot.take_if(|writer| writer.is_shut());
            self.round_ended.notify(usize::MAX);
            drop(slot);
            chore.into_iter().for_each(|chore| self.start_chore(chore));
        }
        self.writer.lock().iter_mut().for_each(|writer| writer.journal().rest());
        self.start_job();
    }

    fn start_chore(self: &Arc<Self>, chore: Chore) {
        let runner = self.clone();
        self.shared.storage.run(Box::new(move || {
            let outcome = catch_unwind(AssertUnwindSafe(chore));
            // A panic goes on in the writer, whose queue is then opened again.
            runner
                .tell(|writer| writer.finish_chore(outcome.unwrap_or_else(|it| resume_unwind(it))));
        }));
    }

    fn book_tick(self: &Arc<Self>, delay: Duration) {
        let runner = Arc::downgrade(self);
        let tick = move || runner.upgrade().into_iter().for_each(|it| it.tell(Writer::tick));
        self.shared.storage.run_after(delay, Box::new(tick));
    }

    fn take_round(&self) -> Option<(Vec<Append>, Vec<Control>)> {
        let max_bytes = MAX_ROUND_BYTES.min(self.shared.config().segment_size());
        let mut inbox = self.inbox.lock();
        inbox.is_running = !inbox.commands.is_empty();
        let (mut appends, mut controls, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < max_bytes {
            match inbox.commands.pop_front() {
                Some(Command::Append(mut append, offers)) => {
                    for (part, offer) in append.parts.iter_mut().zip(offers) {
                        part.batch.body = offer.take_back();
                    }
                    bytes += append
                        .parts
                        .iter()
                        .map(|part| part.batch.body.data.len() as u64)
                        .sum::<u64>();
                    appends.push(*append);
                }
                Some(Command::Control(control)) => controls.push(control),
                None => break,
            }
        }
        inbox.is_running.then_some((appends, controls))
    }
}

impl Neighbour for Runner {
    fn has_committed_segment(&self) -> bool {
        self.shared.has_committed_segment()
    }

    fn free_space_for(self: Arc<Self>, needed: u64, asker: Weak<dyn Neighbour>) {
        self.tell(move |writer| writer.free_space_for(needed, &asker));
    }

    /// Posts an empty command, since every round ends by measuring the free space.
    fn look_for_room(self: Arc<Self>) {
        self.tell(|_| {});
    }
}
