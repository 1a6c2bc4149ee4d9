//! Cuts bytes into records as they arrive, and knows where in the input each one ends.

use std::fmt::Display;
use std::io;

use encoding_rs::{Decoder, Encoding, UTF_8};

use super::hub::Hub;
use crate::NewRecord;
use crate::lines::{bom_len, first_line};

/// A longer line is sent in pieces. With its metadata, each fits the session's record limit.
const MAX_LINE_BYTES: usize = 3_900_000;
pub(super) const READ_BYTES: usize = 256 << 10;
const PARTIAL: &[(&str, &str)] = &[("_partial", "true")];
pub(super) const MAX_BOM_BYTES: usize = 3;

/// How an input is encoded, as its first bytes say.
#[derive(Clone, Copy, Default)]
pub(super) struct Form {
    /// `None` for all but UTF-16: such bytes pass untouched.
    utf16: Option<&'static Encoding>,
    /// Where the first line begins.
    pub(super) start: u64,
}

pub(super) struct Splitter {
    /// `text[taken..filled]` is yet to become records.
    text: Vec<u8>,
    taken: usize,
    filled: usize,
    /// For UTF-16, with the bytes as they were read.
    decoder: Option<(Decoder, Vec<u8>)>,
    position: u64,
    is_in_line: bool,
    has_cut_line: bool,
}

pub(super) struct Piece<'a> {
    pub(super) record: NewRecord<'a>,
    /// The position in the input after it, and after its line end.
    pub(super) end: u64,
}

impl Form {
    pub(super) fn of(first_bytes: &[u8]) -> Self {
        match Encoding::for_bom(first_bytes) {
            Some((encoding, len)) if encoding != UTF_8 => {
                Self { utf16: Some(encoding), start: len as u64 }
            }
            _ => Self { utf16: None, start: bom_len(first_bytes) as u64 },
        }
    }

    pub(super) fn line_feed(self) -> &'static [u8] {
        match self.utf16 {
            None => b"\n",
            Some(encoding) if encoding == encoding_rs::UTF_16LE => b"\n\0",
            Some(_) => b"\0\n",
        }
    }
}

impl Splitter {
    /// For input that begins at `position`, which is not within the BOM.
    pub(super) fn new(form: Form, position: u64, is_in_line: bool) -> Self {
        let decoder = form.utf16.map(|utf16| (utf16.new_decoder_without_bom_handling(), vec![]));
        let text = Vec::new();
        Self { text, taken: 0, filled: 0, decoder, position, is_in_line, has_cut_line: false }
    }

    /// Lets `read` add at most `room` bytes, and returns how many it did. None marks the end.
    pub(super) fn fill(
        &mut self,
        room: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.taken > 0 {
            self.text.copy_within(self.taken..self.filled, 0);
            self.filled -= std::mem::take(&mut self.taken);
        }
        let Some((decoder, raw)) = &mut self.decoder else {
            let count = read(spare(&mut self.text, self.filled, room))?;
            self.filled += count;
            return Ok(count);
        };
        let count = read(spare(raw, 0, room))?;
        let most = decoder.max_utf8_buffer_length(count).ok_or(io::ErrorKind::OutOfMemory)?;
        let text = spare(&mut self.text, self.filled, most);
        let (_, _, written, _) = decoder.decode_to_utf8(&raw[..count], text, count == 0);
        self.filled += written;
        Ok(count)
    }

    /// With `is_all`, an unfinished last line counts too.
    #[inline]
    pub(super) fn next(&mut self, is_all: bool) -> Option<Piece<'_>> {
        let rest = &self.text[self.taken..self.filled];
        let line = first_line(rest, MAX_LINE_BYTES, is_all)?;
        self.taken += line.consumed;
        self.position += match self.decoder {
            None => line.consumed as u64,
            Some(_) => utf16_bytes(&rest[..line.consumed]),
        };
        self.has_cut_line |= line.partial && !self.is_in_line;
        self.is_in_line = line.partial;
        let record = NewRecord::new(line.text);
        Some(Piece {
            record: if line.partial { partial(record) } else { record },
            end: self.position,
        })
    }

    /// Where the last piece ended.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn warn_of_long_line(&mut self, name: impl Display, hub: &Hub) {
        if std::mem::take(&mut self.has_cut_line) {
            hub.warn(format_args!(
                "{name}: a line above {MAX_LINE_BYTES} bytes is sent in pieces, \
                 all but the last marked _partial=true"
            ));
        }
    }
}

/// Marks a record as one whose line goes on.
pub(super) fn partial(record: NewRecord<'_>) -> NewRecord<'_> {
    record.with_meta(PARTIAL)
}

fn spare(buffer: &mut Vec<u8>, from: usize, len: usize) -> &mut [u8] {
    buffer.resize(buffer.len().max(from + len), 0);
    &mut buffer[from..from + len]
}

/// The size that decoded text had. A lone surrogate has become U+FFFD, which is one unit too.
fn utf16_bytes(utf8: &[u8]) -> u64 {
    let units = |&byte: &u8| u64::from(byte & 0xC0 != 0x80) + u64::from(byte >= 0xF0);
    2 * utf8.iter().map(units).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(input: &[u8], read_bytes: usize) -> Vec<(Vec<u8>, u64)> {
        let form = Form::of(input);
        let (mut splitter, mut pieces) = (Splitter::new(form, form.start, false), Vec::new());
        let mut rest = &input[form.start as usize..];
        loop {
            let count = splitter.fill(read_bytes, |to| io::Read::read(&mut rest, to)).unwrap();
            while let Some(piece) = splitter.next(count == 0) {
                pieces.push((piece.record.payload.into_owned(), piece.end));
            }
            if count == 0 {
                return pieces;
            }
        }
    }

    #[test]
    fn records_and_positions_are_the_same_however_the_reads_fall() {
        let input = b"\xEF\xBB\xBFa\r\n\0\0\0\n\xFF\xFE\r\n\nend";
        let expected: [(&[u8], u64); 5] =
            [(b"a", 6), (b"\0\0\0", 10), (b"\xFF\xFE", 14), (b"", 15), (b"end", 18)];
        for read_bytes in 1..=input.len() {
            assert_eq!(split(input, read_bytes), expected.map(|(text, end)| (text.to_vec(), end)));
        }
    }

    #[test]
    fn utf16_positions_are_those_of_the_file() {
        // U+0A0A holds the byte of a line feed twice, and 0xD800 is a lone surrogate.
        let text = "\u{feff}ж\u{a0a}\r\n🙂\n".encode_utf16().chain([0xD800, 0x0A, 0x7A]);
        let expected = [("ж\u{a0a}", 10), ("🙂", 16), ("\u{fffd}", 20), ("z", 22)];
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let input: Vec<u8> = text.clone().flat_map(to_bytes).collect();
            for read_bytes in 1..=input.len() {
                let expected = expected.map(|(text, end)| (text.as_bytes().to_vec(), end));
                assert_eq!(split(&input, read_bytes), expected);
            }
        }
    }
}
