//! The records in one part's file, as they are stored. Each has this little-endian header:
//!
//! ```text
//!  0 its own position (8)   8 length of the body   12 magic   16 number in the part
//! 20 type (1)              21 CRC of the header, with this field zeroed, and the body
//! ```

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use bytes::Buf;

pub(super) const HEADER_BYTES: usize = 25;
const CRC_AT: usize = 21;
/// Of formats 2 and 3.
const MAGICS: [u32; 2] = [0xEEEF_FEEE, 0xEEEF_FE33];
const COMPRESSED: u8 = 0x80;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Frames<R> {
    file: BufReader<R>,
    /// Where `file` stands.
    at: u64,
}

/// A record whose checksum is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub(super) position: u64,
    pub(super) body_len: usize,
    pub(super) is_object: bool,
    pub(super) is_compressed: bool,
}

impl<R: Read + Seek> Frames<R> {
    /// `file` stands at its start.
    pub(super) fn new(file: R) -> Self {
        Self { file: BufReader::with_capacity(BUFFER_BYTES, file), at: 0 }
    }

    /// Forgets what was read ahead, which a writer may have taken back since.
    pub(super) fn refresh(&mut self) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.at)).map(drop)
    }

    /// The first whole record that lies within `from..end`. It allocates nothing.
    pub(super) fn find(&mut self, from: u64, end: u64) -> io::Result<Option<Frame>> {
        for position in from..end.saturating_sub(HEADER_BYTES as u64 - 1) {
            if let Some(frame) = self.frame_at(position, end)? {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    pub(super) fn body(&mut self, frame: Frame) -> io::Result<Vec<u8>> {
        let mut body = vec![0; frame.body_len];
        self.read_at(frame.position + HEADER_BYTES as u64, &mut body)?;
        Ok(body)
    }

    fn frame_at(&mut self, position: u64, end: u64) -> io::Result<Option<Frame>> {
        let mut header = [0; HEADER_BYTES];
        self.read_at(position, &mut header)?;
        let mut fields = &header[..];
        let (own_position, body_len) = (fields.get_u64_le(), fields.get_u32_le() as usize);
        let (magic, _number) = (fields.get_u32_le(), fields.get_u32_le());
        let (kind, crc) = (fields.get_u8(), fields.get_u32_le());
        let is_object = kind & !COMPRESSED == b'O';
        let frame = Frame { position, body_len, is_object, is_compressed: kind & COMPRESSED != 0 };
        if own_position != position || !MAGICS.contains(&magic) || frame.end() > end {
            return Ok(None);
        }
        header[CRC_AT..].fill(0);
        Ok((self.checksum(&header, body_len)? == crc).then_some(frame))
    }

    /// Through the buffer, as the length is not to be trusted before the checksum is known.
    fn checksum(&mut self, header: &[u8], mut left: usize) -> io::Result<u32> {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(header);
        while left > 0 {
            let buffered = self.file.fill_buf()?;
            let len = buffered.len().min(left);
            if len == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            hasher.update(&buffered[..len]);
            self.file.consume(len);
            (self.at, left) = (self.at + len as u64, left - len);
        }
        Ok(hasher.finalize())
    }

    fn read_at(&mut self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.seek_relative(position.wrapping_sub(self.at).cast_signed())?;
        self.at = position + bytes.len() as u64;
        self.file.read_exact(bytes)
    }
}

impl Frame {
    pub(super) fn end(self) -> u64 {
        self.position + HEADER_BYTES as u64 + self.body_len as u64
    }
}
