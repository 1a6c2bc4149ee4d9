//! Runs a shell command once, with given bytes on its standard input.

use std::ffi::OsString;
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use futures::{FutureExt, select_biased};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use smol::Async;
use smol::process::{Child, Command};

use super::timer::Timer;

/// The time between SIGTERM and SIGKILL.
pub(super) const KILL_DELAY: Duration = Duration::from_secs(1);
/// The most that Linux gives an unprivileged process by default.
#[cfg(target_os = "linux")]
const PIPE_BYTES: usize = 1 << 20;

pub(super) struct ShellCommand {
    pub(super) script: OsString,
    /// An environment variable that the command does not inherit.
    pub(super) secret_variable: &'static str,
    /// A process group of its own lets a signal reach all that the shell has started. On a
    /// terminal it would keep the command from asking for a password, and from Ctrl-C.
    pub(super) has_own_group: bool,
}

/// Why a command has not accepted its input.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot run the command: {0}")]
    Io(#[from] io::Error),
    #[error("the command ended with {0}")]
    Status(ExitStatus),
    #[error("the command exited with 0, but did not read all of its input")]
    Unread,
    #[error("the command did not finish in time, and was ended")]
    Terminated,
}

impl ShellCommand {
    /// Succeeds if the command reads all of `input` and exits with 0. When `give_up` resolves, the
    /// command is ended. Cancelling this kills the shell.
    pub(super) async fn run(
        &self,
        input: &[u8],
        timer: &Timer,
        give_up: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        // The reading end stays open here too, to show afterwards what the command left in it.
        let (reading_end, pipe) = io::pipe()?;
        let pipe = Async::new(pipe)?;
        let rest = &input[preload(pipe.get_ref(), input)?..];
        let mut child = self.shell().stdin(reading_end.try_clone()?).kill_on_drop(true).spawn()?;
        let mut is_written = false;
        let mut writing = pin!(write_and_close(pipe, rest).fuse());
        let mut give_up = pin!(give_up.fuse());
        let status = loop {
            select_biased! {
                written = writing => is_written = written.map(|()| true)?,
                status = child.status().fuse() => break status?,
                () = give_up => {
                    self.terminate(&mut child, timer).await?;
                    return Err(Failure::Terminated);
                }
            }
        };
        if !status.success() {
            return Err(Failure::Status(status));
        }
        let unread = rustix::io::ioctl_fionread(&reading_end).map_err(io::Error::from)?;
        if is_written && unread == 0 { Ok(()) } else { Err(Failure::Unread) }
    }

    fn shell(&self) -> Command {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.arg("-c").arg(&self.script).env_remove(self.secret_variable);
        if self.has_own_group {
            shell.process_group(0);
        }
        shell.into()
    }

    async fn terminate(&self, child: &mut Child, timer: &Timer) -> io::Result<()> {
        let Some(pid) = i32::try_from(child.id()).ok().and_then(Pid::from_raw) else {
            return child.kill();
        };
        let send = if self.has_own_group { kill_process_group } else { kill_process };
        // A signal fails only if its target has ended or is another user's, and nothing helps then.
        let _ = send(pid, Signal::TERM);
        let has_ended = timer.timeout(KILL_DELAY, child.status()).await.is_some();
        // The shell may have ended before the programs that it started.
        if self.has_own_group || !has_ended {
            let _ = send(pid, Signal::KILL);
        }
        Ok(())
    }
}

/// Writes as much as fits before the command starts, and returns how much that is. If this process
/// is then killed, the command does not take part of a line for the end of its input.
fn preload(mut pipe: &PipeWriter, input: &[u8]) -> io::Result<usize> {
    // A pipe of the usual size works too.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, input.len().min(PIPE_BYTES));
    match pipe.write(input) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        written => written,
    }
}

async fn write_and_close(pipe: Async<PipeWriter>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[pipe.write_with(|mut pipe| pipe.write(bytes)).await?..];
    }
    Ok(())
}
