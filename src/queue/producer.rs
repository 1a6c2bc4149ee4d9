//! A session's way into the queue, for as long as its call is open.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::task::AtomicWaker;

use super::appending::{Append, Source};
use super::gate::{Gate, Permit};
use super::ledger::{ProducerKey, TokenHash};
use super::shared::Command;
use super::storage::MEMORY_BUDGET;
use super::writer::Writer;
use super::{Queue, QueueError};
use crate::sync::Lock;
use crate::wire::{self, Batch, v1};

/// What a batch takes beside itself and its origin: on disk its header and mark, in memory its
/// place in the inbox.
pub(super) const BATCH_OVERHEAD: u64 = 512;

/// How an id stands, once all that was handed in under it is durable or discarded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) known: Option<Known>,
    pub(crate) call_open: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Known {
    pub(crate) last_seq_no: u64,
    pub(crate) token: Option<TokenHash>,
}

pub(crate) struct Producer {
    queue: Queue,
    seat: Arc<Seat>,
    origin: Bytes,
    submitted: u64,
    reported: u64,
    is_finished: bool,
}

/// Space in the queue and in memory for one batch. Whoever has it never waits again.
pub(crate) struct Room {
    _in_queue: Permit,
    in_memory: Permit,
    slow_memory: Option<Arc<Gate>>,
}

/// The part of a [`Producer`] that the writer reaches.
pub(super) struct Seat {
    pub(super) key: ProducerKey,
    pub(super) token: Option<TokenHash>,
    progress: Lock<Progress>,
    waker: AtomicWaker,
}

#[derive(Default)]
struct Progress {
    acked: u64,
    batches: u64,
    end: Option<QueueError>,
}

impl Queue {
    /// Lets `judge` decide on a session, in order with the queue's writes. If it accepts, with the
    /// token to bind the session to, any call that is open under the id can store nothing more.
    pub(crate) async fn attach<T: Send + 'static, E: Send + 'static>(
        &self,
        origin: v1::Origin,
        judge: impl FnOnce(Standing) -> Result<(Option<TokenHash>, T), E> + Send + 'static,
    ) -> Result<Result<(Producer, T), E>, QueueError> {
        let queue = self.clone();
        let key = ProducerKey { named: false, id: origin.session_id.as_str().into() };
        let origin = wire::encode(&origin);
        let attach = move |writer: &mut Writer| {
            // What a failed write left could come back after a crash, above `last_seq_no`.
            writer.log.repair()?;
            writer.forget_producers();
            let mark = writer.marks.get(&key);
            let known = mark.map(|mark| Known { last_seq_no: mark.last_seq_no, token: mark.token });
            if known.is_none() {
                writer.check_producer_limit()?;
            }
            let rival = writer.shared.seats.lock().get(&key.id).cloned();
            let call_open = rival.as_ref().is_some_and(|seat| seat.key_if_open().is_ok());
            Ok(judge(Standing { known, call_open }).map(|(token, verdict)| {
                rival.into_iter().for_each(|seat| seat.end(QueueError::TakenOver));
                let acked = known.map_or(0, |known| known.last_seq_no);
                let progress = Lock::new(Progress { acked, ..Progress::default() });
                let seat = Arc::new(Seat { key, token, progress, waker: AtomicWaker::new() });
                writer.shared.seats.lock().insert(seat.key.id.clone(), seat.clone());
                (
                    Producer { queue, seat, origin, submitted: 0, reported: 0, is_finished: false },
                    verdict,
                )
            }))
        };
        self.shared().ask(attach).await
    }

    /// Waits for space on disk first, so that a full queue holds none of the shared memory.
    pub(super) async fn reserve(self, bytes: usize) -> Room {
        let (shared, bytes) = (self.shared(), bytes as u64 + BATCH_OVERHEAD);
        let in_queue = shared.room.request(bytes);
        if !in_queue.is_granted() {
            shared.look_for_room();
        }
        let _in_queue = in_queue.granted().await;
        let in_memory = shared.storage.memory.request(bytes.min(MEMORY_BUDGET)).granted().await;
        Room { _in_queue, in_memory, slow_memory: Some(shared.storage.slow_memory.clone()) }
    }
}

impl Producer {
    pub(crate) fn reserve(&self, bytes: usize) -> impl Future<Output = Room> + Send + use<> {
        self.queue.clone().reserve(bytes + self.origin.len())
    }

    pub(crate) fn submit(&mut self, batch: Batch, room: Room) {
        self.submitted += 1;
        let (origin, source) = (self.origin.clone(), Source::Session(self.seat.clone()));
        let append = Append { batches: vec![batch], origin, source, room };
        self.queue.shared().post(Command::Append(Box::new(append)));
    }

    /// One ack for all batches that have become durable since the last. After the last one, the
    /// error if the seat has ended.
    pub(crate) fn poll_ack(&mut self, cx: &mut Context<'_>) -> Poll<Result<u64, QueueError>> {
        self.seat.waker.register(cx.waker());
        let progress = self.seat.progress.lock();
        if std::mem::replace(&mut self.reported, progress.batches) < progress.batches {
            return Poll::Ready(Ok(progress.acked));
        }
        progress.end.clone().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }

    pub(crate) fn last_seq_no(&self) -> u64 {
        self.seat.last_seq_no()
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Notes that its client is not expected back, so that it is the first to be forgotten.
    pub(crate) fn finish(&mut self) {
        self.is_finished = true;
    }

    pub(crate) fn owes_ack(&self) -> bool {
        self.reported < self.submitted
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let (seat, is_finished) = (self.seat.clone(), self.is_finished);
        self.queue.shared().tell(move |writer| {
            let now_ms = writer.uptime_ms();
            writer.marks.touch(&seat.key, now_ms, is_finished);
            let mut seats = writer.shared.seats.lock();
            if seats.get(&seat.key.id).is_some_and(|present| Arc::ptr_eq(present, &seat)) {
                seats.remove(&seat.key.id);
            }
        });
    }
}

impl Room {
    /// Moves a message that is slow to arrive to a budget of its own, if that has space.
    pub(crate) fn step_aside(&mut self) {
        let permit = self.slow_memory.as_ref().map(|slow| slow.request(self.in_memory.amount()));
        if let Some(permit) = permit.filter(Permit::is_granted) {
            (self.in_memory, self.slow_memory) = (permit, None);
        }
    }
}

impl Seat {
    pub(super) fn key_if_open(&self) -> Result<&ProducerKey, QueueError> {
        self.progress.lock().end.clone().map_or(Ok(&self.key), Err)
    }

    pub(super) fn last_seq_no(&self) -> u64 {
        self.progress.lock().acked
    }

    pub(super) fn acknowledge(&self, seq_no: u64) {
        let mut progress = self.progress.lock();
        (progress.acked, progress.batches) = (seq_no, progress.batches + 1);
        drop(progress);
        self.waker.wake();
    }

    pub(super) fn end(&self, error: QueueError) {
        self.progress.lock().end.get_or_insert(error);
        self.waker.wake();
    }
}
