//! Finds files that had a name and lost it to rotation unseen: between two runs, or in a burst.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::bookmark::Bookmark;
use super::identity::{FileId, Fingerprint, Stat, open_without_waiting};
use super::roster::Roster;
use super::tracked::{Survey, Tracked};

/// One look can miss a file, as rotations rename many while it lasts.
const TRAIL_LASTS: Duration = Duration::from_secs(5);

/// A name that has been rotated.
pub(super) struct Trail {
    name: PathBuf,
    place: PathBuf,
    /// When the file that had the name was last known to.
    since_nanos: u64,
    found_at: Instant,
    /// Files that belong to another bookmark or cannot be read.
    dismissed: HashSet<FileId>,
}

pub(super) struct Missed {
    pub(super) name: PathBuf,
    pub(super) place: PathBuf,
    pub(super) id: FileId,
}

impl Trail {
    pub(super) fn of(bookmark: &Bookmark) -> Self {
        Self {
            name: bookmark.name.clone(),
            place: bookmark.place.clone(),
            since_nanos: bookmark.marks.modified_nanos,
            found_at: Instant::now(),
            dismissed: HashSet::new(),
        }
    }

    /// For a bookmark whose file has moved on from its name.
    pub(super) fn back_from(bookmark: &Bookmark) -> Self {
        let place = bookmark.place.with_file_name(bookmark.name.file_name().unwrap_or_default());
        Self { place, ..Self::of(bookmark) }
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.found_at.elapsed() < TRAIL_LASTS
    }

    pub(super) fn dismiss(&mut self, missed: &Missed) {
        self.dismissed.extend((self.name == missed.name).then_some(missed.id));
    }

    pub(super) fn is_left_by(&self, bookmark: &Bookmark) -> bool {
        self.place != bookmark.place
    }

    fn leads_to(&self, path: &Path, stat: &Stat) -> bool {
        let born = stat.id.born_nanos;
        stat.modified_nanos > self.since_nanos
            && (born == 0 || born >= self.since_nanos)
            && is_numbered_after(path, &self.place)
            && !self.dismissed.contains(&stat.id)
    }
}

pub(super) fn find(roster: &Roster, survey: &mut Survey) -> Vec<Missed> {
    let (mut all, mut ids) = (Vec::new(), HashSet::new());
    for trail in &roster.trails {
        let has_had_name = |file: &&Tracked| {
            !file.is_truncated()
                && *file.former_name.as_ref().unwrap_or(&file.bookmark.name) == trail.name
        };
        for (place, stat) in survey.nearby.beside(&trail.place) {
            if !trail.leads_to(place, stat)
                || survey.taken.contains(&stat.id)
                || !ids.insert(stat.id)
            {
                continue;
            }
            let mut relatives = roster.files.values().filter(has_had_name);
            if !relatives.any(|file| may_be_copy(place, stat, file).unwrap_or(false)) {
                all.push(Missed { name: trail.name.clone(), place: place.clone(), id: stat.id });
            }
        }
    }
    all
}

/// Whether it is a backup of a tracked file, or a rotation's copy that this is yet to turn to.
fn may_be_copy(place: &Path, stat: &Stat, original: &Tracked) -> io::Result<bool> {
    if stat.id.born_nanos < original.bookmark.id.born_nanos {
        return Ok(false);
    }
    let (copy, file) = (open_without_waiting(place)?, original.open()?);
    let is_prefix = Fingerprint::take(&file, stat.len)?.map(|print| print.matches(&copy));
    Ok(is_prefix.transpose()? == Some(true)
        || !original.bookmark.marks.fingerprint.matches(&file)?)
}

/// `app.log.1` or `app.log-20300101`. It is strict, as no content confirms the choice.
fn is_numbered_after(path: &Path, original: &Path) -> bool {
    match path.as_os_str().as_bytes().strip_prefix(original.as_os_str().as_bytes()) {
        Some([b'.' | b'-' | b'_', b'0'..=b'9', rest @ ..]) => {
            rest.iter().all(|byte| b"0123456789.-_:T".contains(byte))
        }
        _ => false,
    }
}
