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

use crate::wire::v1::piece::Piece;
use crate::wire::{MAX_UNPACKED_BYTES, stored, v1};

pub(crate) const HEADER_BYTES: usize = 48;
pub(crate) const MAGIC: [u8; 4] = *b"\xACKLN";

const RECORDS: u32 = 1;
const STATE: u32 = 2;
const BLOCK: u32 = 3;
const INDEX: u32 = 4;

pub(crate) enum Body {
    Records { records: stored::Records, count: u32 },
    State(stored::State),
    Block(v1::Block),
    Index(stored::Index),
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
        match self {
            Self::Records { count, .. } | Self::Block(v1::Block { count, .. }) => *count,
            Self::State(_) | Self::Index(_) => 0,
        }
    }

    /// How many of its records are loss reports.
    pub(crate) fn losses(&self) -> u32 {
        match self {
            Self::Records { records, .. } => records.losses,
            Self::Block(block) => block.losses,
            Self::State(_) | Self::Index(_) => 0,
        }
    }

    /// What its records take once they are decompressed, with their framing.
    pub(crate) fn unpacked_len(&self) -> u64 {
        match self {
            Self::Records { records, .. } => {
                let saved = (records.batch_len as usize).saturating_sub(records.batch.len());
                (self.frame_len() + saved) as u64
            }
            Self::Block(block) => block.unpacked_len(),
            Self::State(_) | Self::Index(_) => 0,
        }
    }

    /// Its records without the first `passed`, if it has any. `first_offset` is the frame's.
    pub(crate) fn into_piece(self, first_offset: u64, passed: u32, limit: u64) -> Option<Piece> {
        match self {
            Self::Records { records, count } => Some(Piece::Run(v1::Run {
                first_offset: first_offset + u64::from(passed),
                skip: records.skip.saturating_add(passed),
                count: count - passed,
                received_at: records.received_at,
                max_record_size: limit,
                origin: records.origin,
                batch: records.batch,
                batch_len: records.batch_len,
            })),
            Self::Block(block) => {
                Some(Piece::Block(v1::Block { skip: passed, max_record_size: limit, ..block }))
            }
            Self::State(_) | Self::Index(_) => None,
        }
    }

    pub(crate) fn frame_len(&self) -> usize {
        HEADER_BYTES
            + match self {
                Self::Records { records, .. } => records.encoded_len(),
                Self::State(state) => state.encoded_len(),
                Self::Block(block) => block.encoded_len(),
                Self::Index(index) => index.encoded_len(),
            }
    }

    /// Fills `frame`, which is `frame_len` bytes long.
    pub(crate) fn write(&self, salt: u64, stamp: Stamp, frame: &mut [u8]) -> Header {
        let (header, body) = frame.split_at_mut(HEADER_BYTES);
        let kind = match self {
            Self::Records { records, .. } => encode(records, body, RECORDS),
            Self::State(state) => encode(state, body, STATE),
            Self::Block(block) => encode(block, body, BLOCK),
            Self::Index(index) => encode(index, body, INDEX),
        };
        let (body_len, body_crc) = (body.len() as u32, checksum(salt, stamp.position, body));
        let (mut fields, count) = (&mut header[8..], self.count());
        [body_len, body_crc, kind, count].into_iter().for_each(|field| fields.put_u32_le(field));
        fields.put_u64_le(stamp.first_offset);
        fields.put_u64_le(stamp.synced);
        fields.put_u64_le(stamp.uptime_ms);
        let crc = checksum(salt, stamp.position, &header[8..]);
        header[..4].copy_from_slice(&MAGIC);
        header[4..8].copy_from_slice(&crc.to_le_bytes());
        Header { stamp, count, body_len, body_crc, kind }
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
            body_len as usize <= MAX_UNPACKED_BYTES && synced <= position && first_offset < 1 << 63;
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
            BLOCK => v1::Block::decode(body).ok().map(Body::Block),
            INDEX => stored::Index::decode(body).ok().map(Body::Index),
            _ => None,
        }
    }
}

fn encode(message: &impl Message, mut body: &mut [u8], kind: u32) -> u32 {
    message.encode_raw(&mut body);
    kind
}

fn checksum(salt: u64, position: u64, bytes: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update([salt.to_le_bytes(), position.to_le_bytes()].as_flattened());
    crc.update(bytes);
    crc.finalize()
}
