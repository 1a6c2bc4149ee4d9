//! `ackline import`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use bytesize::ByteSize;
use futures::channel::oneshot;
use futures::{FutureExt, future};

use super::connect::Connect;
use super::logging;
use super::signals::stop_signal;
use super::terminal::Terminal;
use crate::agent::AgentConfig;
use crate::config::Connections;
use crate::input::v_queue::{self, ImportConfig};
use crate::input::{Observer, Target};
use crate::model::Name;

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

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let Args { dir, follow, queue, rename, keep_going, trust, timeout, connect, .. } = args;
    let config = ImportConfig { dir, follow, queue, rename, keep_going, trust };
    let terminal = Terminal::new("{spinner} {bytes} read, {bytes_per_sec}");
    let observer: Arc<dyn Observer> = terminal.clone();
    let problems = if args.dry_run {
        let given = args.max_message_size.map(|size| size.0.try_into().unwrap_or(usize::MAX));
        let limit = given.unwrap_or(AgentConfig::default().max_message_size);
        v_queue::dry_run(&config, limit, &observer).map_err(|error| error.0)
    } else {
        connect.stack.block_on(import(
            &config,
            connect.target(timeout, Connections::OneForEachCall)?,
            observer,
        ))?
    };
    terminal.clear();
    let problems = problems?;
    ensure!(problems == 0, "not everything can be carried over; problems reported: {problems}");
    Ok(ExitCode::SUCCESS)
}

/// When it follows, one signal has it finish, and a second one stops it.
async fn import(
    config: &ImportConfig,
    target: Target,
    observer: Arc<dyn Observer>,
) -> anyhow::Result<u64> {
    let (finish, is_to_finish) = oneshot::channel();
    let signals = async {
        if !config.follow {
            return future::pending().await;
        }
        stop_signal()?.await;
        let again = stop_signal()?;
        observer.note(format_args!("finishing; another signal stops at once"));
        let _ = finish.send(());
        again.await;
        bail!("stopped before the end; run it again to go on")
    };
    let importing = v_queue::import(config, target, observer.clone(), is_to_finish.map(drop));
    futures::select_biased! {
        stopped = signals.fuse() => stopped,
        problems = importing.fuse() => problems.map_err(|error| error.0),
    }
}

fn parse_rename(text: &str) -> anyhow::Result<(String, Name)> {
    let (old, new) = text.rsplit_once('=').ok_or_else(|| anyhow!("expected OLD=NEW"))?;
    Ok((old.into(), new.parse()?))
}
