//! The order of a rotated file and its successor, and when the old one counts as finished.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::names;
use super::roster::{Roster, Serial};
use super::tracked::{Presence, Tracked};

/// The longest that a new file waits for the old one, while the agent takes records.
const MAX_HOLD: Duration = Duration::from_secs(3);
/// An old file that has been quiet for this long has lost its writer.
const QUIET: Duration = Duration::from_secs(10);
/// The same, once the new file has content.
const QUIET_WITH_SUCCESSOR: Duration = Duration::from_secs(2);
/// The file that has its family's name now.
const LATEST: Generation = (u64::MAX, 0, Reverse(0));

/// When a file was last written to. That clock is coarse, so its birth follows, and then its
/// number: `app.log.2` comes before `app.log.1`.
type Generation = (u64, u64, Reverse<u64>);

pub(super) struct Line {
    /// The files that may have a turn now, in the order in which they get it.
    pub(super) due: VecDeque<Serial>,
    /// Whether others wait for an older file of their family.
    pub(super) has_held: bool,
}

pub(super) fn line_up(roster: &mut Roster, is_following: bool, is_away: bool) -> Line {
    mark_finished(roster, is_following);
    // For each family, its oldest unfinished file and its place among the arguments.
    let mut families = HashMap::<PathBuf, (Generation, Serial)>::new();
    let mut waiting = Vec::new();
    for (&serial, file) in &roster.files {
        let may_grow = file.bookmark.former_name.is_some() && !file.turns.is_finished;
        if file.wants_turn() || may_grow && file.backlog() > 0 {
            let (family, generation) = descent(file, &roster.named);
            let (oldest, _) = families.entry(family.clone()).or_insert((LATEST, serial));
            if file.backlog() > 0 {
                *oldest = generation.min(*oldest);
            }
            waiting.extend(file.wants_turn().then_some((serial, family, generation)));
        }
    }

    let (mut due, mut has_held) = (Vec::new(), false);
    for (serial, family, generation) in waiting {
        let (Some(Tracked { turns, .. }), Some(&(oldest, rank))) =
            (roster.files.get_mut(&serial), families.get(&family))
        else {
            continue;
        };
        let has_sent = turns.examined.until > 0;
        if is_following && oldest < generation && !has_sent {
            let since = turns.held_since.filter(|_| !is_away).unwrap_or_else(Instant::now);
            turns.held_since = Some(since);
            if since.elapsed() < MAX_HOLD {
                has_held = true;
                continue;
            }
        }
        due.push((turns.served_at.filter(|_| is_following), rank, generation, serial));
    }
    due.sort_unstable();
    Line { due: due.into_iter().map(|(.., serial)| serial).collect(), has_held }
}

fn mark_finished(roster: &mut Roster, is_following: bool) {
    let mut with_successor = HashSet::<PathBuf>::new();
    let all = || roster.files.values().map(|file| &file.bookmark);
    if all().any(|file| file.former_name.is_some()) {
        let current = all().filter(|file| file.former_name.is_none());
        let with_content = current.filter(|file| file.marks.fingerprint.len > 0);
        with_successor.extend(with_content.map(|file| file.name.clone()));
    }
    for file in roster.files.values_mut() {
        let is_finished = file.bookmark.former_name.as_ref().is_some_and(|name| {
            let patience = if with_successor.contains(name) { QUIET_WITH_SUCCESSOR } else { QUIET };
            file.changed_at.elapsed() >= patience
        });
        file.turns.is_finished = is_finished || !is_following;
    }
}

/// A file's family is the name that it had, or seems to have had. Files that are `named` on the
/// command line keep their order there.
fn descent(Tracked { bookmark, .. }: &Tracked, named: &HashSet<PathBuf>) -> (PathBuf, Generation) {
    let name = bookmark.first_name();
    let family = if named.contains(name) { name.to_owned() } else { names::family(name) };
    if family == name && bookmark.former_name.is_none() {
        return (family, LATEST);
    }
    let number = names::number(&bookmark.place).unwrap_or(0);
    (family, (bookmark.marks.modified_nanos, bookmark.id.born_nanos, Reverse(number)))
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
