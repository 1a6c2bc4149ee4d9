//! One pass over a part of a file. Each line's seq_no is the position at which it ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::hub::{Hub, READ_BYTES};
use super::identity::{Fingerprint, read_at};
use crate::decode::{Charset, Decoder};
use crate::input::RecordSink;
use crate::runtime::yield_now;
use crate::session::{NumberedSender, SendError};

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
    pub(super) async fn run(
        self,
        mut sender: NumberedSender,
        hub: &Hub,
    ) -> Result<Passed, SendError> {
        let received = sender.counters().received.records;
        let (reached, end) = match self.begin() {
            Ok((mut decoder, is_in_line)) => {
                let end = self.feed(&mut decoder, is_in_line, &mut sender, hub).await?;
                // Nothing is known to be read rightly until a piece of it has been checked.
                let is_sure = matches!(end, End::Complete(_))
                    || sender.counters().received.records > received;
                (if is_sure { decoder.position() } else { self.from }, end)
            }
            Err(error) => (self.from, End::Unreadable(error)),
        };
        hub.excuse_rejected(self.name.display(), NumberedSender::flush(&sender).await)?;
        Ok(Passed { reached, lines: sender.counters().received.records - received, end })
    }

    fn begin(&self) -> io::Result<(Decoder, bool)> {
        let charset = charset_of(&self.file, self.extent.until)?;
        let from = self.from.max(charset.start);
        let is_in_line = !starts_line(&self.file, from)?;
        Ok((Decoder::new(charset, from, is_in_line), is_in_line))
    }

    async fn feed<S: RecordSink>(
        &self,
        decoder: &mut Decoder,
        mut is_in_line: bool,
        sink: &mut S,
        hub: &Hub,
    ) -> Result<End, S::Error> {
        let (Extent { until, is_all }, name) = (self.extent, self.name.display());
        let mut position = decoder.position();
        while position < until {
            if hub.is_stopping() {
                return Ok(End::Stopped);
            }
            let room = (until - position).min(READ_BYTES as u64) as usize;
            let count = decoder.fill(room, |to| self.file.read_at(to, position));
            // Checked after the read, so that nothing of a later content is sent under this ticket.
            match count.and_then(|count| Ok((count, self.fingerprint.matches(&self.file)?))) {
                Ok((0, _) | (_, false)) => return Ok(End::Changed),
                Ok((count, true)) => position += count as u64,
                Err(error) => return Ok(End::Unreadable(error)),
            }
            let now = hub.target.clock.unix_micros();
            while let Some(piece) = decoder.next(is_all && position == until) {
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
                sink.feed(piece.end, piece.record.with_timestamp(now)).await?;
            }
            hub.warn_of_long_line(&name, decoder);
            yield_now().await;
        }
        Ok(End::Complete(self.extent))
    }
}

pub(super) fn starts_line(file: &File, position: u64) -> io::Result<bool> {
    let charset = charset_of(file, position)?;
    let mut before = charset.line_feed().to_vec();
    let Some(at) = position.checked_sub(before.len() as u64).filter(|_| position > charset.start)
    else {
        return Ok(true);
    };
    Ok(read_at(file, &mut before, at)? && before == charset.line_feed())
}

/// The end of the last whole line, so that one that is being written arrives whole.
pub(super) fn last_line_start(file: &File, len: u64) -> io::Result<u64> {
    let line_feed = charset_of(file, len)?.line_feed();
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

fn charset_of(file: &File, len: u64) -> io::Result<Charset> {
    let mut first_bytes = [0; Charset::MAX_BOM_BYTES];
    let count =
        file.read_at(&mut first_bytes[..len.min(Charset::MAX_BOM_BYTES as u64) as usize], 0)?;
    Ok(Charset::of(&first_bytes[..count]))
}
