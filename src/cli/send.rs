//! `ackline send`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::connect::Connect;
use super::logging;
use super::signals::{ignore_hangups, stop_signal};
use super::terminal::Terminal;
use crate::config::Connections;
use crate::http::key_and_value;
use crate::input::files::{self, Decoding, Encoding, FilesConfig, Format, Join};
use crate::model::Name;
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
    /// Leave out the files that match, such as '*-debug.log'. May be repeated
    #[arg(long, value_name = "GLOB", requires = "files")]
    exclude: Vec<PathBuf>,
    /// Where else rotated files are moved to, such as '/archive/*'. May be repeated
    #[arg(long, value_name = "GLOB", requires = "files")]
    rotated: Vec<PathBuf>,
    /// The queue to send to [default: default]
    #[arg(long, value_name = "NAME")]
    queue: Option<Name>,
    /// Metadata for every record. May be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    meta: Vec<(String, String)>,
    /// What the lines are: lines, or a container's log as cri or docker
    #[arg(long, value_name = "FORMAT", default_value = "lines")]
    format: Format,
    /// Make one record of a stack trace and the line that reports it
    #[arg(long, conflicts_with = "record_start")]
    join_traces: bool,
    /// Start a record at each line that matches, and add the other lines to it
    #[arg(long, value_name = "REGEX", value_parser = Join::record_start)]
    record_start: Option<Join>,
    /// Convert to UTF-8 from this encoding, such as latin1, shift_jis or utf-16le
    #[arg(long, value_name = "LABEL")]
    encoding: Option<Encoding>,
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

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let stop = stop_signal()?;
    let Args { files, queue, meta, timeout, follow, from_end, again, state_dir, connect, .. } =
        args;
    let join =
        args.record_start.unwrap_or(if args.join_traces { Join::Traces } else { Join::Nothing });
    let decoding = Decoding { format: args.format, join, encoding: args.encoding };
    // Scripts that rotate logs send SIGHUP, and rotations are noticed without it.
    let follows_files = follow && files.iter().any(|file| file.as_os_str() != "-");
    let _hangups = follows_files.then(ignore_hangups).transpose()?;
    let meta = meta.into_iter().collect();
    let (exclude, rotated) = (args.exclude, args.rotated);
    let config = FilesConfig {
        files,
        exclude,
        rotated,
        queue,
        meta,
        decoding,
        follow,
        from_end,
        again,
        state_dir,
    };
    // A follower is mostly idle, and its spare connections would only take room at the agent.
    let connections = if follow { Connections::OneForEachCall } else { Connections::Reused };
    let terminal = Terminal::new("{spinner} {msg}");
    let sent = connect.stack.block_on(files::send(
        config,
        connect.target(timeout, connections)?,
        terminal.clone(),
        stop,
    ));
    terminal.clear();
    Ok(if sent?.map_err(|error| error.0)? > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    match key_and_value(text)? {
        // It would choose the queue behind the back of the bookmarks.
        (key, _) if key == QUEUE_KEY => Err("the queue is chosen with --queue"),
        label => Ok(label),
    }
}
