//! Finds files that had a name and lost it to rotation unseen: between two runs, or in a burst.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::bookmark::Bookmark;
use super::identity::{FileId, Fingerprint, Stat, open_without_waiting};
use super::names::{self, Scheme};
use super::patterns::is_compressed;
use super::roster::Roster;
use super::tracked::{Survey, Tracked};

/// One look can miss a file, as rotations rename many while it lasts.
const TRAIL_LASTS: Duration = Duration::from_secs(5);

/// A name that has been rotated.
pub(super) struct RotatedName {
    name: PathBuf,
    place: PathBuf,
    /// When the file that had the name was last known to.
    since_nanos: u64,
    /// Its file was empty, so that it may only have grown.
    is_guess: bool,
    found_at: Instant,
    /// Files that belong to another bookmark, cannot be read, or have been warned of.
    dismissed: HashSet<FileId>,
}

pub(super) struct Missed {
    pub(super) name: PathBuf,
    pub(super) place: PathBuf,
    pub(super) id: FileId,
    /// If not, it is compressed or may be another log, and is not to be sent.
    pub(super) is_sure: bool,
}

/// A file beside a trail that has been written to since.
struct Sibling<'a> {
    place: &'a Path,
    stat: &'a Stat,
    /// The path that it is named after.
    original: &'a Path,
}

impl RotatedName {
    pub(super) fn of(bookmark: &Bookmark) -> Self {
        Self {
            name: bookmark.name.clone(),
            place: bookmark.place.clone(),
            since_nanos: bookmark.marks.modified_nanos,
            is_guess: false,
            found_at: Instant::now(),
            dismissed: HashSet::new(),
        }
    }

    pub(super) fn into_guess(self) -> Self {
        Self { is_guess: true, ..self }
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

    fn leads_to(&self, sibling: &Sibling) -> bool {
        sibling.stat.modified_nanos > self.since_nanos
            && !self.dismissed.contains(&sibling.stat.id)
            && names::is_named_after(sibling.place, sibling.original)
    }

    /// No content confirms the choice, so a name that another log could have takes more: to be
    /// dated or numbered like the `relatives`, and older than the file that has the name now.
    fn is_rotation(&self, sibling: &Sibling, relatives: &[&Tracked], holder: Option<Stat>) -> bool {
        let Sibling { place, stat, original } = *sibling;
        let Some(scheme) = Scheme::of(place, original) else { return false };
        let rotated = relatives.iter().filter(|file| file.bookmark.former_name.is_some());
        let known: Vec<_> =
            rotated.filter_map(|file| Scheme::of(&file.bookmark.place, original)).collect();
        let fits = known.contains(&scheme) || known.is_empty() && scheme.is_dated;
        let is_older = holder.is_none_or(|holder| {
            if holder.id.born_nanos > self.since_nanos {
                stat.id.born_nanos <= holder.id.born_nanos
            } else {
                stat.modified_nanos <= holder.modified_nanos
            }
        });
        stat.id.is_born_since(self.since_nanos) && (!scheme.is_ambiguous || fits && is_older)
    }

    /// Whether it may hold lines that were written under the trail's name and never seen.
    fn is_suspect(&self, sibling: &Sibling, relatives: &[&Tracked]) -> bool {
        let Sibling { place, stat, original } = *sibling;
        let unpacked = if is_compressed(place) { place.with_extension("") } else { place.into() };
        // Compressors keep the time of their input.
        let is_packed_from = |file: &&Tracked| {
            let is_at_work = file.bookmark.place == unpacked && unpacked.exists();
            let has_its_time = file.bookmark.marks.modified_nanos == stat.modified_nanos;
            file.bookmark.former_name.is_some() && (is_at_work || has_its_time)
        };
        let is_new = stat.id.is_born_since(self.since_nanos);
        let is_plausible = match Scheme::of(&unpacked, original) {
            // A copy may have overwritten an older one.
            Some(scheme) => is_new || !scheme.is_ambiguous,
            None => is_new && (!self.is_guess || is_compressed(place)),
        };
        is_plausible
            && stat.len > 0
            && !(is_compressed(place) && relatives.iter().any(is_packed_from))
    }
}

/// The files that are neither tracked nor copies of one that is.
pub(super) fn find(roster: &Roster, survey: &mut Survey) -> Vec<Missed> {
    let mut all = HashMap::<FileId, Missed>::new();
    for rotated in &roster.rotated_names {
        for missed in follow(rotated, roster, survey) {
            // What one name only suspects, another may be sure of.
            if all.get(&missed.id).is_none_or(|other| !other.is_sure) {
                all.insert(missed.id, missed);
            }
        }
    }
    all.into_values().collect()
}

fn follow(rotated: &RotatedName, roster: &Roster, survey: &mut Survey) -> Vec<Missed> {
    let has_had_name =
        |file: &&Tracked| !file.is_truncated() && file.bookmark.first_name() == rotated.name;
    let (mut all, holder) = (Vec::new(), Stat::at(&rotated.name));
    for original in &names::originals(&rotated.name, &rotated.place) {
        for (place, stat) in survey.nearby.beside(original) {
            let (sibling, id) = (Sibling { place, stat, original }, stat.id);
            let is_holder = holder.is_some_and(|holder| holder.id == id);
            if !rotated.leads_to(&sibling) || is_holder || survey.taken.contains(&id) {
                continue;
            }
            let relatives: Vec<_> = roster.files.values().filter(has_had_name).collect();
            let is_sure = rotated.is_rotation(&sibling, &relatives, holder);
            // One that the arguments match is sent in any case, under its own name.
            let is_suspect =
                || !survey.listed.contains_key(&id) && rotated.is_suspect(&sibling, &relatives);
            if (is_sure || is_suspect())
                && !relatives.iter().any(|file| may_be_copy(place, stat, file).unwrap_or(false))
            {
                all.push(Missed { name: rotated.name.clone(), place: place.clone(), id, is_sure });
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
