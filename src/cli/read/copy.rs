//! Carries entries from the stream to the output, and commits those that have been delivered.

use std::time::Duration;

use anyhow::Context;
use futures::future::{BoxFuture, FutureExt};
use futures::select_biased;

use super::output::Output;
use super::subscription::{LAST_COMMIT_TIMEOUT, Subscription};
use super::timer::Timer;

/// How long a stop may take. The caller must enforce it, as the output may never be read.
pub(super) const STOP_TIMEOUT: Duration = LAST_COMMIT_TIMEOUT;
const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// No event says that a pipe has become empty, so it is looked at after growing pauses.
const FIRST_DRAIN_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_DRAIN_PAUSE: Duration = Duration::from_millis(50);
const CANNOT_WRITE: &str = "cannot write the output";

struct Copier<'a> {
    subscription: &'a mut Subscription,
    output: Output,
    timer: Timer,
    committed: Option<u64>,
    is_stopping: bool,
}

/// Copies until the stream ends or `stop` resolves. A consumer then waits until all that it wrote
/// is delivered, and commits it.
pub(super) async fn run(
    subscription: &mut Subscription,
    output: Output,
    stop: BoxFuture<'static, ()>,
) -> anyhow::Result<()> {
    let timer = subscription.timer();
    let mut copier = Copier { subscription, output, timer, committed: None, is_stopping: false };
    select_biased! {
        () = stop.fuse() => {}
        copied = copier.copy().fuse() => return copied,
    }
    copier.is_stopping = true;
    copier.subscription.shorten_timeout();
    copier.output.drop_unbegun();
    copier.copy().await
}

impl Copier<'_> {
    /// Cancelling it loses nothing.
    async fn copy(&mut self) -> anyhow::Result<()> {
        let (timer, mut due) = (self.timer.clone(), None);
        while !self.is_done()? {
            if self.subscription.is_consumer() && self.output.written() != self.committed {
                due.get_or_insert_with(|| timer.now() + COMMIT_INTERVAL);
            }
            let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(timer.now()));
            if wait.is_zero() {
                self.commit().await?;
                due = None;
                continue;
            }
            timer.timeout(wait, self.advance()).await.transpose()?;
            // Into a file nothing need ever wait, and a stop must be seen all the same.
            smol::future::yield_now().await;
        }
        self.commit().await
    }

    fn is_done(&mut self) -> anyhow::Result<bool> {
        if !self.output.is_empty() || self.wants_entries() {
            return Ok(false);
        }
        self.subscription.end().transpose()?;
        Ok(!self.subscription.is_consumer() || self.is_drained()?)
    }

    fn wants_entries(&self) -> bool {
        !self.is_stopping && self.subscription.end().is_none()
    }

    fn is_drained(&mut self) -> anyhow::Result<bool> {
        Ok(self.output.delivered().context(CANNOT_WRITE)? == self.output.written())
    }

    async fn advance(&mut self) -> anyhow::Result<()> {
        if self.output.is_empty() {
            if !self.wants_entries() {
                return self.drain().await;
            }
            self.subscription.fill(&mut self.output).await?;
        }
        self.output.write_some().await.context(CANNOT_WRITE)
    }

    async fn drain(&mut self) -> anyhow::Result<()> {
        let mut pauses = self.timer.backoff(FIRST_DRAIN_PAUSE, LONGEST_DRAIN_PAUSE);
        while !self.is_drained()? {
            self.timer.sleep(pauses.next_delay()).await;
        }
        Ok(())
    }

    async fn commit(&mut self) -> anyhow::Result<()> {
        if !self.subscription.is_consumer() {
            return Ok(());
        }
        let delivered = self.output.delivered().context(CANNOT_WRITE)?;
        let Some(offset) = delivered.filter(|_| delivered != self.committed) else { return Ok(()) };
        self.output.sync().context("cannot sync the output")?;
        self.subscription.commit_through(offset).await?;
        self.committed = delivered;
        Ok(())
    }
}
