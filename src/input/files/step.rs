//! Takes one step for a generation, and notes in it what came of that.

use std::io;

use super::dir::LogDir;
use super::hub::{Hub, rejected};
use super::log::{Generation, Status, Step};
use super::pass::{End, Pass, open, starts_line};
use super::pool::FileSession;
use crate::decode::Resume;
use crate::input::stall::counted;
use crate::model::Loss;
use crate::session::SendError;

pub(super) enum Outcome {
    Answered,
    Passed(Box<Pass>, End),
    /// The file is no longer where it was.
    Moved,
    /// With the words of the gap, if this step has stored one.
    Reported(Option<String>),
}

/// What is left for the caller to do.
pub(super) enum Sequel {
    Nothing,
    LookAgain,
    Unreadable(io::Error),
}

/// Returns once the agent has all that it fed.
pub(super) async fn take(
    step: Step,
    generation: &Generation,
    session: &mut FileSession,
    dir: &dyn LogDir,
    hub: &Hub,
) -> Result<Outcome, SendError> {
    let outcome = match step {
        Step::Ask => {
            session.last_seq_no = session.sender.last_seq_no().await?;
            return Ok(Outcome::Answered);
        }
        Step::Send { until, flush } => match Pass::new(dir, generation, until, flush) {
            Ok(mut pass) => {
                let end = pass.feed(session, hub).await?;
                Outcome::Passed(Box::new(pass), end)
            }
            Err(_) => Outcome::Moved,
        },
        Step::ReportLoss => Outcome::Reported(report_loss(generation, session, hub).await?),
    };
    // A pass stores a gap for a line that is too large, unless the limit has just been lowered.
    if let Some(words) = rejected(generation.name.display(), session.sender.flush().await)? {
        hub.complain(words);
    }
    Ok(outcome)
}

pub(super) fn note(
    outcome: Outcome,
    generation: &mut Generation,
    session: &mut FileSession,
    dir: &dyn LogDir,
    hub: &Hub,
) -> Sequel {
    let answer = session.sender.checkpoint().unwrap_or_default();
    match outcome {
        Outcome::Answered => {
            // One that was in doubt may well find what a probe has found.
            session.known_divergences =
                session.sender.counters().calls_diverged.min(generation.run.must_ask.into());
            let (position, start) = (answer.seq_no() / generation.scale, generation.resume.start());
            let scale = hub.config.decoding.scale();
            if is_another_text(generation, position, dir, hub) {
                let name = generation.name.display();
                hub.warn(format_args!(
                    "{name} does not hold what the agent has of it: \
                     the lines after byte {start} are in doubt, and may be stored twice"
                ));
                generation.start_anew(hub.new_ticket(), scale, start);
            } else if generation.scale != scale {
                generation.start_anew(hub.new_ticket(), scale, start.max(position));
            } else {
                generation.handle_answer(answer);
            }
        }
        Outcome::Passed(pass, end) => {
            generation.handle_pass(pass.reached, pass.resume, pass.held, hub.clock.now());
            if pass.has_caught_up {
                generation.checkpoint = answer;
            }
            match end {
                End::Complete | End::Stopped => {}
                End::Changed => return Sequel::LookAgain,
                End::Unreadable(error) => return Sequel::Unreadable(error),
            }
        }
        Outcome::Moved => return Sequel::LookAgain,
        Outcome::Reported(detail) => {
            generation.handle_loss_report(answer);
            detail.iter().for_each(|detail| hub.complain_of_loss(detail));
        }
    }
    Sequel::Nothing
}

/// The agent is at `position`. That can be in the middle of a line only if the state is from a
/// backup, and the file has since been replaced by a similar one.
fn is_another_text(
    generation: &mut Generation,
    position: u64,
    dir: &dyn LogDir,
    hub: &Hub,
) -> bool {
    let is_ahead = generation.run.stored_len.take().is_some_and(|len| position > len);
    let is_off = |content| {
        Ok(!starts_line(&content, &hub.config.decoding, position)?
            && generation.fingerprint.is_in(&content)?)
    };
    is_ahead
        && generation.status == Status::Live
        && open(dir, generation).and_then(is_off).unwrap_or(false)
}

async fn report_loss(
    generation: &Generation,
    session: &mut FileSession,
    hub: &Hub,
) -> Result<Option<String>, SendError> {
    let Generation { resume: Resume(starts), lost_until, scale, .. } = *generation;
    let (seq_no, name, mut from) =
        (generation.loss_seq_no(), generation.name.display(), generation.resume.start());
    if seq_no <= session.last_seq_no {
        return Ok(None);
    }
    // Only the text could tell what a container's streams held at a crash, or past a copy's end.
    if session.last_seq_no > generation.checkpoint.seq_no() || from == generation.fingerprint.len {
        from = starts.into_iter().fold(session.last_seq_no / scale, u64::max);
    }
    if from >= lost_until {
        hub.warn(format_args!(
            "{name} is gone: if its last lines waited to be joined, they are lost"
        ));
        return Ok(None);
    }
    let bytes = counted(lost_until - from, "byte");
    let detail = format!("{name}: {bytes} from byte {from} on vanished before they were sent");
    session.last_seq_no = seq_no;
    session.sender.feed(seq_no, &Loss::new(&detail)).await?;
    Ok(Some(detail))
}
