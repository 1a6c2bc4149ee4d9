//! The responses of one `Read` call, within the memory that all readers share.
//!
//! A large message goes to the transport in parts. A reader that stalls gives up its memory, in
//! the middle of a message too: if it comes back, the message is read from the disk again.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::StreamExt;
use prost::Message;

use super::unread::Responses;
use crate::model::Status;
use crate::queue::{Feed, Fetched, Permit, PieceStream, ReadBudget};
use crate::runtime::Pool;
use crate::runtime::transport::{GRPC_PREFIX_BYTES, grpc_prefix};
use crate::wire::v1;

/// A stalled reader keeps its memory this long if nobody else needs it.
const MAX_UNREAD: Duration = Duration::from_secs(5);
/// A transport may hold a part for as long as its client stalls, so the parts of all readers
/// share this, within the two bounds.
const ALL_PARTS_BYTES: usize = 8 << 20;
const MIN_PART_BYTES: usize = 16 << 10;
const MAX_PART_BYTES: usize = 2 << 20;

/// What the readers of an agent share. Each has one reference to it.
#[derive(Default)]
pub(super) struct Readers {
    budget: ReadBudget,
    /// Apart from the other, so that slow searches hold up no consumer.
    search_budget: ReadBudget,
    pool: Pool,
}

/// Whether the transport takes whole messages, or parts of an HTTP/2 body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Items {
    Messages,
    BodyParts,
}

pub(super) struct ReadResponses {
    feed: Feed,
    readers: Arc<Readers>,
    items: Items,
    /// The first offset that is in no message that has been handed over whole.
    position: u64,
    begun: Option<Begun>,
    pieces: Option<PieceStream>,
    rest: Option<Rest>,
}

/// The unsent rest of a message, and the memory reserved for it.
type Rest = (Bytes, Option<Permit>);

/// A message of which the transport has a part.
#[derive(Clone, Copy)]
struct Begun {
    end: u64,
    len: usize,
    /// Shows whether the message is the same when it is read again.
    crc: u32,
    handed_over: usize,
}

impl Readers {
    fn budget_of(&self, feed: &Feed) -> &ReadBudget {
        if feed.is_filtered() { &self.search_budget } else { &self.budget }
    }
}

impl ReadResponses {
    pub(super) fn new(feed: Feed, readers: Arc<Readers>, items: Items) -> Self {
        let position = feed.opened.start;
        Self { feed, readers, items, position, begun: None, pieces: None, rest: None }
    }

    /// A response as the transport takes it.
    pub(super) fn encode(&self, response: &v1::ReadResponse) -> Bytes {
        let len = response.encoded_len();
        let mut buffer = self.readers.pool.take(GRPC_PREFIX_BYTES + len);
        if self.items == Items::BodyParts {
            buffer.extend_from_slice(&grpc_prefix(len));
        }
        response.encode_raw(&mut *buffer);
        buffer.freeze()
    }

    /// The message that is begun or next, without what has been handed over.
    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<(Begun, Rest), Status>> {
        if let Some(unfinished) = self.begun.zip(self.rest.take()) {
            return Poll::Ready(Ok(unfinished));
        }
        let pieces = self.pieces.get_or_insert_with(|| {
            let budget = self.readers.budget_of(&self.feed).clone();
            self.feed.pieces(self.position, self.begun.map(|begun| begun.end), Some(budget))
        });
        let fetched = ready!(pieces.poll_next_unpin(cx));
        let Fetched { pieces, end, memory } =
            fetched.ok_or_else(|| Status::unavailable("the stream has ended"))??;
        let point = self.feed.queue.point_at(end);
        let mut message =
            self.encode(&v1::ReadResponse { pieces, end: Some(point), ..Default::default() });
        let (len, crc) = (message.len(), crc32fast::hash(&message));
        let begun = self.begun.unwrap_or(Begun { end, len, crc, handed_over: 0 });
        if (begun.end, begun.len, begun.crc) != (end, len, crc) {
            // The client reconnects, and gets what there is now.
            return Poll::Ready(Err(Status::unavailable(
                "the records were packed or lost while they were being sent",
            )));
        }
        message.advance(begun.handed_over);
        Poll::Ready(Ok((begun, (message, memory))))
    }

    fn part_bytes(&self) -> usize {
        match self.items {
            Items::Messages => usize::MAX,
            Items::BodyParts => (ALL_PARTS_BYTES / Arc::strong_count(&self.readers))
                .clamp(MIN_PART_BYTES, MAX_PART_BYTES),
        }
    }
}

impl Responses for ReadResponses {
    const CHECK_INTERVAL: Duration = Duration::from_millis(100);

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Status>>> {
        let (mut begun, (mut rest, memory)) = ready!(self.poll_message(cx))?;
        let mut part = rest.split_to(rest.len().min(self.part_bytes()));
        if part.len() < begun.len {
            // A slice would keep the whole message in memory.
            let mut copy = self.readers.pool.take(part.len());
            copy.extend_from_slice(&part);
            part = copy.freeze();
        }
        begun.handed_over += part.len();
        if rest.is_empty() {
            (self.position, self.begun) = (begun.end, None);
        } else {
            (self.begun, self.rest) = (Some(begun), Some((rest, memory)));
        }
        Poll::Ready(Some(Ok(part)))
    }

    fn holds_resources(&self) -> bool {
        self.pieces.is_some()
    }

    fn while_unread(&mut self, elapsed: Duration) {
        if elapsed >= MAX_UNREAD || self.readers.budget_of(&self.feed).is_short() {
            (self.pieces, self.rest) = (None, None);
        }
    }
}
