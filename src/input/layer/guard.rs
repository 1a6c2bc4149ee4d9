//! The flush at exit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::pipe::{Pipe, Pipes, say};
use crate::session::SessionState;

const FLUSH_AT_EXIT: Duration = Duration::from_secs(3);

/// Ends a layer when it is dropped: it delivers what is buffered for at most 3 s, and says on
/// standard error what is left. The layer ignores later events.
///
/// Keep it in a named variable of `main`. `let _ = ...` drops it at once, and
/// [`std::process::exit`] never does.
#[must_use = "dropping the guard ends the layer"]
pub struct Guard(Arc<Pipes>);

/// What a layer left behind when it ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{unconfirmed} log records are unconfirmed and {dropped} were dropped: {cause}")]
#[non_exhaustive]
pub struct Undelivered {
    /// Records that the agent did not acknowledge. Each is stored at most once.
    pub unconfirmed: u64,
    /// All events that the layer dropped. The stream may not tell of every one.
    pub dropped: u64,
    /// What was in the way, for people.
    pub cause: String,
}

impl Guard {
    pub(super) fn new(pipes: Arc<Pipes>) -> Self {
        Self(pipes)
    }

    /// As dropping it, with another time limit, and with an error in place of the message.
    pub fn close(self, timeout: Duration) -> Result<(), Undelivered> {
        self.0.close(timeout)
    }

    /// How many events this process has dropped so far.
    pub fn dropped(&self) -> u64 {
        self.0.existing().map_or(0, Pipe::dropped)
    }

    /// Whether records are getting through, and why not.
    pub fn state(&self) -> SessionState {
        self.0.existing().map(|pipe| pipe.sender.state()).unwrap_or_default()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Err(left) = self.0.close(FLUSH_AT_EXIT) {
            say(left);
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("state", &self.state()).finish_non_exhaustive()
    }
}
