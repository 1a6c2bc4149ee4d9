//! zstd, in a build that has the feature. Without it nothing is compressed, and what is cannot be
//! opened.

use bytes::Bytes;

use super::{Compressed, MAX_MESSAGE_BYTES, Malformed};
use crate::runtime::Pool;

pub(crate) const HAS_ZSTD: bool = cfg!(feature = "zstd");
/// Less than this gains little, and is mostly a trickle, whose latency counts for more.
pub(super) const MIN_COMPRESSED_BYTES: usize = 8 << 10;
/// The largest record, with room for its session's metadata and for the records before it.
pub(crate) const MAX_UNPACKED_BYTES: usize = MAX_MESSAGE_BYTES + (1 << 20);
/// Fewer bytes than this are not worth starting the compressor for.
const MIN_FRAME_BYTES: usize = 256;
const SAMPLES: usize = 8;
const SAMPLE_BYTES: usize = MIN_COMPRESSED_BYTES / SAMPLES;
const CORRUPT: Malformed = Malformed("the compressed bytes are corrupt, or not of the stated size");

/// Whether samples from all its parts shrink by a third. It costs a hundredth of compressing a full
/// batch, so that random bytes keep their speed.
pub(super) fn looks_compressible(bytes: &[u8]) -> bool {
    let parts = bytes.chunks(bytes.len().div_ceil(SAMPLES).max(1));
    let sample = Vec::from_iter(parts.map(|part| &part[..part.len().min(SAMPLE_BYTES)])).concat();
    codec::compress(&sample).is_some_and(|packed| packed.len() * 3 <= sample.len() * 2)
}

impl Compressed {
    pub(super) fn plain(data: Bytes) -> Self {
        Self { len: data.len() as u32, data }
    }

    /// The bytes stay as they are if that is shorter.
    pub(super) fn new(bytes: Bytes) -> Self {
        let packed = if bytes.len() < MIN_FRAME_BYTES { None } else { codec::compress(&bytes) };
        match packed.filter(|packed| packed.len() < bytes.len()) {
            // Shrinking the buffer in place would leave a hole that is too small for the next one.
            Some(packed) => Self { len: bytes.len() as u32, data: Bytes::copy_from_slice(&packed) },
            None => Self::plain(bytes),
        }
    }

    pub(crate) fn is_worth_a_try(&self) -> bool {
        self.is_plain() && self.data.len() >= MIN_COMPRESSED_BYTES
    }

    /// The compressed form of a plain batch, if that is worth the work.
    pub(crate) fn if_worthwhile(&self) -> Option<Self> {
        (self.is_worth_a_try() && looks_compressible(&self.data))
            .then(|| Self::new(self.data.clone()))
    }

    /// From the two fields in which a run and a frame have their batch.
    pub(crate) fn of_batch(data: Bytes, batch_len: u32) -> Self {
        if batch_len == 0 { Self::plain(data) } else { Self { len: batch_len, data } }
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.data.len() == self.len as usize
    }

    pub(crate) fn open(&self, pool: &Pool) -> Result<Bytes, Malformed> {
        if self.is_plain() {
            return Ok(self.data.clone());
        }
        let mut buffer = pool.take(within_limit(self.len.into())?);
        self.open_onto(&mut buffer)?;
        Ok(buffer.freeze())
    }

    /// Appends the bytes to `out`, which has the capacity for them. It never grows.
    pub(super) fn open_onto(&self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if self.is_plain() {
            out.extend_from_slice(&self.data);
            return Ok(());
        }
        let len = codec::decompress_onto(&self.data, out)?;
        if len == self.len as usize { Ok(()) } else { Err(CORRUPT) }
    }
}

pub(super) fn within_limit(len: u64) -> Result<usize, Malformed> {
    match len <= MAX_UNPACKED_BYTES as u64 {
        true => Ok(len as usize),
        false => Err(Malformed("the compressed bytes stand for more than 257 MiB")),
    }
}

#[cfg(feature = "zstd")]
mod codec {
    use std::io::Cursor;

    use super::{CORRUPT, Malformed};

    /// On logs, level 9 saves a seventh more and takes seven times as long.
    const LEVEL: i32 = 1;

    pub(super) fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
        zstd::bulk::compress(bytes, LEVEL).ok()
    }

    pub(super) fn decompress_onto(data: &[u8], out: &mut Vec<u8>) -> Result<usize, Malformed> {
        let (start, mut out) = (out.len() as u64, Cursor::new(out));
        out.set_position(start);
        zstd::zstd_safe::decompress(&mut out, data).map_err(|_| CORRUPT)
    }
}

#[cfg(not(feature = "zstd"))]
mod codec {
    use super::Malformed;

    pub(super) fn compress(_: &[u8]) -> Option<Vec<u8>> {
        None
    }

    pub(super) fn decompress_onto(_: &[u8], _: &mut Vec<u8>) -> Result<usize, Malformed> {
        Err(Malformed("they are compressed, and this build of ackline lacks the feature `zstd`"))
    }
}
