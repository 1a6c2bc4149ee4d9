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
    /// One line of news, a warning or an error that leaves the rest going.
    fn note(&self, text: fmt::Arguments<'_>);

    /// A line of the input's result, such as an import's summary. By default it goes to `note`.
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
