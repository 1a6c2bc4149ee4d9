//! What a queue's handles share with its writer: the inbox that leads to it, and the view of the
//! log that it publishes.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use event_listener::Event;
use futures::channel::oneshot;

use super::appending::Append;
use super::cursor::Cursor;
use super::era::Eras;
use super::gate::Gate;
use super::producer::Seat;
use super::reserve::Reserve;
use super::segment::Segment;
use super::writer::Writer;
use super::{Condition, QueueConfig, QueueCounters, QueueError, Storage};
use crate::Name;
use crate::sync::Lock;

/// One write takes all that waits, up to this: a larger one is no faster and takes more memory.
const MAX_ROUND_BYTES: u64 = 2 << 20;
/// After this many rounds a busy queue lets other work have its thread.
const ROUNDS_PER_JOB: usize = 16;

pub(super) struct Shared {
    pub(super) storage: Storage,
    pub(super) dir: PathBuf,
    pub(super) config: QueueConfig,
    pub(super) id: u64,
    pub(super) eras: Eras,
    pub(super) reserve: Reserve,
    pub(super) view: Lock<View>,
    /// There are new records, or the queue has closed.
    pub(super) grown: Event,
    /// A round has ended, and with it a look at the room.
    pub(super) measured: Event,
    pub(super) cursors: Lock<BTreeMap<Name, Arc<Cursor>>>,
    /// The sessions that have a call open.
    pub(super) seats: Lock<BTreeMap<Arc<str>, Arc<Seat>>>,
    pub(super) counters: Lock<QueueCounters>,
    /// The bytes that the queue may still grow by.
    pub(super) room: Arc<Gate>,
    pub(super) inbox: Lock<Inbox>,
    pub(super) writer: Lock<Option<Writer>>,
}

/// The durable part of the log.
pub(super) struct View {
    /// Never empty.
    pub(super) segments: VecDeque<Listed>,
    pub(super) next_offset: u64,
    pub(super) condition: Condition,
    /// It has closed because its writer panicked.
    pub(super) has_crashed: bool,
}

#[derive(Clone)]
pub(super) struct Listed {
    pub(super) segment: Arc<Segment>,
    /// Readers go no further.
    pub(super) len: u64,
    pub(super) file_len: u64,
}

#[derive(Default)]
pub(super) struct Inbox {
    commands: VecDeque<Command>,
    running: bool,
}

pub(super) type Control = Box<dyn FnOnce(&mut Writer) + Send>;

pub(super) enum Command {
    Append(Box<Append>),
    /// Runs once every append before it is durable or has failed.
    Control(Control),
}

impl View {
    pub(super) fn first_offset(&self) -> u64 {
        self.segments.front().map_or(self.next_offset, |first| first.segment.name.first_offset)
    }

    /// The offset after the last one of the segment at `index`.
    pub(super) fn end_offset_of(&self, index: usize) -> u64 {
        self.segments.get(index + 1).map_or(self.next_offset, |next| next.segment.name.first_offset)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.segments.iter().map(|listed| listed.file_len).sum()
    }
}

impl Shared {
    pub(super) fn post(self: &Arc<Self>, command: Command) {
        let mut inbox = self.inbox.lock();
        inbox.commands.push_back(command);
        let was_running = std::mem::replace(&mut inbox.running, true);
        drop(inbox);
        if !was_running {
            self.start_job();
        }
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

    /// Every round ends with a look at the room that is left, so an empty one is enough.
    pub(super) fn look_for_room(self: &Arc<Self>) {
        self.tell(|_| {});
    }

    /// However many wait for a disk that hangs, the inbox gets one command.
    pub(super) async fn measure_room(self: &Arc<Self>) {
        let measured = self.measured.listen();
        if self.view.lock().condition == Condition::Closed {
            return;
        }
        if self.inbox.lock().commands.is_empty() {
            self.look_for_room();
        }
        measured.await;
    }

    pub(super) fn cursor(&self, name: &Name) -> Result<Arc<Cursor>, QueueError> {
        let cursor = self.cursors.lock().get(name).cloned();
        cursor.ok_or_else(|| QueueError::UnknownConsumer(name.clone()))
    }

    fn start_job(self: &Arc<Self>) {
        let shared = self.clone();
        self.storage.run(Box::new(move || shared.work()));
    }

    fn work(self: Arc<Self>) {
        for _ in 0..ROUNDS_PER_JOB {
            let Some((appends, controls)) = self.take_round() else { return };
            let mut slot = self.writer.lock();
            let Some(writer) = &mut *slot else { continue };
            if catch_unwind(AssertUnwindSafe(|| writer.round(appends, controls))).is_err() {
                // Its state cannot be trusted, but the log can: opening the queue again mends it.
                writer.shut();
                self.view.lock().has_crashed = true;
            }
            if self.inbox.lock().commands.is_empty() {
                writer.log.rest();
            }
            slot.take_if(|writer| writer.is_shut());
            self.measured.notify(usize::MAX);
        }
        self.writer.lock().iter_mut().for_each(|writer| writer.log.rest());
        self.start_job();
    }

    fn take_round(&self) -> Option<(Vec<Append>, Vec<Control>)> {
        let mut inbox = self.inbox.lock();
        inbox.running = !inbox.commands.is_empty();
        let (mut appends, mut controls, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < MAX_ROUND_BYTES.min(self.config.segment_size()) {
            match inbox.commands.pop_front() {
                Some(Command::Append(append)) => {
                    bytes +=
                        append.batches.iter().map(|batch| batch.body().len() as u64).sum::<u64>();
                    appends.push(*append);
                }
                Some(Command::Control(control)) => controls.push(control),
                None => break,
            }
        }
        inbox.running.then_some((appends, controls))
    }
}
