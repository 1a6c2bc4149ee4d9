//! The real file system, as the tracker sees it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::config::FilesConfig;
use super::dir::{Changes, Entry, EntryKind, FileId, LogDir, LogFile, Scan, Stat, Writers};
use super::hub::Hub;
use super::listing::parent;
use super::notify::Notifier;
use super::os::{Written, open_without_waiting, written_files};
use super::patterns::FilePattern;
use super::store::Store;
use super::walk::Walk;

/// One look at all processes serves the files that are asked about within this time.
const WRITERS_STAY_FRESH: Duration = Duration::from_millis(50);

pub(super) struct Disk<'a> {
    hub: &'a Hub,
    patterns: Vec<FilePattern>,
    excluded: Vec<FilePattern>,
    rotated: Vec<FilePattern>,
    /// With links resolved. Its files are never logs.
    state_root: PathBuf,
    notifier: Option<Notifier>,
    writers: RefCell<Option<(Instant, Written)>>,
}

impl<'a> Disk<'a> {
    pub(super) fn new(hub: &'a Hub, patterns: Vec<FilePattern>) -> anyhow::Result<Self> {
        let FilesConfig { exclude, rotated, follow, .. } = &hub.config;
        Ok(Self {
            hub,
            patterns,
            excluded: exclude
                .iter()
                .map(|it| FilePattern::anywhere(it))
                .collect::<Result<_, _>>()?,
            rotated: rotated
                .iter()
                .map(|it| FilePattern::new(it, true))
                .collect::<Result<_, _>>()?,
            state_root: Store::root(&hub.config)?.canonicalize()?,
            notifier: follow.then(Notifier::start).flatten(),
            writers: RefCell::default(),
        })
    }

    fn watch(&self, dir: &Path) -> bool {
        self.notifier.iter().for_each(|notifier| notifier.watch(dir));
        !self.hub.is_stopping()
    }
}

impl LogDir for Disk<'_> {
    fn scan(&self) -> Option<Scan> {
        let (mut scan, mut ids) = (Scan::default(), HashSet::new());
        let mut walk = Walk { enter: &|dir| self.watch(dir), errors: Default::default() };
        let mut last_folder = (PathBuf::new(), false);
        for (index, pattern) in self.patterns.iter().enumerate() {
            let mut has_match = false;
            if pattern.is_path() {
                self.watch(parent(pattern.absolute()));
            }
            for name in walk.expand(pattern) {
                if self.argument_of(&name).is_none() {
                    has_match |= name.is_file();
                    continue;
                }
                if last_folder.0 != parent(&name) {
                    let is_state = parent(&name)
                        .canonicalize()
                        .is_ok_and(|it| it.starts_with(&self.state_root));
                    last_folder = (parent(&name).into(), is_state);
                }
                let Some(file) = walk.metadata(&name).filter(Metadata::is_file) else { continue };
                has_match = true;
                scan.found.extend(
                    (ids.insert((file.dev(), file.ino())) && !last_folder.1).then_some(name),
                );
            }
            scan.absent.extend((!has_match).then(|| (index, pattern.absence())));
        }
        let rotations = self.rotated.iter().flat_map(|pattern| walk.expand(pattern));
        let archives = BTreeSet::from_iter(rotations.map(|path| parent(&path).to_owned()));
        scan.archives = archives.into_iter().flat_map(fs::canonicalize).collect();
        scan.errors = walk
            .errors
            .iter()
            .map(|(path, error)| format!("cannot read {}: {error}", path.display()))
            .collect();
        (!self.hub.is_stopping()).then_some(scan)
    }

    fn argument_of(&self, name: &Path) -> Option<usize> {
        let argument = self.patterns.iter().position(|pattern| pattern.covers(name));
        argument.filter(|_| !self.is_excluded(name))
    }

    fn is_excluded(&self, name: &Path) -> bool {
        self.excluded.iter().any(|pattern| pattern.covers(name))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        self.watch(dir);
        let entry = |entry: fs::DirEntry| {
            let kind = match entry.file_type().ok()? {
                kind if kind.is_dir() => EntryKind::Directory,
                kind if kind.is_symlink() => EntryKind::Link,
                kind => kind.is_file().then_some(EntryKind::File)?,
            };
            Some(Entry { name: entry.file_name(), inode: entry.ino(), kind })
        };
        fs::read_dir(dir)?.filter_map(|found| found.map(entry).transpose()).collect()
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        path.metadata().map(|found| Stat::from(&found))
    }

    fn open(&self, path: &Path) -> io::Result<Rc<dyn LogFile>> {
        Ok(Rc::new(open_without_waiting(path)?))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn writers(&self, file: FileId) -> Writers {
        let mut known = self.writers.borrow_mut();
        known.take_if(|(at, _)| at.elapsed() > WRITERS_STAY_FRESH);
        let look = || {
            let files = written_files();
            (Instant::now(), files)
        };
        match &known.get_or_insert_with(look).1 {
            written if written.files.contains(&file) => Writers::Some,
            written if written.is_complete => Writers::None,
            _ => Writers::Unknown,
        }
    }

    fn poll_changes(&self, cx: &mut Context<'_>) -> Poll<Changes> {
        self.notifier.as_ref().map_or(Poll::Pending, |notifier| notifier.poll_changes(cx))
    }

    fn is_watched(&self) -> bool {
        self.notifier.as_ref().is_some_and(Notifier::is_complete)
    }
}
