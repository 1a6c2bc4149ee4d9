//! Collects records, and encodes any range of them as a `DataBatch`.

use std::ops::Range;

use bytes::Bytes;

use super::batch::{DATA_BATCH, MAX_KEYS, META, PAYLOAD, SEQ_NO, TIMESTAMP};
use super::columns::ColumnWriter;
use super::fields::{put_bytes, put_prefix, put_varint};
use crate::NewRecord;
use crate::buffers::{Buffer, POOLED_BYTES, Pool};

/// Upper bounds of what the encoding adds to a request, a record, a key and a value.
const REQUEST_FRAMING: usize = 18;
const RECORD_FRAMING: usize = 27;
const KEY_FRAMING: usize = 25;
const VALUE_FRAMING: usize = 16;
/// Keys are found by a linear search, so a batch with this many takes no further record.
const CROWDED_KEYS: usize = 256;
const _: () = assert!(CROWDED_KEYS + NewRecord::MAX_KEYS <= MAX_KEYS);

/// Payloads are kept in their wire form, so that encoding copies them in one piece. Numbers are
/// not, since a record may be sent again under another.
#[derive(Default)]
pub(crate) struct BatchBuilder {
    payloads: Buffer,
    rows: Vec<DraftRow>,
    labels: Vec<DraftLabel>,
    keys: Vec<Key>,
    values: Vec<u8>,
    size_bound: usize,
}

pub(crate) struct DraftRow {
    pub(crate) number: u64,
    timestamp: u64,
    /// What [`NewRecord::size`] was.
    pub(crate) size: u32,
    payloads_end: u32,
    labels_end: u32,
}

struct DraftLabel {
    key: usize,
    value: Range<usize>,
}

struct Key {
    text: Box<str>,
    last_row: Option<usize>,
}

impl BatchBuilder {
    pub(crate) fn rows(&self) -> &[DraftRow] {
        &self.rows
    }

    /// Whether the request stays within `limit` bytes. An empty batch takes any record.
    #[inline]
    pub(crate) fn has_room(&self, record: &NewRecord<'_>, limit: usize) -> bool {
        let framing = RECORD_FRAMING + record.meta.len() * (KEY_FRAMING + VALUE_FRAMING);
        let fits = REQUEST_FRAMING + self.size_bound + record.size() + framing <= limit;
        self.rows.is_empty() || fits && self.keys.len() < CROWDED_KEYS
    }

    /// `full_size` is what the batch will grow to, so that it moves to a large buffer only once.
    #[inline]
    pub(crate) fn push(
        &mut self,
        number: u64,
        timestamp: u64,
        record: &NewRecord<'_>,
        (pool, full_size): (&Pool, usize),
    ) {
        let needed = self.payloads.len() + record.payload.len() + RECORD_FRAMING;
        if needed > self.payloads.capacity() && needed > POOLED_BYTES {
            let mut large = pool.take(needed.max(full_size));
            large.extend_from_slice(&self.payloads);
            self.payloads = large;
        }
        put_bytes(&mut self.payloads, PAYLOAD, &record.payload);
        self.size_bound += record.payload.len() + RECORD_FRAMING;
        for (key, value) in record.meta.iter().rev() {
            self.push_label(key, value);
        }
        self.rows.push(DraftRow {
            number,
            timestamp,
            size: record.size() as u32,
            payloads_end: self.payloads.len() as u32,
            labels_end: self.labels.len() as u32,
        });
    }

    fn push_label(&mut self, key: &str, value: &str) {
        let index = self.keys.iter().position(|known| *known.text == *key).unwrap_or_else(|| {
            self.size_bound += key.len() + KEY_FRAMING;
            self.keys.push(Key { text: key.into(), last_row: None });
            self.keys.len() - 1
        });
        let row = Some(self.rows.len());
        if std::mem::replace(&mut self.keys[index].last_row, row) != row {
            let start = self.values.len();
            self.values.extend_from_slice(value.as_bytes());
            self.labels.push(DraftLabel { key: index, value: start..self.values.len() });
            self.size_bound += value.len() + VALUE_FRAMING;
        }
    }

    /// How many of `rows`, and at least one, surely fit a request of `limit` bytes.
    pub(crate) fn count_fitting(&self, rows: Range<usize>, limit: usize) -> usize {
        if REQUEST_FRAMING + self.size_bound <= limit {
            return rows.len();
        }
        let mut size = REQUEST_FRAMING;
        let fitting = rows.take_while(|&index| {
            let labels = self.labels_of(index).len();
            size += self.rows[index].size as usize + RECORD_FRAMING;
            size += labels * (KEY_FRAMING + VALUE_FRAMING);
            size <= limit
        });
        fitting.count().max(1)
    }

    /// A `Request` with these rows, of which there is at least one, numbered `number + shift`.
    pub(crate) fn encode(&self, rows: Range<usize>, shift: u64, pool: &Pool) -> Bytes {
        let chosen = &self.rows[rows.clone()];
        let payloads_before = |index: usize| match index {
            0 => 0,
            _ => self.rows[index - 1].payloads_end as usize,
        };
        let payloads = &self.payloads[payloads_before(rows.start)..payloads_before(rows.end)];

        let mut columns = Vec::with_capacity(chosen.len() * 16);
        let mut packed = Vec::with_capacity(chosen.len() * 10);
        chosen.iter().for_each(|row| put_varint(&mut packed, row.number.wrapping_add(shift)));
        put_bytes(&mut columns, SEQ_NO, &packed);
        packed.clear();
        chosen.iter().for_each(|row| put_varint(&mut packed, row.timestamp));
        put_bytes(&mut columns, TIMESTAMP, &packed);
        for item in self.encode_meta(rows) {
            put_bytes(&mut columns, META, &item);
        }

        let len = columns.len() + payloads.len();
        let mut request = pool.take(len + REQUEST_FRAMING);
        put_prefix(&mut request, DATA_BATCH, len);
        request.extend_from_slice(&columns);
        request.extend_from_slice(payloads);
        request.freeze()
    }

    fn encode_meta(&self, rows: Range<usize>) -> impl Iterator<Item = Vec<u8>> {
        let mut columns: Vec<_> = self.keys.iter().map(|_| ColumnWriter::default()).collect();
        if !columns.is_empty() {
            for (index, row) in rows.enumerate() {
                for label in self.labels_of(row) {
                    let value = &self.values[label.value.clone()];
                    columns[label.key].push(index, &self.keys[label.key].text, value);
                }
            }
        }
        // Keys were collected from the last one back, and readers expect the record's order.
        columns.into_iter().rev().filter_map(ColumnWriter::finish)
    }

    fn labels_of(&self, row: usize) -> &[DraftLabel] {
        let start = row.checked_sub(1).map_or(0, |before| self.rows[before].labels_end);
        &self.labels[start as usize..self.rows[row].labels_end as usize]
    }
}
