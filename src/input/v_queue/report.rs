//! What an import says about one queue.

use std::cell::Cell;
use std::fmt::Display;
use std::sync::Arc;

use super::place::Place;
use crate::input::Observer;

pub(super) struct Report {
    queue: String,
    observer: Arc<dyn Observer>,
    problems: Cell<u64>,
}

impl Report {
    pub(super) fn new(queue: &str, observer: Arc<dyn Observer>) -> Self {
        Self { queue: queue.escape_debug().to_string(), observer, problems: Cell::new(0) }
    }

    /// The queue's old name, safe to print.
    pub(super) fn queue(&self) -> &str {
        &self.queue
    }

    pub(super) fn note(&self, text: impl Display) {
        self.observer.note(format_args!("queue {}: {text}", self.queue));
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
        self.observer.read(bytes);
    }

    /// A line of the result.
    pub(super) fn print(&self, line: impl Display) -> std::io::Result<()> {
        self.observer.result(format_args!("{line}"))
    }
}
