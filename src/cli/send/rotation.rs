//! The order of a rotated file and its successor, and when the old one counts as finished.

use std::collections::{HashSet, VecDeque};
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
    let (mut with_successor, mut unfinished) = (HashSet::<PathBuf>::new(), HashSet::new());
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
        if file.backlog() > 0 && (file.wants_turn() || !is_finished) {
            unfinished.extend(file.former_name.clone());
        }
    }

    let mut due = Vec::new();
    for (&serial, file) in roster.files.iter_mut().filter(|(_, file)| file.wants_turn()) {
        let is_new = file.former_name.is_none();
        let has_sent = file.turns.examined.until > 0;
        if is_following && is_new && !has_sent && unfinished.contains(&file.bookmark.name) {
            let since = file.turns.held_since.filter(|_| !is_away).unwrap_or_else(Instant::now);
            file.turns.held_since = Some(since);
            if since.elapsed() < MAX_HOLD {
                continue;
            }
        }
        let served_at = file.turns.served_at.filter(|_| is_following);
        let age = if is_new { u64::MAX } else { file.bookmark.marks.modified_nanos };
        due.push((served_at, age, serial));
    }
    due.sort_unstable();
    due.into_iter().map(|(_, _, serial)| serial).collect()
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
