//! What the queues on one disk share.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::fs::{DirEntry, FileSystem, OpenMode};
use super::os::OsFileSystem;
use crate::queue::QueueError;
use crate::queue::compressor::Compressor;
use crate::queue::error::Doing;
use crate::queue::gate::Gate;
use crate::runtime::{Clock, Job, Lock, Pool, Threads, Workers, run_or_block, unblock};

/// For records between the network and the disk, in all queues together. A larger message gets
/// in alone.
pub(crate) const MEMORY_BUDGET: u64 = 12 << 20;
/// For messages that arrive slowly or have yet to be decoded, which would otherwise keep the fast ones waiting.
const SLOW_MEMORY_BUDGET: u64 = 48 << 20;

/// How many threads decode requests and prepare queries at once. That bounds their memory, and leaves
/// threads to the writers.
const MAX_COMPUTING: u64 = 4;

/// Regular files to lock, because a lock on a directory does not reach another host through NFS.
pub(crate) const AGENT_LOCK: &str = ".agent.lock";
pub(crate) const QUEUE_LOCK: &str = ".lock";
/// The file that marks a queue as deleted, while its other files go.
pub(crate) const DELETED_MARK: &str = ".deleted";
/// The folder, in a queue with no agent, of its queue of dead letters.
pub(crate) const DEAD_LETTERS: &str = "dead-letters";

/// Keeps a directory locked until its last clone is dropped.
pub(crate) type DirLock = Arc<Vec<Box<dyn Send + Sync>>>;

/// A queue as the others on its disk see it.
pub(crate) trait Neighbour: Send + Sync {
    /// Whether it has a segment that it could delete with no loss.
    fn has_committed_segment(&self) -> bool;
    /// Asks it to delete such segments until the disk has `needed` bytes, waking `asker` each time.
    fn free_space_for(self: Arc<Self>, needed: u64, asker: Weak<dyn Neighbour>);
    /// Asks it to measure its free space again, and to admit waiting producers.
    fn look_for_room(self: Arc<Self>);
}

/// A file system, the threads that wait for it, and one memory budget for all queues on it.
///
/// The default is the real disk, with threads that start when there is work.
#[derive(Clone)]
pub struct Storage {
    pub(crate) fs: Arc<dyn FileSystem>,
    pub(crate) workers: Arc<dyn Workers>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) memory: Arc<Gate>,
    pub(crate) slow_memory: Arc<Gate>,
    pub(crate) pool: Pool,
    /// One queue packs at a time, which bounds the memory and the cores that packing takes.
    pub(crate) packing: Arc<Gate>,
    computing: Arc<Gate>,
    pub(crate) compressor: Arc<Compressor>,
    /// The bytes of records that all its queues have stored, before compression.
    pub(crate) ingested: Arc<AtomicU64>,
    queues: Arc<Lock<Vec<Weak<dyn Neighbour>>>>,
}

impl Default for Storage {
    fn default() -> Self {
        let threads = Threads::default();
        Self::new(OsFileSystem, threads.clone(), threads)
    }
}

crate::model::opaque_debug!(Storage);

impl Storage {
    /// Storage on other parts, such as those of [`crate::testing`].
    pub fn new(fs: impl FileSystem, workers: impl Workers, clock: impl Clock) -> Self {
        Self {
            fs: Arc::new(fs),
            workers: Arc::new(workers),
            clock: Arc::new(clock),
            memory: Gate::new(MEMORY_BUDGET),
            slow_memory: Gate::new(SLOW_MEMORY_BUDGET),
            pool: Pool::default(),
            packing: Gate::new(1),
            computing: Gate::new(MAX_COMPUTING),
            compressor: Arc::default(),
            ingested: Arc::default(),
            queues: Arc::default(),
        }
    }

    /// Starts `work` at once. It runs to its end even if the future is dropped.
    pub(crate) fn unblock<T: Send + 'static, F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, QueueError>> + Send + use<T, F>
    where
        F: FnOnce() -> Result<T, QueueError> + Send + 'static,
    {
        let result = unblock(&*self.workers, work);
        async { result.await.unwrap_or(Err(QueueError::Closed)) }
    }

