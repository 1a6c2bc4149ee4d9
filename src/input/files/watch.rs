//! Runs the sessions, and ends the run when the reading is done, hopeless or stopped.

use std::pin::pin;
use std::time::Duration;

use anyhow::anyhow;
use futures::channel::mpsc::UnboundedReceiver;
use futures::future::FusedFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, select_biased};

use super::hub::{Hub, Started};
use crate::input::stall::{LOOK_INTERVAL, StallWatcher};
use crate::runtime::{sleep_for, timeout};
use crate::session::{SendError, SessionState};

/// How long the lines that were read have to be acknowledged after a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the reading threads have to note their positions once the sessions are gone.
const NOTE_TIMEOUT: Duration = Duration::from_secs(2);

/// Stops the reading threads when it is dropped, as by a cancellation.
struct StopOnDrop<'a>(&'a Hub);

/// Returns what `done` does, unless the agent refuses or the time is up.
pub(super) async fn run(
    hub: &Hub,
    started: UnboundedReceiver<Started>,
    done: impl Future<Output = anyhow::Result<()>>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let mut done = pin!(done.fuse());
    let mut outcome = drive(hub, started, &mut done, stop).await;
    // The sessions are gone, which wakes every thread that waits for one.
    if !done.is_terminated() {
        let last_word = timeout(&*hub.target.clock, NOTE_TIMEOUT, done).await;
        outcome = outcome.and(last_word.unwrap_or_else(|| Err(anyhow!("an input hangs"))));
    }
    match outcome {
        Err(error) if error.is::<SendError>() => {
            Err(error.context(format!("sending to {}", hub.target.name)))
        }
        outcome => outcome,
    }
}

async fn drive(
    hub: &Hub,
    mut started: UnboundedReceiver<Started>,
    mut done: impl FusedFuture<Output = anyhow::Result<()>> + Unpin,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (clock, mut watcher) = (&*hub.target.clock, StallWatcher::new(&hub.target, "line"));
    let (mut sessions, mut probes) = (FuturesUnordered::new(), Vec::new());
    let _before_the_sessions_go = StopOnDrop(hub);
    let out_of_time = stop.then(|()| {
        hub.stop();
        sleep_for(clock, STOP_TIMEOUT)
    });
    // A follower is idle most of the time, and shows no progress.
    let interval = if hub.config.follow { LOOK_INTERVAL * 5 } else { LOOK_INTERVAL };
    let pause = || sleep_for(clock, interval).fuse();
    let (mut out_of_time, mut look) = (pin!(out_of_time), pin!(pause()));
    loop {
        select_biased! {
            new = started.select_next_some() => {
                probes.push(new.probe);
                sessions.push(new.session);
            }
            () = sessions.select_next_some() => {}
            finished = done => break finished?,
            () = out_of_time => return Ok(()),
            () = look => {
                let mut samples = Vec::new();
                probes.retain(|probe| {
                    let sample = probe.sample();
                    let is_live = sample.state != SessionState::Ended;
                    samples.push(sample);
                    is_live
                });
                let news = watcher.look(samples)?;
                hub.observer.stored(watcher.stored());
                hub.set_agent_away(watcher.is_stalled());
                news.into_iter().for_each(|news| hub.say(news));
                look.set(pause());
            }
        }
    }
    // Each is closing, with a deadline.
    while sessions.next().await.is_some() {}
    Ok(())
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}
