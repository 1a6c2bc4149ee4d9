//! Expands a pattern. Unlike `glob::glob`, it ends among looping links, and can be stopped.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::hub::Hub;

/// As in a shell.
pub(super) const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};
pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(super) struct Walk<'a> {
    hub: &'a Hub,
    /// The paths that are there and could not be looked at.
    pub(super) errors: BTreeMap<PathBuf, io::Error>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(hub: &'a Hub) -> Self {
        Self { hub, errors: BTreeMap::new() }
    }

    /// Sorted. They need not exist, and some are left out once the hub is stopping.
    pub(super) fn expand(&mut self, pattern: &Pattern) -> Vec<PathBuf> {
        let mut paths = vec![PathBuf::from("/")];
        for part in pattern.as_str().split('/').filter(|part| !part.is_empty()) {
            paths = match Pattern::new(part) {
                _ if part == "**" => self.descend(paths),
                Ok(names) if part.contains(WILDCARDS) => {
                    let entries = paths.iter().flat_map(|path| self.entries(path, &names));
                    entries.map(|entry| entry.path()).collect()
                }
                _ => paths.iter().map(|path| path.join(part)).collect(),
            };
        }
        paths.sort();
        paths
    }

    pub(super) fn metadata(&mut self, path: &Path) -> Option<Metadata> {
        self.check(path, path.metadata())
    }

    /// These directories and all below them, each once. Links come last, so real names win.
    fn descend(&mut self, tops: Vec<PathBuf>) -> Vec<PathBuf> {
        let Ok(visible) = Pattern::new("*") else { return tops };
        let (mut all, mut seen, mut due) = (Vec::new(), HashSet::new(), VecDeque::from(tops));
        while let Some(path) = due.pop_front() {
            let is_new =
                |found: Metadata| found.is_dir() && seen.insert((found.dev(), found.ino()));
            if !self.metadata(&path).is_some_and(is_new) {
                continue;
            }
            for entry in self.entries(&path, &visible) {
                match self.check(&entry.path(), entry.file_type()) {
                    Some(kind) if kind.is_dir() => due.push_front(entry.path()),
                    Some(kind) if kind.is_symlink() && !is_loop(&entry.path(), &path) => {
                        due.push_back(entry.path());
                    }
                    _ => {}
                }
            }
            all.push(path);
        }
        all
    }

    fn entries(&mut self, directory: &Path, names: &Pattern) -> Vec<DirEntry> {
        if self.hub.is_stopping() {
            return Vec::new();
        }
        let is_match = |entry: &DirEntry| {
            entry.file_name().to_str().is_some_and(|name| names.matches_with(name, MATCHING))
        };
        let entries = self.check(directory, fs::read_dir(directory)).into_iter().flatten();
        let readable = entries.map_while(|entry| self.check(directory, entry));
        let mut matched: Vec<_> = readable.filter(is_match).collect();
        matched.sort_by_cached_key(DirEntry::file_name);
        matched
    }

    fn check<T>(&mut self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        let is_absence = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
        match outcome {
            Err(error) if !is_absence(error.kind()) => {
                self.errors.insert(path.to_owned(), error);
                None
            }
            outcome => outcome.ok(),
        }
    }
}

/// Whether a link leads to itself, to its `directory` or above that.
fn is_loop(link: &Path, directory: &Path) -> bool {
    match link.canonicalize() {
        Ok(target) => directory.canonicalize().is_ok_and(|real| real.starts_with(target)),
        Err(error) => error.raw_os_error() == Some(libc::ELOOP),
    }
}
