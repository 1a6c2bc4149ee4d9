//! All the logs, and when to look at each. It keeps them up to date with the files, and stores them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};

use super::candidate::Upset;
use super::config::FilesConfig;
use super::content::Content;
use super::dir::{FileId, LogDir};
use super::hub::Hub;
use super::listing::{Listings, Related, Relation, file_name, parent};
use super::log::{Generation, Log, OpenFiles, Status};
use super::names;
use super::state::State;
use super::survey::{Survey, Surveyor};
use crate::runtime::Clock;

/// How many files that cannot be finished are named in a status.
const MAX_WAITING: usize = 100;
/// How many logs stay in memory once nothing is left of them.
const MAX_RETIRED: usize = 10_000;

/// A log's place in the roster. Those of the first scan are in the order of the arguments.
pub(super) type Key = usize;

pub(super) struct Roster<'a> {
    pub(super) dir: &'a dyn LogDir,
    pub(super) config: &'a FilesConfig,
    pub(super) hub: &'a Hub,
    pub(super) state: &'a mut dyn State,
    /// Those that the arguments cover, and this process has claimed.
    pub(super) logs: BTreeMap<Key, Tracked>,
    /// Those whose files are to be looked at.
    pub(super) dirty: BTreeSet<Key>,
    next_key: Key,
    /// By the path of the log, and of each file that it has.
    keys: HashMap<PathBuf, Key>,
    /// The stored logs that are not tracked.
    dormant: HashMap<PathBuf, Log>,
    /// Those of them that this process has tracked, oldest first.
    retired: VecDeque<PathBuf>,
    /// The size of `keys` and `owners` together at which they are next swept.
    sweep_at: usize,
    /// The path of the log that each file was last seen to be of.
    owners: HashMap<FileId, PathBuf>,
    listings: Listings,
    /// The arguments that have not had their first look at the files.
    new_arguments: HashSet<usize>,
    /// The errors of the last scan, which are not said again.
    said: HashSet<String>,
    open_files: &'a OpenFiles,
    /// How long the last scan took.
    pub(super) scan_time: Duration,
}

pub(super) struct Tracked {
    pub(super) log: Log,
    /// Its files have changed since they were last looked at, so nothing is sent.
    pub(super) is_stale: bool,
    pub(super) is_busy: bool,
    pub(super) has_live_file: bool,
    pub(super) errors: Vec<String>,
    is_first: bool,
    /// Logs that wait to take over a file of this one.
    heirs: BTreeSet<Key>,
    /// A hash of all that a scan can see of it, or 0 if that would not show a change.
    signature: u64,
}

impl<'a> Roster<'a> {
    /// Takes the first look. It fails, and nothing is sent, if an argument matches nothing.
    pub(super) fn open(
        dir: &'a dyn LogDir,
        state: &'a mut dyn State,
        hub: &'a Hub,
        open_files: &'a OpenFiles,
    ) -> anyhow::Result<Self> {
        let (logs, dirty, keys, dormant, owners, listings, new_arguments, said, scan_time) =
            Default::default();
        let config = &hub.config;
        let mut roster = Self {
            dir,
            config,
            hub,
            state,
            logs,
            dirty,
            next_key: 0,
            keys,
            dormant,
            retired: VecDeque::new(),
            sweep_at: 0,
            owners,
            listings,
            new_arguments,
            said,
            open_files,
            scan_time,
        };
        for log in roster.state.load(hub)? {
            roster.note_files(&log, None);
            roster.dormant.insert(log.path.clone(), log);
        }
        roster.begin()?;
        Ok(roster)
    }