    /// As `unblock`, for work that a client can make long. It waits for its turn.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, QueueError> + Send + 'static,
    ) -> Result<T, QueueError> {
        let turn = self.computing.request(1).granted().await;
        self.unblock(move || work().inspect(|_| drop(turn))).await
    }

    /// Waits for memory for a message that is arriving. A larger one than the budget gets in alone.
    #[cfg(any(feature = "otlp", feature = "syslog"))]
    pub(crate) async fn memory_for_arrival(&self, bytes: usize) -> crate::queue::gate::Permit {
        self.slow_memory.request((bytes as u64).min(SLOW_MEMORY_BUDGET)).granted().await
    }

    /// The disk's free bytes. If that is unknown, only a failed write shows a full disk. It blocks.
    pub(crate) fn free_space(&self, dir: &Path) -> u64 {
        self.fs.free_space(dir).unwrap_or(u64::MAX)
    }

    pub(crate) fn run_after(&self, delay: Duration, job: Job) {
        self.workers.run_after(delay, job);
    }

    pub(crate) fn run(&self, job: Job) {
        run_or_block(&*self.workers, job);
    }

    /// Makes a directory durably if need be, with the file `lock_name` in it. This blocks.
    pub(crate) fn prepare_dir(&self, dir: &Path, lock_name: &str) -> Result<(), QueueError> {
        self.ensure_dir(dir)?;
        let path = dir.join(lock_name);
        match self.fs.open(&path, OpenMode::Create).doing("create", &path) {
            // What is stored must open on a full disk too. The directory itself is still locked.
            Err(error) if !error.is_out_of_space() => Err(error),
            _ => Ok(()),
        }
    }

    /// Locks a directory, and the file `lock_name` if that is in it. This blocks.
    pub(crate) fn lock_dir(&self, dir: &Path, lock_name: &str) -> Result<DirLock, QueueError> {
        let own = self.lock(dir, dir)?;
        Ok(Arc::new([own].into_iter().chain(self.lock_if_present(dir, lock_name)?).collect()))
    }

    /// An agent holds one lock for all its queues, so the directory above must be free too. The
    /// agent takes the two in the other order, so one of two that race always sees the other.
    pub(crate) fn lock_queue(&self, dir: &Path) -> Result<DirLock, QueueError> {
        let lock = self.lock_dir(dir, QUEUE_LOCK)?;
        dir.parent().map(|above| self.lock_if_present(above, AGENT_LOCK)).transpose()?;
        Ok(lock)
    }

    /// The entries of a directory by name. This blocks.
    pub(crate) fn list(&self, dir: &Path) -> Result<Vec<DirEntry>, QueueError> {
        let mut entries = self.fs.list(dir).doing("list", dir)?;
        entries.sort();
        Ok(entries)
    }

    fn lock_if_present(
        &self,
        dir: &Path,
        name: &str,
    ) -> Result<Option<Box<dyn Send + Sync>>, QueueError> {
        let path = dir.join(name);
        match self.fs.open(&path, OpenMode::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.doing("open", &path).and_then(|_| self.lock(dir, &path).map(Some)),
        }
    }

    /// Locks `path`, which stands for `dir`.
    fn lock(&self, dir: &Path, path: &Path) -> Result<Box<dyn Send + Sync>, QueueError> {
        match self.fs.lock(path) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(QueueError::Locked(dir.into()))
            }
            Err(error) if error.kind() == ErrorKind::Deadlock => {
                Err(QueueError::AlreadyOpen(dir.into()))
            }
            result => result.doing("lock", path),
        }
    }

    pub(crate) fn sync_dir(&self, dir: &Path) -> Result<(), QueueError> {
        self.fs.sync_dir(dir).doing("sync", dir)
    }

    pub(crate) fn sync_parent(&self, dir: &Path) -> Result<(), QueueError> {
        self.sync_dir(
            dir.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new(".")),
        )
    }

    /// Removes a file, if it is there, and makes that durable.
    pub(crate) fn remove(&self, dir: &Path, path: &Path) -> Result<(), QueueError> {
        match self.fs.remove(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error).doing("remove", path),
            _ => self.sync_dir(dir),
        }
    }

    pub(crate) fn register(&self, queue: Weak<dyn Neighbour>) {
        let mut queues = self.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(queue);
    }

    pub(crate) fn neighbours_of(&self, own: &Weak<dyn Neighbour>) -> Vec<Arc<dyn Neighbour>> {
        let queues = self.queues.lock();
        queues.iter().filter(|queue| !queue.ptr_eq(own)).filter_map(Weak::upgrade).collect()
    }

    fn ensure_dir(&self, dir: &Path) -> Result<(), QueueError> {
        let named_parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty());
        let mut made = self.fs.create_dir(dir);
        if let (Err(error), Some(parent)) = (&made, named_parent)
            && error.kind() == ErrorKind::NotFound
        {
            self.ensure_dir(parent)?;
            made = self.fs.create_dir(dir);
        }
        let existed = made.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
        if !existed {
            made.doing("create", dir)?;
        }
        // An earlier run may have made it and died before this sync.
        match self.sync_parent(dir) {
            Err(error) if existed && is_not_ours_to_sync(&error) => Ok(()),
            result => result,
        }
    }
}

/// The parent of a mount point or of a service's directory may be unreadable or read-only.
fn is_not_ours_to_sync(error: &QueueError) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.io_kind(), Some(PermissionDenied | ReadOnlyFilesystem | InvalidInput))
}
