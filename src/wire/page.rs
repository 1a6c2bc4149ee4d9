//! Turns a stored batch into records, a bounded page at a time.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::batch::PAYLOAD;
use super::{Batch, Compressed, Malformed, encode, v1};
use crate::model::{Origin, Page, Row, Span};
use crate::runtime::Pool;

pub(super) const MAX_ROWS: usize = 4096;
pub(super) const MAX_LABELS: usize = 32_768;

/// Yields the pages of one run.
pub(crate) struct RunPages {
    /// Its cursors stand at the record with the index `next_index`.
    batch: Batch,
    origin: Arc<Origin>,
    received_at: u64,
    next_index: u32,
    next_offset: u64,
}

impl RunPages {
    pub(super) fn new(run: &v1::Run, pool: &Pool) -> Result<Self, Malformed> {
        let batch =
            Batch::parse(Compressed::of_batch(run.batch.clone(), run.batch_len).open(pool)?)?;
        let ends = run.first_offset.checked_add(run.count.into()).is_some();
        if !ends || run.skip.checked_add(run.count) != Some(batch.count()) {
            return Err(Malformed("a run does not match its batch"));
        }
        let mut pager = Self {
            batch,
            origin: decode_origin(run.origin.clone())?,
            received_at: run.received_at,
            next_index: 0,
            next_offset: run.first_offset,
        };
        let mut labels = Vec::new();
        for _ in 0..run.skip {
            pager.next_row(&mut labels)?;
            labels.clear();
        }
        Ok(pager)
    }

    pub(super) fn next_page(&mut self) -> Result<Option<Page>, Malformed> {
        let wanted = ((self.batch.count() - self.next_index) as usize).min(MAX_ROWS);
        if wanted == 0 {
            return Ok(None);
        }
        let (mut rows, mut labels) = (Vec::with_capacity(wanted), Vec::new());
        while rows.len() < wanted && labels.len() < MAX_LABELS {
            rows.push(self.next_row(&mut labels)?);
        }
        let first_offset = self.next_offset;
        self.next_offset += rows.len() as u64;
        let (origin, body) = (self.origin.clone(), self.batch.body.clone());
        let (received_at, text) = (self.received_at, body.clone());
        Ok(Some(Page { first_offset, received_at, origin, text, body, rows, labels }))
    }

    #[inline(always)]
    fn next_row(&mut self, labels: &mut Vec<(Span, Span)>) -> Result<Row, Malformed> {
        const SHORT: Malformed = Malformed("a column of the batch is too short");
        let Batch { body, seq_nos, timestamps, payloads, columns, .. } = &mut self.batch;
        let start = labels.len() as u32;
        for column in columns {
            if let Some(value) = column.next(self.next_index.into(), body)? {
                labels.push((column.key, value));
            }
        }
        self.next_index += 1;
        Ok(Row {
            seq_no: seq_nos.next(body)?.ok_or(SHORT)?,
            timestamp: timestamps.next(body)?.unwrap_or(self.received_at),
            payload: payloads.next_bytes(PAYLOAD, body)?.ok_or(SHORT)?,
            labels: Span { start, end: labels.len() as u32 },
        })
    }
}

pub(super) fn decode_origin(encoded: Bytes) -> Result<Arc<Origin>, Malformed> {
    let v1::Origin { session_id, meta } =
        v1::Origin::decode(encoded).map_err(|_| Malformed("bad origin"))?;
    let meta = meta.into_iter().map(|label| (label.key, label.value)).collect();
    Ok(Arc::new(Origin { session_id, meta }))
}

pub(super) fn encode_origin(origin: &Origin) -> Bytes {
    let meta = origin.meta.iter().cloned().map(|(key, value)| v1::Label { key, value }).collect();
    encode(&v1::Origin { session_id: origin.session_id.clone(), meta })
}
