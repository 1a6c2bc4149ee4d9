//! A queue on the fake disk, where nothing waits unless it is held back.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ackline::queue::{Finding, QueueConfig, Storage, verify};
use ackline::testing::{ManualClock, MemoryDisk};
use ackline::{Entry, Queue, ReadError};
use futures::{FutureExt, Stream, TryStreamExt};

pub(crate) const DIR: &str = "q";

pub(crate) struct Bench {
    pub(crate) disk: MemoryDisk,
    pub(crate) clock: ManualClock,
    pub(crate) config: QueueConfig,
}

#[track_caller]
pub(crate) fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("it must not wait")
}

/// A record as its payload without padding, and a gap as `Cause FROM-TO`.
pub(crate) fn show(entries: impl Stream<Item = Result<Entry, ReadError>>) -> Vec<String> {
    let show = |entry| match entry {
        Entry::Record(record) => String::from_utf8_lossy(record.payload()).trim_end().to_owned(),
        Entry::Gap(gap) => format!("{:?} {}-{}", gap.cause, gap.from, gap.to),
    };
    now(entries.map_ok(show).try_collect()).unwrap()
}

pub(crate) fn read_all(queue: &Queue) -> Vec<String> {
    show(queue.reader(None).up_to_present())
}

pub(crate) fn consume(queue: &Queue, name: &str) -> Vec<String> {
    let mut consumer = now(queue.consumer(name)).unwrap().up_to_present();
    let entries = show(&mut consumer);
    now(consumer.commit()).unwrap();
    entries
}

pub(crate) fn commit_through(queue: &Queue, name: &str, offset: u64) {
    let (reader, committer) = now(queue.consumer(name)).unwrap().into_parts();
    show(reader.up_to_present());
    now(committer.commit_through(offset)).unwrap();
}

pub(crate) fn append(queue: &Queue, records: &[&str]) {
    now(queue.append(records.iter().copied())).unwrap();
}

pub(crate) fn log_lines(count: usize) -> Vec<String> {
    crate::logs::lines(1).take(count).collect()
}

pub(crate) fn padded(text: impl std::fmt::Display, len: usize) -> String {
    let text = text.to_string();
    text.clone() + &" ".repeat(len.saturating_sub(text.len()))
}

impl Bench {
    pub(crate) fn new(seed: u64) -> Self {
        let config = QueueConfig { min_free_space: 0, ..QueueConfig::default() };
        Self { disk: MemoryDisk::with_seed(seed), clock: ManualClock::with_seed(seed), config }
    }

    /// Its records take as much space as they are long.
    pub(crate) fn limited_to(max_size: u64) -> Self {
        Self::with(|config| (config.max_size, config.compress) = (max_size, false))
    }

    pub(crate) fn with(configure: impl FnOnce(&mut QueueConfig)) -> Self {
        let mut bench = Self::new(0);
        configure(&mut bench.config);
        bench
    }

    /// Whether any file has these bytes.
    pub(crate) fn has_bytes(&self, text: &str) -> bool {
        let has =
            |(_, bytes): &(_, Vec<u8>)| memchr::memmem::find(bytes, text.as_bytes()).is_some();
        self.snapshot().iter().any(has)
    }

    pub(crate) fn storage(&self) -> Storage {
        Storage::new(self.disk.mount(), self.clock.clone(), self.clock.clone())
    }

    /// Kills whatever process had the queue, and opens it.
    pub(crate) fn open(&self) -> Queue {
        self.disk.kill();
        now(Queue::open_on(&self.storage(), DIR, self.config.clone())).unwrap()
    }

    pub(crate) fn pass_seconds(&self, seconds: u32) {
        (0..seconds * 4).for_each(|_| self.clock.advance(Duration::from_millis(250)));
    }

    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        self.files("seg")
    }

    pub(crate) fn files(&self, extension: &str) -> Vec<PathBuf> {
        self.disk
            .files()
            .into_iter()
            .filter(|path| path.extension().is_some_and(|it| it == extension))
            .collect()
    }

    /// The segment that holds `text`, and where.
    pub(crate) fn locate(&self, text: &str) -> (PathBuf, usize) {
        let find = |path: PathBuf| {
            let at = self
                .disk
                .read(&path)?
                .windows(text.len())
                .position(|bytes| bytes == text.as_bytes())?;
            Some((path, at))
        };
        self.segments().into_iter().find_map(find).unwrap()
    }

    pub(crate) fn verify(&self) -> Vec<Finding> {
        self.disk.kill();
        let before = self.snapshot();
        let findings = verify(&self.storage(), Path::new(DIR)).unwrap().findings;
        assert!(before == self.snapshot(), "verify changed a file");
        findings
    }

    /// Another disk with the same files.
    pub(crate) fn copy(&self) -> Self {
        let copy = Self { config: self.config.clone(), ..Self::new(1) };
        self.snapshot()
            .into_iter()
            .for_each(|(path, content)| copy.disk.edit(&path, |bytes| *bytes = content));
        copy
    }

    fn snapshot(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.disk
            .files()
            .into_iter()
            .map(|path| (path.clone(), self.disk.read(&path).unwrap()))
            .collect()
    }
}
