//! `ackline import`. It keeps no state of its own: see [`place`].
//!
//! `layout`, `frames`, `part` and `source` read v_queue's files. For each queue, `transfer` has
//! `resume` skip what the target holds, sends the rest, and has `positions` move the consumers.

mod frames;
mod layout;
mod part;
mod place;
mod plan;
mod positions;
mod report;
mod resume;
mod source;
#[cfg(test)]
mod tests;
mod transfer;
mod watch;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use bytesize::ByteSize;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, future, select_biased};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::layout::{Listing, QueueFiles};
use self::report::Report;
use self::transfer::Transfer;
use super::connect::{Connect, secret_from_environment};
use super::descriptors::raise_descriptor_limit;
use super::logging;
use super::runtime::stop_signal;
use crate::clock::sleep_for;
use crate::transport::Transport;
use crate::{Client, Clock, Name, Secret};

const DEFAULT_MAX_MESSAGE_SIZE: usize = 16 << 20;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Each queue takes a connection, and each of its consumers two. `--follow` needs all at once.
const MAX_QUEUES_AT_ONCE: usize = 8;
const MAX_DESCRIPTORS: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "It never writes to DIR, and is safe to kill and to run again. \
    The exit status is 0 once every record and position is on the agent's disk.")]
pub(super) struct Args {
    /// The v_queue directory
    dir: PathBuf,
    /// Keep up with live writers and consumers. SIGINT or SIGTERM ends it after a last round
    #[arg(long, conflicts_with = "dry_run")]
    follow: bool,
    /// List sizes and all that could not be imported. It needs no agent
    #[arg(long)]
    dry_run: bool,
    /// The agent's setting, for a dry run [default: 16MiB]
    #[arg(long, value_name = "SIZE", requires = "dry_run")]
    max_message_size: Option<ByteSize>,
    /// Import only this queue, by its old name. May be repeated
    #[arg(long, value_name = "NAME")]
    queue: Vec<String>,
    /// Give a queue or consumer another name. May be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename)]
    rename: Vec<(String, Name)>,
    /// Leave out records that are too large or cannot be decompressed, instead of stopping there
    #[arg(long)]
    keep_going: bool,
    /// Go on where deleted records make it impossible to check what was imported before
    #[arg(long)]
    trust: bool,
    /// Give up after this long without progress, such as 5s or 2m [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    connect: Connect,
}

/// What the transfers of all queues share.
struct Run<'a> {
    args: &'a Args,
    transport: Arc<dyn Transport>,
    clock: Arc<dyn Clock>,
    client: Client,
    secret: Option<Secret>,
    is_following: Cell<bool>,
    /// The last one, and when it was made.
    listing: RefCell<Option<(Instant, Rc<Listing>)>>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    raise_descriptor_limit(MAX_DESCRIPTORS);
    let listing = layout::list(&args.dir)?;
    ensure!(!listing.is_empty(), "{} holds no v_queue queue", args.dir.display());
    if let Some(name) = args.queue.iter().find(|&name| !listing.contains_key(name)) {
        bail!("{} holds no queue {name:?}", args.dir.display());
    }
    let is_known = |old: &String| {
        listing.contains_key(old) || listing.values().any(|files| files.consumers.contains(old))
    };
    if let Some((old, _)) = args.rename.iter().find(|(old, _)| !is_known(old)) {
        bail!("--rename: {} holds no queue or consumer {old:?}", args.dir.display());
    }
    let style = ProgressStyle::with_template("{spinner} {bytes} read, {bytes_per_sec}")?;
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    let problems = if args.dry_run {
        dry_run(&args, &listing, &bar)
    } else {
        args.connect.stack.block_on(async { Run::new(&args)?.until_stopped(&bar).await })?
    };
    ensure!(problems == 0, "not everything can be carried over; problems reported: {problems}");
    Ok(ExitCode::SUCCESS)
}

