//! Reads the durable part of the log as runs of records and gaps.

use std::io::ErrorKind;
use std::sync::Arc;

use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::cursor::Cursor;
use super::error::Doing;
use super::frame::{Body, Header};
use super::fs::OpenMode;
use super::scan::{Scanner, Source};
use super::shared::{Listed, Shared};
use super::{Condition, Queue, QueueError};
use crate::buffers::Buffer;
use crate::wire::v1::{self, Lease, gap::Cause, piece::Piece};
use crate::wire::{Batch, stored};

/// One trip to a worker thread ends with the frame that reaches this.
const FETCH_BYTES: usize = 768 << 10;
/// What a piece takes in memory beside its frame.
const PIECE_OVERHEAD: usize = 128;

pub(crate) type PieceStream = BoxStream<'static, Result<Vec<v1::Piece>, QueueError>>;

/// Holds no file open between fetches, so a stuck reader keeps no deleted segment on the disk.
struct Fetcher {
    shared: Arc<Shared>,
    position: u64,
    /// A segment's number, and the place in it.
    scanner: Option<(u64, Scanner)>,
    pieces: Vec<v1::Piece>,
    bytes: usize,
    /// Keeps the read buffers from one fetch to the next.
    busy: Option<Buffer>,
}

enum Next {
    Idle(Fetcher),
    Fetching(BoxFuture<'static, Result<Fetcher, QueueError>>),
}

pub(super) fn pieces(
    queue: Queue,
    position: u64,
    held: Option<(Arc<Cursor>, Lease)>,
) -> PieceStream {
    let shared = queue.shared().clone();
    let fetcher =
        Fetcher { shared, position, scanner: None, pieces: Vec::new(), bytes: 0, busy: None };
    let fetch = move |(next, is_first): (Next, bool)| {
        let (queue, held) = (queue.clone(), held.clone());
        async move {
            let mut fetcher = match next {
                Next::Fetching(fetching) => fetching.await?,
                Next::Idle(mut fetcher) => {
                    fetcher.wait_for_records(held.as_ref()).await?;
                    fetcher.start().await?
                }
            };
            if let Some((cursor, lease)) = &held {
                cursor.check(*lease)?;
            }
            let pieces = std::mem::take(&mut fetcher.pieces);
            // Whoever comes back for more is streaming, and gets the next fetch read ahead.
            let is_behind = fetcher.position < queue.shared().view.lock().next_offset;
            let next = if is_behind && !is_first {
                Next::Fetching(fetcher.start())
            } else {
                Next::Idle(fetcher)
            };
            Ok(Some((pieces, (next, false))))
        }
    };
    stream::try_unfold((Next::Idle(fetcher), true), fetch).boxed()
}

impl Fetcher {
    async fn wait_for_records(
        &mut self,
        held: Option<&(Arc<Cursor>, Lease)>,
    ) -> Result<(), QueueError> {
        loop {
            let grown = self.shared.grown.listen();
            let changed = held.map(|(cursor, _)| cursor.changed.listen());
            if let Some((cursor, lease)) = held {
                cursor.check(*lease)?;
            }
            {
                let view = self.shared.view.lock();
                if view.condition == Condition::Closed {
                    return Err(QueueError::Closed);
                }
                if self.position < view.next_offset {
                    return Ok(());
                }
            }
            self.busy = None;
            self.scanner.iter_mut().for_each(|(_, scanner)| scanner.rest());
            match changed {
                Some(changed) => drop(future::select(grown, changed).await),
                None => grown.await,
            }
        }
    }

    fn start(mut self) -> BoxFuture<'static, Result<Self, QueueError>> {
        let shared = self.shared.clone();
        self.busy.get_or_insert_with(|| shared.storage.pool.hold());
        shared
            .storage
            .unblock(move || {
                self.fetch()
                    .inspect_err(|error| tracing::error!(%error, "a read failed"))
                    .map(|()| self)
            })
            .boxed()
    }

    fn fetch(&mut self) -> Result<(), QueueError> {
        self.bytes = 0;
        while self.bytes < FETCH_BYTES {
            let view = self.shared.view.lock();
            if self.position >= view.next_offset {
                break;
            }
            let after = view
                .segments
                .partition_point(|listed| listed.segment.name.first_offset <= self.position);
            let found = after
                .checked_sub(1)
                .map(|index| (view.segments[index].clone(), view.end_offset_of(index)));
            let first_offset = view.first_offset();
            drop(view);
            match found {
                Some((listed, end_offset)) => self.fetch_from(&listed, end_offset)?,
                None => self.skip_to(first_offset, Cause::Dropped),
            }
        }
        Ok(())
    }

