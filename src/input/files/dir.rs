//! All that the tracker asks of the file system, so that a model can stand in for it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::{Context, Poll};

use crate::runtime::Clock;

pub(super) trait LogDir {
    /// The regular files that the arguments match now, each once, in the arguments' order. `None`
    /// if it was stopped.
    fn scan(&self) -> Option<Scan>;
    /// The index of the first argument that matches this name.
    fn argument_of(&self, name: &Path) -> Option<usize>;
    fn is_excluded(&self, name: &Path) -> bool;
    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>>;
    /// It follows links.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    fn open(&self, path: &Path) -> io::Result<Rc<dyn LogFile>>;
    /// The path with no link in it.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    fn writers(&self, file: FileId) -> Writers;
    /// What the kernel has told of the directories that were listed. It only says when to look.
    fn poll_changes(&self, cx: &mut Context<'_>) -> Poll<Changes>;
    /// Whether `poll_changes` hears of all of those directories.
    fn is_watched(&self) -> bool;
}

pub(super) trait LogFile {
    fn stat(&self) -> io::Result<Stat>;
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
    /// The first position from this one on that is in no hole, or `u64::MAX`.
    fn next_data(&self, position: u64) -> u64;
}

#[derive(Default)]
pub(super) struct Scan {
    pub(super) found: Vec<PathBuf>,
    /// The directories of what `--rotated` matches.
    pub(super) archives: Vec<PathBuf>,
    /// For each argument that matches nothing, its index and words that say so.
    pub(super) absent: Vec<(usize, String)>,
    pub(super) errors: Vec<String>,
}

#[derive(Default)]
pub(super) struct Changes {
    pub(super) written: HashSet<PathBuf>,
    /// A name has come or gone.
    pub(super) has_new_names: bool,
}

pub(super) struct Entry {
    pub(super) name: OsString,
    pub(super) inode: u64,
    pub(super) kind: EntryKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EntryKind {
    File,
    Link,
    Directory,
}

/// Whether a process has a file open for writing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writers {
    Some,
    None,
    Unknown,
}

/// It has no device number, since those change with a reboot or a new mount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct FileId {
    pub(super) inode: u64,
    /// It tells a reused inode from its former self. It is 0 where the file system keeps none.
    pub(super) born_nanos: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Stat {
    pub(super) id: FileId,
    pub(super) len: u64,
    pub(super) modified_nanos: u64,
}

impl Stat {
    /// Whether any change from now on gives another time, as file times are coarse. Ask before
    /// reading what the answer is to vouch for.
    pub(super) fn is_settled(self, clock: &dyn Clock) -> bool {
        let has_whole_seconds = self.modified_nanos.is_multiple_of(1_000_000_000);
        let tick_micros = if has_whole_seconds { 2_000_000 } else { 20_000 };
        (self.modified_nanos / 1000).abs_diff(clock.unix_micros()) > tick_micros
    }
}

pub(super) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
