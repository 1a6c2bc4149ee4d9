//! Fills in a segment's index from its file. Both functions block.

use std::io::{self, ErrorKind};
use std::ops::Range;

use super::frame::Body;
use super::scan::{Scanner, Synced};
use super::segment::{Listed, Segment};
use crate::queue::error::Doing;
use crate::queue::{OpenMode, QueueError, Storage};
use crate::wire::stored::Extent;

/// The index of a pack lies within this much of its end, unless the pack is unusually large.
const INDEX_REACH: u64 = 24 << 10;
/// A larger frame is not read just for its times.
const MAX_READ_BYTES: u64 = 2 << 20;

/// Divides `offsets` among the segment's extents.
pub(crate) fn extents(
    storage: &Storage,
    listed: &Listed,
    offsets: Range<u64>,
) -> Result<Vec<(Range<u64>, Extent)>, QueueError> {
    let Segment { index, path, .. } = &*listed.segment;
    if index.end_offset() < offsets.end {
        match storage.fs.open(path, OpenMode::Read) {
            // Whoever reads the offsets finds out whether they are replaced, deleted or lost.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => {
                let file = file.doing("open", path)?;
                let synced = Synced { file: &*file, len: listed.len, pool: &storage.pool };
                complete(&listed.segment, synced).doing("read", path)?;
            }
        }
    }
    Ok(index.divide(offsets))
}

/// Takes a pack's index from its last frame, unless that is damaged.
pub(crate) fn load_index(segment: &Segment, synced: Synced<'_>) -> io::Result<()> {
    if !segment.name.is_pack() || segment.index.end() > 0 {
        return Ok(());
    }
    let mut scanner = Scanner::new(segment.name.salt, synced.len.saturating_sub(INDEX_REACH));
    while let Some(header) = scanner.next_header(synced)? {
        if let Some(body @ Body::Index(_)) = scanner.body(synced, &header)? {
            segment.index.note(&header, Some(&body));
        }
    }
    Ok(())
}

fn complete(segment: &Segment, synced: Synced<'_>) -> io::Result<()> {
    load_index(segment, synced)?;
    let mut scanner = Scanner::new(segment.name.salt, segment.index.end());
    while let Some(header) = scanner.next_header(synced)? {
        let is_large = header.end() - header.body_start() > MAX_READ_BYTES;
        let body = if is_large { None } else { scanner.body(synced, &header)? };
        segment.index.note(&header, body.as_ref());
    }
    Ok(())
}
