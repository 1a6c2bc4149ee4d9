//! The agent's side of a read: the stream of entries, and the commits.

use std::future::poll_fn;
use std::io;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;

use super::timer::Timer;
use crate::model::{Entry, Gap};
use crate::queue::{Committer, ReadError, Reader};

/// How long the last commit may wait for an agent that is away, once told to stop.
pub(super) const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(3);

/// Holds entries on their way out.
pub(super) trait Buffer {
    fn is_full(&self) -> bool;
    fn push(&mut self, entry: &Entry) -> io::Result<()>;
}

pub(super) struct Subscription {
    /// It stays open until the last commit, which may have no other credential that is still good.
    reader: Reader,
    end: Option<Result<(), ReadError>>,
    committer: Option<Committer>,
    timer: Timer,
    /// How long to wait for the agent.
    timeout: Duration,
    on_gap: fn(&Gap),
    gaps: u64,
}

impl Subscription {
    pub(super) fn new(
        reader: Reader,
        committer: Option<Committer>,
        timer: Timer,
        timeout: Duration,
        on_gap: fn(&Gap),
    ) -> Self {
        Self { reader, end: None, committer, timer, timeout, on_gap, gaps: 0 }
    }

    pub(super) fn timer(&self) -> Timer {
        self.timer.clone()
    }

    pub(super) fn is_consumer(&self) -> bool {
        self.committer.is_some()
    }

    /// How the stream has ended, if it has.
    pub(super) fn end(&self) -> Option<Result<(), ReadError>> {
        self.end.clone()
    }

    pub(super) fn gaps(&self) -> u64 {
        self.gaps
    }

    /// Waits for an entry or the end, and moves all that has come into `buffer`, until that is
    /// full. It also returns when a query reports progress. Cancelling it loses nothing.
    pub(super) async fn fill(&mut self, buffer: &mut impl Buffer) -> anyhow::Result<()> {
        let (timer, timeout) = (self.timer(), self.timeout);
        let filled = await_agent(&timer, timeout, poll_fn(|cx| self.poll_fill(cx, buffer))).await;
        Ok(filled.context("cannot read on")??)
    }

    /// Does nothing without a consumer. If it is cancelled, the commit may have happened.
    pub(super) async fn commit_through(&self, offset: u64) -> anyhow::Result<()> {
        let Some(committer) = &self.committer else { return Ok(()) };
        await_agent(&self.timer, self.timeout, committer.commit_through(offset))
            .await
            .and_then(|answer| Ok(answer?))
            .context("cannot commit, so the last records may come again next time")
    }

    /// From now on, an agent that is away holds up the exit only briefly.
    pub(super) fn shorten_timeout(&mut self) {
        self.timeout = self.timeout.min(LAST_COMMIT_TIMEOUT);
    }

    fn poll_fill(
        &mut self,
        cx: &mut task::Context<'_>,
        buffer: &mut impl Buffer,
    ) -> Poll<io::Result<()>> {
        let (mut has_moved, arrivals) = (false, self.reader.arrivals());
        while self.end.is_none() && !buffer.is_full() {
            match self.reader.poll_next_unpin(cx) {
                Poll::Pending if has_moved || self.reader.arrivals() > arrivals => break,
                Poll::Pending => return Poll::Pending,
                Poll::Ready(None) => self.end = Some(Ok(())),
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(error)),
                Poll::Ready(Some(Ok(entry))) => {
                    if let Entry::Gap(gap) = &entry {
                        self.gaps += 1;
                        (self.on_gap)(gap);
                    }
                    buffer.push(&entry)?;
                    has_moved = true;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// Fails if `answer` takes longer than `timeout`.
pub(super) async fn await_agent<T>(
    timer: &Timer,
    timeout: Duration,
    answer: impl Future<Output = T>,
) -> anyhow::Result<T> {
    let silence =
        || format!("the agent has not answered for {}", humantime::format_duration(timeout));
    timer.timeout(timeout, answer).await.with_context(silence)
}
