//! The state directory. Each queue name has a folder in it, `send/QUEUE`, which holds:
//!
//! | File | Job |
//! |---|---|
//! | `KEY.bookmark` | One log's bookmark for one agent |
//! | `started/` | An empty file for each argument that has had its first look |
//! | `lock` | Locked whole while a process loads the bookmarks |
//! | `claims` | A process locks one byte of it for each log that it sends |

use std::collections::{BTreeMap, HashMap, HashSet};
use std::env::var_os;
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use bytes::Buf;
use sha2::{Digest, Sha256};

use super::config::FilesConfig;
use super::format::{self, Bookmark, Unreadable};
use super::hub::Hub;
use super::listing::{file_name, parent};
use super::log::{Generation, Log, Status};
use super::names;
use super::patterns::FilePattern;
use super::state::State;

/// A bookmark is deleted when it is this old, and none of its files is to be found.
const KEEP_UNUSED: Duration = Duration::from_secs(30 * 86_400);
/// A bookmark that has grown by this much is written anew.
const MAX_APPENDED_BYTES: usize = 64 << 10;
/// From this many bookmarks on, one sync of the file system is cheaper than one of each.
const MANY: usize = 64;

pub(super) struct Store {
    folder: PathBuf,
    agent: String,
    claims: File,
    markers: Vec<Marker>,
    /// The newest that other addresses have of each log, and when it was written.
    of_others: HashMap<PathBuf, (SystemTime, Log)>,
    written: HashMap<PathBuf, Written>,
    unsynced: HashSet<PathBuf>,
    /// Bookmarks that an earlier process may have left unsynced.
    inherited: HashSet<PathBuf>,
    is_folder_synced: bool,
    hasher: RandomState,
}

/// An argument's file in `started/`.
struct Marker {
    file: PathBuf,
    is_for_path: bool,
    is_kept: bool,
}

/// What this process has written to a bookmark.
struct Written {
    /// Hashes of the lines that are up to date.
    lines: Vec<u64>,
    appended_bytes: usize,
}

impl Store {
    pub(super) fn root(config: &FilesConfig) -> anyhow::Result<PathBuf> {
        let root = config.state_dir.clone().or_else(default_root);
        root.context("there is no home directory to keep state in: use --state-dir")
    }

    pub(super) fn open(
        config: &FilesConfig,
        agent: &str,
        patterns: &[FilePattern],
    ) -> anyhow::Result<Self> {
        let root = Self::root(config)?;
        let open = || {
            let queue = config.queue.clone().unwrap_or_default();
            let folder = std::path::absolute(&root)?.join("send").join(queue.as_str());
            create_durably(&folder)?;
            let marker = |pattern: &FilePattern| {
                let digest = Sha256::digest(pattern.absolute().as_os_str().as_encoded_bytes());
                let name: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
                // Markers stay for good, so a job that sends a new path each time must leave none.
                let (file, is_for_path) = (folder.join("started").join(name), pattern.is_path());
                Marker { file, is_for_path, is_kept: config.from_end || !is_for_path }
            };
            let (of_others, written, unsynced, inherited, hasher) = Default::default();
            let (claims, markers) =
                (create(&folder.join("claims"))?, patterns.iter().map(marker).collect());
            let agent = agent.into();
            io::Result::Ok(Self {
                folder,
                agent,
                claims,
                markers,
                of_others,
                written,
                unsynced,
                inherited,
                is_folder_synced: false,
                hasher,
            })
        };
        open().with_context(|| failure(&root))
    }

    fn key(agent: &str, path: &Path) -> u128 {
        let digest =
            Sha256::new().chain_update(agent).chain_update(path.as_os_str().as_encoded_bytes());
        digest.finalize().as_slice().get_u128()
    }

    fn file_of(&self, agent: &str, path: &Path) -> PathBuf {
        self.folder.join(format!("{:032x}.bookmark", Self::key(agent, path)))
    }

    fn hashes(&self, lines: &[String]) -> Vec<u64> {
        lines.iter().map(|line| self.hasher.hash_one(line)).collect()
    }

    fn replace(&self, agent: &str, log: &Log) -> io::Result<()> {
        let target = self.file_of(agent, &log.path);
        let (draft, text) =
            (target.with_extension("draft"), format::seal(&format::lines(agent, log).concat()));
        let mut file = create(&draft)?;
        file.write_all([format::HEADER, &text].concat().as_bytes())?;
        if target.exists() {
            file.sync_data()?;
        }
        fs::rename(draft, target)
    }

