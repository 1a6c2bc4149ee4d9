//! Checks a `DataBatch` where it lies, with no memory spent for each record.

use std::ops::RangeInclusive;

use bytes::Bytes;
use prost::Message;

use super::columns::ColumnReader;
use super::fields::{Numbers, Value, WRONG_TYPE};
use super::{Compressed, Malformed, ua};
use crate::model::{GAP_KEY, Span};

pub(super) const INITIALIZE: u64 = 1;
pub(super) const DATA_BATCH: u64 = 2;
const COMPRESSED_BATCH: u64 = 1000;
pub(super) const SEQ_NO: u64 = 1;
pub(super) const TIMESTAMP: u64 = 2;
pub(super) const PAYLOAD: u64 = 100;
pub(super) const META: u64 = 101;

pub(super) const MAX_KEYS: usize = 4096;

/// A message from a producer.
pub(crate) enum Request {
    /// Still encoded, since decoding one can take far more memory than its size.
    Initialize(Bytes),
    /// A batch that has not been checked.
    Data(Compressed),
}

/// A valid `DataBatch`.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(super) body: Bytes,
    pub(super) seq_nos: Numbers,
    pub(super) timestamps: Numbers,
    pub(super) payloads: Span,
    pub(super) columns: Vec<ColumnReader>,
    count: u32,
    last_seq_no: u64,
    times: Option<RangeInclusive<u64>>,
}

impl Request {
    pub(crate) fn parse(message: &Bytes) -> Result<Self, Malformed> {
        let (mut fields, mut found) = (Span::whole(message)?, None);
        while let Some((number, value)) = fields.next_field(message)? {
            match (number, value) {
                (INITIALIZE | DATA_BATCH | COMPRESSED_BATCH, _) if found.is_some() => {
                    return Err(Malformed("a request holds more than one message"));
                }
                (INITIALIZE | DATA_BATCH | COMPRESSED_BATCH, Value::Bytes(span)) => {
                    found = Some((number, span))
                }
                (INITIALIZE | DATA_BATCH | COMPRESSED_BATCH, _) => return Err(WRONG_TYPE),
                _ => {}
            }
        }
        let (number, span) =
            found.ok_or(Malformed("the request is neither Initialize nor a batch"))?;
        let body = message.slice(span.range());
        match number {
            INITIALIZE => Ok(Self::Initialize(body)),
            DATA_BATCH => Ok(Self::Data(Compressed::plain(body))),
            _ => Compressed::decode(body)
                .map(Self::Data)
                .map_err(|_| Malformed("a compressed batch cannot be decoded")),
        }
    }

    pub(crate) fn into_initialize(self) -> Result<ua::Initialize, Malformed> {
        match self {
            Self::Initialize(body) => {
                ua::Initialize::decode(body).map_err(|_| Malformed("Initialize cannot be decoded"))
            }
            Self::Data(_) => Err(Malformed("data came before Initialize")),
        }
    }
}

/// The `DataBatch` in a request that a `BatchBuilder` has encoded.
pub(super) fn body_of(request: &Bytes) -> Option<Bytes> {
    let span = Span::whole(request).ok()?.next_bytes(DATA_BATCH, request).ok()??;
    Some(request.slice(span.range()))
}

impl Batch {
    pub(crate) fn parse(body: Bytes) -> Result<Self, Malformed> {
        let data = &body[..];
        let [mut seq_nos, mut timestamps, mut payloads] = [Span::default(); 3];
        let (mut fields, mut items, mut count) = (Span::whole(data)?, Vec::new(), 0u32);
        let mut start = 0;
        while let Some(field) = fields.next_field(data)? {
            match field {
                (PAYLOAD, Value::Bytes(_)) => {
                    payloads.cover(start, fields.start);
                    count += 1;
                }
                (SEQ_NO, _) => seq_nos.cover(start, fields.start),
                (TIMESTAMP, _) => timestamps.cover(start, fields.start),
                (META, _) if items.len() == MAX_KEYS => {
                    return Err(Malformed("a batch has more than 4096 metadata keys"));
                }
                (META, Value::Bytes(item)) => items.push(item),
                (PAYLOAD | META, _) => return Err(WRONG_TYPE),
                _ => {}
            }
            start = fields.start;
        }
        let (seq_nos, timestamps) =
            (Numbers::new(SEQ_NO, seq_nos), Numbers::new(TIMESTAMP, timestamps));
        let last_seq_no = check_seq_nos(seq_nos, count, data)?;
        let times = check_timestamps(timestamps, count, data)?;
        let columns = parse_columns(items, count, data)?;
        Ok(Self { body, seq_nos, timestamps, payloads, columns, count, last_seq_no, times })
    }

