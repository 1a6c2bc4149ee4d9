//! What an import says about one queue on standard error.

use std::cell::Cell;
use std::fmt::Display;

use indicatif::ProgressBar;

use super::place::Place;
use crate::cli::logging;

pub(super) struct Report {
    queue: String,
    bar: ProgressBar,
    problems: Cell<u64>,
}

impl Report {
    /// All queues share the `bar`.
    pub(super) fn new(queue: &str, bar: ProgressBar) -> Self {
        Self { queue: queue.escape_debug().to_string(), bar, problems: Cell::new(0) }
    }

    /// The queue's old name, safe to print.
    pub(super) fn queue(&self) -> &str {
        &self.queue
    }

    pub(super) fn note(&self, text: impl Display) {
        self.bar.suspend(|| logging::say(format_args!("queue {}: {text}", self.queue)));
    }

    /// Something that is not carried over, which makes the import fail in the end.
    pub(super) fn problem(&self, text: impl Display) {
        self.problems.set(self.problems.get() + 1);
        self.note(text);
    }

    pub(super) fn left_out(&self, place: Place, cause: impl Display) {
        self.problem(format_args!("{place}: {cause}"));
    }

    pub(super) fn problems(&self) -> u64 {
        self.problems.get()
    }

    pub(super) fn progress(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    /// A line of the result, on standard output.
    pub(super) fn print(&self, line: impl Display) -> std::io::Result<()> {
        use std::io::Write;
        self.bar.suspend(|| writeln!(std::io::stdout(), "{line}"))
    }
}
