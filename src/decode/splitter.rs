//! Cuts raw bytes into lines as they arrive, and passes over unwritten space.
//!
//! Lines are found before they are decoded, so every position is one in the input.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use super::text::Charset;

/// A longer line is sent in pieces. With its metadata, each fits the session's record limit.
pub(crate) const MAX_LINE_BYTES: usize = 3_900_000;
/// This many NULs in a row are unwritten space, not text.
pub(crate) const HOLE_BYTES: usize = 512;

pub(super) struct Splitter {
    charset: Charset,
    /// The length of a code unit.
    unit: usize,
    /// The most raw bytes that are sure to fit `MAX_LINE_BYTES` once decoded.
    max_len: usize,
    /// `bytes[taken..filled]` is yet to become lines.
    bytes: Vec<u8>,
    taken: usize,
    filled: usize,
    /// The position of `bytes[taken]`.
    position: u64,
    /// NULs that belong to the next hole in `bytes`, and were never put there.
    skipped: u64,
    is_in_line: bool,
    oddities: Oddities,
}

/// What a user should hear of.
#[derive(Default)]
pub(crate) struct Oddities {
    /// A line is given out in pieces.
    pub(crate) has_cut_line: bool,
    /// The first line has NULs, as UTF-16 has if it is taken for UTF-8.
    pub(crate) starts_with_nuls: bool,
    /// How many of a container's lines did not parse, and were kept as they are.
    pub(crate) unparsed: u64,
}

/// A line or a part of one. Its text is valid until the next fill.
pub(super) struct Line {
    text: Range<usize>,
    /// Where a new splitter must start to find this line first.
    pub(super) start: u64,
    /// The position after it, and after its line end.
    pub(super) end: u64,
    pub(super) ending: Ending,
    /// Whether an earlier part of the line has been given out.
    pub(super) is_continued: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Lf,
    CrLf,
    Hole,
    /// The line is too long, and goes on.
    Cut,
    /// The input has no more for now.
    Unfinished,
}

impl Splitter {
    pub(super) fn new(charset: Charset, position: u64, is_in_line: bool) -> Self {
        let unit = charset.line_feed().len();
        // A code unit becomes three bytes of UTF-8 at most.
        let max_len =
            if charset.needs_decoding() { MAX_LINE_BYTES / 3 * unit } else { MAX_LINE_BYTES };
        let position = position.max(charset.start);
        Self {
            charset,
            unit,
            max_len,
            bytes: Vec::new(),
            taken: 0,
            filled: 0,
            position,
            skipped: 0,
            is_in_line,
            oddities: Oddities::default(),
        }
    }

