//! The records that are not yet acknowledged, and how far they have been sent.
//!
//! ```text
//!   settled | on the wire | unsent
//!           ^ front       ^ sent          (indexes count every record ever accepted)
//! ```

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::receipt::Outcomes;
use super::{SendError, Tally};
use crate::runtime::Pool;
use crate::wire::ua::Placed;
use crate::wire::{BatchBuilder, DraftRow};

/// Records that were accepted together.
pub(super) struct Chunk {
    pub(super) first_index: u64,
    pub(super) batch: BatchBuilder,
    /// What it takes of the byte budget.
    pub(super) cost: usize,
    pub(super) outcomes: Arc<Outcomes>,
    /// It goes in one request or not at all.
    pub(super) is_atomic: bool,
}

#[derive(Default)]
pub(super) struct Outbox {
    chunks: VecDeque<Chunk>,
    pool: Pool,
    front: u64,
    sent: u64,
    end: u64,
    /// The index after the last record that was ever sent, on any call.
    ever_sent: u64,
    /// The index after the last record that was counted as in doubt.
    doubted: u64,
    /// Added to a row's number, it gives the seq_no.
    shift: u64,
    /// The rising indexes of oversized records. They are settled when they reach the front.
    rejected: VecDeque<u64>,
    pub(super) acknowledged: Tally,
    pub(super) dropped: Tally,
    pub(super) on_the_wire: Tally,
    /// The cost of all chunks that have been settled.
    pub(super) freed: u64,
}

pub(super) struct Outgoing {
    pub(super) request: Bytes,
    pub(super) last_seq_no: u64,
}

/// The next records need a request above the agent's limit.
pub(super) struct Oversized {
    pub(super) seq_no: u64,
    pub(super) size: usize,
    pub(super) limit: usize,
    records: u64,
}

impl Outbox {
    pub(super) fn new(pool: Pool) -> Self {
        Self { pool, ..Self::default() }
    }

    pub(super) fn push(&mut self, chunk: Chunk) {
        self.end = chunk.end();
        self.chunks.push_back(chunk);
    }

    pub(super) fn settled(&self) -> u64 {
        self.front
    }

    pub(super) fn is_empty(&self) -> bool {
        self.front == self.end
    }

    pub(super) fn chunks(&self) -> usize {
        self.chunks.len()
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.sent < self.end
    }

    /// Makes the oldest record follow `last_seq_no`. Without a ticket, its number is its index + 1.
    pub(super) fn renumber_after(&mut self, last_seq_no: u64) {
        self.shift = last_seq_no.wrapping_sub(self.front);
    }

    pub(super) fn rewind(&mut self) {
        self.sent = self.front;
        self.on_the_wire = Tally::default();
    }

    /// How many unacknowledged records were ever sent, and not counted by an earlier call of this.
    pub(super) fn take_doubtful(&mut self) -> u64 {
        let doubtful = self.ever_sent.saturating_sub(self.front.max(self.doubted));
        self.doubted = self.ever_sent;
        doubtful
    }

    /// Tells the receipts of one batch where their records have gone.
    pub(super) fn place(&self, Placed { seq_no, count, end }: Placed) {
        let is_before = |row: &DraftRow| row.number.wrapping_add(self.shift) < seq_no;
        let chunk =
            self.chunks.partition_point(|chunk| chunk.batch.rows().last().is_some_and(is_before));
        let Some(chunk) = self.chunks.get(chunk) else { return };
        let through = chunk.batch.rows().partition_point(is_before) as u64 + 1;
        if chunk.batch.rows()[through as usize - 1].number.wrapping_add(self.shift) != seq_no {
            return;
        }
        if let Some((start, offset)) = through.checked_sub(count).zip(end.checked_sub(count)) {
            chunk.outcomes.place(chunk.first_index + start..chunk.first_index + through, offset);
        }
    }

    /// Settles the records numbered up to `seq_no`, and says whether there were any.
    pub(super) fn acknowledge(&mut self, seq_no: u64) -> bool {
        let before = self.front;
        while let Some(chunk) = self.chunks.front() {
            for row in &chunk.batch.rows()[(self.front - chunk.first_index) as usize..] {
                if self.rejected.front() == Some(&self.front) {
                    self.rejected.pop_front();
                    self.dropped += Tally::one(row.size);
                } else if row.number.wrapping_add(self.shift) <= seq_no {
                    self.acknowledged += Tally::one(row.size);
                    if self.front < self.sent {
                        self.on_the_wire = self.on_the_wire - Tally::one(row.size);
                    }
                } else {
                    break;
                }
                self.front += 1;
            }
            if self.front < chunk.end() {
                break;
            }
            self.freed += chunk.cost as u64;
            self.chunks.pop_front();
        }
        self.sent = self.sent.max(self.front);
        self.front > before
    }

    /// The next batch, of about `target` bytes.
    pub(super) fn next_batch(
        &mut self,
        target: usize,
        limit: usize,
    ) -> Result<Option<Outgoing>, Oversized> {
        while self.rejected.binary_search(&self.sent).is_ok() {
            self.sent += 1;
        }
        let stop = self.rejected.iter().copied().find(|&index| index > self.sent);
        let chunk = self.chunks.partition_point(|chunk| chunk.end() <= self.sent);
        let Some(chunk) = self.chunks.get_mut(chunk) else { return Ok(None) };
        let first = (self.sent - chunk.first_index) as usize;
        let end = (stop.unwrap_or(u64::MAX).min(chunk.end()) - chunk.first_index) as usize;
        let target = if chunk.is_atomic { usize::MAX } else { target.min(limit) };
        let count = chunk.batch.count_fitting(first..end, target);
        let request = chunk.batch.encode(first..first + count, self.shift, &self.pool);
        let rows = &chunk.batch.rows()[first..first + count];
        let seq_no = |row: usize| rows[row].number.wrapping_add(self.shift);
        if request.len() > limit {
            let (size, records) = (request.len(), count as u64);
            return Err(Oversized { seq_no: seq_no(0), size, limit, records });
        }
        let last_seq_no = seq_no(count - 1);
        self.on_the_wire += tally(rows);
        self.sent += count as u64;
        self.ever_sent = self.ever_sent.max(self.sent);
        Ok(Some(Outgoing { request, last_seq_no }))
    }

    /// Fails the records that `next_batch` has just refused, so that later ones can go.
    pub(super) fn reject(&mut self, Oversized { size, limit, records, .. }: Oversized) {
        let chunk = &self.chunks[self.chunks.partition_point(|chunk| chunk.end() <= self.sent)];
        for index in self.sent..self.sent + records {
            chunk.outcomes.reject(index, SendError::TooLarge { size, limit });
            self.rejected.insert(self.rejected.partition_point(|&other| other < index), index);
        }
    }
}

impl Chunk {
    fn end(&self) -> u64 {
        self.first_index + self.batch.rows().len() as u64
    }
}

pub(super) fn tally(rows: &[DraftRow]) -> Tally {
    Tally { records: rows.len() as u64, bytes: rows.iter().map(|row| u64::from(row.size)).sum() }
}
