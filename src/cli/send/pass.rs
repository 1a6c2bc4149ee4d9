//! One pass over a part of a file. Each line's seq_no is the position at which it ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::hub::Hub;
use super::identity::{Fingerprint, read_at};
use super::split::{Form, MAX_BOM_BYTES, READ_BYTES, Splitter};
use crate::{NumberedSender, SendError, TryFeedError};

/// How far `--from-end` looks back for the start of an unfinished line.
const LOOK_BACK_BYTES: u64 = 64 << 10;

pub(super) struct Pass {
    pub(super) name: PathBuf,
    pub(super) file: Arc<File>,
    /// It covers all that is read.
    pub(super) fingerprint: Fingerprint,
    pub(super) from: u64,
    pub(super) extent: Extent,
    /// Later passes of a run begin within a line only where this run has cut a long one.
    pub(super) is_first: bool,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Extent {
    pub(super) until: u64,
    /// Whether an unfinished last line is sent too.
    pub(super) is_all: bool,
}

/// The agent has all before `reached`.
pub(super) struct Passed {
    pub(super) reached: u64,
    pub(super) lines: u64,
    pub(super) end: End,
}

pub(super) enum End {
    Complete(Extent),
    /// The file no longer holds what it did.
    Changed,
    Stopped,
    Unreadable(io::Error),
}

impl Pass {
    /// Cancelling it leaves some of the lines on their way.
    pub(super) async fn run(self, sender: &NumberedSender, hub: &Hub) -> Result<Passed, SendError> {
        let received = sender.counters().received.records;
        let (reached, end) = match self.begin() {
            Ok((mut splitter, is_in_line)) => {
                let end = self.feed(&mut splitter, is_in_line, sender, hub).await?;
                // Nothing is known to be read rightly until a piece of it has been checked.
                let is_sure = matches!(end, End::Complete(_))
                    || sender.counters().received.records > received;
                (if is_sure { splitter.position() } else { self.from }, end)
            }
            Err(error) => (self.from, End::Unreadable(error)),
        };
        hub.excuse_rejected(self.name.display(), sender.flush().await)?;
        Ok(Passed { reached, lines: sender.counters().received.records - received, end })
    }

    fn begin(&self) -> io::Result<(Splitter, bool)> {
        let form = form_of(&self.file, self.extent.until)?;
        let from = self.from.max(form.start);
        let is_in_line = !starts_line(&self.file, from)?;
        Ok((Splitter::new(form, from, is_in_line), is_in_line))
    }

    async fn feed(
        &self,
        splitter: &mut Splitter,
        mut is_in_line: bool,
        sender: &NumberedSender,
        hub: &Hub,
    ) -> Result<End, SendError> {
        let (Extent { until, is_all }, name) = (self.extent, self.name.display());
        let mut position = splitter.position();
        while position < until {
            if hub.is_stopping() {
                return Ok(End::Stopped);
            }
            let room = (until - position).min(READ_BYTES as u64) as usize;
            let count = splitter.fill(room, |to| self.file.read_at(to, position));
            // Checked after the read, so that nothing of a later content is sent under this ticket.
            match count.and_then(|count| Ok((count, self.fingerprint.matches(&self.file)?))) {
                Ok((0, _) | (_, false)) => return Ok(End::Changed),
                Ok((count, true)) => position += count as u64,
                Err(error) => return Ok(End::Unreadable(error)),
            }
            let now = hub.clock.unix_micros();
            while let Some(piece) = splitter.next(is_all && position == until) {
                if std::mem::take(&mut is_in_line) {
                    if piece.record.payload.is_empty() {
                        // It is only the line end of a line that was sent without one.
                        continue;
                    }
                    if self.is_first {
                        let from = self.from;
                        hub.warn(format_args!(
                        "{name}: a line was sent up to byte {from}, and its rest is a new record"
                    ));
                    }
                }
                match sender.try_feed(piece.end, piece.record.with_timestamp(now)) {
                    Ok(_) => {}
                    Err(TryFeedError::Full(record)) => drop(sender.feed(piece.end, record).await?),
                    Err(TryFeedError::Failed(error)) => return Err(error),
                }
            }
            splitter.warn_of_long_line(&name, hub);
            smol::future::yield_now().await;
        }
        Ok(End::Complete(self.extent))
    }
}

pub(super) fn starts_line(file: &File, position: u64) -> io::Result<bool> {
    let form = form_of(file, position)?;
    let mut before = form.line_feed().to_vec();
    let Some(at) = position.checked_sub(before.len() as u64).filter(|_| position > form.start)
    else {
        return Ok(true);
    };
    Ok(read_at(file, &mut before, at)? && before == form.line_feed())
}

/// The end of the last whole line, so that one that is being written arrives whole.
pub(super) fn last_line_start(file: &File, len: u64) -> io::Result<u64> {
    let line_feed = form_of(file, len)?.line_feed();
    let end = len - len % line_feed.len() as u64;
    let start = end.saturating_sub(LOOK_BACK_BYTES);
    let mut tail = vec![0; (end - start) as usize];
    read_at(file, &mut tail, start)?;
    Ok(match tail.chunks(line_feed.len()).rposition(|unit| unit == line_feed) {
        Some(index) => start + ((index + 1) * line_feed.len()) as u64,
        None if start == 0 => 0,
        None => end,
    })
}

fn form_of(file: &File, len: u64) -> io::Result<Form> {
    let mut first_bytes = [0; MAX_BOM_BYTES];
    let count = file.read_at(&mut first_bytes[..len.min(MAX_BOM_BYTES as u64) as usize], 0)?;
    Ok(Form::of(&first_bytes[..count]))
}
