//! Expands a pattern. It ends among looping links, and can be stopped.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::dir::is_absence;
use super::patterns::{FilePattern, Part};

pub(super) struct Walk<'a> {
    /// It is called before a directory is listed, and says whether to go on.
    pub(super) enter: &'a dyn Fn(&Path) -> bool,
    /// The paths that are there and could not be looked at.
    pub(super) errors: BTreeMap<PathBuf, io::Error>,
}

impl Walk<'_> {
    /// Sorted. They need not exist.
    pub(super) fn expand(&mut self, pattern: &FilePattern) -> Vec<PathBuf> {
        let mut paths = vec![PathBuf::new()];
        for part in &pattern.parts {
            paths = match part {
                Part::AnyDepth => self.descend(paths),
                Part::Glob(_) => paths
                    .iter()
                    .flat_map(|path| self.entries(path, part))
                    .map(|it| it.path())
                    .collect(),
                Part::Name(name) => paths.iter().map(|path| path.join(name)).collect(),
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
        let (mut all, mut seen, mut due) = (Vec::new(), HashSet::new(), VecDeque::from(tops));
        while let Some(path) = due.pop_front() {
            let is_new =
                |found: Metadata| found.is_dir() && seen.insert((found.dev(), found.ino()));
            if !self.metadata(&path).is_some_and(is_new) {
                continue;
            }
            for entry in self.entries(&path, &Part::AnyDepth) {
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

    fn entries(&mut self, directory: &Path, names: &Part) -> Vec<DirEntry> {
        if !(self.enter)(directory) {
            return Vec::new();
        }
        let is_match = |entry: &DirEntry| names.matches(&entry.file_name());
        let entries = self.check(directory, fs::read_dir(directory)).into_iter().flatten();
        let readable = entries.map_while(|entry| self.check(directory, entry));
        let mut matched: Vec<_> = readable.filter(is_match).collect();
        matched.sort_by_cached_key(DirEntry::file_name);
        matched
    }

    fn check<T>(&mut self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        match outcome {
            Err(error) if !is_absence(&error) => {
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
