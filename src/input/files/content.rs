//! The text of a file, whether or not that is compressed. Its first bytes decide, not its name.

use std::cell::RefCell;
use std::io::{self, Read};
use std::rc::Rc;

use super::dir::LogFile;
use crate::decode::{Charset, Decoding};

const BLOCK_BYTES: usize = 64 << 10;
const MAGIC_BYTES: usize = 6;

pub(super) struct Content {
    pub(super) file: Rc<dyn LogFile>,
    packing: Packing,
    /// It only goes forward, so a read further back starts another.
    unpacker: RefCell<Option<(u64, Box<dyn Read>)>>,
    /// Why it could not be unpacked further.
    damage: RefCell<Option<io::Error>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Packing {
    /// It had no byte to tell by, so it stays empty to whoever opened it then.
    Empty,
    Plain,
    Gzip,
    Zstd,
    /// xz, bzip2, lz4 or zip, which read as empty.
    Other,
}

struct Raw(Rc<dyn LogFile>, u64);

impl Packing {
    pub(super) fn of(file: &dyn LogFile) -> io::Result<Self> {
        let mut first = [0; MAGIC_BYTES];
        let count = file.read_at(&mut first, 0)?;
        Ok(match first[..count] {
            [] => Self::Empty,
            [0x1F, 0x8B, ..] => Self::Gzip,
            [0x28, 0xB5, 0x2F, 0xFD, ..] => Self::Zstd,
            [0xFD, b'7', b'z', b'X', b'Z', 0]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41]
            | [0x04, 0x22, 0x4D, 0x18, ..]
            | [b'P', b'K', 3, 4, ..] => Self::Other,
            _ => Self::Plain,
        })
    }
}

impl Content {
    pub(super) fn new(file: Rc<dyn LogFile>) -> io::Result<Self> {
        Ok(Self {
            packing: Packing::of(&*file)?,
            file,
            unpacker: RefCell::default(),
            damage: RefCell::default(),
        })
    }

    pub(super) fn is_opaque(&self) -> bool {
        self.packing == Packing::Other
    }

    pub(super) fn is_packed(&self) -> bool {
        !matches!(self.packing, Packing::Plain | Packing::Empty)
    }

    pub(super) fn charset(&self, decoding: &Decoding) -> io::Result<Charset> {
        let mut first = [0; Charset::MAX_BOM_BYTES];
        let count = self.read_at(&mut first, 0)?;
        Ok(decoding.charset(&first[..count]))
    }

