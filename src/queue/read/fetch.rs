//! Reads the durable part of the log as runs of records and gaps.

use std::io::ErrorKind;
use std::sync::Arc;

use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::budget::{FETCH_BYTES, ReadBudget, USUAL_FRAME_BYTES, memory_for};
use crate::queue::consumers::cursor::Hold;
use crate::queue::error::Doing;
use crate::queue::log::frame::{Body, Header};
use crate::queue::log::scan::{Scanner, Synced};
use crate::queue::log::segment::Listed;
use crate::queue::shared::Shared;
use crate::queue::{Condition, OpenMode, Permit, QueueError};
use crate::runtime::Buffer;
use crate::wire::v1::gap::Cause;
use crate::wire::v1::piece::Piece;
use crate::wire::{Batch, stored, v1};

/// What a piece takes in memory beside its frame.
const PIECE_OVERHEAD: usize = 128;
pub(crate) type PieceStream = BoxStream<'static, Result<Fetched, QueueError>>;

pub(crate) struct Fetched {
    pub(crate) pieces: Vec<v1::Piece>,
    /// The offset after the last piece.
    pub(crate) end: u64,
    /// It covers the pieces and one copy of them.
    pub(crate) memory: Option<Permit>,
}

/// Holds no file open between fetches, so a stuck reader keeps no deleted segment on the disk.
struct Fetcher {
    shared: Arc<Shared>,
    hold: Option<Arc<Hold>>,
    position: u64,
    /// Where the next fetch must end at the latest.
    stop: u64,
    /// A segment's number, and the place in it.
    scanner: Option<(u64, Scanner)>,
    pieces: Vec<v1::Piece>,
    bytes: usize,
    budget: Option<ReadBudget>,
    memory: Option<Permit>,
    /// The size of the frame at `position`, if it has turned out to be a large one.
    large_frame: Option<u64>,
    /// Keeps the read buffers from one fetch to the next.
    busy: Option<Buffer>,
}

enum Next {
    Idle(Box<Fetcher>),
    Fetching(BoxFuture<'static, Result<Box<Fetcher>, QueueError>>),
}

/// The entries from `position` on. With `first_end`, the first item repeats an earlier one that
/// ended there, unless the log has lost some of it since.
pub(crate) fn pieces(
    shared: Arc<Shared>,
    hold: Option<Arc<Hold>>,
    (position, first_end): (u64, Option<u64>),
    budget: Option<ReadBudget>,
) -> PieceStream {
    let fetcher = Box::new(Fetcher {
        shared,
        hold,
        position,
        stop: first_end.unwrap_or(u64::MAX),
        scanner: None,
        pieces: Vec::new(),
        bytes: 0,
        budget,
        memory: None,
        large_frame: None,
        busy: None,
    });
    stream::try_unfold((Next::Idle(fetcher), true), |(next, is_first)| next.fetch(is_first)).boxed()
}

impl Next {
    async fn fetch(self, is_first: bool) -> Result<Option<(Fetched, (Next, bool))>, QueueError> {
        let mut next = self;
        let mut fetcher = loop {
            match next {
                Next::Idle(mut fetcher) => {
                    fetcher.wait_for_records().await?;
                    if let Some(memory) = fetcher.request_memory() {
                        fetcher.memory = Some(memory.granted().await);
                    }
                    next = Next::Fetching(fetcher.start());
                }
                Next::Fetching(fetching) => match fetching.await? {
                    fetcher if fetcher.pieces.is_empty() => next = fetcher.rest(),
                    fetcher => break fetcher,
                },
            }
        };
        fetcher.check_lease()?;
        let (pieces, mut memory) = (std::mem::take(&mut fetcher.pieces), fetcher.memory.take());
        memory.iter_mut().for_each(|memory| memory.shrink_to(memory_for(fetcher.bytes as u64)));
        let fetched = Fetched { pieces, end: fetcher.position, memory };
        fetcher.stop = u64::MAX;
        // A reader that asks a second time is streaming, so start its next fetch early.
        if fetcher.position < fetcher.shared.view.end() && !is_first {
            fetcher.memory = fetcher.request_memory();
            if fetcher.memory.as_ref().is_none_or(Permit::is_granted) {
                return Ok(Some((fetched, (Next::Fetching(fetcher.start()), false))));
            }
        }
        Ok(Some((fetched, (fetcher.rest(), false))))
    }
}

impl Fetcher {
    fn check_lease(&self) -> Result<(), QueueError> {
        self.hold.iter().try_for_each(|hold| hold.cursor.check(hold.lease))
    }

