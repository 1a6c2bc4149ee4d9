//! What a program gives an input that sends to an agent, and what it hears back.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::model::Secret;
use crate::runtime::Clock;
use crate::runtime::transport::Transport;
use crate::session::Tally;

/// The agent that an input sends to.
#[derive(Clone)]
pub struct Target {
    /// Its address, for messages. The file input also keeps its state under it.
    pub name: String,
    /// The transport that dials it.
    pub transport: Arc<dyn Transport>,
    /// The transport's clock.
    pub clock: Arc<dyn Clock>,
    /// The shared secret, or `name:password`.
    pub secret: Option<Secret>,
    /// The input gives up after this long without progress.
    pub timeout: Option<Duration>,
}

/// Receives an input's messages and progress. Its methods may be called from any thread.
pub trait Observer: Send + Sync + 'static {
    /// One line of news.
    fn note(&self, text: fmt::Arguments<'_>);

    /// Something that may be wrong.
    fn warning(&self, text: fmt::Arguments<'_>) {
        self.note(format_args!("warning: {text}"));
    }

    /// An error that leaves the rest going.
    fn error(&self, text: fmt::Arguments<'_>) {
        self.note(format_args!("error: {text}"));
    }

    /// A loss is stored as a gap. An error follows, which describes it.
    fn loss(&self) {}

    /// This many more lines are not in the given format, and are sent as they are.
    fn unparsed(&self, _lines: u64) {}

    /// Where an input that follows files stands, about once a second. `waiting` has a sentence for
    /// each of the first 100 files that cannot be finished yet.
    fn following(&self, _files: u64, _unsent_bytes: u64, _waiting: Vec<String>) {}

    /// A part of the result.
    fn result(&self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.note(text);
        Ok(())
    }

    /// This many bytes are still to be sent, of an input whose size is known.
    fn backlog(&self, _bytes: u64) {}

    /// This many more bytes have been read.
    fn read(&self, _bytes: u64) {}

    /// This much is on the agent's disk so far.
    fn stored(&self, _total: Tally) {}
}

/// Why an input has stopped. With `{:#}`, it shows its causes too.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct InputError(pub(crate) anyhow::Error);

crate::model::opaque_debug!(Target);
