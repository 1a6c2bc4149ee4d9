//! glibc's allocator, left alone, gives large blocks back and faults them in again under load, and
//! keeps its scraps when idle. The binary has it do the opposite.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::queue::{OsFileSystem, Storage};
use crate::runtime::{Job, Threads, Workers};

/// Longer than the HTTP API keeps a reader warm.
const QUIET: Duration = Duration::from_millis(1200);

/// Returns free memory to the system once no disk job has come for a while.
#[derive(Clone, Default)]
struct Trimming {
    threads: Threads,
    had_job: Arc<AtomicBool>,
    is_watching: Arc<AtomicBool>,
}

pub(super) fn trimming_storage() -> Storage {
    let workers = Trimming::default();
    Storage::new(OsFileSystem, workers.clone(), workers.threads)
}

#[allow(unsafe_code)]
pub(super) fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, value) in [
        // Only the first arena can be trimmed whole.
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, 6 << 20),
        (libc::M_TRIM_THRESHOLD, 32 << 20),
    ] {
        // SAFETY: it takes no pointer, and no other thread exists yet.
        unsafe { libc::mallopt(option, value) };
    }
}

#[allow(unsafe_code)]
fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks the heap itself.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Workers for Trimming {
    fn run(&self, job: Job) {
        self.threads.run(job);
    }

    /// A storage hands in all its jobs this way.
    fn try_run(&self, job: Job) -> Result<(), Job> {
        self.threads.try_run(job)?;
        self.had_job.store(true, Ordering::Relaxed);
        if !self.is_watching.swap(true, Ordering::Relaxed) {
            self.clone().watch();
        }
        Ok(())
    }

    fn run_after(&self, delay: Duration, job: Job) {
        self.threads.run_after(delay, job);
    }
}

impl Trimming {
    fn watch(self) {
        if self.had_job.swap(false, Ordering::Relaxed) {
            return self.threads.clone().run_after(QUIET, Box::new(|| self.watch()));
        }
        self.is_watching.store(false, Ordering::Relaxed);
        trim();
    }
}
