//! Walks the frames of a segment, stepping over whatever is not one.

use std::io;

use bytes::{Buf, Bytes};
use memchr::memmem;

use super::frame::{Body, HEADER_BYTES, Header, MAGIC};
use crate::queue::File;
use crate::queue::disk::fs::{BLOCK, read_range};
use crate::runtime::Pool;

pub(crate) const MIN_READ_BYTES: u64 = 256 << 10;

pub(crate) struct Scanner {
    salt: u64,
    position: u64,
    window: Bytes,
    window_start: u64,
}

/// The first `len` bytes of a file, which no longer change.
#[derive(Clone, Copy)]
pub(crate) struct Synced<'a> {
    pub(crate) file: &'a dyn File,
    pub(crate) len: u64,
    pub(crate) pool: &'a Pool,
}

impl Scanner {
    pub(crate) fn new(salt: u64, position: u64) -> Self {
        Self { salt, position, window: Bytes::new(), window_start: 0 }
    }

    /// The next valid header whose frame lies within the synced bytes.
    pub(crate) fn next_header(&mut self, synced: Synced<'_>) -> io::Result<Option<Header>> {
        loop {
            let bytes = self.load(synced, self.position, self.position + HEADER_BYTES as u64)?;
            if bytes.len() < HEADER_BYTES {
                return Ok(None);
            }
            let header = Header::parse(self.salt, self.position, &bytes);
            if let Some(header) = header.filter(|header| header.end() <= synced.len) {
                self.position = header.end();
                return Ok(Some(header));
            }
            // The last bytes are looked at again, as a magic may straddle two windows.
            let skip = memmem::find(&bytes[1..], &MAGIC).unwrap_or(bytes.len() - MAGIC.len());
            self.position += 1 + skip as u64;
        }
    }

    /// `None` if it is damaged.
    pub(crate) fn body(&mut self, synced: Synced<'_>, header: &Header) -> io::Result<Option<Body>> {
        let mut bytes = self.load(synced, header.body_start(), header.end())?;
        bytes.truncate((header.end() - header.body_start()) as usize);
        Ok(header.open(self.salt, bytes))
    }

    /// Lets go of the memory that was read ahead.
    pub(crate) fn rest(&mut self) {
        self.window = Bytes::new();
    }

    /// The bytes from `start` on: through `end` at least, unless they end before.
    fn load(&mut self, synced: Synced<'_>, start: u64, end: u64) -> io::Result<Bytes> {
        if start >= synced.len {
            return Ok(Bytes::new());
        }
        let window_end = self.window_start + self.window.len() as u64;
        if start < self.window_start || end > window_end {
            // The block after a large frame has the next header, so each takes one read.
            let end = (end + BLOCK).max(start + MIN_READ_BYTES).min(synced.len);
            self.rest();
            self.window = read_range(synced.file, synced.pool, start, end)?;
            self.window_start = start;
        }
        let mut bytes = self.window.clone();
        bytes.advance((start - self.window_start) as usize);
        Ok(bytes)
    }
}