    fn begin(&mut self) -> anyhow::Result<()> {
        let names = self.dormant.values().flat_map(|log| {
            let mut names =
                log.generations.iter().filter(|it| !it.is_ignored).map(|it| &it.name).peekable();
            let own = names.peek().is_none().then_some(&log.name);
            names.chain(own)
        });
        let known: HashSet<_> = names.filter_map(|name| self.dir.argument_of(name)).collect();
        let is_new = |index: &usize| {
            self.config.again || !self.state.has_begun(*index, known.contains(index))
        };
        self.new_arguments = (0..self.config.files.len()).filter(is_new).collect();
        let Some(absent) = self.scan(true)? else { return Ok(()) };
        while !self.dirty.is_empty() && !self.hub.is_stopping() {
            self.survey_dirty()?;
        }
        self.state.begin()?;
        self.new_arguments.clear();
        for (argument, words) in absent {
            let is_its = |it: &&Tracked| self.dir.argument_of(&it.log.name) == Some(argument);
            let mut its = self.logs.values().filter(is_its).flat_map(|it| &it.log.generations);
            if self.config.follow {
                self.hub.say(format_args!("{words}; waiting for one"));
            } else if !its.any(|it| it.status != Status::Gone || it.unsent_bytes() > 0) {
                bail!(words);
            }
        }
        Ok(())
    }

    /// Finds new logs, and those that have changed. Returns the arguments that match nothing.
    pub(super) fn scan(&mut self, is_first: bool) -> anyhow::Result<Option<Vec<(usize, String)>>> {
        let began = self.hub.clock.now();
        let Some(mut scan) = self.dir.scan() else { return Ok(None) };
        self.listings.reset(scan.archives);
        let mut folders = HashMap::new();
        // A follower that has other files goes on with those.
        let must_be_free = is_first && (!self.config.follow || scan.found.len() == 1);
        for found in &scan.found {
            let folder =
                folders.entry(parent(found)).or_insert_with(|| self.dir.resolve(parent(found)));
            if let Ok(folder) = folder {
                let path = self.family(&folder.join(file_name(found)), found);
                let name = found.with_file_name(file_name(&path));
                scan.errors.extend(self.track(path, name, must_be_free)?);
            }
        }
        let is_covered = |log: &&Log| is_first && self.dir.argument_of(&log.name).is_some();
        let mut covered: Vec<_> = self
            .dormant
            .values()
            .filter(is_covered)
            .map(|it| (it.path.clone(), it.name.clone()))
            .collect();
        covered.sort();
        for (path, name) in covered {
            self.track(path, name, false)?;
        }
        scan.errors
            .iter()
            .filter(|it| !self.said.contains(*it))
            .for_each(|error| self.hub.complain(error));
        self.said = scan.errors.into_iter().collect();

        let clock = &*self.hub.clock;
        for (&key, tracked) in
            self.logs.iter().filter(|(key, _)| !self.dirty.contains(key)).collect::<Vec<_>>()
        {
            let related = self.listings.related(self.dir, &tracked.log, clock);
            if tracked.signature == 0
                || tracked.signature != signature(self.dir, &tracked.log, &related, clock)
            {
                self.dirty.insert(key);
            }
        }
        self.sweep();
        self.scan_time = self.hub.clock.now() - began;
        Ok(Some(scan.absent))
    }

    /// Forgets the files that no log has any more, whenever their number has doubled.
    fn sweep(&mut self) {
        if self.keys.len() + self.owners.len() < self.sweep_at {
            return;
        }
        let Self { keys, owners, logs, dormant, .. } = self;
        let all = logs.values().map(|it| &it.log).chain(dormant.values());
        let files: HashSet<_> = all.flat_map(|log| &log.generations).map(|it| it.stat.id).collect();
        owners.retain(|id, _| files.contains(id));
        keys.retain(|path, key| {
            let has_it =
                |log: &Log| log.path == *path || log.generations.iter().any(|it| it.place == *path);
            logs.get(key).is_some_and(|it| has_it(&it.log))
        });
        self.sweep_at = 2 * (self.keys.len() + self.owners.len());
    }

    fn is_tracked(&self, path: &Path) -> bool {
        self.key_of(path).is_some_and(|key| self.logs[&key].log.path == path)
    }

