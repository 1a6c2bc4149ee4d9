//! Records by column, which compresses well however they arrived. Numbers are varints.
//!
//! | Column | Holds |
//! |---|---|
//! | text | each payload, and a newline |
//! | newlines | for each record, how many its payload has |
//! | seq_nos, timestamps | for each record, the zigzag difference from the last of its origin |
//! | labels | for each record their count, and for each twice its key's index, plus 1 for a new value |
//! | keys | for each key its name and its values, all with their lengths, in the order of first use |
//! | groups | for records that follow each other: the offsets left out before them, their count, their origin's index, and the zigzag difference in the second of their receipt |
//! | origins | each encoded `Origin` with its length, in the order of first use |

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use memchr::{memchr, memchr_iter};

use super::batch::MAX_KEYS;
use super::compress::within_limit;
use super::fields::put_varint;
use super::page::{MAX_LABELS, MAX_ROWS, decode_origin, encode_origin};
use super::{Compressed, Malformed, v1};
use crate::model::{Origin, Page, Record, Row, Span};
use crate::runtime::Pool;

const COLUMNS: usize = 8;
const SECOND: u64 = 1_000_000;
const INCONSISTENT: Malformed = Malformed("the columns of a block do not fit together");

/// The last seq_no and timestamp of one origin.
type Last = [u64; 2];

#[derive(Default)]
struct Encoder<'a> {
    text: Vec<u8>,
    newlines: Vec<u8>,
    seq_nos: Vec<u8>,
    timestamps: Vec<u8>,
    labels: Vec<u8>,
    groups: Vec<u8>,
    origins: Vec<u8>,
    keys: Vec<KeyWriter<'a>>,
    key_indexes: HashMap<&'a [u8], usize>,
    /// The keys of the record before, which the next mostly has too.
    last_keys: Vec<usize>,
    origin_indexes: HashMap<&'a Origin, usize>,
    last: Vec<Last>,
    next_offset: u64,
    second: u64,
}

struct KeyWriter<'a> {
    name: &'a [u8],
    values: Vec<u8>,
    value: &'a [u8],
}

/// Yields the pages of one block.
pub(crate) struct BlockPages {
    text: Bytes,
    /// The other columns.
    body: Bytes,
    columns: Columns,
    keys: Vec<KeyReader>,
    origins: Vec<(Arc<Origin>, Last)>,
    /// The present group's origin, and how many of its records are left.
    group: (usize, u64),
    next_offset: u64,
    end_offset: u64,
    second: u64,
}

/// What is left of each column.
struct Columns {
    text: Span,
    newlines: Span,
    seq_nos: Span,
    timestamps: Span,
    labels: Span,
    keys: Span,
    groups: Span,
    origins: Span,
}

struct KeyReader {
    name: Span,
    values: Span,
    value: Span,
}

/// The records' offsets must rise. The time of their receipt is rounded up to a second.
pub(crate) fn encode_block(records: &[Record], compress: bool) -> v1::Block {
    let first_offset = records.first().map_or(0, Record::offset);
    let text = Vec::with_capacity(records.iter().map(|it| it.payload().len() + 1).sum());
    let mut encoder = Encoder { text, next_offset: first_offset, ..Encoder::default() };
    let is_one_group = |a: &Record, b: &Record| {
        a.offset() + 1 == b.offset()
            && second_of(a) == second_of(b)
            && a.page().origin == b.page().origin
    };
    records.chunk_by(is_one_group).for_each(|group| encoder.push_group(group));
    let timestamps = || records.iter().map(Record::timestamp);
    v1::Block {
        first_offset,
        end_offset: encoder.next_offset,
        count: records.len() as u32,
        losses: records.iter().filter(|record| record.is_loss()).count() as u32,
        earliest: timestamps().min().unwrap_or(0),
        latest: timestamps().max().unwrap_or(0),
        received_at: records.iter().map(second_of).max().unwrap_or(0).saturating_mul(SECOND),
        columns: encoder.finish(if compress { Compressed::new } else { Compressed::plain }),
        ..Default::default()
    }
}

fn second_of(record: &Record) -> u64 {
    record.page().received_at.div_ceil(SECOND)
}

