//! A producer's batch as it travels and as it is stored, compressed or not.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::batch::body_of;
use super::{Batch, Compressed, Malformed, encode, ua};
use crate::runtime::Pool;

/// A valid batch with what the writer must know of it, so that it need not stay decompressed.
#[derive(Clone)]
pub(crate) struct CheckedBatch {
    pub(crate) body: Compressed,
    pub(crate) count: u32,
    /// Both are 0 for an empty batch.
    pub(crate) first_seq_no: u64,
    pub(crate) last_seq_no: u64,
    /// `None` if its records have no timestamps.
    pub(crate) times: Option<RangeInclusive<u64>>,
    pub(super) losses: u32,
}

/// The part of a batch that a queue does not have yet.
pub(crate) struct Unstored {
    /// How many records come before it.
    pub(crate) skip: u32,
    pub(crate) losses: u32,
}

/// A request with a batch, compressed if that is worth the work.
pub(crate) fn compress_request(request: Bytes) -> Bytes {
    let compressed = body_of(&request).and_then(|body| Compressed::plain(body).if_worthwhile());
    let wrap = |body| ua::Request { request: Some(ua::request::Request::CompressedBatch(body)) };
    let smaller = compressed.map(|body| encode(&wrap(body))).filter(|it| it.len() < request.len());
    smaller.unwrap_or(request)
}

impl CheckedBatch {
    pub(crate) fn new(body: Compressed, pool: &Pool) -> Result<Self, Malformed> {
        let batch = Batch::parse(body.open(pool)?)?;
        Ok(Self {
            body,
            count: batch.count(),
            first_seq_no: batch.first_seq_no(),
            last_seq_no: batch.last_seq_no(),
            times: batch.times(),
            losses: batch.count_losses(0),
        })
    }

    #[must_use]
    pub(crate) fn compressed(self) -> Self {
        Self { body: Compressed::new(self.body.data), ..self }
    }

    /// The records that are numbered above `seq_no`.
    pub(crate) fn after(&self, seq_no: u64, pool: &Pool) -> Result<Unstored, Malformed> {
        if seq_no < self.first_seq_no {
            return Ok(Unstored { skip: 0, losses: self.losses });
        }
        if seq_no >= self.last_seq_no {
            return Ok(Unstored { skip: self.count, losses: 0 });
        }
        let batch = Batch::parse(self.body.open(pool)?)?;
        let skip = batch.count_through(seq_no);
        Ok(Unstored { skip, losses: batch.count_losses(skip) })
    }
}
