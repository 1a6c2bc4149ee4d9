//! Collects records, and encodes any range of them as a `DataBatch`.

use std::ops::Range;

use bytes::Bytes;
use prost::encoding::encoded_len_varint;

use super::batch::{DATA_BATCH, MAX_KEYS, PAYLOAD, SEQ_NO, TIMESTAMP, body_of, check_seq_no};
use super::fields::{put_bytes, put_long_varint, put_prefix};
use super::labels::{KEY_FRAMING, LabelColumns, VALUE_FRAMING};
use super::{CheckedBatch, Compressed, Malformed};
use crate::model::NewRecord;
use crate::runtime::{Buffer, POOLED_BYTES, Pool};

/// Upper bounds of what the encoding adds to a request and to a record.
const REQUEST_FRAMING: usize = 18;
const RECORD_FRAMING: usize = 27;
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
    labels: LabelColumns,
    /// The size of the metadata that each record inherits.
    inherited_bytes: usize,
    inherited_keys: usize,
    size_bound: usize,
    /// How many records are loss reports by their own metadata.
    losses: u32,
    /// No record has a timestamp of its own, so all get the time of their write.
    is_untimed: bool,
}

pub(crate) struct DraftRow {
    pub(crate) number: u64,
    timestamp: u64,
    /// What [`NewRecord::size`] was, with what the record has inherited.
    pub(crate) size: u32,
    payloads_end: u32,
    /// How many keys it has, with the inherited ones.
    pub(crate) keys: u32,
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
        let inherited = Self::with_key_framing(self.inherited_bytes, self.inherited_keys);
        let fits = self.request_bound() + Self::size_bound(record) + inherited <= limit;
        let is_crowded =
            self.labels.keys() >= CROWDED_KEYS || record.meta.len() > NewRecord::MAX_KEYS;
        self.rows.is_empty() || fits && !is_crowded
    }

    /// The most that a request of all its rows takes.
    pub(crate) fn request_bound(&self) -> usize {
        REQUEST_FRAMING + self.size_bound
    }

    /// The most that a record adds to a request.
    #[inline]
    pub(crate) fn size_bound(record: &NewRecord<'_>) -> usize {
        RECORD_FRAMING + Self::with_key_framing(record.size(), record.meta.len())
    }

    #[inline]
    fn with_key_framing(bytes: usize, keys: usize) -> usize {
        bytes + keys * (KEY_FRAMING + VALUE_FRAMING)
    }

    /// The records that are pushed next have this metadata after their own, at next to no cost for
    /// each. A record's keys and these must differ, and be [`NewRecord::MAX_KEYS`] at most.
    pub(crate) fn inherit(&mut self, meta: &[(&str, &str)]) {
        self.inherited_bytes = NewRecord::new("").with_meta(meta).size();
        self.inherited_keys = meta.len();
        self.size_bound += self.labels.inherit(meta);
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
        self.losses += u32::from(record.is_loss());
        let keys = record.meta.len() + self.inherited_keys;
        if keys > 0 {
            self.size_bound += self.labels.push(self.rows.len() as u32, record.meta);
        }
        self.rows.push(DraftRow {
            number,
            timestamp,
            size: (record.size() + self.inherited_bytes) as u32,
            payloads_end: self.payloads.len() as u32,
            keys: keys as u32,
        });
    }

    /// How many of `rows`, and at least one, surely fit a request of `limit` bytes.
    pub(crate) fn count_fitting(&self, rows: Range<usize>, limit: usize) -> usize {
        if self.request_bound() <= limit {
            return rows.len();
        }
        let mut size = REQUEST_FRAMING;
        let fitting = self.rows[rows].iter().take_while(|row| {
            size += RECORD_FRAMING + Self::with_key_framing(row.size as usize, row.keys as usize);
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
        let request = self.encode(0..self.rows.len(), 0, pool);
        let body = body_of(&request).ok_or(Malformed("a batch is above 4 GiB"))?;
        let mut rows = self.rows.iter();
        let last_seq_no = rows.try_fold(0, |last, row| check_seq_no(row.number, last))?;
        let times = self.rows.iter().map(|row| row.timestamp);
        let times = times.clone().min().zip(times.max()).filter(|_| !self.is_untimed);
        Ok(CheckedBatch {
            body: Compressed::plain(body),
            count: self.rows.len() as u32,
            first_seq_no: self.rows.first().map_or(0, |row| row.number),
            last_seq_no,
            times: times.map(|(earliest, latest)| earliest..=latest),
            losses: self.losses,
        })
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
        self.labels.encode(rows.start as u32..rows.end as u32, &mut columns);
        columns
    }
}
