//! Sends each line of files and pipes to an agent, exactly once. `docs/files.md` describes it.

// The caller's task runs the sessions and watches them (`watch`). One thread reads all files
// (`schedule`), and pipes are read on threads of their own (`stream`).
//
// patterns ─► roster ─► schedule ─► pass ─► decode ─► a session from the hub
//             └ tracked: identity + bookmark, kept in the store

mod admission;
mod bookmark;
mod config;
mod hub;
mod identity;
mod missed;
mod names;
mod nearby;
mod pass;
mod patterns;
mod recall;
mod resume;
mod roster;
mod rotation;
mod schedule;
mod started;
mod store;
mod stream;
mod tracked;
mod walk;
mod watch;

use std::sync::Arc;

use anyhow::{Context, ensure};
use futures::channel::oneshot;
use futures::future::try_join_all;

use self::hub::Hub;
use self::roster::Roster;
use self::store::Store;
use self::stream::Stream;
use super::{InputError, Observer, Target};

pub use config::FilesConfig;

/// What one thread does.
type Work = Box<dyn FnOnce(&Hub) -> anyhow::Result<()> + Send>;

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
    let (hub, sessions) = Hub::new(&config, target, observer);
    let done = async {
        // On a thread too, so that a slow file system cannot hold up a stop.
        let all = spawn(move |hub| plan(&config, hub), hub.clone()).await?;
        try_join_all(all.into_iter().map(|work| spawn(work, hub.clone()))).await.map(drop)
    };
    watch::run(&hub, sessions, done, stop).await.map_err(InputError)?;
    Ok(hub.errors())
}

/// Every input is looked at first, so that a mistyped name sends nothing.
fn plan(config: &FilesConfig, hub: &Hub) -> anyhow::Result<Vec<Work>> {
    let (sources, streams) = patterns::sort(&config.files)?;
    let mut all: Vec<Work> = Vec::new();
    if !sources.is_empty() {
        let Some(roster) =
            Roster::open(sources, Store::open(config, &hub.target.name)?, config, hub)?
        else {
            ensure!(config.follow, "stopped before anything was sent");
            return Ok(all);
        };
        let is_following = config.follow;
        all.push(Box::new(move |hub| schedule::run(roster, is_following, hub)));
    }
    let read = |stream: Stream| -> Work { Box::new(|hub| stream.send(hub)) };
    all.extend(streams.into_iter().map(read));
    if config.follow {
        return Ok(all);
    }
    Ok(vec![Box::new(|hub| all.into_iter().try_for_each(|work| work(hub)))])
}

async fn spawn<T: Send + 'static>(
    work: impl FnOnce(&Hub) -> anyhow::Result<T> + Send + 'static,
    hub: Arc<Hub>,
) -> anyhow::Result<T> {
    let (done, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new().name("ackline-read".into());
    thread.spawn(move || drop(done.send(work(&hub)))).context("cannot start a thread")?;
    outcome.await.context("a reading thread failed")?
}