    /// Makes one bookmark of all that format 1 has of a log.
    fn migrate(&self, old: Vec<(PathBuf, Bookmark)>) -> io::Result<Vec<Bookmark>> {
        let (mut merged, mut files) = (BTreeMap::<_, Bookmark>::new(), Vec::new());
        let names: HashSet<_> = old.iter().map(|it| it.1.log.name.clone()).collect();
        for (file, mut bookmark) in old {
            bookmark.log.name =
                names::family(&bookmark.log.name, &|_| false, &|name| names.contains(name));
            let folder = parent(&bookmark.log.name);
            bookmark.log.path =
                folder.canonicalize().unwrap_or(folder.into()).join(file_name(&bookmark.log.name));
            files.push(file);
            let key = (bookmark.agent.clone(), bookmark.log.path.clone());
            if let Some(Bookmark { log, .. }) = merged.remove(&key) {
                bookmark.log.generations.extend(log.generations);
                bookmark.log.known_until_nanos =
                    bookmark.log.known_until_nanos.max(log.known_until_nanos);
            }
            merged.insert(key, bookmark);
        }
        for Bookmark { agent, log, .. } in merged.values_mut() {
            log.generations.retain(|it| it.fingerprint.len > 0);
            log.generations.sort_by_key(|it| (it.status == Status::Live, it.stat.modified_nanos));
            self.replace(agent, log)?;
            sync_path(&self.file_of(agent, &log.path))?;
        }
        if !files.is_empty() {
            sync_path(&self.folder)?;
            files.iter().try_for_each(fs::remove_file)?;
            sync_path(&self.folder)?;
        }
        Ok(merged.into_values().collect())
    }

    /// Takes up the tickets of another address, which may be of the same agent.
    fn with_others(&self, path: &Path, own: Option<Log>) -> Option<Log> {
        let own_time = self.file_of(&self.agent, path).metadata().and_then(|it| it.modified()).ok();
        let Some((_, other)) = self.of_others.get(path).filter(|it| Some(it.0) >= own_time) else {
            return own;
        };
        let mut log = own.unwrap_or(Log { generations: Vec::new(), ..other.clone() });
        for theirs in other.generations.iter().filter(|it| it.status != Status::Gone) {
            if log.generations.iter().all(|it| it.ticket != theirs.ticket) {
                let mut generation = Generation { is_borrowed: true, ..theirs.clone() };
                generation.start_at(theirs.floor);
                log.generations.push(generation);
            }
        }
        Some(log)
    }

    fn sync_all(&mut self) -> anyhow::Result<()> {
        #[cfg(target_os = "linux")]
        if self.unsynced.len() >= MANY {
            rustix::fs::syncfs(&self.claims).with_context(|| failure(&self.folder))?;
            (self.unsynced, self.is_folder_synced) = (HashSet::new(), true);
        }
        self.unsynced.clone().iter().try_for_each(|path| self.sync(path))
    }

    #[allow(unsafe_code, reason = "rustix cannot lock a part of a file")]
    fn set_claim(&self, path: &Path, kind: libc::c_int) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        const COMMAND: libc::c_int = libc::F_OFD_SETLK;
        #[cfg(not(target_os = "linux"))]
        const COMMAND: libc::c_int = libc::F_SETLK;
        // SAFETY: zeros are a valid `flock`, the descriptor is open, and the call only reads the lock.
        let result = unsafe {
            let mut lock: libc::flock = std::mem::zeroed();
            (lock.l_type, lock.l_len) = (kind as _, 1);
            lock.l_start = (Self::key(&self.agent, path) % libc::off_t::MAX as u128) as _;
            libc::fcntl(self.claims.as_raw_fd(), COMMAND, &raw const lock)
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl State for Store {
    fn load(&mut self, hub: &Hub) -> anyhow::Result<Vec<Log>> {
        let failure = || failure(&self.folder);
        let lock = create(&self.folder.join("lock")).with_context(failure)?;
        lock.lock().with_context(failure)?;
        let (mut all, mut old) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(&self.folder).with_context(failure)? {
            let file = entry.with_context(failure)?.path();
            if file.extension().is_none_or(|it| it != "bookmark") {
                continue;
            }
            let bytes =
                fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let time = file.metadata().and_then(|it| it.modified()).with_context(failure)?;
            match format::parse(&bytes) {
                Ok(bookmark) if bookmark.version == 1 => old.push((file, bookmark)),
                Ok(Bookmark { log, .. }) if is_spent(&log, time) => {
                    fs::remove_file(file).with_context(failure)?
                }
                Ok(bookmark) => all.push((time, bookmark)),
                Err(Unreadable::Version(version)) => {
                    bail!(
                        "{} has format version {version}, which takes a newer ackline",
                        file.display()
                    )
                }
                Err(Unreadable::Damaged) => {
                    // A loss of power leaves an empty one, under whose tickets nothing was sent.
                    if !bytes.is_empty() {
                        hub.warn(format_args!(
                            "{} is damaged: its file is sent from the start",
                            file.display()
                        ));
                    }
                    fs::remove_file(file).with_context(failure)?;
                }
            }
        }
        all.extend(
            self.migrate(old).with_context(failure)?.into_iter().map(|it| (SystemTime::now(), it)),
        );
        all.sort_by_key(|(time, _)| *time);
        let mut own = HashMap::new();
        for (time, Bookmark { agent, log, .. }) in all {
            match agent == self.agent {
                true => drop(own.insert(log.path.clone(), log)),
                false => drop(self.of_others.insert(log.path.clone(), (time, log))),
            }
        }
        let paths: HashSet<_> = own.keys().chain(self.of_others.keys()).cloned().collect();
        Ok(paths.iter().filter_map(|path| self.with_others(path, own.remove(path))).collect())
    }

    fn claim(&mut self, path: &Path) -> anyhow::Result<bool> {
        match self.set_claim(path, libc::F_WRLCK) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::PermissionDenied) =>
            {
                Ok(false)
            }
            claimed => claimed.map(|()| true).with_context(|| failure(&self.folder)),
        }
    }