    /// The path of the log that a file belongs to. `name` is the file's as an argument has it.
    fn family(&self, path: &Path, name: &Path) -> PathBuf {
        let is_known = |path: &Path| self.is_tracked(path) || self.dormant.contains_key(path);
        // A file that has been sent as a rotation stays one.
        let is_its =
            |log: &Log| log.generations.iter().any(|it| !it.is_ignored && it.place == path);
        let is_sent = |original: &Path| {
            let tracked = self.key_of(original).map(|key| &self.logs[&key].log);
            let is_covered =
                self.dir.argument_of(&name.with_file_name(file_name(original))).is_some();
            tracked.or(self.dormant.get(original)).is_some_and(|log| is_covered || is_its(log))
                || is_covered && self.dir.stat(original).is_ok()
        };
        names::family(path, &is_known, &is_sent)
    }

    pub(super) fn key_of(&self, path: &Path) -> Option<Key> {
        self.keys.get(path).copied().filter(|key| self.logs.contains_key(key))
    }

    /// Looks at the dirty logs. Returns those that are now up to date; the others stay dirty.
    pub(super) fn survey_dirty(&mut self) -> anyhow::Result<Vec<Key>> {
        let (dirty, mut surveys) = (std::mem::take(&mut self.dirty), Vec::new());
        let clock = &*self.hub.clock;
        for key in dirty.into_iter().take_while(|_| !self.hub.is_stopping()) {
            if !self.take_over_live_file(key)? {
                continue;
            }
            let Some(Tracked { log, is_first, .. }) = self.logs.get(&key) else { continue };
            let related = self.listings.related(self.dir, log, clock);
            let signature = signature(self.dir, log, &related, clock);
            let is_new = |argument| self.new_arguments.contains(&argument);
            let (dir, hub, open_files, is_first) = (self.dir, self.hub, self.open_files, *is_first);
            let survey = Surveyor {
                dir,
                hub,
                open_files,
                is_new: &is_new,
                family: &|path, name| self.family(path, name),
                log,
                is_first,
            }
            .survey(&related);
            surveys.push((key, related, signature, survey));
        }
        // A name that has come or gone meanwhile shows in a second listing.
        self.listings.expire();
        let mut fresh = Vec::new();
        for (key, related, signature, survey) in surveys {
            let Some(mut tracked) = self.logs.remove(&key) else { continue };
            let is_steady = self.listings.related(self.dir, &tracked.log, clock) == related;
            match survey {
                Ok(Survey { generations, has_live_file, remarks }) if is_steady => {
                    remarks.notes.iter().for_each(|note| self.hub.say(note));
                    remarks.warnings.iter().for_each(|warning| self.hub.warn(warning));
                    let signature = if remarks.errors.is_empty() { signature } else { 0 };
                    tracked.fail(remarks.errors, self.hub);
                    (tracked.log.generations, tracked.log.known_until_nanos) = (generations, 0);
                    (tracked.is_stale, tracked.is_first) = (false, false);
                    (tracked.has_live_file, tracked.signature) = (has_live_file, signature);
                    self.note_files(&tracked.log, Some(key));
                    self.state.save(&tracked.log)?;
                    fresh.push(key);
                }
                Err(Upset::Unreadable(error)) if is_steady => {
                    let name = tracked.log.name.display();
                    tracked.fail(vec![format!("cannot read {name}: {error}")], self.hub);
                }
                _ => {
                    tracked.is_stale = true;
                    self.dirty.insert(key);
                }
            }
            self.logs.insert(key, tracked);
        }
        self.state.sync_if_many(
            fresh.iter().filter(|key| self.logs[key].log.unsent_bytes() > 0).count(),
        )?;
        Ok(fresh)
    }

