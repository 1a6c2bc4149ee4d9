//! Finds where rotation has put a file: under another name in its directory, or in a copy.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::bookmark::Bookmark;
use super::identity::{FileId, Stat, open_without_waiting};

/// The longest time from a rotation's copy to its truncation.
const COPY_TO_TRUNCATE_NANOS: u64 = 60_000_000_000;

/// Reads each directory once, so it is meant for one survey.
#[derive(Default)]
pub(super) struct Nearby(HashMap<PathBuf, Vec<(PathBuf, Stat)>>);

impl Nearby {
    /// Where the bookmark's inode is now.
    pub(super) fn locate(&mut self, bookmark: &Bookmark) -> Option<(PathBuf, Stat)> {
        let is_it = |stat: &Stat| stat.id.has_inode_of(bookmark.id);
        if let Some(stat) = Stat::at(&bookmark.place).filter(is_it) {
            return Some((bookmark.place.clone(), stat));
        }
        // With no birth time and no content to go by, any file that reuses the inode would pass.
        let is_vague = bookmark.id.born_nanos == 0 && bookmark.marks.fingerprint.len == 0;
        let is_plausible = |path: &Path| !is_vague || is_named_after(path, &bookmark.place);
        let mut beside = self.beside(&bookmark.place).iter();
        beside.find(|(path, stat)| is_it(stat) && is_plausible(path)).cloned()
    }

    /// The copy that was made of a file before it was truncated, unless that is `taken`.
    pub(super) fn find_copy(
        &mut self,
        bookmark: &Bookmark,
        taken: &HashSet<FileId>,
    ) -> Option<(PathBuf, File, Stat)> {
        // The copy may be newer than the listing.
        self.0.remove(bookmark.place.parent()?);
        let (print, modified) = (bookmark.marks.fingerprint, bookmark.marks.modified_nanos);
        let copies = self.beside(&bookmark.place).iter().filter_map(|(path, stat)| {
            if taken.contains(&stat.id) || !is_named_after(path, &bookmark.place) {
                return None;
            }
            let file = open_without_waiting(path).ok()?;
            let is_copy = if stat.len >= print.len {
                stat.modified_nanos >= modified && print.matches(&file).ok()?
            } else {
                // Lines were written, and seen, between the copy and the truncation.
                let age = modified.checked_sub(stat.modified_nanos)?;
                age < COPY_TO_TRUNCATE_NANOS && print.begins_like(&file).ok()?
            };
            is_copy.then(|| (path.clone(), file, *stat))
        });
        // Of copies that begin alike, the later ones are of later contents.
        copies.min_by_key(|(_, _, stat)| {
            (stat.len < print.len, stat.modified_nanos.abs_diff(modified))
        })
    }

    /// The regular files in the same directory.
    pub(super) fn beside(&mut self, place: &Path) -> &[(PathBuf, Stat)] {
        let directory = place.parent().unwrap_or(place);
        self.0.entry(directory.to_owned()).or_insert_with(|| {
            let paths = fs::read_dir(directory).into_iter().flatten().flatten();
            let files = paths.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
            files.filter_map(|entry| Some((entry.path(), Stat::at(&entry.path())?))).collect()
        })
    }
}

/// Whether it is named as rotation names things: `app.log.1` or `app-2030.log` beside `app.log`.
pub(super) fn is_named_after(path: &Path, original: &Path) -> bool {
    let stem = original.with_extension("");
    let rest = path.as_os_str().as_bytes().strip_prefix(stem.as_os_str().as_bytes());
    path.as_os_str().len() > original.as_os_str().len()
        && rest.is_some_and(|rest| !rest.contains(&b'/') && !rest[0].is_ascii_alphanumeric())
}
