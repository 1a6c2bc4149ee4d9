//! Carries entries from the stream to the output, and commits those that have arrived there.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::{BoxFuture, FutureExt};
use futures::{StreamExt, select_biased};

use super::output::Output;
use crate::cli::logging;
use crate::clock::sleep_for;
use crate::{Clock, Committer, Entry, ReadError, Reader};

const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// How long the last commit may wait for an agent that is away, once told to stop.
pub(super) const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(3);

/// How long to wait for the agent.
#[derive(Clone)]
pub(super) struct Patience {
    pub(super) clock: Arc<dyn Clock>,
    pub(super) limit: Duration,
}

pub(super) struct Copier {
    /// It stays open until the last commit, which may have no other credential that is still good.
    reader: Reader,
    /// How the stream has ended.
    end: Option<Result<(), ReadError>>,
    committer: Option<Committer>,
    committed: Option<u64>,
    output: Output,
    patience: Patience,
    gaps: u64,
}

impl Patience {
    pub(super) async fn wait<T>(&self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        select_biased! {
            outcome = work.fuse() => Ok(outcome),
            () = sleep_for(&*self.clock, self.limit).fuse() => {
                anyhow::bail!("the agent has not answered for {}", humantime::format_duration(self.limit))
            }
        }
    }
}

impl Copier {
    pub(super) fn new(
        reader: Reader,
        committer: Option<Committer>,
        output: Output,
        patience: Patience,
    ) -> Self {
        Self { reader, end: None, committer, committed: None, output, patience, gaps: 0 }
    }

    /// Returns the number of gaps.
    pub(super) async fn run(mut self, stop: BoxFuture<'static, ()>) -> anyhow::Result<u64> {
        select_biased! {
            () = stop.fuse() => {}
            copied = self.copy().fuse() => return copied.map(|()| self.gaps),
        }
        self.patience.limit = self.patience.limit.min(LAST_COMMIT_TIMEOUT);
        self.output.drop_unbegun();
        // The rest of a long line may never be taken, so what lies before it is committed first.
        let committed = self.commit().await;
        while !self.output.is_empty() {
            self.advance().await?;
        }
        committed?;
        self.commit().await.map(|()| self.gaps)
    }

    /// Cancelling it loses nothing.
    async fn copy(&mut self) -> anyhow::Result<()> {
        let (clock, mut due) = (self.patience.clock.clone(), None);
        while self.end.is_none() || !self.output.is_empty() {
            if self.uncommitted().is_some() {
                due.get_or_insert_with(|| Instant::now() + COMMIT_INTERVAL);
            }
            let wait =
                due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            if wait.is_zero() {
                self.commit().await?;
                due = None;
                continue;
            }
            select_biased! {
                advanced = self.advance().fuse() => advanced?,
                () = sleep_for(&*clock, wait).fuse() => {}
            }
            // Into a file nothing need ever wait, and a stop must be seen all the same.
            smol::future::yield_now().await;
        }
        self.end.clone().transpose()?;
        self.commit().await
    }

    async fn advance(&mut self) -> anyhow::Result<()> {
        if self.output.is_empty() {
            let patience = self.patience.clone();
            patience.wait(poll_fn(|cx| self.poll_fill(cx))).await.context("cannot read on")??;
        }
        self.output.write_some().await.context("cannot write the output")
    }

    /// Takes the entries that have come, as many as the output holds.
    fn poll_fill(&mut self, cx: &mut task::Context<'_>) -> Poll<std::io::Result<()>> {
        while self.end.is_none() && !self.output.is_full() {
            match self.reader.poll_next_unpin(cx) {
                Poll::Pending if self.output.is_empty() => return Poll::Pending,
                Poll::Pending => break,
                Poll::Ready(None) => self.end = Some(Ok(())),
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(error)),
                Poll::Ready(Some(Ok(entry))) => {
                    if let Entry::Gap(gap) = &entry {
                        self.gaps += 1;
                        logging::say(format_args!("gap: {gap}"));
                    }
                    self.output.push(&entry)?;
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn uncommitted(&self) -> Option<(&Committer, u64)> {
        let written = self.output.written().filter(|&offset| Some(offset) != self.committed);
        self.committer.as_ref().zip(written)
    }

    async fn commit(&mut self) -> anyhow::Result<()> {
        let Some((committer, offset)) = self.uncommitted() else { return Ok(()) };
        self.output.sync().context("cannot sync the output")?;
        let outcome = self.patience.wait(committer.commit_through(offset)).await;
        outcome
            .and_then(|answer| Ok(answer?))
            .context("cannot commit, so the last records may be printed again next time")?;
        self.committed = Some(offset);
        Ok(())
    }
}
