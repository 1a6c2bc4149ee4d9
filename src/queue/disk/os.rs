//! The operating system's file system.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use super::fs::{BLOCK_BYTES, DirEntry, File, FileSystem, OpenMode};

/// An owner that was just dropped or killed needs a moment to let go.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// The real disk. It bypasses the page cache where the file system allows that.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsFileSystem;

struct OsFile(fs::File);

impl FileSystem for OsFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            // A link is followed, and one that leads nowhere is listed as itself.
            let found = match fs::metadata(entry.path()).or_else(|_| entry.metadata()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                found => found?,
            };
            let name = entry.file_name().to_string_lossy().into_owned();
            entries.push(DirEntry { name, len: (!found.is_dir()).then_some(found.len()) });
        }
        Ok(entries)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        // NFS locks only what is open for writing, which a directory or a read-only disk refuses.
        let handle = OpenOptions::new().write(true).open(path).or_else(|_| fs::File::open(path))?;
        let started = Instant::now();
        loop {
            match handle.try_lock() {
                Ok(()) => return Ok(Box::new(handle)),
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(mode != OpenMode::Read).create(mode == OpenMode::Create);
        let file = OsFile(options.mode(0o600).open(path)?);
        file.set_direct(true);
        Ok(Box::new(file))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(dir)?;
        // A file system with no fixed size reports none at all.
        Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
    }
}

impl OsFile {
    /// A file system without direct I/O refuses, and is then used through the cache.
    fn set_direct(&self, direct: bool) {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{OFlags, fcntl_setfl};
            let _ = fcntl_setfl(&self.0, if direct { OFlags::DIRECT } else { OFlags::empty() });
        }
        #[cfg(not(target_os = "linux"))]
        let _ = direct;
    }

    /// Some file systems take the flag and refuse the first operation, as do larger blocks.
    fn or_cached<T>(&self, mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.set_direct(false);
                operation()
            }
            result => result,
        }
    }
}

impl File for OsFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        debug_assert_eq!(buffer.len() % BLOCK_BYTES, 0);
        let mut filled = 0;
        while filled < buffer.len() {
            let at = position + filled as u64;
            match self.or_cached(|| self.0.read_at(&mut buffer[filled..], at)) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.or_cached(|| self.0.write_all_at(bytes, position))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