    fn release(&mut self, path: &Path) {
        self.written.remove(path);
        self.inherited.remove(path);
        // If it stays, it ends with the process.
        let _ = self.set_claim(path, libc::F_UNLCK);
    }

    fn reload(&mut self, path: &Path) -> anyhow::Result<Option<Log>> {
        let bytes = match fs::read(self.file_of(&self.agent, path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => bytes.with_context(|| failure(&self.folder))?,
        };
        let own = format::parse(&bytes).ok();
        if let Some(Bookmark { log, is_whole: true, .. }) = &own {
            let lines = format::lines(&self.agent, log);
            let appended_bytes = bytes.len().saturating_sub(lines.iter().map(String::len).sum());
            self.written
                .insert(path.into(), Written { lines: self.hashes(&lines), appended_bytes });
            self.inherited.insert(path.into());
        }
        Ok(self.with_others(path, own.map(|bookmark| bookmark.log)))
    }

    fn save(&mut self, log: &Log) -> anyhow::Result<()> {
        let lines = format::lines(&self.agent, log);
        let hashes = self.hashes(&lines);
        let (known, mut appended_bytes) = (self.written.get(&log.path), 0);
        let saved = match known
            .filter(|it| it.appended_bytes < MAX_APPENDED_BYTES || it.lines == hashes)
        {
            Some(known) if known.lines == hashes => return Ok(()),
            Some(known) => {
                let changed =
                    lines.iter().zip(&hashes).filter(|(_, hash)| !known.lines.contains(hash));
                let block = format::seal(&changed.map(|(line, _)| &**line).collect::<String>());
                appended_bytes = known.appended_bytes + block.len();
                let file = File::options().append(true).open(self.file_of(&self.agent, &log.path));
                file.and_then(|mut file| file.write_all(block.as_bytes()))
            }
            None => {
                self.is_folder_synced = false;
                self.replace(&self.agent, log)
            }
        };
        self.written.insert(log.path.clone(), Written { lines: hashes, appended_bytes });
        self.unsynced.insert(log.path.clone());
        saved.with_context(|| failure(&self.folder))
    }

    fn sync(&mut self, path: &Path) -> anyhow::Result<()> {
        if self.unsynced.remove(path) | self.inherited.remove(path) {
            let synced =
                File::open(self.file_of(&self.agent, path)).and_then(|file| file.sync_data());
            synced.with_context(|| failure(&self.folder))?;
        }
        if !std::mem::replace(&mut self.is_folder_synced, true) {
            sync_path(&self.folder).with_context(|| failure(&self.folder))?;
        }
        Ok(())
    }

    fn sync_if_many(&mut self, count: usize) -> anyhow::Result<()> {
        if count < MANY {
            return Ok(());
        }
        self.unsynced.extend(self.inherited.drain());
        self.sync_all()
    }

    fn has_begun(&self, argument: usize, is_known: bool) -> bool {
        self.markers.get(argument).is_some_and(|it| it.file.exists() || it.is_for_path && is_known)
    }

    fn begin(&mut self) -> anyhow::Result<()> {
        self.sync_all()?;
        for marker in
            self.markers.iter().filter(|it| it.is_kept && !it.file.exists()).map(|it| &it.file)
        {
            let made = create_durably(parent(marker)).and_then(|()| create(marker));
            made.and_then(|_| sync_path(parent(marker))).with_context(|| failure(&self.folder))?;
        }
        Ok(())
    }
}

/// One that is unfinished is yet to be reported.
fn is_spent(log: &Log, written: SystemTime) -> bool {
    let is_needed = |it: &Generation| !it.is_ignored && it.unsent_bytes() > 0 || it.place.exists();
    written.elapsed().is_ok_and(|age| age > KEEP_UNUSED)
        && !log.path.exists()
        && !log.generations.iter().any(is_needed)
}

fn default_root() -> Option<PathBuf> {
    // systemd separates several directories with colons.
    let systemd = var_os("STATE_DIRECTORY").and_then(|all| std::env::split_paths(&all).next());
    let xdg = var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().map(|home| home.join(".local/state"));
    let systemd = systemd.filter(|path| !path.as_os_str().is_empty());
    systemd.or_else(|| Some(xdg.or_else(home)?.join("ackline")))
}

fn create_durably(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_path)
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn failure(directory: &Path) -> String {
    format!("cannot keep state in {} (see --state-dir)", directory.display())
}
