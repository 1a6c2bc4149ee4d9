//! Which files are related to a log. Each directory is listed once for all the logs in it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::dir::{Entry, EntryKind, LogDir, Stat};
use super::log::Log;
use super::names::{self, Scheme};
use crate::runtime::Clock;

/// A directory with more is no place where a few folders take old logs.
const MAX_SUBDIRECTORIES: usize = 256;

#[derive(Default)]
pub(super) struct Listings {
    by_dir: HashMap<PathBuf, Listing>,
    /// Those that are known to be up to date.
    fresh: HashSet<PathBuf>,
    archives: Vec<PathBuf>,
}

#[derive(Default)]
struct Listing {
    /// `None` if a later change might not show in it.
    stat: Option<Stat>,
    entries: Vec<Entry>,
    /// Entries by each name of which they may be a rotation, and by their own.
    by_original: HashMap<PathBuf, Vec<usize>>,
    by_inode: HashMap<u64, usize>,
    subdirectories: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Related {
    pub(super) path: PathBuf,
    inode: u64,
    pub(super) is_link: bool,
    pub(super) relation: Relation,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Relation {
    /// It has the log's own name.
    Live,
    Rotation(Scheme),
    /// Its name is like the log's, but it is sent only if it is matched or holds a known text.
    Namesake,
    /// It only has the inode of a known file.
    Renamed,
}

impl Related {
    fn new(folder: &Path, entry: &Entry, relation: Relation) -> Self {
        Self {
            path: folder.join(&entry.name),
            inode: entry.inode,
            is_link: entry.kind == EntryKind::Link,
            relation,
        }
    }

    /// For a file that is deleted, and still open.
    pub(super) fn nameless() -> Self {
        Self { path: PathBuf::new(), inode: 0, is_link: false, relation: Relation::Renamed }
    }
}

impl Listings {
    /// From now on, each directory is checked for changes before it is used.
    pub(super) fn expire(&mut self) {
        self.fresh.clear();
    }

    /// From now on, each directory is listed again before it is used.
    pub(super) fn reset(&mut self, archives: Vec<PathBuf>) {
        *self = Self { archives, ..Self::default() };
    }

    /// The log's own file comes first, if there is one.
    pub(super) fn related(
        &mut self,
        dir: &dyn LogDir,
        log: &Log,
        clock: &dyn Clock,
    ) -> Vec<Related> {
        let (mut found, mut originals) = (Vec::new(), vec![log.path.clone()]);
        let own = self.get(dir, parent(&log.path), clock).named(file_name(&log.path));
        if let Some(entry) = own {
            found.push(Related::new(parent(&log.path), entry, Relation::Live));
            if let (EntryKind::Link, Ok(target)) = (entry.kind, dir.resolve(&log.path)) {
                // If that exists, the names after it are its own rotations.
                originals.extend(
                    names::split(&target).map(|it| it.0).filter(|it| dir.stat(it).is_err()),
                );
                originals.push(target);
            }
        }
        for original in &originals {
            let (home, name) = (parent(original), file_name(original));
            let below = self.get(dir, home, clock).subdirectories.clone();
            let folders: Vec<_> =
                [home.into()].into_iter().chain(below).chain(self.archives.clone()).collect();
            for folder in folders {
                let listing = self.get(dir, &folder, clock);
                // Rotations elsewhere belong to a log of the same name beside them.
                let has_rival = folder != home && listing.named(name).is_some();
                for entry in listing
                    .by_original
                    .get(name)
                    .into_iter()
                    .flatten()
                    .map(|&it| &listing.entries[it])
                {
                    // A file that passes for a rotation may have rotations of its own.
                    let own_names = log.generations.iter().map(|it| file_name(&it.name));
                    let scheme = [name]
                        .into_iter()
                        .chain(own_names)
                        .find_map(|it| Scheme::of_file(entry.name.as_ref(), it));
                    let relation = scheme
                        .filter(|_| !has_rival)
                        .map_or(Relation::Namesake, Relation::Rotation);
                    found.push(Related::new(&folder, entry, relation));
                }
                for known in &log.generations {
                    let entry =
                        listing.by_inode.get(&known.stat.id.inode).map(|&it| &listing.entries[it]);
                    found
                        .extend(entry.map(|entry| Related::new(&folder, entry, Relation::Renamed)));
                }
            }
        }
        found.sort_by_key(|it| it.relation == Relation::Renamed);
        let mut seen = HashSet::new();
        found.retain(|it| seen.insert(it.path.clone()));
        found
    }

    fn get(&mut self, dir: &dyn LogDir, path: &Path, clock: &dyn Clock) -> &Listing {
        if !self.fresh.contains(path) {
            self.fresh.insert(path.into());
            let stat = dir.stat(path).ok().filter(|stat| stat.is_settled(clock));
            if stat.is_none() || self.by_dir.get(path).is_none_or(|known| known.stat != stat) {
                self.by_dir.insert(
                    path.into(),
                    Listing::new(path, stat, dir.list(path).unwrap_or_default()),
                );
            }
        }
        &self.by_dir[path]
    }
}

impl Listing {
    fn new(path: &Path, stat: Option<Stat>, mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let mut listing = Self { stat, ..Self::default() };
        for (index, entry) in entries.iter().enumerate() {
            if entry.kind == EntryKind::Directory {
                listing.subdirectories.push(path.join(&entry.name));
                continue;
            }
            let own = names::unpacked(entry.name.as_ref());
            for original in std::iter::successors(Some(own), |name| Some(names::split(name)?.0)) {
                listing.by_original.entry(original).or_default().push(index);
            }
            listing.by_inode.insert(entry.inode, index);
        }
        if listing.subdirectories.len() > MAX_SUBDIRECTORIES {
            listing.subdirectories.clear();
        }
        Self { entries, ..listing }
    }

    fn named(&self, name: &Path) -> Option<&Entry> {
        let index =
            self.entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name.as_os_str()));
        Some(&self.entries[index.ok()?]).filter(|entry| entry.kind != EntryKind::Directory)
    }
}

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(super) fn file_name(path: &Path) -> &Path {
    path.file_name().unwrap_or_default().as_ref()
}