/// Returns the number of problems.
fn dry_run(args: &Args, listing: &Listing, bar: &ProgressBar) -> u64 {
    let mut names = BTreeSet::new();
    let check = |files: &QueueFiles| {
        let report = Report::new(&files.name, bar.clone());
        let named = args.new_name(&files.name, &mut names).map(drop);
        for error in [named, plan::print(args, files, &report)].into_iter().filter_map(Result::err)
        {
            report.problem(format_args!("{error:#}"));
        }
        report.problems()
    };
    listing.values().filter(|files| args.wants(files)).map(check).sum()
}

impl<'a> Run<'a> {
    fn new(args: &'a Args) -> anyhow::Result<Self> {
        Ok(Self {
            args,
            transport: args.connect.transport()?,
            clock: args.connect.stack.clock(),
            client: args.connect.client()?.waiting(),
            secret: secret_from_environment()?,
            is_following: Cell::new(args.follow),
            listing: RefCell::default(),
        })
    }

    async fn until_stopped(&self, bar: &ProgressBar) -> anyhow::Result<u64> {
        let signals = async {
            if self.args.follow {
                stop_signal()?.await;
                let again = stop_signal()?;
                bar.suspend(|| logging::say("finishing; another signal stops at once"));
                self.is_following.set(false);
                again.await;
                bail!("stopped before the end; run it again to go on");
            }
            future::pending().await
        };
        select_biased! {
            stopped = signals.fuse() => stopped,
            problems = self.import_all(bar).fuse() => problems,
        }
    }

    /// Returns the number of problems. One queue's failure leaves the others going.
    async fn import_all(&self, bar: &ProgressBar) -> anyhow::Result<u64> {
        let (mut started, mut names) = (BTreeSet::new(), BTreeSet::new());
        let (mut transfers, mut problems) = (FuturesUnordered::new(), 0);
        loop {
            let room =
                if self.args.follow { usize::MAX } else { MAX_QUEUES_AT_ONCE - transfers.len() };
            let listing = self.listing()?;
            let wanted = listing.values().filter(|files| self.args.wants(files));
            for files in wanted.filter(|files| started.insert(files.name.clone())).take(room) {
                let target = self.args.new_name(&files.name, &mut names);
                transfers.push(self.import(files.clone(), target, bar));
            }
            if transfers.is_empty() {
                return Ok(problems);
            }
            select_biased! {
                more = transfers.select_next_some() => problems += more,
                () = self.tick().fuse() => {}
            }
        }
    }

    async fn import(
        &self,
        files: QueueFiles,
        target: anyhow::Result<Name>,
        bar: &ProgressBar,
    ) -> u64 {
        let report = Report::new(&files.name, bar.clone());
        let transfer = async { Transfer::new(self, files, target?, &report).run().await };
        if let Err(error) = transfer.await {
            report.problem(format_args!("stopped: {error:#}"));
        }
        report.problems()
    }

    /// Queues that are followed share a recent listing. A last round needs a new one.
    fn listing(&self) -> anyhow::Result<Rc<Listing>> {
        let mut last = self.listing.borrow_mut();
        if let Some((at, listing)) = &*last
            && self.is_following.get()
            && at.elapsed() < LOOK_INTERVAL
        {
            return Ok(listing.clone());
        }
        Ok(last.insert((Instant::now(), layout::list(&self.args.dir)?.into())).1.clone())
    }

    async fn tick(&self) {
        sleep_for(&*self.clock, LOOK_INTERVAL).await;
    }
}

impl Args {
    fn wants(&self, files: &QueueFiles) -> bool {
        self.queue.is_empty() || self.queue.contains(&files.name)
    }

    /// The name that a queue or consumer gets, unless that is `taken`.
    fn new_name(&self, old: &str, taken: &mut BTreeSet<Name>) -> anyhow::Result<Name> {
        let name = match self.rename.iter().rfind(|rename| rename.0 == old) {
            Some((_, name)) => name.clone(),
            None => {
                Name::new(old).map_err(|error| anyhow!("{error}; --rename gives it another"))?
            }
        };
        ensure!(taken.insert(name.clone()), "{old:?} and another would both be named {name}");
        Ok(name)
    }
}

fn parse_rename(text: &str) -> anyhow::Result<(String, Name)> {
    let (old, new) = text.rsplit_once('=').ok_or_else(|| anyhow!("expected OLD=NEW"))?;
    Ok((old.into(), new.parse()?))
}
