//! The kernel's word that a directory has changed. Only Linux gives it here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;

use super::dir::Changes;
use crate::runtime::Lock;

pub(super) struct Notifier(Arc<Shared>);

struct Shared {
    inotify: std::os::fd::OwnedFd,
    /// With links resolved.
    dirs: Lock<HashMap<i32, PathBuf>>,
    changes: Lock<Option<Changes>>,
    waker: AtomicWaker,
    has_missed: AtomicBool,
}

impl Notifier {
    pub(super) fn poll_changes(&self, cx: &mut Context<'_>) -> Poll<Changes> {
        self.0.waker.register(cx.waker());
        self.0.changes.lock().take().map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.0.has_missed.load(Relaxed)
    }
}

#[cfg(not(target_os = "linux"))]
impl Notifier {
    pub(super) fn start() -> Option<Self> {
        None
    }

    pub(super) fn watch(&self, _: &Path) {}
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::unix::ffi::OsStrExt;
    use std::time::Duration;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::*;

    /// How often the thread looks whether it is still needed.
    const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
    /// Meanwhile the kernel merges the events of a busy file.
    const PAUSE: Duration = Duration::from_millis(1);
    /// NFS, SMB, CIFS, Ceph, FUSE and 9P, where writes on other machines bring no event.
    const REMOTE: [u32; 6] =
        [0x6969, 0xFE53_4D42, 0xFF53_4D42, 0x00C3_6400, 0x6573_5546, 0x0102_1997];

    impl Notifier {
        /// `None` if the system has no watcher or thread to spare.
        pub(in super::super) fn start() -> Option<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let (dirs, changes, waker, has_missed) = Default::default();
            let shared = Arc::new(Shared { inotify, dirs, changes, waker, has_missed });
            let weak = Arc::downgrade(&shared);
            let listen = move || {
                while let Some(shared) = weak.upgrade() {
                    shared.read();
                    std::thread::sleep(PAUSE);
                }
            };
            crate::runtime::spawn(c"ackline-notify", listen).ok().map(|()| Self(shared))
        }

        pub(in super::super) fn watch(&self, dir: &Path) {
            let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            let mut dirs = self.0.dirs.lock();
            match inotify::add_watch(
                &self.0.inotify,
                dir,
                names | WatchFlags::MODIFY | WatchFlags::ONLYDIR,
            ) {
                Ok(id) if dirs.contains_key(&id) => {}
                Ok(id) => {
                    let is_remote = rustix::fs::statfs(dir)
                        .is_ok_and(|it| REMOTE.contains(&(it.f_type as u32)));
                    self.0.has_missed.fetch_or(is_remote, Relaxed);
                    dirs.insert(id, dir.canonicalize().unwrap_or(dir.into()));
                }
                // Its parent tells when it is made.
                Err(Errno::NOENT) => {
                    drop(dirs);
                    dir.parent().into_iter().for_each(|parent| self.watch(parent));
                }
                Err(error) => drop(self.0.has_missed.fetch_or(error == Errno::NOSPC, Relaxed)),
            }
        }
    }

    impl Shared {
        fn read(&self) {
            let _ = poll(&mut [PollFd::new(&self.inotify, PollFlags::IN)], Some(&PATIENCE));
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
            let (mut dirs, mut changes) = (self.dirs.lock(), self.changes.lock());
            while let Ok(event) = events.next() {
                let changes = changes.get_or_insert_default();
                match (dirs.get(&event.wd()), event.file_name()) {
                    (Some(dir), Some(name)) if event.events().contains(ReadFlags::MODIFY) => {
                        changes.written.insert(dir.join(OsStr::from_bytes(name.to_bytes())));
                    }
                    // An overflow of the kernel's queue is among these.
                    _ => changes.has_new_names = true,
                }
                if event.events().intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) {
                    dirs.remove(&event.wd());
                }
                if events.is_buffer_empty() {
                    break;
                }
            }
            if changes.is_some() {
                self.waker.wake();
            }
        }
    }
}
