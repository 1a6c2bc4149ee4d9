//! Finds where rotation has put a file: under another name in its directory, or in a copy.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::bookmark::{Bookmark, Marks};
use super::identity::{FileId, Stat, open_without_waiting};
use super::names::{self, Scheme, is_named_after};

/// The longest time from a rotation's copy to its truncation.
const COPY_TO_TRUNCATE_NANOS: u64 = 60_000_000_000;
/// Two logs do not begin alike for this long.
const TELLING_BYTES: u64 = 4096;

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
        let (print, modified) = (bookmark.marks.fingerprint, bookmark.marks.modified_nanos);
        let mut copies = Vec::new();
        for original in names::originals(&bookmark.name, &bookmark.place) {
            // The copy may be newer than the listing.
            self.0.remove(original.parent()?);
            copies.extend(self.beside(&original).iter().filter_map(|(path, stat)| {
                let scheme = Scheme::of(path, &original).filter(|_| !taken.contains(&stat.id))?;
                let file = open_without_waiting(path).ok()?;
                is_copy(&file, stat, &scheme, &bookmark.marks)
                    .ok()?
                    .then(|| (path.clone(), file, *stat))
            }));
        }
        // Of copies that begin alike, the later ones are of later contents.
        copies.into_iter().min_by_key(|(_, _, stat)| {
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

/// Another log may begin alike, with a header or a banner, so the content alone proves little.
fn is_copy(file: &File, stat: &Stat, scheme: &Scheme, of: &Marks) -> io::Result<bool> {
    let (print, modified) = (of.fingerprint, of.modified_nanos);
    let is_telling = print.len >= TELLING_BYTES;
    // Lines may have been written, and seen, after the copying began.
    let may_be_early = is_telling || stat.len <= print.len;
    let earliest = modified.saturating_sub(if may_be_early { COPY_TO_TRUNCATE_NANOS } else { 0 });
    if !stat.id.is_born_since(earliest) || !(is_telling || scheme.is_usual()) {
        return Ok(false);
    }
    if stat.len >= print.len {
        Ok(stat.modified_nanos >= modified && print.matches(file)?)
    } else {
        Ok((earliest..=modified).contains(&stat.modified_nanos) && print.begins_like(file)?)
    }
}
