//! Named consumers: making, reading as, committing, moving and deleting one.

use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::cursor::{self, Cursor, POLLS};
use super::read::Subscription;
use super::shared::Shared;
use super::writer::Writer;
use super::{Condition, Queue, QueueError};
use crate::clock::random_u64;
use crate::consumer::Commit;
use crate::wire::v1::{Lease, Opened};
use crate::{Consumer, Name, ReadError, Reader};

const MAX_CONSUMERS: usize = 4096;

/// Where to move a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeekTo {
    /// To the oldest record that is kept.
    Start,
    /// Past every record that is there now.
    End,
    /// So that this is the next offset that it gets.
    Offset(u64),
}

struct LocalCommit {
    queue: Queue,
    name: Name,
    lease: Lease,
}

/// `start`, `end` or an offset.
impl FromStr for SeekTo {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "start" => Ok(Self::Start),
            "end" => Ok(Self::End),
            _ => text.parse().map(Self::Offset).map_err(|_| "use start, end or an offset"),
        }
    }
}

impl Queue {
    /// Reads as the named consumer, from its committed position. A new name starts at the oldest
    /// record, and from then on keeps what it has not committed from being deleted.
    ///
    /// If it is cancelled, the consumer may have been made and an older stream taken over.
    pub async fn consumer(&self, name: impl AsRef<str>) -> Result<Consumer, ReadError> {
        let name = Name::new(name)?;
        let (opened, subscription) = self.read_as(&name, None, None).await?;
        let commit =
            LocalCommit { queue: self.clone(), name, lease: opened.lease.unwrap_or_default() };
        Ok(Consumer::new(subscription.into_reader(&opened), commit))
    }

    /// Reads from an offset, or from the oldest record, and leaves no trace.
    pub fn reader(&self, from: Option<u64>) -> Reader {
        let (opened, subscription) = self.read(from);
        subscription.into_reader(&opened)
    }

    /// Moves a consumer durably, in either direction, and returns its new position. Its live
    /// stream ends. If it is cancelled, the consumer may have moved.
    pub async fn seek_consumer(&self, name: &Name, to: SeekTo) -> Result<u64, QueueError> {
        let name = name.clone();
        let seek = move |writer: &mut Writer| {
            let (shared, end) = (&writer.shared, writer.log.next_offset);
            let position = match to {
                SeekTo::Start => shared.view.lock().first_offset(),
                SeekTo::End => end,
                SeekTo::Offset(offset) if offset <= end => offset,
                SeekTo::Offset(_) => return Err(QueueError::PastTheEnd { end }),
            };
            let cursor = shared.cursor(&name)?;
            shared.reserve.spend_on(|| cursor.seek(&shared.storage, position))?;
            Ok(position)
        };
        self.shared().ask(seek).await
    }

    /// Deletes a consumer durably, which frees what only it held. Its live stream ends. If it is
    /// cancelled, the consumer may have been deleted.
    pub async fn delete_consumer(&self, name: &Name) -> Result<(), QueueError> {
        let name = name.clone();
        let delete = move |writer: &mut Writer| {
            let (shared, cursor) = (&writer.shared, writer.shared.cursor(&name)?);
            shared.reserve.spend_on(|| cursor.mark_deleted(&shared.storage))?;
            writer.shared.cursors.lock().remove(&name);
            writer.unlogged.insert(name, false);
            Ok(())
        };
        self.shared().ask(delete).await
    }

    pub(crate) fn read(&self, from: Option<u64>) -> (Opened, Subscription) {
        let view = self.shared().view.lock();
        let (start, end) = (from.unwrap_or(view.first_offset()), view.next_offset);
        drop(view);
        (
            Opened { queue_id: self.id(), start, end, lease: None },
            Subscription::new(self.clone(), None),
        )
    }