    async fn wait_for_records(&mut self) -> Result<(), QueueError> {
        loop {
            let grown = self.shared.view.listen();
            let changed = self.hold.as_ref().map(|hold| hold.cursor.listen());
            self.check_lease()?;
            if self.shared.view.condition() == Condition::Closed {
                return Err(QueueError::Closed);
            }
            if self.position < self.shared.view.end() {
                return Ok(());
            }
            self.busy = None;
            match changed {
                Some(changed) => drop(future::select(grown, changed).await),
                None => grown.await,
            }
        }
    }

    fn request_memory(&self) -> Option<Permit> {
        self.budget.as_ref().map(|budget| budget.request(self.large_frame))
    }

    /// Lets go of all memory.
    fn rest(mut self: Box<Self>) -> Next {
        self.scanner.iter_mut().for_each(|(_, scanner)| scanner.rest());
        self.memory = None;
        Next::Idle(self)
    }

    fn start(mut self: Box<Self>) -> BoxFuture<'static, Result<Box<Self>, QueueError>> {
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
        let unlimited = self.budget.is_none().then_some(u64::MAX);
        let max_frame = unlimited.or(self.large_frame.take()).unwrap_or(USUAL_FRAME_BYTES);
        while self.wants_more() && self.position < self.shared.view.end() {
            match self.shared.view.locate(self.position) {
                Ok((listed, offsets)) => self.fetch_from(&listed, offsets.end, max_frame)?,
                Err(first_offset) => self.skip_to(first_offset, Cause::Dropped),
            }
        }
        Ok(())
    }

    fn wants_more(&self) -> bool {
        self.bytes < FETCH_BYTES && self.position < self.stop && self.large_frame.is_none()
    }

    fn fetch_from(
        &mut self,
        listed: &Listed,
        end_offset: u64,
        max_frame: u64,
    ) -> Result<(), QueueError> {
        let (shared, segment) = (self.shared.clone(), &listed.segment);
        let file = match shared.storage.fs.open(&segment.path, OpenMode::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_listed = shared.view.offsets().start < end_offset;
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
        let synced = Synced { file: &*file, len: listed.len, pool: &shared.storage.pool };
        while self.wants_more() && self.position < end_offset {
            let Some(header) = scanner.next_header(synced).doing("read", &segment.path)? else {
                // The scanner has run off the end, so a later fetch needs a new one.
                self.skip_to(end_offset, Cause::Damaged);
                return Ok(());
            };
            segment.note(header.stamp);
            if header.count == 0 || !(self.position + 1..=end_offset).contains(&header.end_offset())
            {
                continue;
            }
            let frame_bytes = header.end() - header.body_start();
            if frame_bytes > max_frame {
                self.large_frame = Some(frame_bytes);
                scanner = Scanner::new(segment.name.salt, header.stamp.position);
            } else if let Some(Body::Records { records, .. }) =
                scanner.body(synced, &header).doing("read", &segment.path)?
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
        counters.gaps += oversized + u64::from(records.losses);
        drop(counters);
        self.position = header.end_offset();
        self.bytes += run.origin.len() + run.batch.len() + PIECE_OVERHEAD;
        self.pieces.push(v1::Piece { piece: Some(Piece::Run(run)) });
    }

    /// Counts the run's oversized records. The reader turns each of them into a gap.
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