    /// Fills as much of `buffer` as the text reaches. A compressed file that is unfinished or
    /// damaged ends where it can no longer be unpacked.
    pub(super) fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        if self.packing == Packing::Plain {
            return self.file.read_at(buffer, position);
        }
        let mut slot = self.unpacker.borrow_mut();
        let (at, unpacker) = match slot.take().filter(|(at, _)| *at <= position) {
            Some(open) => slot.insert(open),
            None => slot.insert((0, self.unpack()?)),
        };
        let (mut skipped, mut filled) = (Vec::new(), 0);
        while filled < buffer.len() {
            skipped.resize(position.saturating_sub(*at).min(BLOCK_BYTES as u64) as usize, 0);
            let count = match unpacker.read(if *at < position {
                &mut skipped
            } else {
                &mut buffer[filled..]
            }) {
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(error) => {
                    self.damage.borrow_mut().get_or_insert(error);
                    break;
                }
                Ok(0) => break,
                Ok(count) => count,
            };
            filled += if *at < position { 0 } else { count };
            *at += count as u64;
        }
        Ok(filled)
    }

    /// Why a compressed text stops at `end`, if it is unfinished or damaged there.
    pub(super) fn damage_at(&self, end: u64) -> Option<io::Error> {
        self.read_at(&mut [0], end)
            .err()
            .or_else(|| self.damage.take())
            .filter(|_| self.is_packed())
    }

    /// Where the text ends, looking no further than `most` in a compressed file. NULs at the end are
    /// space that is not written yet.
    pub(super) fn measure(&self, decoding: &Decoding, most: u64) -> io::Result<u64> {
        let (end, len) = match self.packing {
            Packing::Empty => (0, 0),
            Packing::Plain => self.measure_backward()?,
            _ => self.measure_forward(most)?,
        };
        if end == len {
            return Ok(end);
        }
        // In UTF-16, the last character may end with a NUL.
        Ok(end.next_multiple_of(self.charset(decoding)?.line_feed().len() as u64))
    }

    /// The position of the first byte that is not NUL, or the end.
    pub(super) fn text_start(&self) -> io::Result<u64> {
        let (mut block, mut position) = ([0; 4096], self.hole_at(0).min(self.file.stat()?.len));
        loop {
            let count = self.read_at(&mut block, position)?;
            match block[..count].iter().position(|&byte| byte != 0) {
                None if count > 0 => position += count as u64,
                first => return Ok(position + first.unwrap_or(0) as u64),
            }
        }
    }

    /// How many bytes from `position` on are a hole.
    pub(super) fn hole_at(&self, position: u64) -> u64 {
        if self.packing == Packing::Plain { self.file.next_data(position) - position } else { 0 }
    }

    /// The end of the last byte that is not NUL, and the length.
    fn measure_backward(&self) -> io::Result<(u64, u64)> {
        let (mut block, len) = (vec![0; 256], self.file.stat()?.len);
        let mut end = len;
        while end > 0 {
            let start = end.saturating_sub(block.len() as u64);
            let count = self.file.read_at(&mut block[..(end - start) as usize], start)?;
            if let Some(text) = text_len(&block[..count]) {
                // A line that was written meanwhile may reach into what was NULs a moment ago.
                let (end, room) = (start + text, block.len().min((len - start - text) as usize));
                let count = self.file.read_at(&mut block[..room], end)?;
                return Ok((end + text_len(&block[..count]).unwrap_or(0), len));
            }
            end = self.end_of_data_before(start);
            block.resize(BLOCK_BYTES, 0);
        }
        Ok((0, len))
    }

    fn measure_forward(&self, most: u64) -> io::Result<(u64, u64)> {
        let (mut block, mut end, mut len) = (vec![0; most.min(BLOCK_BYTES as u64) as usize], 0, 0);
        while (len < most || end == 0)
            && let count @ 1.. = self.read_at(&mut block, len)?
        {
            end = text_len(&block[..count]).map_or(end, |text| len + text);
            len += count as u64;
        }
        Ok((end, len))
    }

    fn end_of_data_before(&self, end: u64) -> u64 {
        let (mut low, mut high) = (0, end);
        while low < high {
            let middle = low.midpoint(high);
            if self.file.next_data(middle) < end { low = middle + 1 } else { high = middle }
        }
        low
    }

    fn unpack(&self) -> io::Result<Box<dyn Read>> {
        let raw = Raw(self.file.clone(), 0);
        match self.packing {
            Packing::Gzip => Ok(Box::new(flate2::read::MultiGzDecoder::new(raw))),
            Packing::Zstd => Ok(Box::new(zstd::Decoder::new(raw)?)),
            Packing::Empty | Packing::Plain | Packing::Other => Ok(Box::new(io::empty())),
        }
    }
}

/// Without the NULs at its end, unless it has nothing else.
fn text_len(bytes: &[u8]) -> Option<u64> {
    bytes.iter().rposition(|&byte| byte != 0).map(|last| last as u64 + 1)
}

impl Read for Raw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_compressed_file_that_is_cut_anywhere_gives_a_start_of_its_text() {
        let text = String::from_iter((0..40).map(|it| format!("{it:04} ").repeat(it * 7) + "\n"));
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        for whole in [gzip.finish().unwrap(), zstd::bulk::compress(text.as_bytes(), 1).unwrap()] {
            for cut in MAGIC_BYTES..=whole.len() {
                let content = Content::new(Rc::new(whole[..cut].to_vec())).unwrap();
                let len = content.measure(&Decoding::default(), u64::MAX).unwrap() as usize;
                let mut tail = vec![0; len.min(4096)];
                let start = len - tail.len();
                assert_eq!(content.read_at(&mut tail, start as u64).unwrap(), len - start);
                assert!(tail == text.as_bytes()[start..len], "cut at {cut}");
                assert!(cut < whole.len() || len == text.len());
            }
        }
    }
}
