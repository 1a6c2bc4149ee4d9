//! The order of a rotated file and its successor, and when the old one counts as finished.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::roster::{Roster, Serial};
use super::tracked::{Presence, Tracked};

/// The longest that a new file waits for the old one, while the agent takes records.
const MAX_HOLD: Duration = Duration::from_secs(3);
/// An old file that has been quiet for this long has lost its writer.
const QUIET: Duration = Duration::from_secs(10);
/// The same, once the new file has content.
const QUIET_WITH_SUCCESSOR: Duration = Duration::from_secs(2);

/// The files that may have a turn now, in the order in which they get it.
pub(super) fn line_up(roster: &mut Roster, is_following: bool, is_away: bool) -> VecDeque<Serial> {
    let (mut with_successor, mut unfinished) = (HashSet::<PathBuf>::new(), HashMap::new());
    if roster.files.values().any(|file| file.former_name.is_some()) {
        let has_content = |file: &&Tracked| file.bookmark.marks.fingerprint.len > 0;
        let current = roster.files.values().filter(|file| file.former_name.is_none());
        with_successor.extend(current.filter(has_content).map(|file| file.bookmark.name.clone()));
    }
    for file in roster.files.values_mut() {
        let is_finished = file.former_name.as_ref().is_some_and(|name| {
            let patience = if with_successor.contains(name) { QUIET_WITH_SUCCESSOR } else { QUIET };
            file.changed_at.elapsed() >= patience
        });
        file.turns.is_finished = is_finished || !is_following;
        if let Some(name) = &file.former_name
            && file.backlog() > 0
            && (file.wants_turn() || !is_finished)
        {
            let oldest = unfinished.entry(name.clone()).or_insert(u64::MAX);
            *oldest = generation(file).min(*oldest);
        }
    }

    let mut due = Vec::new();
    for (&serial, file) in roster.files.iter_mut().filter(|(_, file)| file.wants_turn()) {
        let name = file.former_name.as_ref().unwrap_or(&file.bookmark.name);
        let has_elder = unfinished.get(name).is_some_and(|&oldest| oldest < generation(file));
        let has_sent = file.turns.examined.until > 0;
        if is_following && has_elder && !has_sent {
            let since = file.turns.held_since.filter(|_| !is_away).unwrap_or_else(Instant::now);
            file.turns.held_since = Some(since);
            if since.elapsed() < MAX_HOLD {
                continue;
            }
        }
        let served_at = file.turns.served_at.filter(|_| is_following);
        due.push((served_at, generation(file), serial));
    }
    due.sort_unstable();
    due.into_iter().map(|(_, _, serial)| serial).collect()
}

/// Orders the files that have had one name: the one that has it now comes last.
fn generation(file: &Tracked) -> u64 {
    if file.former_name.is_none() { u64::MAX } else { file.bookmark.marks.modified_nanos }
}

/// The files of which nothing more can be expected.
pub(super) fn spent(roster: &Roster, is_following: bool) -> Vec<Serial> {
    let is_spent = |file: &Tracked| match file.presence {
        Presence::Gone => true,
        Presence::OnlyOpen => {
            file.turns.is_finished && (!is_following || file.changed_at.elapsed() >= QUIET)
        }
        Presence::InDirectory | Presence::Unreadable => false,
    };
    let idle = roster.files.iter().filter(|(_, file)| !file.turns.is_busy && !file.wants_turn());
    idle.filter(|(_, file)| is_spent(file)).map(|(&serial, _)| serial).collect()
}
