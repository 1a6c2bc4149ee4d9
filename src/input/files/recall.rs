//! Which of the stored bookmarks a run takes up: its own, and those of other addresses.

use std::collections::HashMap;
use std::path::Path;

use super::bookmark::{Bookmark, Marks, Status};
use super::identity::{Stat, open_without_waiting};
use super::patterns::FilePattern;
use super::store::Listing;
use super::tracked::Survey;

/// The latest bookmark of each ticket that is used under other addresses. Only the agent knows
/// whether one of those is its own.
pub(super) struct Elsewhere {
    by_ticket: HashMap<String, Bookmark>,
    /// When this address last saw each inode written to.
    seen_here: HashMap<(u64, u64), u64>,
}

/// The source that a bookmark belongs to, even if its file is gone.
pub(super) fn source_of(
    old: &Bookmark,
    sources: &[FilePattern],
    survey: &mut Survey,
) -> Option<usize> {
    let by_name = || covering(old, sources).filter(|_| old.marks.status != Status::Retired);
    source_of_present(old, sources, survey).or_else(by_name)
}

/// The same, only if its file is there, be it under a new device number.
pub(super) fn source_of_present(
    old: &Bookmark,
    sources: &[FilePattern],
    survey: &mut Survey,
) -> Option<usize> {
    if old.marks.status == Status::Truncated {
        return None;
    }
    if let Some(found) = survey.listed.get(&old.id) {
        return Some(found.source);
    }
    let by_name = covering(old, sources);
    let (place, stat) = match by_name {
        Some(_) => survey.nearby.locate(old)?,
        None => (old.place.clone(), Stat::at(&old.place).filter(|at| at.id.has_inode_of(old.id))?),
    };
    // With no birth time, only the content tells it from a file that reuses the inode.
    let is_same = stat.id.born_nanos != 0 || holds_what_was_seen(&place, old);
    let source = survey.listed.get(&stat.id).map(|found| found.source).or(by_name);
    source.filter(|_| is_same && !survey.taken.contains(&stat.id))
}

impl Elsewhere {
    pub(super) fn new(listing: &Listing) -> Self {
        let mut all: Vec<_> = listing.of_other_agents.values().flatten().collect();
        all.sort_by_key(|other| recency(other));
        let by_ticket = all.into_iter().map(|other| (other.ticket.id().into(), other.clone()));
        Self { by_ticket: by_ticket.collect(), seen_here: HashMap::new() }
    }

    /// Takes in what was seen of the file elsewhere, since the agent may have that too.
    /// Every bookmark of this address has to pass through here. `None` if it is of no use any more.
    pub(super) fn bring_up_to_date(&mut self, own: &Bookmark) -> Option<Bookmark> {
        let is_ahead = |other: &Bookmark| {
            recency(other) > recency(own)
                && other.first_name() == own.first_name()
                && [own, other].iter().all(|old| old.marks.status != Status::Truncated)
        };
        let mut own = own.clone();
        if let Some(other) = self.by_ticket.remove(own.ticket.id()).filter(is_ahead) {
            let Marks { fingerprint, modified_nanos, .. } = other.marks;
            let offered = other.marks.offered.max(own.marks.offered);
            own.marks = Marks { offered, fingerprint, modified_nanos, ..own.marks };
            (own.id, own.place) = (other.id, other.place);
        }
        // An empty fingerprint would match the content that has another ticket by now.
        let is_successor = |other: &Bookmark| other.id == own.id && recency(other) > recency(&own);
        if own.marks.fingerprint.len == 0 && self.by_ticket.values().any(is_successor) {
            return None;
        }
        let seen = self.seen_here.entry((own.id.inode, own.id.born_nanos)).or_default();
        *seen = own.marks.modified_nanos.max(*seen);
        Some(own)
    }

    /// Those that this address has no bookmark of, nor a later one of their inode. Newest first.
    pub(super) fn into_unknown(self) -> Vec<Bookmark> {
        let is_news = |other: &Bookmark| {
            let seen = self.seen_here.get(&(other.id.inode, other.id.born_nanos));
            other.marks.status != Status::Truncated
                && seen.is_none_or(|&seen| seen < other.marks.modified_nanos)
        };
        let mut all: Vec<_> = self.by_ticket.into_values().filter(is_news).collect();
        all.sort_by_key(|other| std::cmp::Reverse(recency(other)));
        all
    }
}

fn covering(old: &Bookmark, sources: &[FilePattern]) -> Option<usize> {
    sources.iter().position(|source| source.covers(&old.name) || source.covers(old.first_name()))
}

fn recency(old: &Bookmark) -> (u64, u64, bool, u64) {
    let Marks { modified_nanos, fingerprint, offered, .. } = old.marks;
    (modified_nanos, fingerprint.len, old.former_name.is_some(), offered)
}

fn holds_what_was_seen(place: &Path, old: &Bookmark) -> bool {
    let matches = open_without_waiting(place).and_then(|file| old.marks.fingerprint.matches(&file));
    matches.unwrap_or(false)
}