    /// Takes the consumer over, unless `resumed` is the lease of a stream that lost its connection.
    pub(crate) async fn read_as(
        &self,
        name: &Name,
        from: Option<u64>,
        resumed: Option<Lease>,
    ) -> Result<(Opened, Subscription), QueueError> {
        let shared = self.shared();
        let (cursor, lease) = match resumed {
            Some(Lease { holder: POLLS, .. }) => return Err(QueueError::TakenOver),
            Some(lease) => (shared.cursor(name).map_err(|_| QueueError::TakenOver)?, lease),
            None => {
                let cursor = self.ensure_cursor(name).await?;
                let lease = cursor.take_over(random_u64(&*shared.storage.clock).max(POLLS + 1));
                (cursor, lease)
            }
        };
        let hold = cursor.hold(lease)?;
        let (start, end) = (from.unwrap_or(cursor.position()), shared.view.lock().next_offset);
        let opened = Opened { queue_id: self.id(), start, end, lease: Some(lease) };
        Ok((opened, Subscription::new(self.clone(), Some(hold))))
    }

    /// Durably confirms everything below `position`, for a stream. It never waits for the writer.
    pub(crate) async fn commit(
        &self,
        name: &Name,
        lease: Lease,
        position: u64,
        checkpoint: Option<Bytes>,
    ) -> Result<(), QueueError> {
        let shared = self.shared().clone();
        let cursor = shared.cursor(name).ok().filter(|_| lease.holder != POLLS);
        let cursor = cursor.ok_or(QueueError::TakenOver)?;
        let commit = move || shared.commit(&cursor, lease, position, checkpoint);
        self.shared().storage.unblock(commit).await
    }

    /// What the consumer stored along with its last commit.
    pub(crate) fn checkpoint(&self, name: &Name) -> Bytes {
        self.shared().cursor(name).map(|cursor| cursor.slot().checkpoint).unwrap_or_default()
    }

    pub(super) async fn ensure_cursor(&self, name: &Name) -> Result<Arc<Cursor>, QueueError> {
        if let Ok(cursor) = self.shared().cursor(name) {
            return Ok(cursor);
        }
        let name = name.clone();
        self.shared().ask(move |writer| writer.add_consumer(name)).await
    }
}

impl Shared {
    /// This blocks.
    pub(super) fn commit(
        self: &Arc<Self>,
        cursor: &Cursor,
        lease: Lease,
        position: u64,
        checkpoint: Option<Bytes>,
    ) -> Result<(), QueueError> {
        let end = self.view.lock().next_offset;
        if position > end {
            return Err(QueueError::PastTheEnd { end });
        }
        self.reserve
            .spend_on(|| cursor.commit(&self.storage, lease, position, checkpoint.clone()))?;
        let is_stalled = self.view.lock().condition != Condition::Ready;
        if is_stalled || self.room.first_request().is_some() {
            self.look_for_room();
        }
        Ok(())
    }
}

impl Writer {
    /// The writer does this, so that no segment is deleted between choosing the position and
    /// holding it.
    fn add_consumer(&mut self, name: Name) -> Result<Arc<Cursor>, QueueError> {
        let shared = self.shared.clone();
        if let Ok(cursor) = shared.cursor(&name) {
            return Ok(cursor);
        }
        if shared.cursors.lock().len() >= MAX_CONSUMERS {
            return Err(QueueError::Limit { what: "consumers of a queue", limit: MAX_CONSUMERS });
        }
        let oldest = shared.view.lock().first_offset();
        let path = cursor::path(&shared.dir, &name);
        self.retention.doomed.insert(path.clone());
        let cursor = Arc::new(Cursor::create(&shared.storage, &shared.dir, &name, oldest)?);
        self.retention.doomed.remove(&path);
        shared.cursors.lock().insert(name.clone(), cursor.clone());
        self.unlogged.insert(name, true);
        // The file is enough for now, so a failure only leaves the entry to a later write.
        let _ = self.write(Vec::new());
        Ok(cursor)
    }
}

#[async_trait]
impl Commit for LocalCommit {
    async fn commit(&self, position: u64, checkpoint: Option<Bytes>) -> Result<(), ReadError> {
        Ok(self.queue.commit(&self.name, self.lease, position, checkpoint).await?)
    }
}
