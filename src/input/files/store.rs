//! The state directory. Each queue name has a folder in it, `send/QUEUE`, which holds:
//!
//! | File | Job |
//! |---|---|
//! | `KEY.bookmark` | One file's bookmark for one agent |
//! | `KEY.claims` | The bookmarks that one process uses. It is locked for as long as that lives |
//! | `started/` | See [`super::started`] |
//! | `lock` | Locked while a process reads the others' claims and makes its own |
//!
//! So processes with different files share the folder, and none needs a descriptor per claim.

use std::collections::{HashMap, HashSet};
use std::env::var_os;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};

use super::FilesConfig;
use super::bookmark::{Bookmark, Status, Unreadable};
use super::hub::Hub;
use super::identity::FileId;
use super::nearby::Nearby;
use crate::session::Ticket;

/// A bookmark is deleted when it is this old, and its file is not to be found.
const KEEP_UNUSED: Duration = Duration::from_secs(30 * 86_400);

pub(super) struct Store {
    root: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) agent: String,
    claims_key: String,
    claims_file: File,
    claims: HashMap<String, FileId>,
    is_folder_synced: bool,
}

/// A bookmark that this process has claimed.
pub(super) struct Slot {
    key: String,
    saved: Bookmark,
    is_synced: bool,
    is_ticket_durable: bool,
}

/// What the folder holds, beside this process's own. No other process claims while it lives.
pub(super) struct Listing {
    _lock: File,
    /// This agent's unclaimed bookmarks, with their keys.
    pub(super) free: Vec<(String, Bookmark)>,
    pub(super) of_other_agents: HashMap<FileId, Vec<Bookmark>>,
    /// The lines of other processes' claims, without their keys.
    busy: HashSet<String>,
}

impl Store {
    pub(super) fn open(config: &FilesConfig, agent: &str) -> anyhow::Result<Self> {
        let root = config.state_dir.clone().or_else(default_root);
        let root = root.context("there is no home directory to keep state in: use --state-dir")?;
        let open = || {
            let queue = config.queue.clone().unwrap_or_default();
            let folder = std::path::absolute(&root)?.join("send").join(queue.as_str());
            create_durably(&folder)?;
            let (_lock, claims_key) = (lock(&folder)?, new_key());
            let claims_file = create(&folder.join(format!("{claims_key}.claims")))?;
            claims_file.lock()?;
            io::Result::Ok(Self {
                root: root.join("send").canonicalize()?,
                folder,
                agent: agent.into(),
                claims_key,
                claims_file,
                claims: HashMap::new(),
                is_folder_synced: false,
            })
        };
        open().with_context(|| failure(&root))
    }

    /// Whether a path, with links resolved, is one of the state's own files.
    pub(super) fn holds(&self, place: &Path) -> bool {
        place.starts_with(&self.root)
    }

