//! The process's signals.

use std::io;

use async_signal::{Signal, Signals};
use futures::StreamExt;
use futures::future::BoxFuture;
use rustix::fs::{Mode, OFlags};

/// Resolves at SIGTERM or SIGINT, which from now on no longer kill the process.
pub(super) fn stop_signal() -> io::Result<BoxFuture<'static, ()>> {
    let mut signals = Signals::new([Signal::Term, Signal::Int])?;
    Ok(Box::pin(async move { drop(signals.next().await) }))
}

/// Keeps SIGHUP from killing the process while the result lives. With a terminal it does nothing,
/// since the signal then means that the user has gone.
pub(super) fn ignore_hangups() -> io::Result<Option<Signals>> {
    (!has_terminal()).then(|| Signals::new([Signal::Hup])).transpose()
}

/// Whether the process has a controlling terminal, wherever its standard streams lead.
pub(super) fn has_terminal() -> bool {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open("/dev/tty", flags, Mode::empty()).is_ok()
}
