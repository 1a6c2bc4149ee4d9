//! `ackline read`.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::pin::pin;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::{self, BoxFuture, FutureExt};
use futures::{StreamExt, select_biased};

use super::connect::Connect;
use super::logging;
use super::runtime::stop_signal;
use crate::clock::sleep_for;
use crate::http::json;
use crate::queue::QueueError;
use crate::{Committer, Entry, Name, Reader};

const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
const OUTPUT_BUFFER_BYTES: usize = 256 << 10;
/// Between looks at the clock and at signals.
const ENTRIES_PER_TURN: usize = 4096;
/// How long the last commit may wait for an agent that is away, once told to stop.
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(3);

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

struct Output {
    file: BufWriter<File>,
    format: Format,
    committer: Option<Committer>,
    /// The last offset that was written, and when the first one since the last commit was.
    uncommitted: Option<(u64, Instant)>,
    gaps: u64,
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
    let client = args.connect.client()?;
    let client = if args.follow { client.waiting() } else { client };
    let opened = match &args.consumer {
        Some(name) => client.consumer(&args.queue, name).await.map(|consumer| {
            let (reader, committer) = consumer.into_parts();
            (reader, Some(committer))
        }),
        None => client.reader(&args.queue, args.from).await.map(|reader| (reader, None)),
    };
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

    let stdout =
        io::stdout().as_fd().try_clone_to_owned().context("there is no standard output")?;
    let file = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, File::from(stdout));
    let mut output = Output { file, format: args.format, committer, uncommitted: None, gaps: 0 };
    if copy(args, reader, &mut output, stop).await? == Ended::Stopped {
        let clock = args.connect.stack.clock();
        select_biased! {
            committed = output.commit().fuse() => committed?,
            () = sleep_for(&*clock, LAST_COMMIT_TIMEOUT).fuse() => {
                anyhow::bail!("the agent is away; the last records will be printed again next time")
            }
        }
    }
    Ok(output.gaps)
}

/// A write to a full pipe blocks the main thread, so another one ends the process if need be.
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

#[derive(PartialEq)]
enum Ended {
    AtTheEnd,
    Stopped,
}

async fn copy(
    args: &Args,
    reader: Reader,
    output: &mut Output,
    stop: BoxFuture<'static, ()>,
) -> anyhow::Result<Ended> {
    let (clock, mut stop) = (args.connect.stack.clock(), stop.fuse());
    let mut turns = reader.ready_chunks(ENTRIES_PER_TURN);
    loop {
        let wait =
            output.uncommitted.map(|(_, since)| COMMIT_INTERVAL.saturating_sub(since.elapsed()));
        let commit_due = pin!(sleep_for(&*clock, wait.unwrap_or(Duration::MAX)));
        let turn = select_biased! {
            () = stop => return Ok(Ended::Stopped),
            () = commit_due.fuse() => Some(Vec::new()),
            turn = turns.next().fuse() => turn,
        };
        if let Some(entries) = &turn.as_ref().filter(|entries| !entries.is_empty()) {
            for entry in entries.iter() {
                output
                    .write(entry.as_ref().map_err(Clone::clone)?)
                    .context("cannot write the output")?;
            }
            if entries.len() < ENTRIES_PER_TURN {
                output.file.flush().context("cannot write the output")?;
            }
            continue;
        }
        select_biased! {
            committed = output.commit().fuse() => committed?,
            () = stop => return Ok(Ended::Stopped),
        }
        if turn.is_none() {
            return Ok(Ended::AtTheEnd);
        }
    }
}

impl Output {
    fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let since = self.uncommitted.map_or_else(Instant::now, |(_, since)| since);
        self.uncommitted = Some((entry.offset(), since));
        if let Entry::Gap(gap) = entry {
            self.gaps += 1;
            logging::say(format_args!("gap: {gap}"));
        }
        match (self.format, entry) {
            (Format::Json, _) => json::write_message(&mut self.file, entry)?,
            (Format::Lines, Entry::Record(record)) => self.file.write_all(record.payload())?,
            (Format::Lines, Entry::Gap(_)) => return Ok(()),
        }
        self.file.write_all(b"\n")
    }

    async fn commit(&mut self) -> anyhow::Result<()> {
        self.file.flush().context("cannot write the output")?;
        if let (Some(committer), Some((offset, _))) = (&self.committer, self.uncommitted) {
            // A commit outlives a power cut, so a file that it stands for must too.
            if self.file.get_ref().metadata()?.is_file() {
                self.file.get_ref().sync_data().context("cannot sync the output")?;
            }
            committer.commit_through(offset).await.context("cannot commit")?;
        }
        self.uncommitted = None;
        Ok(())
    }
}
