//! Collects records, and encodes any range of them as a `DataBatch`.

use std::ops::Range;

use bytes::Bytes;
use prost::encoding::encoded_len_varint;

use super::batch::{DATA_BATCH, MAX_KEYS, META, PAYLOAD, SEQ_NO, TIMESTAMP};
use super::columns::ColumnWriter;
use super::fields::{put_bytes, put_long_varint, put_prefix};
use super::{CheckedBatch, Malformed, Request};
use crate::model::NewRecord;
use crate::runtime::{Buffer, POOLED_BYTES, Pool};

/// Upper bounds of what the encoding adds to a request, a record, a key and a value.
const REQUEST_FRAMING: usize = 18;
const RECORD_FRAMING: usize = 27;
const KEY_FRAMING: usize = 25;
const VALUE_FRAMING: usize = 16;
const PREFIX_ROOM: usize = 6;
/// Keys are found by a linear search, so a batch with this many takes no further record.
const CROWDED_KEYS: usize = 256;
const _: () = assert!(CROWDED_KEYS + NewRecord::MAX_KEYS <= MAX_KEYS);

/// Payloads are kept in their wire form, after room for the request's prefix, so that the first
/// request is made around them. Numbers are not, since a record may be sent again under another.
#[derive(Default)]
pub(crate) struct BatchBuilder {
    payloads: Buffer,
    /// Takes the place of `payloads` once a request shares them. No record is pushed after that.
    shared: Bytes,
    rows: Vec<DraftRow>,
    labels: Vec<DraftLabel>,
    keys: Vec<Key>,
    values: Vec<u8>,
    size_bound: usize,
    /// No record has a timestamp of its own, so all get the time of their write.
    is_untimed: bool,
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
    /// For records whose timestamps are to be ignored.
    pub(crate) fn untimed() -> Self {
        Self { is_untimed: true, ..Self::default() }
    }

    /// What a record adds to an untimed request. It is exact if `keys_repeat`, which is to say
    /// that the record before it had the same keys, and an upper bound otherwise.
    #[inline]
    pub(crate) fn untimed_size(number: u64, record: &NewRecord<'_>, keys_repeat: bool) -> usize {
        let field = |len: usize| 1 + encoded_len_varint(len as u64) + len;
        let label = |(key, value): &(&str, &str)| match keys_repeat {
            true => field(value.len()),
            false => key.len() + KEY_FRAMING + value.len() + VALUE_FRAMING,
        };
        let labels: usize = record.meta.iter().map(label).sum();
        encoded_len_varint(number) + field(record.payload.len()) + labels
    }

    pub(crate) fn rows(&self) -> &[DraftRow] {
        &self.rows
    }

    /// Whether the request stays within `limit` bytes. An empty batch takes any record.
    #[inline]
    pub(crate) fn has_room(&self, record: &NewRecord<'_>, limit: usize) -> bool {
        let fits = self.request_bound() + Self::size_bound(record) <= limit;
        let is_crowded = self.keys.len() >= CROWDED_KEYS || record.meta.len() > NewRecord::MAX_KEYS;
        self.rows.is_empty() || fits && !is_crowded
    }

    /// The most that a request of all its rows takes.
    pub(crate) fn request_bound(&self) -> usize {
        REQUEST_FRAMING + self.size_bound
    }

    /// About what it takes in memory.
    #[cfg(any(feature = "otlp", feature = "syslog"))]
    pub(crate) fn memory(&self) -> usize {
        let rows = size_of_val(&self.rows[..]) + size_of_val(&self.labels[..]);
        self.payloads.len() + self.values.len() + rows
    }

    /// The most that a record adds to a request.
    #[inline]
    pub(crate) fn size_bound(record: &NewRecord<'_>) -> usize {
        record.size() + RECORD_FRAMING + record.meta.len() * (KEY_FRAMING + VALUE_FRAMING)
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
        if self.rows.is_empty() {
            self.payloads.resize(PREFIX_ROOM, 0);
        }
        let needed = self.payloads.len() + record.payload.len() + RECORD_FRAMING;
        if needed > self.payloads.capacity() && needed > POOLED_BYTES {
            let mut large = pool.take(needed.max(full_size));
            large.extend_from_slice(&self.payloads);
            self.payloads = large;
            self.rows.reserve(self.rows.len() * (full_size / needed));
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
        if self.request_bound() <= limit {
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
    pub(crate) fn encode(&mut self, rows: Range<usize>, shift: u64, pool: &Pool) -> Bytes {
        let columns = self.encode_columns(rows.clone(), shift);
        let start_of = |row: usize| {
            row.checked_sub(1).map_or(PREFIX_ROOM, |before| self.rows[before].payloads_end as usize)
        };
        let payloads = start_of(rows.start)..start_of(rows.end);
        let mut prefix = Vec::with_capacity(PREFIX_ROOM);
        put_prefix(&mut prefix, DATA_BATCH, payloads.len() + columns.len());

        let has_room = self.payloads.capacity() >= payloads.end + columns.len();
        if rows.len() == self.rows.len() && has_room {
            let start = PREFIX_ROOM - prefix.len();
            self.payloads[start..PREFIX_ROOM].copy_from_slice(&prefix);
            self.payloads.extend_from_slice(&columns);
            self.shared = std::mem::take(&mut self.payloads).freeze();
            return self.shared.slice(start..);
        }
        let kept = if self.shared.is_empty() { &self.payloads[..] } else { &self.shared[..] };
        let parts = [&prefix, &kept[payloads], &columns];
        let mut request = pool.take(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| request.extend_from_slice(part));
        request.freeze()
    }

    /// All its rows, of which there is at least one, as a queue stores them.
    pub(crate) fn into_batch(mut self, pool: &Pool) -> Result<CheckedBatch, Malformed> {
        match Request::parse(&self.encode(0..self.rows.len(), 0, pool))? {
            Request::Data(body) => CheckedBatch::new(body, pool),
            Request::Initialize(_) => Err(Malformed("a batch was encoded as Initialize")),
        }
    }

    fn encode_columns(&self, rows: Range<usize>, shift: u64) -> Vec<u8> {
        let chosen = &self.rows[rows.clone()];
        let mut columns = Vec::with_capacity(chosen.len() * 16);
        let mut packed = Vec::with_capacity(chosen.len() * 10);
        chosen.iter().for_each(|row| put_long_varint(&mut packed, row.number.wrapping_add(shift)));
        put_bytes(&mut columns, SEQ_NO, &packed);
        if !self.is_untimed {
            packed.clear();
            chosen.iter().for_each(|row| put_long_varint(&mut packed, row.timestamp));
            put_bytes(&mut columns, TIMESTAMP, &packed);
        }
        for item in self.encode_meta(rows) {
            put_bytes(&mut columns, META, &item);
        }
        columns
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
