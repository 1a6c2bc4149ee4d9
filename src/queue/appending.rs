//! One round of appends: deduplicate, write once, sync once, and only then answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::oneshot;

use super::QueueError;
use super::frame::Body;
use super::ledger::{Mark, ProducerKey};
use super::producer::{Room, Seat};
use super::writer::Writer;
use crate::wire::{Batch, stored};

/// What became of the records of an append.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Appended {
    /// How many are new.
    pub stored: u64,
    /// How many the queue had already.
    pub duplicates: u64,
}

impl std::ops::AddAssign for Appended {
    fn add_assign(&mut self, other: Self) {
        self.stored += other.stored;
        self.duplicates += other.duplicates;
    }
}

pub(super) struct Append {
    /// All or none of them are stored.
    pub(super) batches: Vec<Batch>,
    /// An encoded `Origin`.
    pub(super) origin: Bytes,
    pub(super) source: Source,
    pub(super) room: Room,
}

pub(super) enum Source {
    Session(Arc<Seat>),
    /// A caller in this process, with the name under which it numbers its records, if any.
    Caller(Option<ProducerKey>, oneshot::Sender<Result<Appended, QueueError>>),
}

/// A round as it would be if its write worked. A failure discards it whole.
#[derive(Default)]
struct Draft {
    frames: Vec<Body>,
    marks: BTreeMap<ProducerKey, Mark>,
    received_at: u64,
    uptime_ms: u64,
}

impl Writer {
    /// Returns what was reserved for them.
    pub(super) fn store(&mut self, appends: Vec<Append>) -> Vec<Room> {
        let (received_at, uptime_ms) = (self.shared.storage.clock.unix_micros(), self.uptime_ms());
        let mut draft = Draft { received_at, uptime_ms, ..Draft::default() };
        let (mut accepted, mut rooms) = (Vec::new(), Vec::new());
        for append in appends {
            match self.stage(&mut draft, &append) {
                Ok(outcome) => accepted.push((append.source, outcome)),
                Err(error) => append.source.fail(error),
            }
            rooms.push(append.room);
        }
        let written = if draft.frames.is_empty() { Ok(()) } else { self.write(draft.frames) };
        match written {
            Ok(()) => {
                draft.marks.into_iter().for_each(|(key, mark)| self.marks.insert(key, mark));
                accepted.into_iter().for_each(|(source, outcome)| self.confirm(source, outcome));
            }
            Err(error) => accepted.into_iter().for_each(|(source, _)| source.fail(error.clone())),
        }
        rooms
    }

    fn stage(&self, draft: &mut Draft, append: &Append) -> Result<Appended, QueueError> {
        let (mut total, start) = (Appended::default(), draft.frames.len());
        for batch in &append.batches {
            // Only the first can fail: the numbers of the others follow it without a gap.
            total += self.stage_batch(draft, append, batch)?;
        }
        for frame in draft.frames[start..].iter_mut().rev().skip(1) {
            if let Body::Records { records, .. } = frame {
                records.continues = true;
            }
        }
        Ok(total)
    }

    fn stage_batch(
        &self,
        draft: &mut Draft,
        append: &Append,
        batch: &Batch,
    ) -> Result<Appended, QueueError> {
        let (key, token) = match &append.source {
            Source::Session(seat) => (Some(seat.key_if_open()?), seat.token),
            Source::Caller(key, _) => (key.as_ref(), None),
        };
        let (mut skip, mut mark) = (0, None);
        if let Some(key) = key {
            let known = draft.marks.get(key).or(self.marks.get(key));
            let last = known.map_or(0, |mark| mark.last_seq_no);
            if key.named && batch.first_seq_no() > last + 1 {
                return Err(QueueError::NumberTooHigh { expected: last + 1 });
            }
            if known.is_none() && key.named {
                self.check_producer_limit()?;
            }
            skip = batch.count_through(last);
            if skip < batch.count() {
                let last_seq_no = batch.last_seq_no();
                let next =
                    Mark { last_seq_no, token, active_at_ms: draft.uptime_ms, is_finished: false };
                mark = Some(next.stored(key));
                draft.marks.insert(key.clone(), next);
            }
        }
        let count = batch.count() - skip;
        if count > 0 {
            let records = stored::Records {
                mark,
                skip,
                received_at: draft.received_at,
                origin: append.origin.clone(),
                batch: batch.body().clone(),
                era: self.shared.eras.present_id(),
                losses: batch.count_losses(skip),
                continues: false,
            };
            draft.frames.push(Body::Records { records, count });
        }
        Ok(Appended { stored: count.into(), duplicates: skip.into() })
    }

    /// The limit is met only while the disk fails, or while that many have a call open.
    pub(super) fn check_producer_limit(&self) -> Result<(), QueueError> {
        let (what, limit) = ("remembered sessions in a queue", self.shared.config.max_sessions);
        if self.marks.len() < limit { Ok(()) } else { Err(QueueError::Limit { what, limit }) }
    }

    fn confirm(&self, source: Source, outcome: Appended) {
        let mut counters = self.shared.counters.lock();
        counters.stored += outcome.stored;
        counters.deduplicated += outcome.duplicates;
        drop(counters);
        match source {
            Source::Session(seat) => {
                seat.acknowledge(self.marks.get(&seat.key).map_or(0, |mark| mark.last_seq_no));
            }
            Source::Caller(_, reply) => drop(reply.send(Ok(outcome))),
        }
    }
}

impl Source {
    /// Nothing later from a session's call is stored: a cumulative ack would hide the hole.
    fn fail(self, error: QueueError) {
        match self {
            Self::Session(seat) => seat.end(error),
            Self::Caller(_, reply) => drop(reply.send(Err(error))),
        }
    }
}
