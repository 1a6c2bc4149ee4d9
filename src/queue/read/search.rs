//! A stream of the entries that a filter wants. It passes over the extents whose times rule them
//! out, and scans several of the others at once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, FuturesOrdered};
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::budget::{ReadBudget, USUAL_FRAME_BYTES, memory_for};
use super::fetch::PieceStream;
use super::filter::Filter;
use super::scan::Scan;
use super::serve::{Fetched, serve};
use crate::queue::log::extents::extents;
use crate::queue::log::view::Located;
use crate::queue::shared::Shared;
use crate::queue::{Condition, Permit, QueueError};
use crate::runtime::Buffer;
use crate::wire::v1::piece::Piece;
use crate::wire::v1::{self, Encoding};

const PARALLEL_SCANS: usize = 4;
/// After this many scans that find nothing, the reader is told how far the search has come.
const SCANS_PER_REPORT: usize = 64;

/// A query as its stream needs it.
#[derive(Clone)]
pub(crate) struct Question {
    scan: Arc<Scan>,
    encoding: Encoding,
    /// The queue's end when it was first asked, from which its tail is counted.
    end: u64,
}

struct Search {
    question: Question,
    budget: Option<ReadBudget>,
    /// The reader has all that lies below this.
    position: u64,
    /// Below this, all that can match is in `waiting` or in `running`.
    planned: u64,
    waiting: VecDeque<Part>,
    /// Each gives the offset that it was to reach too.
    running: FuturesOrdered<BoxFuture<'static, Result<(Fetched, u64), QueueError>>>,
    tail: Option<Tail>,
    /// Keeps the buffers from one scan to the next.
    busy: Option<Buffer>,
}

/// Offsets to scan, and about how many bytes they have.
#[derive(Clone)]
struct Part {
    offsets: Range<u64>,
    bytes: u64,
}

/// The search backwards for where the tail begins.
struct Tail {
    missing: u64,
    searched_from: u64,
}

impl Question {
    pub(crate) fn new(shared: Arc<Shared>, filter: Filter, encoding: Encoding, end: u64) -> Self {
        let scan = Scan { shared, filter, compresses: encoding == Encoding::Compact };
        Self { scan: Arc::new(scan), encoding, end }
    }

    pub(crate) fn pieces(&self, position: u64, budget: Option<ReadBudget>) -> PieceStream {
        // After a break, the last records that the reader lacks are the rest of the same tail.
        let end = self.end.min(self.scan.shared.view.end()).max(position);
        let tail = self.scan.filter.tail.map(|missing| Tail { missing, searched_from: end });
        let search = Search {
            question: self.clone(),
            budget,
            position,
            planned: if tail.is_some() { end } else { position },
            waiting: VecDeque::new(),
            running: FuturesOrdered::new(),
            tail,
            busy: None,
        };
        stream::try_unfold(search, |mut search| async { Ok(Some((search.next().await?, search))) })
            .boxed()
    }

    /// The parts of `offsets` that can match, within the one segment that has `near`.
    async fn plan(
        &self,
        offsets: Range<u64>,
        near: u64,
    ) -> Result<(Vec<Part>, Range<u64>), QueueError> {
        let scan = self.scan.clone();
        let (listed, own): Located = match scan.shared.view.locate(near) {
            Ok(located) => located,
            Err(oldest) => {
                let deleted = offsets.start..oldest.min(offsets.end);
                return Ok((vec![Part { offsets: deleted.clone(), bytes: 0 }], deleted));
            }
        };
        let covered = offsets.start.max(own.start)..offsets.end.min(own.end);
        let plan = move || {
            let mut parts = extents(&scan.shared.storage, &listed, covered.clone())?;
            parts.retain(|(_, extent)| scan.filter.overlaps(extent));
            let parts = parts.into_iter().map(|(offsets, it)| Part { offsets, bytes: it.bytes });
            Ok((parts.collect(), covered))
        };
        self.scan.shared.storage.compute(plan).await
    }

    /// Runs `work` on a thread, once there is memory for the part. Memory is granted in the order of
    /// the calls, so no scan waits for a later one.
    fn scan<T: Send + 'static>(
        &self,
        budget: Option<&ReadBudget>,
        part: &Part,
        work: impl FnOnce(&Scan, Option<Permit>) -> Result<T, QueueError> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, QueueError>> {
        let large = Some(part.bytes).filter(|&bytes| bytes > 2 * USUAL_FRAME_BYTES);
        let (memory, scan) = (budget.map(|budget| budget.request(large)), self.scan.clone());
        async move {
            let memory = match memory {
                Some(memory) => Some(memory.granted().await),
                None => None,
            };
            scan.shared.storage.clone().unblock(move || work(&scan, memory)).await
        }
        .boxed()
    }
}

