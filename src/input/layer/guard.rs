//! The flush at exit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Undelivered;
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