    /// A log has nothing to send. If nothing is left of it, it is no longer tracked.
    pub(super) fn note_idle(&mut self, key: Key) {
        if let Some(tracked) = self.logs.get_mut(&key) {
            self.dirty.append(&mut tracked.heirs);
        }
        let is_spent = |it: &Tracked| {
            !it.has_live_file && !it.is_stale && it.log.generations.iter().all(Generation::is_spent)
        };
        if self.logs.get(&key).is_some_and(is_spent)
            && let Some(Tracked { log, .. }) = self.logs.remove(&key)
        {
            for generation in &log.generations {
                self.keys.remove(&generation.place);
            }
            self.keys.remove(&log.path);
            self.state.release(&log.path);
            self.retired.push_back(log.path.clone());
            self.dormant.insert(log.path.clone(), log);
            for path in self.retired.drain(..self.retired.len().saturating_sub(MAX_RETIRED)) {
                self.dormant.remove(&path);
            }
        }
    }

    /// How many logs an earlier run has begun.
    pub(super) fn resumed(&self) -> u64 {
        let was_begun = |it: &Generation| it.is_sent() && it.run.stored_len.is_some();
        self.logs.values().filter(|it| it.log.generations.iter().any(was_begun)).count() as u64
    }

    /// Tells the observer where the logs stand.
    pub(super) fn report(&mut self) {
        let (hub, now, is_agent_away) = (self.hub, self.hub.clock.now(), self.hub.is_agent_away());
        let (mut files, mut unsent, mut waiting) = (0, 0, Vec::new());
        for Tracked { log, has_live_file, .. } in self.logs.values_mut() {
            (files, unsent) = (
                files
                    + u64::from(
                        *has_live_file
                            || log.generations.iter().any(|it| it.status == Status::Rotated),
                    ),
                unsent + log.unsent_bytes(),
            );
            for generation in &mut log.generations {
                let Some(obstacle) = generation.obstacle(now, is_agent_away) else { continue };
                let words = || format!("{} {obstacle}", generation.place.display());
                waiting.extend((waiting.len() < MAX_WAITING).then(words));
                if !generation.run.is_noted {
                    hub.say(words());
                    generation.run.is_noted = true;
                }
            }
        }
        match self.config.follow {
            true => hub.observer.following(files, unsent, waiting),
            false => hub.observer.backlog(unsent),
        }
    }

    /// Returns an error for later scans to say once.
    fn track(
        &mut self,
        path: PathBuf,
        name: PathBuf,
        must_be_free: bool,
    ) -> anyhow::Result<Option<String>> {
        if self.is_tracked(&path) {
            return Ok(None);
        }
        if !self.state.claim(&path)? {
            let busy = format!(
                "another ackline send or input is sending {} to this queue and agent",
                name.display()
            );
            ensure!(!must_be_free, busy);
            return Ok(Some(busy));
        }
        self.dormant.remove(&path);
        let stored = self.state.reload(&path)?;
        let is_first = stored.is_none();
        let mut log = Log { path: path.clone(), name, ..stored.unwrap_or_default() };
        log.doubt();
        log.generations
            .iter_mut()
            .for_each(|it| it.run.stored_len = Some(it.fingerprint.len.max(it.lost_until)));
        let key = self.next_key;
        self.next_key += 1;
        self.keys.insert(path, key);
        self.dirty.insert(key);
        let (is_stale, is_busy, has_live_file, errors) = (true, false, false, Vec::new());
        self.logs.insert(
            key,
            Tracked {
                log,
                is_stale,
                is_busy,
                has_live_file,
                errors,
                is_first,
                heirs: BTreeSet::new(),
                signature: 0,
            },
        );
        Ok(None)
    }

    fn note_files(&mut self, log: &Log, key: Option<Key>) {
        for generation in log.generations.iter().filter(|it| !it.is_ignored) {
            self.owners.insert(generation.stat.id, log.path.clone());
            if let Some(key) = key.filter(|_| generation.status != Status::Gone) {
                self.keys.entry(generation.place.clone()).or_insert(key);
            }
        }
    }

