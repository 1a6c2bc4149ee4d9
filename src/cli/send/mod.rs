//! `ackline send`. One thread reads and feeds, while the main one runs the session and watches it.

mod input;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use futures::channel::oneshot;
use futures::{FutureExt, select_biased};

use super::connect::{Connect, secret_from_environment};
use super::logging;
use crate::{Name, Session, SessionConfig};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 once every line is on the agent's disk.")]
pub(super) struct Args {
    /// The files to send, in order [default: standard input]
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
    #[command(flatten)]
    connect: Connect,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let inputs = input::open(&args.files)?;
    let config = SessionConfig {
        queue: args.queue.clone(),
        meta: args.meta.iter().cloned().collect(),
        secret: secret_from_environment()?,
        ..SessionConfig::default()
    };
    let clock = args.connect.stack.clock();
    let (sender, session) = Session::new(args.connect.transport()?, clock.clone(), config);
    let watcher = watch::Watcher::new(&args, inputs.iter().map(|input| input.len).sum());

    let (feeder, (done, fed)) = (sender.clone(), oneshot::channel());
    let feed =
        move || drop(done.send(inputs.into_iter().try_for_each(|input| input.feed(&feeder))));
    std::thread::Builder::new().spawn(feed).context("cannot start a thread")?;
    let finish = async {
        // What was read before an input failed is still delivered.
        let fed = fed.await.context("the reading thread failed")?;
        sender.flush().await?;
        sender.close(Duration::from_secs(1)).await?;
        fed
    };
    args.connect.stack.block_on(async {
        select_biased! {
            never = session.then(|()| futures::future::pending()).fuse() => never,
            error = watcher.until_hopeless(&sender, &*clock).fuse() => Err(error),
            finished = finish.fuse() => finished.with_context(|| format!("sending to {}", args.connect.agent)),
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let label = text.split_once('=').filter(|(key, _)| !key.is_empty());
    label.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}