    /// The bounds of its timestamps, if it has any.
    pub(crate) fn times(&self) -> Option<RangeInclusive<u64>> {
        self.times.clone()
    }

    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    /// 0 for an empty batch.
    pub(crate) fn first_seq_no(&self) -> u64 {
        self.seq_nos().next().unwrap_or(0)
    }

    /// 0 for an empty batch.
    pub(crate) fn last_seq_no(&self) -> u64 {
        self.last_seq_no
    }

    /// How many records are numbered `seq_no` or lower.
    pub(crate) fn count_through(&self, seq_no: u64) -> u32 {
        self.seq_nos().take_while(|&own| own <= seq_no).count() as u32
    }

    fn payload_sizes(&self) -> impl Iterator<Item = usize> {
        let mut payloads = self.payloads;
        std::iter::from_fn(move || payloads.next_bytes(PAYLOAD, &self.body).ok()?)
            .map(|payload| payload.range().len())
    }

    /// How many records after the first `skip` are loss reports.
    pub(crate) fn count_losses(&self, skip: u32) -> u32 {
        let is_gap = |column: &&ColumnReader| self.body[column.key.range()] == *GAP_KEY.as_bytes();
        let Some(mut column) = self.columns.iter().find(is_gap).cloned() else { return 0 };
        let is_loss = |&(index, size): &(u64, usize)| {
            matches!(column.next(index, &self.body), Ok(Some(_)))
                && size == 0
                && index >= skip.into()
        };
        (0..).zip(self.payload_sizes()).filter(is_loss).count() as u32
    }

    fn seq_nos(&self) -> impl Iterator<Item = u64> {
        let mut seq_nos = self.seq_nos;
        std::iter::from_fn(move || seq_nos.next(&self.body).ok()?)
    }
}

/// Returns the last one.
fn check_seq_nos(mut seq_nos: Numbers, records: u32, data: &[u8]) -> Result<u64, Malformed> {
    let (mut last, mut count) = (0, 0);
    while let Some(seq_no) = seq_nos.next(data)? {
        (last, count) = (check_seq_no(seq_no, last)?, count + 1);
    }
    if count == records { Ok(last) } else { Err(Malformed("seq_no and payload differ in length")) }
}

/// Returns `seq_no`, if it may follow `last`.
#[inline]
pub(super) fn check_seq_no(seq_no: u64, last: u64) -> Result<u64, Malformed> {
    match seq_no > last && seq_no < u64::MAX {
        true => Ok(seq_no),
        false => Err(Malformed("seq_no must rise within a batch, from 1 to 2^64-2")),
    }
}

/// Returns their bounds.
fn check_timestamps(
    mut timestamps: Numbers,
    records: u32,
    data: &[u8],
) -> Result<Option<RangeInclusive<u64>>, Malformed> {
    let (mut count, mut earliest, mut latest) = (0, u64::MAX, 0);
    while let Some(time) = timestamps.next(data)? {
        (count, earliest, latest) = (count + 1, earliest.min(time), latest.max(time));
    }
    match count {
        0 => Ok(None),
        _ if count == records => Ok(Some(earliest..=latest)),
        _ => Err(Malformed("timestamp and payload differ in length")),
    }
}

fn parse_columns(
    items: Vec<Span>,
    records: u32,
    data: &[u8],
) -> Result<Vec<ColumnReader>, Malformed> {
    let columns = items.into_iter().map(|item| ColumnReader::parse(item, records.into(), data));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut keys: Vec<_> = columns.iter().map(|column| &data[column.key.range()]).collect();
    keys.sort_unstable();
    match keys.windows(2).any(|pair| pair[0] == pair[1]) {
        true => Err(Malformed("a metadata key has two items in one batch")),
        false => Ok(columns),
    }
}
