//! Encodes the records of one append as batches.

use std::sync::Arc;

use bytes::Bytes;

use super::QueueError;
use super::producers::request::{BATCH_OVERHEAD, Part};
use super::shared::Shared;
use crate::model::MAX_SESSION_META_BYTES;
use crate::model::NewRecord;
use crate::wire::{self, BatchBuilder, v1};

pub(crate) struct Bundle {
    shared: Arc<Shared>,
    /// An encoded `Origin`, for the records that are pushed next.
    origin: Bytes,
    builder: BatchBuilder,
    is_timed: bool,
    batch_bytes: usize,
    parts: Vec<Part>,
    bytes: usize,
    next_seq_no: u64,
}

/// Batches that are ready to be stored. Clones share their bytes.
#[derive(Clone, Default)]
pub(crate) struct Encoded {
    pub(super) parts: Vec<Part>,
    /// What is to be reserved for them.
    #[cfg_attr(not(any(feature = "otlp", feature = "syslog")), expect(dead_code))]
    pub(crate) bytes: usize,
}

/// The metadata that a batch's records share, encoded. Of equal keys the last one counts.
pub(crate) fn encode_origin(id: &str, meta: &[(&str, &str)]) -> Result<Bytes, QueueError> {
    let bytes: usize = meta.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_SESSION_META_BYTES {
        let cause = format!(
            "the metadata that it shares with others has {bytes} bytes, and the limit is 64 KiB"
        );
        return Err(QueueError::InvalidRecord(cause));
    }
    let mut seen = std::collections::BTreeSet::new();
    let unique = meta.iter().rev().filter(|(key, _)| seen.insert(key));
    let mut meta = Vec::from_iter(
        unique.map(|&(key, value)| v1::Label { key: key.into(), value: value.into() }),
    );
    meta.reverse();
    Ok(wire::encode(&v1::Origin { session_id: id.into(), meta }))
}

impl Bundle {
    /// Unless it `is_timed`, all its records get the time of their write.
    pub(super) fn new(
        shared: Arc<Shared>,
        origin: Bytes,
        first_seq_no: u64,
        is_timed: bool,
    ) -> Self {
        let (builder, parts) = (builder(is_timed), Vec::new());
        let batch_bytes = shared.config().batch_bytes();
        Self {
            shared,
            origin,
            builder,
            is_timed,
            batch_bytes,
            parts,
            bytes: 0,
            next_seq_no: first_seq_no,
        }
    }

    #[cfg(feature = "otlp")]
    pub(crate) fn set_origin(&mut self, origin: Bytes) -> Result<(), QueueError> {
        if origin != self.origin {
            self.end_batch()?;
            self.origin = origin;
        }
        Ok(())
    }

    /// The record must be within the queue's limits.
    #[inline]
    pub(crate) fn push(&mut self, record: &NewRecord<'_>, now: u64) -> Result<(), QueueError> {
        self.push_numbered(self.next_seq_no, record, now)
    }

    #[inline]
    pub(super) fn push_numbered(
        &mut self,
        seq_no: u64,
        record: &NewRecord<'_>,
        now: u64,
    ) -> Result<(), QueueError> {
        if !self.builder.has_room(record, self.batch_bytes) {
            self.end_batch()?;
        }
        let growth = (&self.shared.storage.pool, self.batch_bytes);
        self.builder.push(seq_no, record.timestamp.unwrap_or(now), record, growth);
        self.next_seq_no = seq_no.saturating_add(1);
        Ok(())
    }

    /// About what its records take once they are encoded, and 0 if it has none.
    #[cfg(any(feature = "otlp", feature = "syslog"))]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes + if self.builder.rows().is_empty() { 0 } else { self.builder.request_bound() }
    }

    pub(crate) fn finish(mut self) -> Result<Encoded, QueueError> {
        self.end_batch()?;
        Ok(Encoded { parts: self.parts, bytes: self.bytes })
    }

    fn end_batch(&mut self) -> Result<(), QueueError> {
        if self.builder.rows().is_empty() {
            return Ok(());
        }
        let builder = std::mem::replace(&mut self.builder, builder(self.is_timed));
        let batch = builder.into_batch(&self.shared.storage.pool);
        let batch =
            batch.map_err(|_| QueueError::InvalidRecord("numbers go from 1 to 2^64-2".into()))?;
        self.bytes += batch.body.data.len() + self.origin.len() + BATCH_OVERHEAD as usize;
        self.parts.push(Part { origin: self.origin.clone(), batch });
        Ok(())
    }
}

fn builder(is_timed: bool) -> BatchBuilder {
    if is_timed { BatchBuilder::default() } else { BatchBuilder::untimed() }
}
