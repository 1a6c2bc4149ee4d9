//! One round of appends: deduplicate, write once, sync once, and only then answer.

use std::collections::BTreeMap;

use super::journal::Journal;
use super::log::frame::Body;
use super::log::ledger::{Mark, ProducerKey};
use super::producers::request::{Append, Requester};
use super::{Appended, QueueError, Reservation};
use crate::wire::{CheckedBatch, Unstored, stored};

/// The frames and marks of one round, before they are written. A failed write discards them all.
struct Draft<'a> {
    journal: &'a Journal,
    frames: Vec<Body>,
    marks: BTreeMap<ProducerKey, Mark>,
    received_at: u64,
    uptime_ms: u64,
}

/// Returns what was reserved for the appends.
pub(super) fn store(journal: &mut Journal, appends: Vec<Append>) -> Vec<Reservation> {
    let (received_at, uptime_ms) =
        (journal.shared().storage.clock.unix_micros(), journal.uptime_ms());
    let mut draft =
        Draft { journal, frames: Vec::new(), marks: BTreeMap::new(), received_at, uptime_ms };
    let (mut accepted, mut reservations) = (Vec::new(), Vec::new());
    for append in appends {
        match draft.stage(&append) {
            Ok(outcome) => accepted.push((append.requester, outcome)),
            Err(error) => append.requester.fail(error),
        }
        reservations.push(append.reservation);
    }
    let Draft { frames, marks, .. } = draft;
    let written = journal.write_records(frames, marks);
    for (requester, outcome) in accepted {
        match &written {
            Ok(()) => confirm(journal, requester, outcome),
            Err(error) => requester.fail(error.clone()),
        }
    }
    reservations
}

impl Draft<'_> {
    fn stage(&mut self, append: &Append) -> Result<Appended, QueueError> {
        let (mut total, start) = (Appended::default(), self.frames.len());
        for batch in &append.batches {
            // Only the first can fail: the numbers of the others follow it without a gap.
            total += self.stage_batch(append, batch)?;
        }
        for frame in self.frames[start..].iter_mut().rev().skip(1) {
            if let Body::Records { records, .. } = frame {
                records.continues = true;
            }
        }
        Ok(total)
    }

    fn stage_batch(
        &mut self,
        append: &Append,
        batch: &CheckedBatch,
    ) -> Result<Appended, QueueError> {
        let (key, token) = match &append.requester {
            Requester::Session(session) => (Some(session.key_if_open()?), session.token),
            Requester::Caller(key, _) => (key.as_ref(), None),
        };
        let known = key.and_then(|key| self.marks.get(key).or(self.journal.mark(key)));
        let (last, shared) = (known.map_or(0, |mark| mark.last_seq_no), self.journal.shared());
        if key.is_some_and(|key| key.named) {
            if batch.first_seq_no > last + 1 {
                return Err(QueueError::NumberTooHigh { expected: last + 1 });
            }
            if known.is_none() {
                self.journal.check_producer_limit()?;
            }
        }
        let Unstored { skip, losses } = batch.after(last, &shared.storage.pool)?;
        let count = batch.count - skip;
        if count > 0 {
            let (last_seq_no, active_at_ms) = (batch.last_seq_no, self.uptime_ms);
            let mark = Mark { last_seq_no, token, active_at_ms, is_finished: false };
            self.marks.extend(key.map(|key| (key.clone(), mark)));
            let times = batch.times.clone().unwrap_or(self.received_at..=self.received_at);
            let records = stored::Records {
                mark: key.map(|key| mark.stored(key)),
                skip,
                received_at: self.received_at,
                origin: append.origin.clone(),
                batch: batch.body.data.clone(),
                batch_len: if batch.body.is_plain() { 0 } else { batch.body.len },
                era: shared.eras.present_id(),
                losses,
                continues: false,
                earliest: *times.start(),
                latest: *times.end(),
            };
            self.frames.push(Body::Records { records, count });
        }
        Ok(Appended { stored: count.into(), duplicates: skip.into() })
    }
}

fn confirm(journal: &Journal, requester: Requester, outcome: Appended) {
    let mut counters = journal.shared().counters.lock();
    counters.stored += outcome.stored;
    counters.deduplicated += outcome.duplicates;
    drop(counters);
    match requester {
        Requester::Session(session) => {
            session.acknowledge(journal.mark(&session.key).map_or(0, |mark| mark.last_seq_no));
        }
        Requester::Caller(_, reply) => drop(reply.send(Ok(outcome))),
    }
}
