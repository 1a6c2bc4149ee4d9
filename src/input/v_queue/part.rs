//! One part of a queue: its records, unpacked, and what lies between them.
//!
//! | The part is | It is read up to | Bytes at its end that are no record |
//! |---|---|---|
//! | the last, and its published end is known | that end | damage |
//! | the last, and it is not | the end of the file | may still become one |
//! | sealed | the end of the file | damage, unless they lie past the published end |

use std::fmt;
use std::fs::File;
use std::io::Read;

use anyhow::Context;
use zstd::bulk::Decompressor;

use super::frames::{Frame, Frames};
use super::layout::{QueueFiles, open_if_present};
use super::place::Place;

/// v_queue's have 16 KiB.
const MAX_DICTIONARY_BYTES: u64 = 16 << 20;
/// A zstd block takes 4 bytes or more, and yields 128 KiB at most.
const MAX_COMPRESSION_RATIO: usize = 32 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub(super) place: Place,
    /// The position after it.
    pub(super) end: u64,
    pub(super) content: Result<Payload, Fault>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Payload {
    pub(super) bytes: Vec<u8>,
    pub(super) is_object: bool,
}

/// Why an item cannot be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Damaged { bytes: u64 },
    Missing { bytes: u64 },
    Undecodable,
    NoDictionary,
    Oversized { bytes: usize, limit: usize },
}

pub(super) struct Part {
    /// Where the next item starts.
    pub(super) place: Place,
    frames: Option<Frames<File>>,
    decompressor: Option<Decompressor<'static>>,
    max_record_bytes: usize,
    len: u64,
    published: Option<u64>,
    is_sealed: bool,
}

impl Part {
    /// It looks empty until it is measured.
    pub(super) fn new(part: u32, max_record_bytes: usize) -> Self {
        Self {
            place: Place { part, position: 0 },
            frames: None,
            decompressor: None,
            max_record_bytes,
            len: 0,
            published: None,
            is_sealed: false,
        }
    }

    /// Takes in what has been written since.
    pub(super) fn measure(&mut self, files: &QueueFiles) -> anyhow::Result<()> {
        // In this order, so that the file is never seen shorter than what was said of it.
        self.is_sealed = files.is_sealed(self.place.part);
        self.published = files.published_end(self.place.part)?;
        let Some(file) = open_if_present(&files.part_file(self.place.part, "queue"))? else {
            return Ok(());
        };
        self.len = file.metadata()?.len();
        Ok(self.frames.get_or_insert_with(|| Frames::new(file)).refresh()?)
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    /// How many bytes follow the last item, and whether it is known that v_queue serves none.
    pub(super) fn tail(&self) -> (u64, bool) {
        (self.len.saturating_sub(self.place.position), self.published.is_some())
    }

    pub(super) fn next(&mut self, files: &QueueFiles) -> anyhow::Result<Option<Item>> {
        let place = self.place;
        let found = self.read(files).with_context(|| format!("cannot read {place}"))?;
        Ok(found.map(|(end, content)| {
            self.place.position = end;
            Item { place, end, content }
        }))
    }

    fn read(
        &mut self,
        files: &QueueFiles,
    ) -> anyhow::Result<Option<(u64, Result<Payload, Fault>)>> {
        let position = self.place.position;
        let end = self.published.filter(|_| !self.is_sealed).unwrap_or(self.len).min(self.len);
        let damage = |end| Some((end, Err(Fault::Damaged { bytes: end - position })));
        if let Some(frames) = &mut self.frames
            && let Some(frame) = frames.find(position, end)?
        {
            if frame.position > position {
                return Ok(damage(frame.position));
            }
            if frame.body_len > self.max_record_bytes {
                return Ok(Some((frame.end(), Err(self.oversized(frame.body_len)))));
            }
            let body = frames.body(frame)?;
            return Ok(Some((frame.end(), self.unpack(files, frame, body)?)));
        }
        Ok(match self.published.unwrap_or(if self.is_sealed { self.len } else { 0 }) {
            owed if owed <= position => None,
            owed if position < end => damage(owed.min(end)),
            owed => Some((owed, Err(Fault::Missing { bytes: owed - position }))),
        })
    }

    fn unpack(
        &mut self,
        files: &QueueFiles,
        frame: Frame,
        body: Vec<u8>,
    ) -> anyhow::Result<Result<Payload, Fault>> {
        let payload = |bytes| Payload { bytes, is_object: frame.is_object };
        if !frame.is_compressed {
            return Ok(Ok(payload(body)));
        }
        let Some((len, packed)) = split_compressed(&body) else {
            return Ok(Err(Fault::Undecodable));
        };
        if len > self.max_record_bytes {
            return Ok(Err(self.oversized(len)));
        }
        if self.decompressor.is_none()
            && let Some(file) = open_if_present(&files.part_file(self.place.part, "dict"))?
        {
            let mut dictionary = Vec::new();
            file.take(MAX_DICTIONARY_BYTES).read_to_end(&mut dictionary)?;
            self.decompressor = Decompressor::with_dictionary(&dictionary).ok();
        }
        let Some(decompressor) = &mut self.decompressor else {
            return Ok(Err(Fault::NoDictionary));
        };
        let bytes = decompressor.decompress(packed, len).ok().filter(|bytes| bytes.len() == len);
        Ok(bytes.map(payload).ok_or(Fault::Undecodable))
    }

    fn oversized(&self, bytes: usize) -> Fault {
        Fault::Oversized { bytes, limit: self.max_record_bytes }
    }
}

/// The original length and the zstd frame, if the frame bears that length out.
pub(super) fn split_compressed(body: &[u8]) -> Option<(usize, &[u8])> {
    let (len, packed) = body.split_first_chunk()?;
    let len = u32::from_le_bytes(*len) as usize;
    let own_len = zstd::zstd_safe::get_frame_content_size(packed).ok()?;
    let is_possible = len <= packed.len().saturating_mul(MAX_COMPRESSION_RATIO);
    (is_possible && own_len.is_none_or(|own| own == len as u64)).then_some((len, packed))
}

impl Fault {
    /// Whether the record is whole, so that an operator can still make it importable.
    pub(super) fn can_be_mended(self) -> bool {
        matches!(self, Self::Undecodable | Self::NoDictionary | Self::Oversized { .. })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged { bytes } => write!(f, "{bytes} bytes are damaged"),
            Self::Missing { bytes } => write!(f, "the last {bytes} bytes of the part are missing"),
            Self::Undecodable => {
                f.write_str("the record cannot be decompressed with the part's dictionary")
            }
            Self::NoDictionary => f.write_str("the part's dictionary is missing or damaged"),
            Self::Oversized { bytes, limit } => write!(
                f,
                "a record of {bytes} bytes is above the {limit} that max_message_size leaves room for"
            ),
        }
    }
}
