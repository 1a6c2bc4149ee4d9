//! What makes a file the same file: its inode, and the bytes that it is known to hold.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

const HEAD_BYTES: u64 = 256;
const SAMPLE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FileId {
    pub(super) device: u64,
    pub(super) inode: u64,
    /// It tells a reused inode from its former self. It is 0 where the file system keeps none.
    pub(super) born_nanos: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stat {
    pub(super) id: FileId,
    pub(super) len: u64,
    pub(super) modified_nanos: u64,
}

/// Checksums of a file's first `len` bytes, which appending leaves as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fingerprint {
    pub(super) len: u64,
    /// Of the very first bytes.
    pub(super) head: u32,
    /// Of four samples, spread evenly from the first byte to the last.
    pub(super) body: u32,
}

impl FileId {
    /// For two files in one place. Device numbers change with a reboot or a new mount.
    pub(super) fn has_inode_of(self, other: Self) -> bool {
        (self.inode, self.born_nanos) == (other.inode, other.born_nanos)
    }

    /// True where the file system cannot tell.
    pub(super) fn is_born_since(self, nanos: u64) -> bool {
        self.born_nanos == 0 || self.born_nanos >= nanos
    }
}

impl Stat {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|found| Self::from(&found))
    }

    /// `None` unless a regular file is there.
    pub(super) fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(Metadata::is_file).map(|found| Self::from(&found))
    }
}

impl From<&Metadata> for Stat {
    fn from(found: &Metadata) -> Self {
        let born_nanos = found.created().map_or(0, nanos);
        let id = FileId { device: found.dev(), inode: found.ino(), born_nanos };
        Self { id, len: found.len(), modified_nanos: found.modified().map_or(0, nanos) }
    }
}

impl Fingerprint {
    /// `None` if the file is shorter.
    pub(super) fn take(file: &File, len: u64) -> io::Result<Option<Self>> {
        let last = len.saturating_sub(SAMPLE_BYTES);
        let starts = [0, last / 3, last / 3 * 2, last];
        let body = checksum(file, starts, len.min(SAMPLE_BYTES))?;
        Ok(head(file, len)?.zip(body).map(|(head, body)| Self { len, head, body }))
    }

    pub(super) fn matches(self, file: &File) -> io::Result<bool> {
        Ok(Self::take(file, self.len)? == Some(self))
    }

    pub(super) fn begins_like(self, file: &File) -> io::Result<bool> {
        Ok(head(file, self.len)? == Some(self.head))
    }
}

/// Opening a pipe that has no writer would otherwise block.
pub(super) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

pub(super) fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// False if the file ends too soon.
pub(super) fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<bool> {
    match file.read_exact_at(buffer, position) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn head(file: &File, len: u64) -> io::Result<Option<u32>> {
    checksum(file, [0], len.min(HEAD_BYTES))
}

fn checksum(
    file: &File,
    starts: impl IntoIterator<Item = u64>,
    len: u64,
) -> io::Result<Option<u32>> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), [0; SAMPLE_BYTES as usize]);
    let sample = &mut buffer[..len as usize];
    for start in starts {
        if !read_at(file, sample, start)? {
            return Ok(None);
        }
        hasher.update(sample);
    }
    Ok(Some(hasher.finalize()))
}