impl<'a> Encoder<'a> {
    fn push_group(&mut self, group: &'a [Record]) {
        let Some(first) = group.first() else { return };
        let origin = *self.origin_indexes.entry(&first.page().origin).or_insert_with(|| {
            put_sized(&mut self.origins, &encode_origin(&first.page().origin));
            self.last.push(Last::default());
            self.last.len() - 1
        });
        for number in [first.offset() - self.next_offset, group.len() as u64, origin as u64] {
            put_varint(&mut self.groups, number);
        }
        put_difference(&mut self.groups, &mut self.second, second_of(first));
        self.next_offset = first.offset() + group.len() as u64;
        for record in group {
            self.text.extend_from_slice(record.payload());
            self.text.push(b'\n');
            put_varint(&mut self.newlines, memchr_iter(b'\n', record.payload()).count() as u64);
            let [seq_no, timestamp] = &mut self.last[origin];
            put_difference(&mut self.seq_nos, seq_no, record.seq_no());
            put_difference(&mut self.timestamps, timestamp, record.timestamp());
            put_varint(&mut self.labels, record.own_labels().len() as u64);
            for (place, (name, value)) in record.own_labels().enumerate() {
                self.push_label(place, name, value);
            }
        }
    }

    fn push_label(&mut self, place: usize, name: &'a [u8], value: &'a [u8]) {
        let guess = self.last_keys.get(place).filter(|&&index| self.keys[index].name == name);
        let index = guess.copied().unwrap_or_else(|| {
            let index = *self.key_indexes.entry(name).or_insert_with(|| {
                self.keys.push(KeyWriter { name, values: Vec::new(), value: &[] });
                self.keys.len() - 1
            });
            self.last_keys.truncate(place);
            self.last_keys.push(index);
            index
        });
        let key = &mut self.keys[index];
        let is_new = std::mem::replace(&mut key.value, value) != value;
        put_varint(&mut self.labels, (index as u64) << 1 | u64::from(is_new));
        if is_new {
            put_sized(&mut key.values, value);
        }
    }

    fn finish(self, pack: fn(Bytes) -> Compressed) -> Vec<Compressed> {
        let mut keys = Vec::new();
        for key in &self.keys {
            put_sized(&mut keys, key.name);
            put_sized(&mut keys, &key.values);
        }
        let Self { text, newlines, seq_nos, timestamps, labels, groups, origins, .. } = self;
        let columns: [_; COLUMNS] =
            [text, newlines, seq_nos, timestamps, labels, keys, groups, origins];
        columns.into_iter().map(|column| pack(column.into())).collect()
    }
}

