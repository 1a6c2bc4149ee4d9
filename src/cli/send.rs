//! `ackline send`.

use crate::wire::QUEUE_KEY;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::connect::Connect;
use super::logging;
use super::signals::ignore_hangups;
use super::signals::stop_signal;
use super::terminal::Terminal;
use crate::input::files::{self, FilesConfig};
use crate::model::Name;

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

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::for_command();
    let stop = stop_signal()?;
    let Args { files, queue, meta, timeout, follow, from_end, again, state_dir, connect } = args;
    // Scripts that rotate logs send SIGHUP, and rotations are noticed without it.
    let follows_files = follow && files.iter().any(|file| file.as_os_str() != "-");
    let _hangups = follows_files.then(ignore_hangups).transpose()?;
    let meta = meta.into_iter().collect();
    let config = FilesConfig { files, queue, meta, follow, from_end, again, state_dir };
    let terminal = Terminal::new("{spinner} {msg}");
    let sent = connect.stack.block_on(files::send(
        config,
        connect.target(timeout)?,
        terminal.clone(),
        stop,
    ));
    terminal.clear();
    Ok(if sent?.map_err(|error| error.0)? > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        None | Some(("", _)) => Err("expected KEY=VALUE"),
        // It would choose the queue behind the back of the bookmarks.
        Some((QUEUE_KEY, _)) => Err("the queue is chosen with --queue"),
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
    }
}
