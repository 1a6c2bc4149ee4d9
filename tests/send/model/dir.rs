//! A directory in memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use super::super::dir::{Changes, Entry, EntryKind, FileId, LogDir, LogFile, Scan, Stat, Writers};
use super::world::World;
use crate::runtime::Clock;
use crate::testing::ManualClock;

pub(super) const HOME: &str = "/log";
pub(super) const OLD: &str = "/log/old";
const TICK_NANOS: u64 = 4_000_000;

pub(super) struct Files {
    pub(super) names: BTreeMap<PathBuf, Rc<Inode>>,
    /// By number. The lowest free one is used next, as ext4 does.
    inodes: Vec<Weak<Inode>>,
    clock: ManualClock,
    has_birth_times: bool,
    names_changed_nanos: u64,
    changes: Option<Changes>,
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Inode {
    id: FileId,
    pub(super) bytes: RefCell<Vec<u8>>,
    modified_nanos: Cell<u64>,
    pub(super) has_writer: Cell<bool>,
}

pub(super) struct FakeDir(pub(super) Rc<World>);

struct Open(Rc<World>, Rc<Inode>);

impl Files {
    pub(super) fn new(clock: ManualClock, has_birth_times: bool) -> Self {
        let (names, inodes, changes, waker) = Default::default();
        Self { names, inodes, clock, has_birth_times, names_changed_nanos: 1, changes, waker }
    }

    pub(super) fn create(&mut self, path: &Path) -> Rc<Inode> {
        let free = self.inodes.iter().position(|it| it.strong_count() == 0).unwrap_or_else(|| {
            self.inodes.push(Weak::new());
            self.inodes.len() - 1
        });
        let born_nanos = if self.has_birth_times { self.now_nanos() } else { 0 };
        let id = FileId { inode: free as u64 + 10, born_nanos };
        let inode =
            Rc::new(Inode { id, modified_nanos: self.now_nanos().into(), ..Inode::default() });
        self.inodes[free] = Rc::downgrade(&inode);
        self.link(path, inode.clone());
        inode
    }

    pub(super) fn link(&mut self, path: &Path, inode: Rc<Inode>) {
        self.names.insert(path.into(), inode);
        self.note_names();
    }

    pub(super) fn unlink(&mut self, path: &Path) -> Option<Rc<Inode>> {
        self.note_names();
        self.names.remove(path)
    }

    pub(super) fn edit(&mut self, inode: &Rc<Inode>, edit: impl FnOnce(&mut Vec<u8>)) {
        edit(&mut inode.bytes.borrow_mut());
        inode.modified_nanos.set(self.now_nanos());
        let names = self.names.iter().filter(|it| Rc::ptr_eq(it.1, inode));
        self.changes.get_or_insert_default().written.extend(names.map(|it| it.0.clone()));
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn note_names(&mut self) {
        self.names_changed_nanos = self.now_nanos();
        self.changes.get_or_insert_default().has_new_names = true;
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn now_nanos(&self) -> u64 {
        self.clock.unix_micros() * 1000 / TICK_NANOS * TICK_NANOS + 1
    }
}

impl Inode {
    fn stat(&self) -> Stat {
        let len = self.bytes.borrow().len() as u64;
        Stat { id: self.id, len, modified_nanos: self.modified_nanos.get() }
    }
}

impl FakeDir {
    fn find(&self, path: &Path) -> io::Result<Rc<Inode>> {
        self.0.call();
        self.0.files.borrow().names.get(path).cloned().ok_or(ErrorKind::NotFound.into())
    }
}

impl LogDir for FakeDir {
    fn scan(&self) -> Option<Scan> {
        self.0.call();
        let files = self.0.files.borrow();
        let found = files.names.keys().filter(|it| self.argument_of(it).is_some());
        Some(Scan { found: found.cloned().collect(), ..Scan::default() })
    }

    fn argument_of(&self, path: &Path) -> Option<usize> {
        let name = path
            .to_str()?
            .strip_prefix("/log/")
            .filter(|it| !it.contains('/') && !it.starts_with('.'))?;
        (name.ends_with(".log") || self.0.matches_rotations && name.contains(".log")).then_some(0)
    }

    fn is_excluded(&self, _: &Path) -> bool {
        false
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        self.0.call();
        let files = self.0.files.borrow();
        let inside = files.names.iter().filter(|it| it.0.parent() == Some(dir));
        let entries = inside.map(|(path, it)| Entry {
            name: path.file_name().unwrap().into(),
            inode: it.id.inode,
            kind: EntryKind::File,
        });
        let old = Entry { name: "old".into(), inode: 1, kind: EntryKind::Directory };
        Ok(entries.chain((dir == Path::new(HOME)).then_some(old)).collect())
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        if path.as_os_str() == HOME || path.as_os_str() == OLD {
            self.0.call();
            return Ok(Stat {
                modified_nanos: self.0.files.borrow().names_changed_nanos,
                ..Stat::default()
            });
        }
        Ok(self.find(path)?.stat())
    }

    fn open(&self, path: &Path) -> io::Result<Rc<dyn LogFile>> {
        Ok(Rc::new(Open(self.0.clone(), self.find(path)?)))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.into())
    }

    fn writers(&self, file: FileId) -> Writers {
        self.0.call();
        let inode =
            self.0.files.borrow().inodes.get(file.inode as usize - 10).and_then(Weak::upgrade);
        if inode.is_some_and(|it| it.has_writer.get()) { Writers::Some } else { Writers::None }
    }

    fn poll_changes(&self, cx: &mut Context<'_>) -> Poll<Changes> {
        let mut files = self.0.files.borrow_mut();
        files.waker = self.0.is_watched.then(|| cx.waker().clone());
        files.changes.take().filter(|_| self.0.is_watched).map_or(Poll::Pending, Poll::Ready)
    }

    fn is_watched(&self) -> bool {
        self.0.is_watched
    }
}

impl LogFile for Open {
    fn stat(&self) -> io::Result<Stat> {
        self.0.call();
        Ok(self.1.stat())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.0.call();
        io::Read::read(
            &mut self.1.bytes.borrow().get(position as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn next_data(&self, position: u64) -> u64 {
        self.0.call();
        let bytes = self.1.bytes.borrow();
        let first = bytes.iter().skip(position as usize).position(|&byte| byte != 0);
        first.map_or(u64::MAX, |first| ((position + first as u64) / 1024 * 1024).max(position))
    }
}
