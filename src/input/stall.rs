//! Says why an input's sessions make no progress, and decides when to give up.

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};

use super::Target;
use crate::session::{Counters, SessionState, Stall, Tally};

/// How often to look.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that is neither made nor refused for this long is reported.
const SLOW_CONNECT: Duration = Duration::from_secs(2);
const HELD_BACK: &str = "if `ackline status` shows a full queue, let the consumers that it names read, \
    or raise max_queue_size";

pub(super) struct StallWatcher<'a> {
    target: &'a Target,
    /// What the input calls a record.
    noun: &'static str,
    /// The totals of the sessions that have ended, and of all sessions at the last `look`.
    past: Progress,
    seen: Progress,
    progress_at: Instant,
    /// The cause of the stall that was last reported, until the agent is back.
    reported: Option<String>,
}

/// One session at one moment.
pub(super) struct Sample {
    pub(super) state: SessionState,
    pub(super) counters: Counters,
    /// The input waits to hear where to resume.
    pub(super) awaits_position: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Progress {
    acknowledged: Tally,
    /// Sessions that the agent has accepted. Reconnects are no progress.
    accepted: u64,
}

impl<'a> StallWatcher<'a> {
    pub(super) fn new(target: &'a Target, noun: &'static str) -> Self {
        let (past, seen) = Default::default();
        Self { target, noun, past, seen, progress_at: target.clock.now(), reported: None }
    }

    #[cfg(feature = "files")]
    pub(super) fn stored(&self) -> Tally {
        self.seen.acknowledged
    }

    #[cfg(feature = "files")]
    pub(super) fn is_stalled(&self) -> bool {
        self.reported.is_some()
    }

    /// Call it with a sample of each session, passing an ended one only once. Returns a message if
    /// the agent has gone or come back, or the cause has changed. It fails if the agent refuses or the time is up.
    pub(super) fn look(
        &mut self,
        samples: impl IntoIterator<Item = Sample>,
    ) -> anyhow::Result<Option<String>> {
        let (agent, now) = (&self.target.name, self.target.clock.now());
        let (mut live, mut unconfirmed) = (Progress::default(), 0);
        let (mut trouble, mut is_waiting, mut is_connected) = (None, false, false);
        for Sample { state, counters, awaits_position } in samples {
            let sum = if state == SessionState::Ended { &mut self.past } else { &mut live };
            sum.acknowledged += counters.acknowledged;
            sum.accepted += counters.calls_initialized.min(1);
            match state {
                SessionState::Ended => continue,
                SessionState::Connected => is_connected = true,
                // Each retry connects anew, which is no news.
                SessionState::Connecting if self.reported.is_some() => {
                    trouble = trouble.or(self.reported.clone())
                }
                SessionState::Connecting if now - self.progress_at > SLOW_CONNECT => {
                    trouble = Some("no answer yet".into());
                }
                SessionState::Connecting => {}
                SessionState::Stalled(Stall::Refused(status)) => {
                    return Err(anyhow!(status).context(format!("the agent at {agent} refuses")));
                }
                SessionState::Stalled(stall @ Stall::HeldBack) => {
                    trouble = Some(format!("{stall}; {HELD_BACK}"))
                }
                SessionState::Stalled(stall) => trouble = Some(stall.to_string()),
            }
            unconfirmed += counters.in_flight.records;
            is_waiting |= counters.in_flight.records > 0 || awaits_position;
        }
        let acknowledged = self.past.acknowledged + live.acknowledged;
        let progress = Progress { acknowledged, accepted: self.past.accepted + live.accepted };
        if std::mem::replace(&mut self.seen, progress) != progress || !is_waiting {
            self.progress_at = now;
        }
        if let Some(timeout) =
            self.target.timeout.filter(|&timeout| now - self.progress_at > timeout)
        {
            let (timeout, cause) =
                (humantime::format_duration(timeout), trouble.unwrap_or("no answer".into()));
            let records = (unconfirmed > 0)
                .then(|| format!(", {} unconfirmed", counted(unconfirmed, self.noun)));
            bail!(
                "no progress with the agent at {agent} for {timeout}{}: {cause}",
                records.unwrap_or_default()
            );
        }
        Ok(match trouble {
            Some(trouble) if self.reported.as_ref() != Some(&trouble) => {
                Some(format!("waiting for the agent at {agent}: {}", self.reported.insert(trouble)))
            }
            None if is_connected => {
                self.reported.take().map(|_| format!("the agent at {agent} is back"))
            }
            _ => None,
        })
    }
}

/// "1 line", "2 lines".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
