//! Shows a session's progress, says when the agent is away, and decides when to give up.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Args;
use crate::cli::logging;
use crate::clock::{Clock, sleep_for};
use crate::transports::Address;
use crate::{Sender, SessionState, Stall};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that is neither made nor refused for this long is worth a word.
const SLOW_CONNECT: Duration = Duration::from_secs(2);

pub(super) struct Watcher {
    agent: Address,
    timeout: Option<Duration>,
    /// It draws only on a terminal.
    bar: ProgressBar,
}

impl Watcher {
    pub(super) fn new(args: &Args, total_bytes: Option<u64>) -> Self {
        let (bar, template) = match total_bytes {
            Some(total) => {
                (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}")
            }
            None => (ProgressBar::new_spinner(), "{spinner} {bytes} {bytes_per_sec} {msg}"),
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self { agent: args.connect.agent.clone(), timeout: args.timeout, bar }
    }

    pub(super) async fn until_hopeless(self, sender: &Sender, clock: &dyn Clock) -> anyhow::Error {
        let (agent, mut acknowledged, mut progress_at) = (&self.agent, 0, Instant::now());
        let mut is_away = false;
        loop {
            sleep_for(clock, LOOK_INTERVAL).await;
            let counters = sender.counters();
            let lines = counters.acknowledged.records;
            if std::mem::replace(&mut acknowledged, lines) < lines
                || counters.in_flight.records == 0
            {
                progress_at = Instant::now();
            }
            self.bar.set_position(counters.acknowledged.bytes + lines);
            self.bar.set_message(format!("{lines} lines stored"));

            let trouble = match sender.state() {
                SessionState::Stalled(Stall::Refused(status)) => {
                    return anyhow!("the agent at {agent} refuses: {status}");
                }
                SessionState::Stalled(stall) => Some(stall.to_string()),
                SessionState::Connecting if progress_at.elapsed() > SLOW_CONNECT => {
                    Some("no answer yet".into())
                }
                _ => None,
            };
            if let Some(timeout) = self.timeout.filter(|&timeout| progress_at.elapsed() > timeout) {
                let (timeout, waiting) =
                    (humantime::format_duration(timeout), counters.in_flight.records);
                let cause = trouble.unwrap_or("no answer".into());
                return anyhow!(
                    "no progress with the agent at {agent} for {timeout}, {waiting} lines unconfirmed: {cause}"
                );
            }
            if std::mem::replace(&mut is_away, trouble.is_some()) != is_away {
                self.bar.suspend(|| match trouble {
                    Some(trouble) => {
                        logging::say(format_args!("waiting for the agent at {agent}: {trouble}"))
                    }
                    None => logging::say(format_args!("the agent at {agent} is back")),
                });
            }
        }
    }
}
