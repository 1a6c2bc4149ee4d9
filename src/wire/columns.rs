//! Record metadata by column: for each key its values, and the runs of records without it.

use std::ops::Range;

use super::Malformed;
use super::fields::{Numbers, Value, WRONG_TYPE, put_bytes, put_varint};
use crate::model::Span;

const KEY: u64 = 1;
const VALUE: u64 = 2;
const SKIP_START: u64 = 3;
const SKIP_LENGTH: u64 = 4;

/// Reads one `MessageMetaItem`, a record at a time.
#[derive(Clone)]
pub(super) struct ColumnReader {
    pub(super) key: Span,
    values: Span,
    starts: Numbers,
    lengths: Numbers,
    /// The run that the next record is in or before.
    run: Option<(u64, u64)>,
}

impl ColumnReader {
    /// Checks the item against a batch of `records`.
    pub(super) fn parse(item: Span, records: u64, data: &[u8]) -> Result<Self, Malformed> {
        let (mut key, mut runs, mut values_left) = (Span::default(), Span::default(), 0);
        let (mut rest, mut start) = (item, item.start);
        while let Some(field) = rest.next_field(data)? {
            match field {
                (KEY, Value::Bytes(last)) => key = last,
                (VALUE, Value::Bytes(value)) => {
                    // ASCII is the quicker test, and most values pass it.
                    if !data[value.range()].is_ascii() {
                        value.text(data)?;
                    }
                    values_left += 1;
                }
                (KEY | VALUE, _) => return Err(WRONG_TYPE),
                (SKIP_START | SKIP_LENGTH, _) => runs.cover(start, rest.start),
                _ => {}
            }
            start = rest.start;
        }
        key.text(data)?;
        let (starts, lengths) = (Numbers::new(SKIP_START, runs), Numbers::new(SKIP_LENGTH, runs));
        let mut column = Self { key, values: item, starts, lengths, run: None };
        column.run = column.next_run(data)?;

        let (mut walker, mut covered) = (column.clone(), 0);
        while let Some((start, end)) = walker.run {
            let filled = start.checked_sub(covered).ok_or(Malformed("metadata runs overlap"))?;
            values_left = u64::checked_sub(values_left, filled)
                .ok_or(Malformed("a metadata key has too few values for its runs"))?;
            covered = end;
            walker.run = walker.next_run(data)?;
        }
        if covered.saturating_add(values_left) > records {
            return Err(Malformed("the values and runs of a metadata key overrun the batch"));
        }
        Ok(column)
    }

    /// The value of the record at `index`, which is one more than in the call before.
    pub(super) fn next(&mut self, index: u64, data: &[u8]) -> Result<Option<Span>, Malformed> {
        while self.run.is_some_and(|(_, end)| end <= index) {
            self.run = self.next_run(data)?;
        }
        match self.run {
            Some((start, _)) if start <= index => Ok(None),
            _ => self.values.next_bytes(VALUE, data),
        }
    }

    fn next_run(&mut self, data: &[u8]) -> Result<Option<(u64, u64)>, Malformed> {
        match (self.starts.next(data)?, self.lengths.next(data)?) {
            (Some(start), Some(length)) => Ok(Some((start, start.saturating_add(length)))),
            (None, None) => Ok(None),
            _ => Err(Malformed("skip_start and skip_length differ in length")),
        }
    }
}

/// Writes one `MessageMetaItem` after another.
#[derive(Default)]
pub(super) struct ColumnWriter {
    item: Vec<u8>,
    starts: Vec<u8>,
    lengths: Vec<u8>,
    next_index: u32,
}

impl ColumnWriter {
    /// Gives the records at `indexes` a value. Indexes must rise.
    #[inline]
    pub(super) fn push(&mut self, indexes: Range<u32>, key: &str, value: &[u8]) {
        if self.item.is_empty() {
            put_bytes(&mut self.item, KEY, key.as_bytes());
        }
        if indexes.start > self.next_index {
            put_varint(&mut self.starts, self.next_index.into());
            put_varint(&mut self.lengths, (indexes.start - self.next_index).into());
        }
        let start = self.item.len();
        put_bytes(&mut self.item, VALUE, value);
        // Each copy doubles what there is.
        let end = start + (self.item.len() - start) * indexes.len();
        while self.item.len() < end {
            let count = (self.item.len() - start).min(end - self.item.len());
            self.item.extend_from_within(start..start + count);
        }
        self.next_index = indexes.end;
    }

    /// Hands over the encoded item, unless no record has the key, and starts the next.
    pub(super) fn finish(&mut self, take: impl FnOnce(&[u8])) {
        if !self.starts.is_empty() {
            put_bytes(&mut self.item, SKIP_START, &self.starts);
            put_bytes(&mut self.item, SKIP_LENGTH, &self.lengths);
        }
        if !self.item.is_empty() {
            take(&self.item);
        }
        [&mut self.item, &mut self.starts, &mut self.lengths].into_iter().for_each(Vec::clear);
        self.next_index = 0;
    }
}
