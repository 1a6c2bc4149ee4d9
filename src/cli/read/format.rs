//! The bytes that stand for an entry.

use std::io;

use crate::http::json;
use crate::model::Entry;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Lines,
    Json,
}

impl Format {
    /// Appends the entry and a newline. As `Lines`, a gap adds nothing.
    pub(super) fn append(self, entry: &Entry, out: &mut Vec<u8>) -> io::Result<()> {
        match (self, entry) {
            (Self::Json, _) => json::write_message(out, entry)?,
            (Self::Lines, Entry::Record(record)) => out.extend_from_slice(record.payload()),
            (Self::Lines, Entry::Gap(_)) => return Ok(()),
        }
        out.push(b'\n');
        Ok(())
    }
}
