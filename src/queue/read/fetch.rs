//! A stream of all entries from an offset on, which reads one step ahead on a worker thread.

use std::sync::Arc;

use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::budget::{ReadBudget, USUAL_FRAME_BYTES, memory_for};
use super::serve::{Fetched, serve};
use super::walk::Walk;
use crate::queue::consumers::cursor::Hold;
use crate::queue::{Condition, Permit, QueueError};
use crate::runtime::Buffer;
use crate::wire::v1::piece::Piece;
use crate::wire::v1::{self, Encoding};

pub(crate) type PieceStream = BoxStream<'static, Result<Fetched, QueueError>>;

struct Fetcher {
    walk: Walk,
    hold: Option<Arc<Hold>>,
    encoding: Encoding,
    pieces: Vec<v1::Piece>,
    bytes: u64,
    budget: Option<ReadBudget>,
    memory: Option<Permit>,
    /// The size of the next frame, if it has turned out to be a large one.
    large_frame: Option<u64>,
    /// Keeps the read buffers from one fetch to the next.
    busy: Option<Buffer>,
}

enum Next {
    Idle(Box<Fetcher>),
    Fetching(BoxFuture<'static, Result<Box<Fetcher>, QueueError>>),
}

/// The stop of `walk` holds for the first item only, which can so repeat an earlier one.
pub(crate) fn pieces(
    walk: Walk,
    hold: Option<Arc<Hold>>,
    encoding: Encoding,
    budget: Option<ReadBudget>,
) -> PieceStream {
    let fetcher = Box::new(Fetcher {
        walk,
        hold,
        encoding,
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
        memory.iter_mut().for_each(|memory| memory.shrink_to(memory_for(fetcher.bytes)));
        let fetched = Fetched { pieces, end: fetcher.walk.position(), memory };
        fetcher.walk.stop = u64::MAX;
        // A reader that asks a second time is streaming, so start its next fetch early.
        if fetcher.has_records() && !is_first {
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

    fn has_records(&self) -> bool {
        self.walk.position() < self.walk.shared.view.end()
    }

    async fn wait_for_records(&mut self) -> Result<(), QueueError> {
        loop {
            let grown = self.walk.shared.view.listen();
            let changed = self.hold.as_ref().map(|hold| hold.cursor.listen());
            self.check_lease()?;
            if self.walk.shared.view.condition() == Condition::Closed {
                return Err(QueueError::Closed);
            }
            if self.has_records() {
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
        self.walk.rest();
        self.memory = None;
        Next::Idle(self)
    }

    fn start(mut self: Box<Self>) -> BoxFuture<'static, Result<Box<Self>, QueueError>> {
        let shared = self.walk.shared.clone();
        self.busy.get_or_insert_with(|| shared.storage.pool.hold());
        let fetch = move || {
            self.fetch()
                .inspect_err(|error| tracing::error!(%error, "a read failed"))
                .map(|()| self)
        };
        shared.storage.unblock(fetch).boxed()
    }

    fn fetch(&mut self) -> Result<(), QueueError> {
        let unlimited = self.budget.is_none().then_some(u64::MAX);
        let step = self.walk.step(unlimited.or(self.large_frame).unwrap_or(USUAL_FRAME_BYTES))?;
        (self.bytes, self.large_frame) = (step.bytes, step.large_frame);
        self.pieces = serve(&self.walk.shared, step, self.encoding)?;
        if self.encoding == Encoding::Plain {
            let served = self.pieces.iter().filter_map(|it| it.piece.as_ref());
            self.bytes = self.bytes.max(served.map(Piece::unpacked_len).sum());
        }
        Ok(())
    }
}
