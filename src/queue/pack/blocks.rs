//! Gathers records into blocks, and proves that each gives them back.

use crate::model::Record;
use crate::runtime::{Pool, give_way};
use crate::wire::v1::piece::Piece;
use crate::wire::{Malformed, encode_block, v1};

/// A block ends before the record that would take its text above this. Damage costs one block.
const TEXT_BYTES: usize = 1 << 20;
/// The same for all that its records take as a batch, which is how some readers get them.
const BATCH_BYTES: usize = 3 << 20;
const RECORD_OVERHEAD: usize = 48;
const LABEL_OVERHEAD: usize = 4;

#[derive(Default)]
pub(super) struct Blocks {
    records: Vec<Record>,
    text_bytes: usize,
    batch_bytes: usize,
}

impl Blocks {
    /// Whether `record` belongs in a later block.
    pub(super) fn ends_before(&self, record: &Record) -> bool {
        self.records.last().is_some_and(|last| {
            last.offset() + 1 != record.offset()
                || self.text_bytes + record.payload().len() >= TEXT_BYTES
                || self.batch_bytes + self.cost_of(record) > BATCH_BYTES
        })
    }

    /// Of the records that are in no block yet.
    pub(super) fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub(super) fn push(&mut self, record: Record) {
        self.text_bytes += record.payload().len() + 1;
        self.batch_bytes += self.cost_of(&record);
        self.records.push(record);
    }

    /// The block of all that was pushed since the last, if anything was.
    pub(super) fn take(
        &mut self,
        compress: bool,
        pool: &Pool,
    ) -> Result<Option<v1::Block>, Malformed> {
        if self.records.is_empty() {
            return Ok(None);
        }
        give_way();
        let block = encode_block(&self.records, compress);
        give_way();
        let (mut originals, mut are_same) = (self.records.drain(..), true);
        Piece::Block(block.clone()).pages(pool)?.for_each(|copy| {
            are_same &= originals.next().is_some_and(|original| is_same(&original, &copy));
        })?;
        (self.text_bytes, self.batch_bytes) = (0, 0);
        match are_same && originals.next().is_none() {
            true => Ok(Some(block)),
            false => Err(Malformed("a new block differs from its records")),
        }
    }

    fn cost_of(&self, record: &Record) -> usize {
        let origin = &record.page().origin;
        let is_new_page =
            self.records.last().is_none_or(|it| !std::ptr::eq(it.page(), record.page()));
        let origin_bytes = match is_new_page {
            true => origin
                .meta
                .iter()
                .fold(origin.session_id.len(), |sum, it| sum + it.0.len() + it.1.len()),
            false => 0,
        };
        let labels: usize =
            record.own_labels().map(|(_, value)| value.len() + LABEL_OVERHEAD).sum();
        record.payload().len() + RECORD_OVERHEAD + labels + origin_bytes
    }
}

fn is_same(a: &Record, b: &Record) -> bool {
    let fields = |it: &Record| (it.offset(), it.seq_no(), it.timestamp());
    let starts_page = |it: &Record| it.offset() == it.page().first_offset;
    fields(a) == fields(b)
        && a.payload() == b.payload()
        && a.own_labels().eq(b.own_labels())
        && (!starts_page(a) && !starts_page(b) || a.page().origin == b.page().origin)
}
