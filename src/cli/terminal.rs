//! Shows an input's messages, and its progress if standard error is a terminal.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::logging;
use crate::input::Observer;
use crate::input::stall::counted;
use crate::model::printable;
use crate::session::Tally;

const BAR: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}";

pub(super) struct Terminal(ProgressBar);

impl Terminal {
    /// `spinner` is the template to use while the size of the work is not known.
    pub(super) fn new(spinner: &str) -> Arc<Self> {
        Arc::new(Self(ProgressBar::no_length().with_style(style(spinner))))
    }

    pub(super) fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Observer for Terminal {
    fn note(&self, text: fmt::Arguments<'_>) {
        self.0.suspend(|| logging::say(printable(&text.to_string())));
    }

    fn result(&self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.0.suspend(|| writeln!(io::stdout(), "{text}"))
    }

    fn backlog(&self, bytes: u64) {
        match self.0.length() {
            Some(total) => self.0.set_position(total.saturating_sub(bytes)),
            None => {
                self.0.set_length(bytes);
                self.0.set_style(style(BAR));
            }
        }
    }

    fn read(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn stored(&self, total: Tally) {
        let lines = counted(total.records, "line");
        self.0.set_message(match self.0.length() {
            Some(_) => format!("{lines} stored"),
            None => format!("{lines} stored, {}", HumanBytes(total.bytes)),
        });
        self.0.tick();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
