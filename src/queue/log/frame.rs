//! A frame, the unit of checksumming. Its header is 48 little-endian bytes:
//!
//! ```text
//!  0  magic          4  header CRC     8  body length   12  body CRC
//! 16  kind          20  record count  24  first offset (8)
//! 32  synced (8)    40  uptime in ms (8)                48  the body, in protobuf
//! ```
//!
//! Both checksums start from the segment's salt and the frame's position, so that bytes from
//! anywhere else never pass for a frame.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::wire::{MAX_MESSAGE_BYTES, stored};

pub(crate) const HEADER_BYTES: usize = 48;
pub(crate) const MAGIC: [u8; 4] = *b"\xACKLN";
/// A message, with room for its session's id and metadata.
const MAX_BODY_BYTES: usize = MAX_MESSAGE_BYTES + (1 << 20);

const RECORDS: u32 = 1;
const STATE: u32 = 2;

pub(crate) enum Body {
    Records { records: stored::Records, count: u32 },
    State(stored::State),
}

/// Where a frame stands in the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) position: u64,
    /// Of its first record, or of the next record if it has none.
    pub(crate) first_offset: u64,
    /// How much of the segment had been synced when the frame was written.
    pub(crate) synced: u64,
    pub(crate) uptime_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) stamp: Stamp,
    pub(crate) count: u32,
    body_len: u32,
    body_crc: u32,
    kind: u32,
}

impl Body {
    pub(crate) fn count(&self) -> u32 {
        if let Self::Records { count, .. } = self { *count } else { 0 }
    }

    pub(crate) fn frame_len(&self) -> usize {
        HEADER_BYTES
            + match self {
                Self::Records { records, .. } => records.encoded_len(),
                Self::State(state) => state.encoded_len(),
            }
    }

    /// Fills `frame`, which is `frame_len` bytes long.
    pub(crate) fn write(&self, salt: u64, stamp: Stamp, frame: &mut [u8]) {
        let (header, body) = frame.split_at_mut(HEADER_BYTES);
        match self {
            Self::Records { records, .. } => records.encode_raw(&mut &mut *body),
            Self::State(state) => state.encode_raw(&mut &mut *body),
        }
        let mut fields = &mut header[8..];
        fields.put_u32_le(body.len() as u32);
        fields.put_u32_le(checksum(salt, stamp.position, body));
        fields.put_u32_le(if matches!(self, Self::State(_)) { STATE } else { RECORDS });
        fields.put_u32_le(self.count());
        fields.put_u64_le(stamp.first_offset);
        fields.put_u64_le(stamp.synced);
        fields.put_u64_le(stamp.uptime_ms);
        let crc = checksum(salt, stamp.position, &header[8..]);
        header[..4].copy_from_slice(&MAGIC);
        header[4..8].copy_from_slice(&crc.to_le_bytes());
    }
}

impl Header {
    /// The header at the start of `bytes`, if there is a valid one.
    pub(crate) fn parse(salt: u64, position: u64, bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..HEADER_BYTES)?.strip_prefix(&MAGIC)?;
        if fields.get_u32_le() != checksum(salt, position, fields) {
            return None;
        }
        let [body_len, body_crc, kind, count] = [(); 4].map(|()| fields.get_u32_le());
        let [first_offset, synced, uptime_ms] = [(); 3].map(|()| fields.get_u64_le());
        let stamp = Stamp { position, first_offset, synced, uptime_ms };
        let sane =
            body_len as usize <= MAX_BODY_BYTES && synced <= position && first_offset < 1 << 63;
        sane.then_some(Self { stamp, count, body_len, body_crc, kind })
    }

    pub(crate) fn body_start(&self) -> u64 {
        self.stamp.position + HEADER_BYTES as u64
    }

    pub(crate) fn end(&self) -> u64 {
        self.body_start() + u64::from(self.body_len)
    }

    pub(crate) fn end_offset(&self) -> u64 {
        self.stamp.first_offset + u64::from(self.count)
    }

    /// Checks and decodes the frame's body. `None` if it is damaged.
    pub(crate) fn open(&self, salt: u64, body: Bytes) -> Option<Body> {
        let whole = body.len() == self.body_len as usize;
        if !whole || checksum(salt, self.stamp.position, &body) != self.body_crc {
            return None;
        }
        match self.kind {
            RECORDS => {
                let records = stored::Records::decode(body).ok()?;
                Some(Body::Records { records, count: self.count })
            }
            STATE => stored::State::decode(body).ok().map(Body::State),
            _ => None,
        }
    }
}

fn checksum(salt: u64, position: u64, bytes: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update([salt.to_le_bytes(), position.to_le_bytes()].as_flattened());
    crc.update(bytes);
    crc.finalize()
}