    /// Where a new splitter must start to go on as this one would.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn read_position(&self) -> u64 {
        self.position + self.skipped + (self.filled - self.taken) as u64
    }

    pub(super) fn fill(
        &mut self,
        room: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let count = read(self.spare(room))?;
        self.filled += count;
        Ok(count)
    }

    pub(super) fn skip_hole(&mut self, len: u64) {
        // Enough to be seen as a hole, wherever in a code unit it starts and ends.
        let kept = len.min(HOLE_BYTES as u64 + 2 + len % 2);
        self.spare(kept as usize).fill(0);
        self.filled += kept as usize;
        self.skipped += len - kept;
    }

    /// With `is_all`, an unfinished last line counts too.
    #[inline]
    pub(super) fn next(&mut self, is_all: bool) -> Option<Line> {
        let rest = &self.bytes[self.taken..self.filled];
        // Nearly every line is short, whole and free of NULs.
        if self.unit == 1
            && !self.is_in_line
            && let Some(at) = memchr::memchr2(b'\n', 0, rest)
            && rest[at] == b'\n'
            && at <= self.max_len
        {
            let has_cr = rest[..at].ends_with(b"\r");
            let ending = if has_cr { Ending::CrLf } else { Ending::Lf };
            return Some(self.take(0..at - usize::from(has_cr), at + 1, ending));
        }
        loop {
            let line = self.next_of_any_kind(is_all)?;
            // The bare line end of a line that was given out without one is no line.
            if !(line.is_continued && line.text.is_empty()) {
                return Some(line);
            }
        }
    }

    #[inline]
    pub(super) fn text(&self, line: &Line) -> Cow<'_, [u8]> {
        self.charset.decode_line(&self.bytes[line.text.clone()])
    }

    pub(super) fn holds_text(&self) -> bool {
        self.whole_units().iter().any(|&byte| byte != 0)
    }

    pub(super) fn take_oddities(&mut self) -> Oddities {
        std::mem::take(&mut self.oddities)
    }

    fn next_of_any_kind(&mut self, is_all: bool) -> Option<Line> {
        let from = self.pass_hole();
        let rest = &self.whole_units()[from..];
        // Any line that is short enough shows its end within this.
        let reach = self.max_len + 2 * self.unit + HOLE_BYTES;
        let (len, consumed, ending) = match self.find_end(&rest[..rest.len().min(reach)]) {
            Some(found) => found,
            None if rest.len() >= reach => (reach, reach, Ending::Cut),
            None if is_all => {
                // NULs at the end may yet grow into a hole.
                let last = rest.iter().rposition(|&byte| byte != 0)?;
                let len = (last + 1).next_multiple_of(self.unit);
                (len, len, Ending::Unfinished)
            }
            None => return None,
        };
        if len <= self.max_len {
            self.oddities.starts_with_nuls |=
                self.position == 0 && self.unit == 1 && rest[..len].contains(&0);
            return Some(self.take(from..from + len, from + consumed, ending));
        }
        let end = from + self.charset.cut(rest, self.max_len);
        self.oddities.has_cut_line |= !self.is_in_line;
        Some(self.take(from..end, end, Ending::Cut))
    }

    /// Returns how many NULs come before the text. The last `HOLE_BYTES` of a hole are taken only
    /// with the line after it, so that a splitter that starts at `position` sees a hole too.
    fn pass_hole(&mut self) -> usize {
        let nuls = self.leading_nuls(self.whole_units());
        if nuls < HOLE_BYTES {
            return if self.position == self.charset.start { nuls } else { 0 };
        }
        self.taken += nuls - HOLE_BYTES;
        self.position += (nuls - HOLE_BYTES) as u64 + std::mem::take(&mut self.skipped);
        self.is_in_line = false;
        HOLE_BYTES
    }

    /// The length of the first line's text, that with its line end, and what ends it.
    fn find_end(&self, text: &[u8]) -> Option<(usize, usize, Ending)> {
        let (line_feed, mut at) = (self.charset.line_feed(), 0);
        loop {
            at += match self.unit {
                1 => memchr::memchr2(b'\n', 0, &text[at..])?,
                _ => {
                    2 * text[at..].chunks(2).position(|unit| unit == line_feed || unit == [0, 0])?
                }
            };
            if text[at..].starts_with(line_feed) {
                return Some(if text[..at].ends_with(self.charset.carriage_return()) {
                    (at - self.unit, at + self.unit, Ending::CrLf)
                } else {
                    (at, at + self.unit, Ending::Lf)
                });
            }
            match self.leading_nuls(&text[at..]) {
                HOLE_BYTES.. => return Some((at, at, Ending::Hole)),
                nuls => at += nuls,
            }
        }
    }

    #[inline]
    fn take(&mut self, text: Range<usize>, consumed: usize, ending: Ending) -> Line {
        let (text, start) = (self.taken + text.start..self.taken + text.end, self.position);
        self.taken += consumed;
        self.position += consumed as u64;
        let goes_on = matches!(ending, Ending::Cut | Ending::Unfinished);
        let is_continued = std::mem::replace(&mut self.is_in_line, goes_on);
        Line { text, start, end: self.position, ending, is_continued }
    }

    /// In bytes, but only of whole code units.
    fn leading_nuls(&self, text: &[u8]) -> usize {
        let count = text.iter().position(|&byte| byte != 0).unwrap_or(text.len());
        count - count % self.unit
    }

    fn whole_units(&self) -> &[u8] {
        let rest = &self.bytes[self.taken..self.filled];
        &rest[..rest.len() - rest.len() % self.unit]
    }

    fn spare(&mut self, len: usize) -> &mut [u8] {
        if self.taken > 0 {
            self.bytes.copy_within(self.taken..self.filled, 0);
            self.filled -= std::mem::take(&mut self.taken);
        }
        self.bytes.resize(self.bytes.len().max(self.filled + len), 0);
        &mut self.bytes[self.filled..self.filled + len]
    }
}
