//! Runs the sessions, shows their progress, says when the agent is away, and decides when to
//! give up.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use futures::channel::mpsc::UnboundedReceiver;
use futures::future::{BoxFuture, FusedFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, select_biased};
use indicatif::HumanBytes;

use super::Args;
use super::hub::{Hub, Probe, Started, counted};
use crate::clock::sleep_for;
use crate::transports::Address;
use crate::{SendError, SessionState, Stall, Tally};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that is neither made nor refused for this long is worth a word.
const SLOW_CONNECT: Duration = Duration::from_secs(2);
/// How long the lines that were read have to be acknowledged after SIGTERM.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the reading threads have to note their positions once the sessions are gone.
const NOTE_TIMEOUT: Duration = Duration::from_secs(2);

struct Watcher<'a> {
    hub: &'a Hub,
    agent: &'a Address,
    timeout: Option<Duration>,
    probes: Vec<Probe>,
    /// The sums of the sessions that have ended.
    past: Progress,
    seen: Progress,
    progress_at: Instant,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Progress {
    acknowledged: Tally,
    /// Sessions that the agent has accepted. Reconnects are no progress.
    accepted: u64,
}

/// Returns what `done` does, unless the agent refuses or the time is up.
pub(super) async fn run(
    args: &Args,
    hub: &Hub,
    started: UnboundedReceiver<Started>,
    done: impl Future<Output = anyhow::Result<()>>,
    stop: BoxFuture<'static, ()>,
) -> anyhow::Result<()> {
    let mut watcher = Watcher {
        hub,
        agent: &args.connect.agent,
        timeout: args.timeout,
        probes: Vec::new(),
        past: Progress::default(),
        seen: Progress::default(),
        progress_at: Instant::now(),
    };
    let mut done = pin!(done.fuse());
    let mut outcome = watcher.drive(started, &mut done, stop).await;
    // The sessions are gone, which wakes every thread that waits for one.
    hub.stop();
    if !done.is_terminated() {
        let last_word = select_biased! {
            finished = done => finished,
            () = sleep_for(&*hub.clock, NOTE_TIMEOUT).fuse() => Err(anyhow!("an input hangs")),
        };
        outcome = outcome.and(last_word);
    }
    hub.bar.finish_and_clear();
    let agent = &args.connect.agent;
    match outcome {
        Err(error) if error.is::<SendError>() => Err(error).context(format!("sending to {agent}")),
        outcome => outcome,
    }
}

impl Watcher<'_> {
    async fn drive(
        &mut self,
        mut started: UnboundedReceiver<Started>,
        mut done: impl FusedFuture<Output = anyhow::Result<()>> + Unpin,
        stop: BoxFuture<'static, ()>,
    ) -> anyhow::Result<()> {
        let (hub, mut sessions) = (self.hub, FuturesUnordered::new());
        let mut out_of_time = pin!(
            async {
                stop.await;
                hub.stop();
                sleep_for(&*hub.clock, STOP_TIMEOUT).await;
            }
            .fuse()
        );
        let pause = || sleep_for(&*hub.clock, LOOK_INTERVAL).fuse();
        let mut look = pin!(pause());
        loop {
            select_biased! {
                new = started.select_next_some() => {
                    self.probes.push(new.probe);
                    sessions.push(new.session);
                }
                () = sessions.select_next_some() => {}
                finished = done => {
                    finished?;
                    break;
                }
                () = out_of_time => return Ok(()),
                () = look => {
                    self.look()?;
                    look.set(pause());
                }
            }
        }
        // Each is closing, with a deadline.
        while sessions.next().await.is_some() {}
        Ok(())
    }

    fn look(&mut self) -> anyhow::Result<()> {
        let agent = self.agent;
        let (mut live, mut unconfirmed) = (Progress::default(), 0);
        let (mut trouble, mut is_waiting, mut is_connected) = (None, false, false);
        let is_slow = self.progress_at.elapsed() > SLOW_CONNECT;
        for probe in std::mem::take(&mut self.probes) {
            let (state, counters) = (probe.state(), probe.counters());
            let sum = if state == SessionState::Ended { &mut self.past } else { &mut live };
            sum.acknowledged += counters.acknowledged;
            sum.accepted += counters.calls_initialized.min(1);
            match state {
                SessionState::Ended => continue,
                SessionState::Connected => is_connected = true,
                SessionState::Connecting if is_slow => trouble = Some("no answer yet".into()),
                SessionState::Connecting => {}
                SessionState::Stalled(Stall::Refused(status)) => {
                    bail!("the agent at {agent} refuses: {status}")
                }
                SessionState::Stalled(stall @ Stall::HeldBack) => {
                    trouble = Some(format!("{stall}; see `ackline status`"));
                }
                SessionState::Stalled(stall) => trouble = Some(stall.to_string()),
            }
            unconfirmed += counters.in_flight.records;
            is_waiting |= counters.in_flight.records > 0 || probe.awaits_position();
            self.probes.push(probe);
        }
        let acknowledged = self.past.acknowledged + live.acknowledged;
        let progress = Progress { acknowledged, accepted: self.past.accepted + live.accepted };
        if std::mem::replace(&mut self.seen, progress) != progress || !is_waiting {
            self.progress_at = Instant::now();
        }
        self.show(acknowledged);

        if let Some(timeout) = self.timeout.filter(|&timeout| self.progress_at.elapsed() > timeout)
            && is_waiting
        {
            let (timeout, cause) =
                (humantime::format_duration(timeout), trouble.unwrap_or("no answer".into()));
            let lines = (unconfirmed > 0).then(|| counted(unconfirmed, "line"));
            let lines = lines.map(|lines| format!(", {lines} unconfirmed")).unwrap_or_default();
            bail!("no progress with the agent at {agent} for {timeout}{lines}: {cause}");
        }
        match (self.hub.is_agent_away(), trouble) {
            (false, Some(trouble)) => {
                self.hub.set_agent_away(true);
                self.hub.say(format_args!("waiting for the agent at {agent}: {trouble}"));
            }
            (true, None) if is_connected => {
                self.hub.set_agent_away(false);
                self.hub.say(format_args!("the agent at {agent} is back"));
            }
            _ => {}
        }
        Ok(())
    }

    fn show(&self, acknowledged: Tally) {
        let (bar, lines) = (&self.hub.bar, counted(acknowledged.records, "line"));
        bar.set_message(match bar.length() {
            Some(_) => format!("{lines} stored"),
            None => format!("{lines} stored, {}", HumanBytes(acknowledged.bytes)),
        });
        bar.tick();
    }
}
