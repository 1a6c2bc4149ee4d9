//! Says why a queue does not move, and decides when to give up.

use std::time::Instant;

use anyhow::anyhow;

use super::Run;
use super::report::Report;
use crate::{NumberedSender, SessionState, Stall};

const HELD_BACK: &str = "it is full or slow. If `ackline status` shows a full queue, let the \
    consumers that it names read, or raise max_queue_size";

pub(super) async fn until_hopeless(
    sender: &NumberedSender,
    run: &Run<'_>,
    report: &Report,
) -> anyhow::Error {
    let (agent, mut acknowledged, mut progress_at) =
        (&run.args.connect.agent, None, Instant::now());
    let mut told = None;
    loop {
        run.tick().await;
        let (counters, state) = (sender.counters(), sender.state());
        let now = Some(counters.acknowledged.records);
        let is_idle = state == SessionState::Connected && counters.in_flight.records == 0;
        if std::mem::replace(&mut acknowledged, now) != now || is_idle {
            progress_at = Instant::now();
        }
        let trouble = match state {
            SessionState::Stalled(Stall::Refused(status)) => {
                return anyhow!("the agent at {agent} refuses: {status}");
            }
            SessionState::Stalled(Stall::HeldBack) => Some(HELD_BACK.to_owned()),
            SessionState::Stalled(stall) => Some(stall.to_string()),
            SessionState::Ended if counters.errors > 0 => {
                return anyhow!("another import writes to the target");
            }
            _ => None,
        };
        if let Some(timeout) = run.args.timeout.filter(|&timeout| progress_at.elapsed() > timeout) {
            let (timeout, cause) = (humantime::format_duration(timeout), trouble.as_deref());
            let cause = cause.unwrap_or("no answer");
            return anyhow!("no progress with the agent at {agent} for {timeout}: {cause}");
        }
        if told != trouble {
            match &trouble {
                Some(cause) => {
                    report.note(format_args!("waiting for the agent at {agent}: {cause}"))
                }
                None => report.note("going on"),
            }
            told = trouble;
        }
    }
}