impl BlockPages {
    /// `None` unless `wants` says yes to the text column, which is decompressed first.
    pub(crate) fn open_if(
        block: &v1::Block,
        pool: &Pool,
        wants: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Option<Self>, Malformed> {
        let columns: &[_; COLUMNS] = block.columns[..].try_into().map_err(|_| INCONSISTENT)?;
        let [text, others @ ..] = columns;
        let other_bytes = within_limit(block.unpacked_len())? - text.len as usize;
        let text = text.open(pool)?;
        if !wants(&text) {
            return Ok(None);
        }
        let mut body = pool.take(other_bytes);
        others.iter().try_for_each(|column| column.open_onto(&mut body))?;
        let mut end = 0;
        let [newlines, seq_nos, timestamps, labels, keys, groups, origins] =
            others.each_ref().map(|column| {
                end += column.len;
                Span { start: end - column.len, end }
            });
        let mut pages = Self {
            body: body.freeze(),
            columns: Columns {
                text: Span::whole(&text)?,
                newlines,
                seq_nos,
                timestamps,
                labels,
                keys,
                groups,
                origins,
            },
            text,
            keys: Vec::new(),
            origins: Vec::new(),
            group: (0, 0),
            next_offset: block.first_offset,
            end_offset: block.end_offset,
            second: 0,
        };
        let mut skip = block.skip as usize;
        while skip > 0 {
            skip -= pages.next_page(skip.min(MAX_ROWS))?.ok_or(INCONSISTENT)?.rows.len();
        }
        Ok(Some(pages))
    }

    pub(super) fn next_page(&mut self, max_rows: usize) -> Result<Option<Page>, Malformed> {
        if self.group.1 == 0 {
            if self.columns.groups.is_empty() {
                return if self.next_offset == self.end_offset {
                    Ok(None)
                } else {
                    Err(INCONSISTENT)
                };
            }
            self.begin_group()?;
        }
        let wanted = self.group.1.min(max_rows as u64) as usize;
        let (mut rows, mut labels) = (Vec::with_capacity(wanted), Vec::new());
        while rows.len() < wanted && labels.len() < MAX_LABELS {
            rows.push(self.next_row(&mut labels)?);
        }
        let first_offset = self.next_offset;
        self.next_offset += rows.len() as u64;
        self.group.1 -= rows.len() as u64;
        let (origin, body) = (self.origins[self.group.0].0.clone(), self.body.clone());
        let (received_at, text) = (self.second.saturating_mul(SECOND), self.text.clone());
        Ok(Some(Page { first_offset, received_at, origin, text, body, rows, labels }))
    }

    fn begin_group(&mut self) -> Result<(), Malformed> {
        let (Columns { groups, origins, .. }, body) = (&mut self.columns, &self.body);
        let [left_out, count, origin] =
            [groups.varint(body)?, groups.varint(body)?, groups.varint(body)?];
        take_difference(groups, body, &mut self.second)?;
        if origin == self.origins.len() as u64 {
            let encoded = body.slice(take_sized(origins, body)?.range());
            self.origins.push((decode_origin(encoded)?, Last::default()));
        }
        self.next_offset = self.next_offset.saturating_add(left_out);
        let most = self.end_offset.saturating_sub(self.next_offset);
        if !(1..=most).contains(&count) || origin >= self.origins.len() as u64 {
            return Err(INCONSISTENT);
        }
        self.group = (origin as usize, count);
        Ok(())
    }

    #[inline(always)]
    fn next_row(&mut self, labels: &mut Vec<(Span, Span)>) -> Result<Row, Malformed> {
        let (columns, body) = (&mut self.columns, &self.body[..]);
        let start = columns.text.start;
        for _ in 0..=columns.newlines.varint(body)? {
            columns.text.start +=
                1 + memchr(b'\n', &self.text[columns.text.range()]).ok_or(INCONSISTENT)? as u32;
        }
        let (first_label, count) = (labels.len() as u32, columns.labels.varint(body)?);
        if count > MAX_KEYS as u64 {
            return Err(INCONSISTENT);
        }
        for _ in 0..count {
            let tag = columns.labels.varint(body)?;
            if tag >> 1 == self.keys.len() as u64 {
                let name = take_sized(&mut columns.keys, body)?;
                let values = take_sized(&mut columns.keys, body)?;
                self.keys.push(KeyReader { name, values, value: Span::default() });
            }
            let key = self.keys.get_mut((tag >> 1) as usize).ok_or(INCONSISTENT)?;
            if tag & 1 == 1 {
                key.value = take_sized(&mut key.values, body)?;
            }
            labels.push((key.name, key.value));
        }
        let [seq_no, timestamp] = &mut self.origins[self.group.0].1;
        Ok(Row {
            seq_no: take_difference(&mut columns.seq_nos, body, seq_no)?,
            timestamp: take_difference(&mut columns.timestamps, body, timestamp)?,
            payload: Span { start, end: columns.text.start - 1 },
            labels: Span { start: first_label, end: labels.len() as u32 },
        })
    }
}

impl v1::Block {
    pub(crate) fn unpacked_len(&self) -> u64 {
        self.columns.iter().map(|column| u64::from(column.len)).sum()
    }
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline(always)]
fn take_sized(column: &mut Span, body: &[u8]) -> Result<Span, Malformed> {
    let len = column.varint(body)?;
    column.split(len)
}

#[inline(always)]
fn put_difference(out: &mut Vec<u8>, last: &mut u64, value: u64) {
    let difference = value.wrapping_sub(std::mem::replace(last, value)) as i64;
    put_varint(out, (difference << 1 ^ difference >> 63) as u64);
}

#[inline(always)]
fn take_difference(column: &mut Span, body: &[u8], last: &mut u64) -> Result<u64, Malformed> {
    let zigzag = column.varint(body)?;
    *last = last.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
    Ok(*last)
}
