//! Sends each line of files and pipes to an agent, exactly once. `docs/files.md` describes it.

// The caller's task runs the sessions and watches them (`watch`). One thread reads all files, and
// pipes are read on threads of their own (`stream`).
//
// tracker ─► roster ─► survey ─► matching: which file holds each generation of a log
//    ├─► log: what to do next
//    └─► step ─► pass ─► decode ─► a session from the pool
//
// All of those reach the world only through `LogDir`, `State` and the hub's clock and transport.
// `disk` and `store` are the real ones, and `tests/send/model` has the fakes.

mod candidate;
mod config;
mod content;
mod dir;
mod disk;
mod fingerprint;
mod format;
mod hub;
mod listing;
mod log;
mod matching;
#[cfg(test)]
#[path = "../../../tests/send/model/mod.rs"]
mod model;
mod names;
mod notify;
mod os;
mod pass;
mod patterns;
mod pool;
mod remarks;
mod roster;
mod schedule;
mod state;
mod step;
mod store;
mod stream;
mod survey;
mod tracker;
mod walk;
mod watch;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Context;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::{try_join, try_join_all};

use self::disk::Disk;
use self::hub::Hub;
use self::log::OpenFiles;
use self::patterns::FilePattern;
use self::roster::Roster;
use self::store::Store;
use self::stream::Stream;
use self::tracker::Tracker;
use super::{InputError, Observer, Target};
use crate::runtime::{Threads, raise_descriptor_limit};

pub use crate::decode::{
    Decoding, Encoding, Format, InvalidDecoding, Join, Pattern, UnknownEncoding,
};
pub use config::FilesConfig;

/// Half of the descriptors are for files that are kept open, among all the inputs of a process.
static OPEN_FILES: LazyLock<OpenFiles> =
    LazyLock::new(|| OpenFiles::new(raise_descriptor_limit(32_768) / 2));

/// Sends until all is stored or, when it follows, until `stop` resolves. Returns how many errors it
/// has told `observer` of, and gone on after.
///
/// Cancelling it loses no line of a file: the next run finds out how far this one got.
pub async fn send(
    config: FilesConfig,
    target: Target,
    observer: Arc<dyn Observer>,
    stop: impl Future<Output = ()>,
) -> Result<u64, InputError> {
    // The transport's clock may need a runtime, which the reading threads lack.
    let (hub, sessions) = Hub::new(config, target, observer, Arc::new(Threads::default()));
    let (hand_over, beside) = oneshot::channel();
    // On a thread, so that a slow file system cannot hold up a stop.
    let files = spawn(move |hub| read(hub, hand_over), hub.clone());
    let streams = async {
        let read = |stream: Stream| spawn(move |hub| stream.send(hub), hub.clone());
        try_join_all(beside.await.into_iter().flatten().map(read)).await
    };
    let done = async { try_join(files, streams).await.map(drop) };
    let outcome = watch::run(&hub, sessions, done, stop).await;
    hub.sum_up();
    outcome.map_err(InputError)?;
    Ok(hub.errors())
}

impl FilesConfig {
    /// Whether all its patterns parse.
    pub fn check(&self) -> Result<(), InputError> {
        let given = self.files.iter().filter(|it| !it.exists());
        let mut all = given.chain(&self.exclude).chain(&self.rotated);
        all.try_for_each(|it| FilePattern::new(it, true).map(drop)).map_err(InputError)
    }
}

/// Every input is looked at first, so that a mistyped name sends nothing. Pipes go after the files
/// or, when those never end, to `beside`.
fn read(hub: &Hub, beside: oneshot::Sender<Vec<Stream>>) -> anyhow::Result<()> {
    let config = &hub.config;
    let (patterns, paths) = patterns::sort(&config.files)?;
    let mut streams =
        paths.iter().map(|it| Stream::open(it)).collect::<anyhow::Result<Vec<_>>>()?;
    if config.files.is_empty() || config.files.iter().any(|it| it == Path::new("-")) {
        streams.push(Stream::standard_input()?);
    }
    let hand_over = || drop(beside.send(streams.extract_if(.., |_| config.follow).collect()));
    if patterns.is_empty() {
        hand_over();
    } else {
        let mut store = Store::open(config, &hub.target.name, &patterns)?;
        let disk = Disk::new(hub, patterns)?;
        let roster = Roster::open(&disk, &mut store, hub, &OPEN_FILES)?;
        hand_over();
        block_on(Tracker::run(roster))?;
    }
    streams.into_iter().try_for_each(|stream| stream.send(hub))
}

async fn spawn(
    work: impl FnOnce(&Hub) -> anyhow::Result<()> + Send + 'static,
    hub: Arc<Hub>,
) -> anyhow::Result<()> {
    let (done, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new().name("ackline-read".into());
    thread.spawn(move || drop(done.send(work(&hub)))).context("cannot start a thread")?;
    outcome.await.context("a reading thread failed")?
}