    /// A file that was another log's brings its generation with it. False if that must wait.
    fn take_over_live_file(&mut self, key: Key) -> anyhow::Result<bool> {
        let Some(path) = self.logs.get(&key).map(|it| it.log.path.clone()) else { return Ok(true) };
        let Ok(stat) = self.dir.stat(&path) else { return Ok(true) };
        let Some(owner) =
            self.owners.get(&stat.id).filter(|it| **it != path && !self.config.again).cloned()
        else {
            return Ok(true);
        };
        // Two logs may have swapped their files.
        let is_awaited = !self.logs[&key].heirs.is_empty();
        let tracked = self
            .key_of(&owner)
            .and_then(|key| self.logs.get_mut(&key))
            .filter(|it| it.log.path == owner);
        let is_unfinished = |it: &Generation| {
            it.stat.id == stat.id && it.status != Status::Gone && it.unsent_bytes() > 0
        };
        // A log finds its renamed file in its own directory, and finishes it before its successor.
        let will_finish = |it: &Tracked| {
            let is_beside = parent(&owner) == parent(&path) && it.errors.is_empty();
            is_beside
                && (it.is_stale
                    || it.log.generations.iter().any(|it| it.is_sent() && is_unfinished(it)))
        };
        let former = match tracked {
            Some(tracked) if tracked.is_busy || will_finish(tracked) && !is_awaited => {
                tracked.heirs.insert(key);
                self.logs.entry(key).and_modify(|it| (it.is_stale, it.signature) = (true, 0));
                return Ok(false);
            }
            Some(tracked) => Some(&mut tracked.log),
            None if self.state.claim(&owner)? => self.dormant.get_mut(&owner),
            None => None,
        };
        let content = self.dir.open(&path).and_then(Content::new);
        let holds = |it: &Generation| {
            it.has_file(stat.id)
                && content
                    .as_ref()
                    .is_ok_and(|content| it.fingerprint.is_in(content).unwrap_or(false))
        };
        let Some((index, former)) =
            former.and_then(|log| Some((log.generations.iter().position(holds)?, log)))
        else {
            return Ok(true);
        };
        let (generation, former) = (former.generations.remove(index), former.clone());
        if let Some(Tracked { log, .. }) = self.logs.get_mut(&key) {
            log.generations.retain(|it| it.ticket != generation.ticket);
            log.generations.push(generation);
            log.doubt();
            self.state.save(log)?;
            self.state.sync(&path)?;
        }
        self.state.save(&former)?;
        self.owners.insert(stat.id, path);
        Ok(true)
    }
}

impl Tracked {
    /// Nothing is sent until the next scan has looked again. Each error is said once.
    pub(super) fn fail(&mut self, errors: Vec<String>, hub: &Hub) {
        errors.iter().filter(|it| !self.errors.contains(it)).for_each(|error| hub.complain(error));
        (self.errors, self.is_stale, self.signature) = (errors, true, 0);
    }
}

fn signature(dir: &dyn LogDir, log: &Log, related: &[Related], clock: &dyn Clock) -> u64 {
    let is_ignored =
        |path: &Path| log.generations.iter().any(|it| it.is_ignored && it.place == path);
    let named = related.iter().filter(|it| it.relation == Relation::Live || !is_ignored(&it.path));
    let deleted = log
        .generations
        .iter()
        .filter(|it| it.status == Status::Deleted)
        .flat_map(|it| &it.run.file);
    let stats = named.map(|it| dir.stat(&it.path).ok()).chain(deleted.map(|it| it.0.stat().ok()));
    let mut hasher = DefaultHasher::new();
    related.hash(&mut hasher);
    for stat in stats {
        if stat.is_some_and(|stat| !stat.is_settled(clock)) {
            return 0;
        }
        stat.hash(&mut hasher);
    }
    hasher.finish()
}
