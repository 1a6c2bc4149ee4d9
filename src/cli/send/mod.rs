//! `ackline send`. The main thread runs the sessions and watches them (`watch`). One thread reads
//! all files (`schedule`), and pipes are read on threads of their own (`stream`).
//!
//! ```text
//! sources ─► roster ─► schedule ─► pass ─► split ─► a session from the hub
//!            └ tracked: identity + bookmark, kept in the store
//! ```

mod admission;
mod bookmark;
mod hub;
mod identity;
mod missed;
mod names;
mod nearby;
mod pass;
mod recall;
mod resume;
mod roster;
mod rotation;
mod schedule;
mod sources;
mod split;
mod started;
mod store;
mod stream;
mod tracked;
mod walk;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::channel::oneshot;
use futures::future::try_join_all;

use self::hub::Hub;
use self::roster::Roster;
use self::store::Store;
use self::stream::Stream;
use super::connect::Connect;
use super::logging;
use super::runtime::{ignore_hangups, stop_signal};
use crate::Name;
use crate::wire::QUEUE_KEY;

const AFTER_HELP: &str = "\
Examples:
  ackline send app.log                        send the lines that no earlier run has sent
  ackline send --follow '/var/log/app/*.log'  keep sending, through rotations and restarts
  journalctl -f | ackline send --queue system

The exit status is 0 once every line that this run had to send is on the agent's disk.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// Files, or quoted patterns such as '/var/log/*.log' [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The queue to send to [default: default]
    #[arg(long, value_name = "NAME")]
    queue: Option<Name>,
    /// Metadata for every record. May be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    meta: Vec<(String, String)>,
    /// Give up after this long without progress, such as 5s or 2m [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Keep sending new lines and new files, until SIGTERM or Ctrl-C
    #[arg(long, short)]
    follow: bool,
    /// Skip what the files hold now, unless an earlier run was given the same argument
    #[arg(long, requires = "files")]
    from_end: bool,
    /// Forget what earlier runs have sent of these files, and send it anew
    #[arg(long, requires = "files")]
    again: bool,
    /// Where to note how far each file is sent
    /// [default: $STATE_DIRECTORY, else $XDG_STATE_HOME/ackline, else ~/.local/state/ackline]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    connect: Connect,
}

/// What one thread does.
type Work = Box<dyn FnOnce(&Hub) -> anyhow::Result<()> + Send>;

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let stop = stop_signal()?;
    // Scripts that rotate logs send SIGHUP, and rotations are noticed without it.
    let follows_files = args.follow && args.files.iter().any(|file| file.as_os_str() != "-");
    let _hangups = follows_files.then(ignore_hangups).transpose()?;
    let (hub, sessions) = Hub::new(&args)?;
    let args = Arc::new(args);
    let done = async {
        // On a thread too, so that a slow file system cannot hold up a signal.
        let shared = args.clone();
        let all = spawn(move |hub| plan(&shared, hub), hub.clone()).await?;
        try_join_all(all.into_iter().map(|work| spawn(work, hub.clone()))).await.map(drop)
    };
    args.connect.stack.block_on(watch::run(&args, &hub, sessions, done, stop))?;
    Ok(if hub.has_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Every input is looked at first, so that a mistyped name sends nothing.
fn plan(args: &Args, hub: &Hub) -> anyhow::Result<Vec<Work>> {
    let (sources, streams) = sources::sort(&args.files)?;
    let mut all: Vec<Work> = Vec::new();
    if !sources.is_empty() {
        let Some(roster) = Roster::open(sources, Store::open(args)?, args, hub)? else {
            ensure!(args.follow, "stopped before anything was sent");
            return Ok(all);
        };
        let is_following = args.follow;
        all.push(Box::new(move |hub| schedule::run(roster, is_following, hub)));
    }
    let read = |stream: Stream| -> Work { Box::new(|hub| stream.send(hub)) };
    all.extend(streams.into_iter().map(read));
    if args.follow {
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

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        None | Some(("", _)) => Err("expected KEY=VALUE"),
        // It would choose the queue behind the back of the bookmarks.
        Some((QUEUE_KEY, _)) => Err("the queue is chosen with --queue"),
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
    }
}