    pub(super) fn load(&self, hub: &Hub) -> anyhow::Result<Listing> {
        let (mut listing, claimed, keys) = self.list().with_context(|| failure(&self.folder))?;
        let mut nearby = Nearby::default();
        for key in keys.into_iter().filter(|key| !self.claims.contains_key(key)) {
            let (path, is_free) = (self.path(&key), !claimed.contains(&key));
            let bytes = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
            };
            match Bookmark::decode(&bytes) {
                Ok(old) if is_free && is_old(&path) && !is_in_use(&old, &mut nearby) => {
                    self.remove(&key)?;
                }
                Ok(other) if other.agent != self.agent => {
                    listing.of_other_agents.entry(other.id).or_default().push(other);
                }
                Ok(own) if is_free => listing.free.push((key, own)),
                Err(Unreadable::Damaged) if is_free => {
                    let path = path.display();
                    hub.warn(format_args!("{path} is damaged: its file is sent from the start"));
                    self.remove(&key)?;
                }
                Err(Unreadable::Version(version)) => bail!(
                    "{} has format version {version}, which takes a newer ackline",
                    path.display()
                ),
                // Its process may be writing it right now.
                Ok(_) | Err(Unreadable::Damaged) => {}
            }
        }
        Ok(listing)
    }

    pub(super) fn is_busy(&self, listing: &Listing, id: FileId) -> bool {
        listing.busy.contains(&self.claim_text(id))
    }

    pub(super) fn claim(&mut self, key: String, saved: Bookmark) -> Slot {
        self.claims.insert(key.clone(), saved.id);
        // The process that wrote it may have been killed before it synced.
        self.is_folder_synced = false;
        Slot { key, saved, is_synced: true, is_ticket_durable: false }
    }

    pub(super) fn add(&mut self, bookmark: &Bookmark) -> anyhow::Result<Slot> {
        let key = new_key();
        self.replace(&key, bookmark, false).with_context(|| failure(&self.folder))?;
        Ok(Slot { is_synced: false, ..self.claim(key, bookmark.clone()) })
    }

    /// Shows this process's claims to the others, and lets them go on.
    pub(super) fn publish(&self, _listing: Listing) -> anyhow::Result<()> {
        let line = |(key, &id): (&String, &FileId)| format!("{key} {}\n", self.claim_text(id));
        let text: String = self.claims.iter().map(line).collect();
        let written = self.claims_file.write_all_at(text.as_bytes(), 0);
        let cut = written.and_then(|()| self.claims_file.set_len(text.len() as u64));
        cut.with_context(|| failure(&self.folder))
    }

    /// What is saved survives a kill. New marks may not survive a power loss until `sync`.
    pub(super) fn save(&mut self, slot: &mut Slot, bookmark: &Bookmark) -> anyhow::Result<()> {
        if slot.saved == *bookmark {
            return Ok(());
        }
        slot.saved.marks = bookmark.marks;
        slot.is_synced = false;
        let saved = if slot.saved != *bookmark {
            (slot.saved, slot.is_ticket_durable) = (bookmark.clone(), false);
            self.claims.insert(slot.key.clone(), bookmark.id);
            self.replace(&slot.key, bookmark, true)
        } else {
            let file = File::options().write(true).open(self.path(&slot.key));
            file.and_then(|file| file.write_all_at(bookmark.encode().as_bytes(), 0))
        };
        saved.with_context(|| failure(&self.folder))
    }

    /// Must succeed before anything is sent under the slot's ticket.
    pub(super) fn sync_ticket(&mut self, slot: &mut Slot) -> anyhow::Result<()> {
        if slot.is_ticket_durable {
            return Ok(());
        }
        slot.is_synced = false;
        self.sync(slot)
    }

    pub(super) fn sync(&mut self, slot: &mut Slot) -> anyhow::Result<()> {
        if slot.is_synced {
            return Ok(());
        }
        let synced = File::open(self.path(&slot.key)).and_then(|file| file.sync_data());
        synced.with_context(|| failure(&self.folder))?;
        if !self.is_folder_synced {
            sync_path(&self.folder).with_context(|| failure(&self.folder))?;
        }
        (slot.is_synced, slot.is_ticket_durable, self.is_folder_synced) = (true, true, true);
        Ok(())
    }

    /// Ends a claim. The bookmark stays only if its file may turn up again.
    pub(super) fn release(&mut self, slot: Slot) -> anyhow::Result<()> {
        self.claims.remove(&slot.key);
        if slot.saved.marks.status == Status::Retired { Ok(()) } else { self.remove(&slot.key) }
    }

    pub(super) fn remove(&self, key: &str) -> anyhow::Result<()> {
        fs::remove_file(self.path(key)).with_context(|| failure(&self.folder))
    }

    /// An empty listing, the keys that others have claimed, and all keys.
    fn list(&self) -> io::Result<(Listing, HashSet<String>, Vec<String>)> {
        let _lock = lock(&self.folder)?;
        let (mut busy, mut claimed, mut keys) = (HashSet::new(), HashSet::new(), Vec::new());
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            match entry.file_name().to_str().and_then(|name| name.split_once('.')) {
                Some((key, "bookmark")) => keys.push(key.to_owned()),
                Some((key, "claims")) if key != self.claims_key => {
                    let text = live_claims(&entry.path())?;
                    for (key, claim) in text.lines().filter_map(|line| line.split_once(' ')) {
                        claimed.insert(key.to_owned());
                        busy.insert(claim.to_owned());
                    }
                }
                _ => {}
            }
        }
        let listing = Listing { _lock, free: Vec::new(), of_other_agents: HashMap::new(), busy };
        Ok((listing, claimed, keys))
    }

    fn replace(&mut self, key: &str, bookmark: &Bookmark, is_in_use: bool) -> io::Result<()> {
        let draft = self.folder.join(format!("{}.draft", self.claims_key));
        let file = create(&draft)?;
        file.write_all_at(bookmark.encode().as_bytes(), 0)?;
        if is_in_use {
            file.sync_data()?;
        }
        self.is_folder_synced = false;
        fs::rename(draft, self.path(key))
    }

    fn claim_text(&self, FileId { device, inode, born_nanos }: FileId) -> String {
        format!("{device} {inode} {born_nanos} {:?}", self.agent)
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{key}.bookmark"))
    }
}

impl Listing {
    pub(super) fn all(&self) -> impl Iterator<Item = &Bookmark> {
        self.free.iter().map(|(_, own)| own).chain(self.of_other_agents.values().flatten())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // If it stays, the next process clears it away.
        let _ = fs::remove_file(self.folder.join(format!("{}.claims", self.claims_key)));
    }
}

fn default_root() -> Option<PathBuf> {
    // systemd separates several directories with colons.
    let systemd = var_os("STATE_DIRECTORY").and_then(|all| std::env::split_paths(&all).next());
    let xdg = var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().map(|home| home.join(".local/state"));
    let systemd = systemd.filter(|path| !path.as_os_str().is_empty());
    systemd.or_else(|| Some(xdg.or_else(home)?.join("ackline")))
}

/// Nothing, if their process is dead.
fn live_claims(path: &Path) -> io::Result<String> {
    let file = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
        file => file?,
    };
    match file.try_lock() {
        Ok(()) => {
            let _ = [path, &path.with_extension("draft")].map(fs::remove_file);
            Ok(String::new())
        }
        Err(TryLockError::WouldBlock) => io::read_to_string(file),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn is_old(path: &Path) -> bool {
    let age = path.metadata().and_then(|found| found.modified()).map(|time| time.elapsed());
    matches!(age, Ok(Ok(age)) if age > KEEP_UNUSED)
}

fn is_in_use(bookmark: &Bookmark, nearby: &mut Nearby) -> bool {
    // One that is unfinished is yet to be reported.
    let marks = bookmark.marks;
    marks.status != Status::Retired && marks.acknowledged < marks.fingerprint.len
        || nearby.locate(bookmark).is_some()
}

pub(super) fn create_durably(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_path)
}

pub(super) fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = create(&folder.join("lock"))?;
    file.lock().map(|()| file)
}

pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn new_key() -> String {
    Ticket::generate().id().to_owned()
}

pub(super) fn failure(directory: &Path) -> String {
    format!("cannot keep state in {} (see --state-dir)", directory.display())
}
