//! Turns bytes into numbered records as they arrive.
//!
//! Delivery exactly once rests on three rules:
//! - Records and seq_nos depend only on the bytes, the [`Resume`] and the flushes, not on the reads.
//! - Seq_nos rise strictly, from one decoder to the next too.
//! - A decoder that is made from [`Decoder::resume`] goes on as the old one would. All that it can
//!   repeat is a line that did not parse, with its old seq_no.
//!
//! With plain lines, a seq_no is the position at which the record ends. With a container format it
//! is 16 times the end of the last line that was read when the record was emitted, plus 0 to 14.

use std::io;

use super::assembler::{Assembler, SLOT_FLUSHED_JOINED, SLOT_FLUSHED_PIECES};
use super::marks;
use super::settings::{Decoding, Format, Join, SLOTS};
use super::splitter::{Ending, Oddities, Splitter};
use super::text::Charset;
use crate::model::NewRecord;

pub(crate) struct Decoder {
    splitter: Splitter,
    /// `None` if each line is a record, which then needs no copy.
    assembler: Option<Assembler>,
}

/// For each stream, where its first byte that is in no emitted record lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Resume(pub(crate) [u64; 2]);

/// What to emit although more input might add to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flush {
    #[default]
    Nothing,
    /// Records that are held for joining.
    Joined,
    /// Those, a container's pieces that lack their end, and an unfinished last line.
    All,
}

pub(crate) struct Piece<'a> {
    /// Only the container formats set its timestamp.
    pub(crate) record: NewRecord<'a>,
    pub(crate) seq_no: u64,
}

impl Resume {
    pub(crate) fn at(position: u64) -> Self {
        Self([position; 2])
    }

    pub(crate) fn start(self) -> u64 {
        self.0[0].min(self.0[1])
    }
}

impl Flush {
    /// The flush, if any, that gave a container's record this number.
    pub(crate) fn behind(seq_no: u64) -> Option<Self> {
        match seq_no % SLOTS {
            SLOT_FLUSHED_PIECES.. => Some(Self::All),
            SLOT_FLUSHED_JOINED.. => Some(Self::Joined),
            _ => None,
        }
    }
}

impl Decoder {
    /// `is_in_line` tells that `resume.start()` is neither the start of the text nor after a line feed.
    pub(crate) fn new(
        decoding: &Decoding,
        charset: Charset,
        resume: Resume,
        is_in_line: bool,
    ) -> Self {
        let is_plain = decoding.format == Format::Lines && matches!(decoding.join, Join::Nothing);
        Self {
            splitter: Splitter::new(charset, resume.start(), is_in_line),
            assembler: (!is_plain).then(|| Assembler::new(decoding, resume.0)),
        }
    }

    /// Where the next bytes must come from.
    pub(crate) fn read_position(&self) -> u64 {
        self.splitter.read_position()
    }

    /// Lets `read` add at most `room` bytes, and returns how many it did.
    pub(crate) fn fill(
        &mut self,
        room: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.splitter.fill(room, read)
    }

    /// As if `len` NULs, 512 or more, had been filled. Only after `next` has returned `None`.
    pub(crate) fn skip_hole(&mut self, len: u64) {
        self.splitter.skip_hole(len);
    }

    /// `flush` takes effect after all the whole lines that have been filled.
    #[inline]
    pub(crate) fn next(&mut self, flush: Flush) -> Option<Piece<'_>> {
        if let Some(assembler) = &mut self.assembler {
            return assemble(&mut self.splitter, assembler, flush);
        }
        let line = self.splitter.next(flush == Flush::All)?;
        let meta = marks::of_line(line.ending == Ending::Cut, line.is_continued);
        let record = NewRecord { payload: self.splitter.text(&line), timestamp: None, meta };
        Some(Piece { record, seq_no: line.end })
    }

    /// Valid when `next` has returned `None`. After unwritten space it stays 512 bytes within that,
    /// until the line that follows is emitted.
    pub(crate) fn resume(&self) -> Resume {
        let position = self.splitter.position();
        self.assembler.as_ref().map_or(Resume::at(position), |it| Resume(it.starts(position)))
    }

    /// The flush that would emit all that is held.
    pub(crate) fn held(&self) -> Flush {
        if self.splitter.holds_text()
            || self.assembler.as_ref().is_some_and(Assembler::holds_pieces)
        {
            Flush::All
        } else if self.holds_joined() {
            Flush::Joined
        } else {
            Flush::Nothing
        }
    }

    pub(crate) fn holds_joined(&self) -> bool {
        self.assembler.as_ref().is_some_and(Assembler::holds_joined)
    }

    /// What it has met since the last call.
    pub(crate) fn take_oddities(&mut self) -> Oddities {
        let unparsed = self.assembler.as_mut().map_or(0, Assembler::take_unparsed);
        Oddities { unparsed, ..self.splitter.take_oddities() }
    }
}

fn assemble(
    splitter: &mut Splitter,
    assembler: &mut Assembler,
    flush: Flush,
) -> Option<Piece<'static>> {
    let piece = |(record, seq_no)| Piece { record, seq_no };
    loop {
        if let Some(ready) = assembler.pop() {
            return Some(piece(ready));
        }
        let Some(line) = splitter.next(flush == Flush::All) else { break };
        assembler.push(&line, &splitter.text(&line));
    }
    // Numbered by the last line, not the last byte: an unfinished line must still come after these.
    if flush >= Flush::Joined {
        assembler.flush_joined(splitter.position());
    }
    if flush == Flush::All {
        assembler.flush_pieces(splitter.position());
    }
    assembler.pop().map(piece)
}
