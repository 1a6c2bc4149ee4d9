//! Open files of the real file system, and who writes to them.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::dir::{FileId, LogFile, Stat};

/// The files that some process has open for writing.
pub(super) struct Written {
    pub(super) files: HashSet<FileId>,
    /// All processes could be looked at.
    pub(super) is_complete: bool,
}

pub(super) fn written_files() -> Written {
    let (mut files, mut is_complete) = (HashSet::new(), Path::new("/proc/self/fd").exists());
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if !process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        let descriptors = fs::read_dir(process.path().join("fd"));
        is_complete &=
            !descriptors.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        // A descriptor's link has the permissions that it was opened with.
        let is_for_writing =
            |it: &fs::DirEntry| it.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
        let written = descriptors.into_iter().flatten().flatten().filter(is_for_writing);
        files
            .extend(written.flat_map(|it| it.path().metadata()).map(|found| Stat::from(&found).id));
    }
    Written { files, is_complete }
}

/// Opening a pipe that has no writer would otherwise block.
pub(super) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

impl LogFile for File {
    fn stat(&self) -> io::Result<Stat> {
        self.metadata().map(|found| Stat::from(&found))
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        rustix::io::retry_on_intr(|| rustix::io::pread(self, &mut *buffer, position))
            .map_err(Into::into)
    }

    fn next_data(&self, position: u64) -> u64 {
        seek(self, SeekFrom::Data(position))
            .unwrap_or_else(|error| if error == Errno::NXIO { u64::MAX } else { position })
    }
}

impl From<&Metadata> for Stat {
    fn from(found: &Metadata) -> Self {
        let nanos =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as u64);
        let id = FileId { inode: found.ino(), born_nanos: found.created().map_or(0, nanos) };
        Self { id, len: found.len(), modified_nanos: found.modified().map_or(0, nanos) }
    }
}