    fn fetch_from(&mut self, listed: &Listed, end_offset: u64) -> Result<(), QueueError> {
        let (shared, segment) = (self.shared.clone(), &listed.segment);
        let file = match shared.storage.fs.open(&segment.path, OpenMode::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_listed = shared.view.lock().first_offset() < end_offset;
                if is_listed {
                    self.skip_to(end_offset, Cause::Damaged);
                }
                return Ok(());
            }
            file => file.doing("open", &segment.path)?,
        };
        let mut scanner = match self.scanner.take() {
            Some((number, scanner)) if number == segment.name.number => scanner,
            _ => Scanner::new(segment.name.salt, segment.position_before(self.position)),
        };
        let source = Source { file: &*file, len: listed.len, pool: &shared.storage.pool };
        while self.bytes < FETCH_BYTES && self.position < end_offset {
            let Some(header) = scanner.next_header(source).doing("read", &segment.path)? else {
                // The scanner has run off the end, so a later fetch needs a new one.
                self.skip_to(end_offset, Cause::Damaged);
                return Ok(());
            };
            segment.note(header.stamp);
            if header.count > 0
                && header.end_offset() > self.position
                && header.end_offset() <= end_offset
                && let Some(Body::Records { records, .. }) =
                    scanner.body(source, &header).doing("read", &segment.path)?
            {
                self.skip_to(header.stamp.first_offset, Cause::Damaged);
                self.push_run(&header, records);
            }
        }
        self.scanner = Some((segment.name.number, scanner));
        Ok(())
    }

    fn push_run(&mut self, header: &Header, records: stored::Records) {
        let limit = self.shared.config.max_record_size;
        let passed = (self.position - header.stamp.first_offset) as u32;
        let run = v1::Run {
            first_offset: self.position,
            skip: records.skip.saturating_add(passed),
            count: header.count - passed,
            received_at: records.received_at,
            max_record_size: limit as u64,
            origin: records.origin,
            batch: records.batch,
        };
        let oversized = if run.batch.len() > limit { self.report_oversized(&run) } else { 0 };
        let mut counters = self.shared.counters.lock();
        counters.served += u64::from(run.count).saturating_sub(oversized);
        counters.oversized += oversized;
        counters.gaps += oversized;
        drop(counters);
        self.position = header.end_offset();
        self.bytes += run.origin.len() + run.batch.len() + PIECE_OVERHEAD;
        self.pieces.push(v1::Piece { piece: Some(Piece::Run(run)) });
    }

    /// The reader turns each of them into a gap.
    fn report_oversized(&self, run: &v1::Run) -> u64 {
        let Ok(batch) = Batch::parse(run.batch.clone()) else { return 0 };
        let limit = self.shared.config.max_record_size;
        let sizes = batch.payload_sizes().skip(run.skip as usize);
        let mut oversized = (run.first_offset..).zip(sizes).filter(|&(_, size)| size > limit);
        let Some((offset, size)) = oversized.next() else { return 0 };
        let (queue, records) = (&self.shared.dir, 1 + oversized.count() as u64);
        tracing::error!(
            ?queue,
            offset,
            size,
            limit,
            records,
            "a record above max_message_size is served as a gap"
        );
        records
    }

    /// Reports the offsets up to `offset` as missing, if there are any.
    fn skip_to(&mut self, offset: u64, cause: Cause) {
        if offset <= self.position {
            return;
        }
        let (queue, from, to) = (&self.shared.dir, self.position, offset - 1);
        let mut counters = self.shared.counters.lock();
        counters.gaps += 1;
        counters.checksum_errors += u64::from(cause == Cause::Damaged);
        drop(counters);
        if cause == Cause::Damaged {
            tracing::error!(?queue, from, to, "damaged records are served as a gap");
        }
        self.pieces
            .push(v1::Piece { piece: Some(Piece::Gap(v1::Gap { from, to, cause: cause.into() })) });
        self.bytes += PIECE_OVERHEAD;
        self.position = offset;
    }
}
