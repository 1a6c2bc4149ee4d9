//! Runs forwarders and inputs away from the threads that take records in.

use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures::channel::oneshot;
use futures::future::{self, BoxFuture, Either, join_all, select};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};

use crate::runtime::park::wait;
use crate::runtime::{Backoff, Clock, sleep_for, spawn, unless};

/// Work that goes on beside an agent, such as [`Forwarder::run`](crate::forward::Forwarder::run).
pub type Task = BoxFuture<'static, ()>;

/// Runs each set of tasks until the next set comes. It ends when `sets` and the last tasks have.
///
/// The tasks share one thread, on which `block_on` runs them, so one that blocks delays the other
/// tasks but no producer. One that panics ends alone. The thread starts with the first task.
/// Cancelling this cancels the tasks.
pub async fn supervise(
    sets: impl Stream<Item = Vec<Task>> + Send + 'static,
    clock: impl Clock,
    block_on: impl Fn(Task) -> io::Result<()> + Clone + Send + 'static,
) -> io::Result<()> {
    let mut sets = sets.skip_while(|tasks| future::ready(tasks.is_empty())).boxed();
    let Some(first) = sets.next().await else { return Ok(()) };
    let mut backoff = Backoff::standard(&clock);
    let (give, outcome) = loop {
        let ((give, take), (tell, outcome)) = (oneshot::channel::<Task>(), oneshot::channel());
        let block_on = block_on.clone();
        let work = move || drop(tell.send(wait(take).map_or(Ok(()), block_on)));
        match spawn(c"ackline-tasks", work) {
            Ok(()) => break (give, outcome),
            Err(error) => {
                tracing::warn!(%error, "cannot start a thread; inputs and forwarders wait")
            }
        }
        sleep_for(&clock, backoff.next_delay()).await;
    };
    let (_until_dropped, cancelled) = oneshot::channel::<()>();
    drop(give.send(unless(cancelled, run(first, sets)).map(drop).boxed()));
    outcome.await.map_err(io::Error::other)?
}

async fn run(mut tasks: Vec<Task>, mut sets: BoxStream<'static, Vec<Task>>) {
    loop {
        // The panic hook reports a panic.
        let contained = tasks.into_iter().map(|task| AssertUnwindSafe(task).catch_unwind());
        let running = pin!(join_all(contained));
        let next = match select(sets.next(), running).await {
            Either::Left((None, running)) => return drop(running.await),
            Either::Left((next, _)) => next,
            Either::Right((_, next)) => next.await,
        };
        let Some(next) = next else { return };
        tasks = next;
    }
}