impl Search {
    async fn next(&mut self) -> Result<Fetched, QueueError> {
        let shared = self.question.scan.shared.clone();
        self.busy.get_or_insert_with(|| shared.storage.pool.hold());
        if let Some(tail) = self.tail.take() {
            self.tail = self.search_back(tail).await?;
            if self.tail.is_some() {
                return Ok(self.report(self.position));
            }
        }
        let mut in_vain = 0;
        loop {
            let (has_parts, is_running) = (!self.waiting.is_empty(), !self.running.is_empty());
            if !has_parts && !is_running {
                if self.position < self.planned {
                    return Ok(self.report(self.planned));
                }
                self.wait_for_records().await?;
            }
            if !has_parts && self.planned < shared.view.end() {
                let (parts, covered) =
                    self.question.plan(self.planned..u64::MAX, self.planned).await?;
                (self.waiting, self.planned) = (parts.into(), covered.end);
            }
            self.start_scans();
            let Some((mut fetched, goal)) = self.running.try_next().await? else { continue };
            if fetched.end < goal {
                (self.waiting, self.running) = Default::default();
                self.planned = fetched.end;
            }
            in_vain += 1;
            if !fetched.pieces.is_empty() || in_vain == SCANS_PER_REPORT {
                fetched.pieces.extend(self.report(fetched.end).pieces);
                return Ok(fetched);
            }
        }
    }

    fn start_scans(&mut self) {
        while self.running.len() < PARALLEL_SCANS
            && let Some(part) = self.waiting.pop_front()
        {
            let (offsets, encoding) = (part.offsets.clone(), self.question.encoding);
            let collect = move |scan: &Scan, mut memory: Option<Permit>| {
                let (found, end) = scan.collect(offsets.clone())?;
                memory.iter_mut().for_each(|memory| memory.shrink_to(memory_for(found.bytes)));
                let pieces = serve(&scan.shared, found, encoding)?;
                Ok((Fetched { pieces, end, memory }, offsets.end))
            };
            self.running.push_back(self.question.scan(self.budget.as_ref(), &part, collect));
        }
    }

    /// Goes back through one segment, and keeps the parts that have something. `None` once the
    /// whole tail is found.
    async fn search_back(&mut self, mut tail: Tail) -> Result<Option<Tail>, QueueError> {
        if tail.missing == 0 || tail.searched_from <= self.position {
            return Ok(None);
        }
        let (question, budget) = (self.question.clone(), self.budget.clone());
        let unsearched = self.position..tail.searched_from;
        let (parts, covered) = question.plan(unsearched, tail.searched_from - 1).await?;
        let count = move |part: Part| {
            question.scan(budget.as_ref(), &part.clone(), |scan, _memory| {
                Ok((scan.count(part.offsets.clone())?, part))
            })
        };
        let mut counted = stream::iter(parts.into_iter().rev()).map(count).buffered(PARALLEL_SCANS);
        while let Some((hits, mut part)) = counted.try_next().await? {
            if let Some(surplus) = (hits.records.len() as u64).checked_sub(tail.missing) {
                part.offsets.start = hits.records[surplus as usize];
                self.waiting.push_front(part);
                return Ok(None);
            }
            tail.missing -= hits.records.len() as u64;
            if hits.has_gap || !hits.records.is_empty() {
                self.waiting.push_front(part);
            }
        }
        Ok(Some(Tail { searched_from: covered.start, ..tail }))
    }

    fn report(&mut self, end: u64) -> Fetched {
        self.position = end;
        Fetched {
            pieces: vec![v1::Piece { piece: Some(Piece::SearchedTo(end)) }],
            end,
            memory: None,
        }
    }

    async fn wait_for_records(&mut self) -> Result<(), QueueError> {
        let view = &self.question.scan.shared.view;
        loop {
            let grown = view.listen();
            if view.condition() == Condition::Closed {
                return Err(QueueError::Closed);
            }
            if self.planned < view.end() {
                return Ok(());
            }
            self.busy = None;
            grown.await;
        }
    }
}
