//! The items of a whole queue, part after part.

use std::ops::Bound::{Excluded, Unbounded};

use super::layout::QueueFiles;
use super::part::{Fault, Item, Part};
use super::place::Place;
use super::report::Report;

/// What a record's metadata and encoding take of a message, at most.
const RECORD_OVERHEAD_BYTES: usize = 256;

pub(super) struct Items<'a> {
    files: QueueFiles,
    max_record_bytes: usize,
    report: &'a Report,
    part: Option<Part>,
    peeked: Option<Item>,
}

impl<'a> Items<'a> {
    pub(super) fn new(files: QueueFiles, max_message_size: usize, report: &'a Report) -> Self {
        let max_record_bytes = max_message_size.saturating_sub(RECORD_OVERHEAD_BYTES);
        Self { files, max_record_bytes, report, part: None, peeked: None }
    }

    pub(super) fn files(&self) -> &QueueFiles {
        &self.files
    }

    /// Takes in what has been written since. Without this, the items come to an end however fast
    /// the writer is.
    pub(super) fn refresh(&mut self, files: QueueFiles) -> anyhow::Result<()> {
        self.files = files;
        self.part.as_mut().map_or(Ok(()), |part| part.measure(&self.files))
    }

    pub(super) fn next(&mut self) -> anyhow::Result<Option<Item>> {
        if let Some(item) = self.peeked.take() {
            return Ok(Some(item));
        }
        loop {
            let mut after = Unbounded;
            if let Some(part) = &mut self.part {
                let item = part.next(&self.files)?;
                if item.is_some() || !part.is_sealed() {
                    return Ok(item);
                }
                after = Excluded(part.place.part);
            }
            let Some(&number) = self.files.parts.range((after, Unbounded)).next() else {
                return Ok(None);
            };
            self.report_tail();
            self.part.insert(Part::new(number, self.max_record_bytes)).measure(&self.files)?;
        }
    }

    /// The next item, unless it starts after `place`.
    pub(super) fn next_through(&mut self, place: Place) -> anyhow::Result<Option<Item>> {
        self.peeked = self.next()?;
        Ok(self.peeked.take_if(|item| item.place <= place))
    }

    /// Mentions missing parts. That is no failure, as nothing shows that they had unread records.
    pub(super) fn note_missing_parts(&self) {
        for gap in self.files.gaps() {
            match (gap.start, gap.end - 1) {
                (first, last) if first == last => {
                    self.report.note(format_args!("part {first} is missing"));
                }
                (first, last) => {
                    self.report.note(format_args!("parts {first} to {last} are missing"))
                }
            }
        }
        for name in &self.files.consumers {
            if let Ok(Place { part, .. }) = self.files.position_of(name)
                && self.files.is_pruned(part)
            {
                self.report.note(format_args!(
                    "consumer {} stands in part {part}, which has been deleted: \
                     it gets only what was imported of that",
                    name.escape_debug()
                ));
            }
        }
    }

    /// To be called after the last item.
    pub(super) fn report_tail(&self) {
        let Some(part) = &self.part else { return };
        match part.tail() {
            (0, _) => {}
            (bytes, true) => self.report.note(format_args!(
                "{}: the last {bytes} bytes are a write that v_queue has not finished",
                part.place
            )),
            (bytes, false) => self.report.left_out(part.place, Fault::Damaged { bytes }),
        }
    }
}
