//! What a program hears from an input.

use std::{fmt, io};

use crate::session::Tally;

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
