//! Cuts bytes into records as they arrive, and knows where in the input each one ends.

use std::io;

use super::{Charset, first_line};
use crate::model::NewRecord;

/// A longer line is sent in pieces. With its metadata, each fits the session's record limit.
pub(crate) const MAX_LINE_BYTES: usize = 3_900_000;

const PARTIAL: &[(&str, &str)] = &[("_partial", "true")];

pub(crate) struct Decoder {
    /// `text[taken..filled]` is yet to become records.
    text: Vec<u8>,
    taken: usize,
    filled: usize,
    /// For UTF-16, with the bytes as they were read.
    decoder: Option<(encoding_rs::Decoder, Vec<u8>)>,
    position: u64,
    is_in_line: bool,
    has_cut_line: bool,
}

pub(crate) struct Piece<'a> {
    pub(crate) record: NewRecord<'a>,
    /// The position in the input after it, and after its line end.
    pub(crate) end: u64,
}

impl Decoder {
    /// For input that begins at `position`, which is not within the BOM.
    pub(crate) fn new(charset: Charset, position: u64, is_in_line: bool) -> Self {
        let decoder = charset.decoder().map(|decoder| (decoder, Vec::new()));
        let text = Vec::new();
        Self { text, taken: 0, filled: 0, decoder, position, is_in_line, has_cut_line: false }
    }

    /// Lets `read` add at most `room` bytes, and returns how many it did. None marks the end.
    pub(crate) fn fill(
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
    pub(crate) fn next(&mut self, is_all: bool) -> Option<Piece<'_>> {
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
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Whether a line has been cut into pieces since the last call.
    pub(crate) fn take_has_cut_line(&mut self) -> bool {
        std::mem::take(&mut self.has_cut_line)
    }
}

/// Marks a record as one whose line goes on.
pub(crate) fn partial(record: NewRecord<'_>) -> NewRecord<'_> {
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
        let charset = Charset::of(input);
        let (mut decoder, mut pieces) = (Decoder::new(charset, charset.start, false), Vec::new());
        let mut rest = &input[charset.start as usize..];
        loop {
            let count = decoder.fill(read_bytes, |to| io::Read::read(&mut rest, to)).unwrap();
            while let Some(piece) = decoder.next(count == 0) {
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
