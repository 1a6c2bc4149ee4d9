//! The metadata of a batch that is being built: for each key, the runs of rows with one value.

use std::ops::Range;

use super::batch::META;
use super::columns::ColumnWriter;
use super::fields::put_bytes;

/// Upper bounds of what the encoding adds to a key and to a value.
pub(super) const KEY_FRAMING: usize = 25;
pub(super) const VALUE_FRAMING: usize = 16;

#[derive(Default)]
pub(super) struct LabelColumns {
    /// From a record's last key to its first.
    columns: Vec<Column>,
    values: Vec<u8>,
    /// What each row gets beside its own: a column's index, and the value.
    inherited: Vec<(usize, Range<u32>)>,
}

struct Column {
    key: Box<str>,
    runs: Vec<Run>,
}

struct Run {
    rows: Range<u32>,
    value: Range<u32>,
}

impl LabelColumns {
    pub(super) fn keys(&self) -> usize {
        self.columns.len()
    }

    /// Sets what the next rows inherit. Returns what new keys add to a request at most.
    pub(super) fn inherit(&mut self, meta: &[(&str, &str)]) -> usize {
        let (mut added, mut guess) = (0, 0);
        self.inherited.clear();
        for (key, value) in meta.iter().rev() {
            let index = self.find(key, &mut guess, &mut added);
            let value = self.keep(index, value);
            self.inherited.push((index, value));
        }
        added
    }

    /// Rows must rise. Returns what this one adds to a request at most.
    #[inline]
    pub(super) fn push(&mut self, row: u32, meta: &[(&str, &str)]) -> usize {
        let (mut added, mut guess) = (0, self.inherited.len());
        for (key, value) in meta.iter().rev() {
            let index = self.find(key, &mut guess, &mut added);
            let value = self.keep(index, value);
            added += self.columns[index].push(row, value);
        }
        for (index, value) in &self.inherited {
            added += self.columns[*index].push(row, value.clone());
        }
        added
    }

    /// Writes the `meta` fields of a batch that has these rows.
    pub(super) fn encode(&self, rows: Range<u32>, out: &mut Vec<u8>) {
        let mut writer = ColumnWriter::default();
        for Column { key, runs } in self.columns.iter().rev() {
            let first = runs.partition_point(|run| run.rows.end <= rows.start);
            for run in runs[first..].iter().take_while(|run| run.rows.start < rows.end) {
                let (start, end) = (run.rows.start.max(rows.start), run.rows.end.min(rows.end));
                writer.push(
                    start - rows.start..end - rows.start,
                    key,
                    text(&self.values, &run.value),
                );
            }
            writer.finish(|item| put_bytes(out, META, item));
        }
    }

    /// The index of a key's column. Records mostly have their keys in the order of the one before.
    #[inline(always)]
    fn find(&mut self, key: &str, guess: &mut usize, added: &mut usize) -> usize {
        let is_it = |column: &Column| *column.key == *key;
        if !self.columns.get(*guess).is_some_and(is_it) {
            *guess = self.columns.iter().position(is_it).unwrap_or_else(|| {
                *added += key.len() + KEY_FRAMING;
                self.columns.push(Column { key: key.into(), runs: Vec::new() });
                self.columns.len() - 1
            });
        }
        std::mem::replace(guess, *guess + 1)
    }

    /// Where the value lies. It is copied unless it is the column's last.
    #[inline(always)]
    fn keep(&mut self, index: usize, value: &str) -> Range<u32> {
        match self.columns[index].runs.last() {
            Some(last) if text(&self.values, &last.value) == value.as_bytes() => last.value.clone(),
            _ => {
                let start = self.values.len() as u32;
                self.values.extend_from_slice(value.as_bytes());
                start..self.values.len() as u32
            }
        }
    }
}

impl Column {
    /// A row keeps the first value that it is given. Returns what this adds to a request at most.
    #[inline(always)]
    fn push(&mut self, row: u32, value: Range<u32>) -> usize {
        let added = value.len() + VALUE_FRAMING;
        match self.runs.last_mut() {
            Some(last) if last.rows.end > row => return 0,
            Some(last) if last.rows.end == row && last.value == value => last.rows.end += 1,
            _ => self.runs.push(Run { rows: row..row + 1, value }),
        }
        added
    }
}

#[inline(always)]
fn text<'a>(values: &'a [u8], value: &Range<u32>) -> &'a [u8] {
    &values[value.start as usize..value.end as usize]
}
