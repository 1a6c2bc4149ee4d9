//! `ackline read`.

mod copy;
mod output;

use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use futures::future::{self, BoxFuture, FutureExt};

use self::copy::{Copier, LAST_COMMIT_TIMEOUT, Patience};
use self::output::Output;
use super::connect::Connect;
use super::logging;
use super::runtime::stop_signal;
use crate::Name;
use crate::queue::QueueError;

/// How long the process may live once told to stop.
const STOP_TIMEOUT: Duration = LAST_COMMIT_TIMEOUT.saturating_add(Duration::from_secs(1));
/// For a standard error that may be the same full pipe.
const LAST_WORDS: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "A gap goes to standard error, and makes the exit status 1.")]
pub(super) struct Args {
    /// The queue to read
    #[arg(long, value_name = "NAME", default_value_t)]
    queue: Name,
    /// Start where this consumer stopped, and commit what has been written out
    #[arg(long, value_name = "NAME")]
    consumer: Option<Name>,
    /// Start at this offset, without a consumer [default: the oldest record]
    #[arg(long, value_name = "OFFSET", conflicts_with = "consumer")]
    from: Option<u64>,
    /// Wait for the agent, the queue and new records instead of ending
    #[arg(short, long)]
    follow: bool,
    /// Give up when the agent has not answered for this long
    #[arg(long, value_name = "DURATION", default_value = "30s", conflicts_with = "follow")]
    timeout: humantime::Duration,
    /// How to print a record
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The payload and a newline
    #[default]
    Lines,
    /// One JSON object a line, with the offset, the timestamp and the metadata
    Json,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    match args.connect.stack.block_on(read(&args)) {
        Ok(0) => Ok(ExitCode::SUCCESS),
        Ok(_gaps) => Ok(ExitCode::FAILURE),
        // As after `| head`: a failure, but nothing to tell anyone.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|io: &io::Error| io.kind() == ErrorKind::BrokenPipe) =>
        {
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error),
    }
}

/// Returns the number of gaps.
async fn read(args: &Args) -> anyhow::Result<u64> {
    let output = Output::open(args.format)?;
    let client = args.connect.client()?;
    let (client, limit) =
        if args.follow { (client.waiting(), Duration::MAX) } else { (client, *args.timeout) };
    let patience = Patience { clock: args.connect.stack.clock(), limit };
    let open = async {
        anyhow::Ok(match &args.consumer {
            Some(name) => {
                let (reader, committer) = client.consumer(&args.queue, name).await?.into_parts();
                (reader, Some(committer))
            }
            None => (client.reader(&args.queue, args.from).await?, None),
        })
    };
    let opened = patience.wait(open).await.and_then(|opened| opened);
    let (reader, committer) =
        opened.with_context(|| format!("cannot read from {}", args.connect.agent))?;
    let end = reader.end_at_open();
    if let Some(from) = args.from.filter(|&from| from > end && !args.follow) {
        return Err(QueueError::PastTheEnd { end }).context(format!("cannot start at {from}"));
    }
    let reader = if args.follow { reader } else { reader.up_to_present() };
    // Only a consumer has something to do before it dies.
    let stop =
        if committer.is_some() { enforced_stop_signal()? } else { future::pending().boxed() };
    Copier::new(reader, committer, output, patience).run(stop).await
}

/// The rest of a long line may never be taken, and a write to standard error may block the main
/// thread, so another one ends the process if need be.
fn enforced_stop_signal() -> io::Result<BoxFuture<'static, ()>> {
    let (stop, watched) = (stop_signal()?, stop_signal()?);
    thread::Builder::new().name("ackline-stop".into()).spawn(move || {
        smol::block_on(watched);
        thread::sleep(STOP_TIMEOUT);
        let _ = thread::Builder::new().spawn(|| {
            logging::say(
                "error: the output is stuck; the last records will be printed again next time",
            );
        });
        thread::sleep(LAST_WORDS);
        std::process::exit(1);
    })?;
    Ok(stop)
}
