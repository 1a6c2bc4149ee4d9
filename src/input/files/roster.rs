//! The files that are being sent, and the surveys that keep up with them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::bail;

use super::FilesConfig;
use super::admission::Admission;
use super::bookmark::{Bookmark, Status};
use super::hub::Hub;
use super::identity::{FileId, Fingerprint, Stat, nanos, open_without_waiting};
use super::missed::{self, RotatedName};
use super::names::is_named_after;
use super::nearby::Nearby;
use super::patterns::{self, FilePattern, Found, Scan};
use super::started::Started;
use super::store::Store;
use super::tracked::{Presence, Survey, Tracked};
use crate::runtime::raise_descriptor_limit;

const MAX_DESCRIPTORS: u64 = 16_384;
/// How soon a file that was skipped is tried again.
const RETRY_SKIPPED: Duration = Duration::from_secs(5);
/// What looks like a rotation's copy waits for its original to be truncated: until it has been
/// left alone for the first time, and at most for the second.
const COPY_SETTLES: Duration = Duration::from_secs(5);
const MAX_COPY_WAIT: Duration = Duration::from_secs(60);

pub(super) type Serial = u64;

pub(super) struct Roster {
    /// In the order of the arguments, and then of their appearance.
    pub(super) files: BTreeMap<Serial, Tracked>,
    pub(super) store: Store,
    /// How many the process may have open.
    pub(super) descriptors: usize,
    pub(super) sources: Vec<FilePattern>,
    /// The sources that are no patterns.
    pub(super) named: HashSet<PathBuf>,
    is_following: bool,
    pub(super) next_serial: Serial,
    pub(super) skipped_at: HashMap<FileId, Instant>,
    pub(super) rotated_names: Vec<RotatedName>,
    suspected_since: HashMap<FileId, Instant>,
    /// The paths that were reported as unreadable, and still are.
    unreadable: HashSet<PathBuf>,
}

impl Roster {
    /// `None` if it was stopped.
    pub(super) fn open(
        sources: Vec<FilePattern>,
        store: Store,
        config: &FilesConfig,
        hub: &Hub,
    ) -> anyhow::Result<Option<Self>> {
        let mut roster = Self {
            files: BTreeMap::new(),
            store,
            descriptors: raise_descriptor_limit(MAX_DESCRIPTORS),
            named: sources.iter().filter_map(FilePattern::path).map(Into::into).collect(),
            sources,
            is_following: config.follow,
            next_serial: 0,
            skipped_at: HashMap::new(),
            rotated_names: Vec::new(),
            suspected_since: HashMap::new(),
            unreadable: HashSet::new(),
        };
        let Some(Scan { found, absent, .. }) = roster.scan(hub) else { return Ok(None) };
        let listing = roster.store.load(hub)?;
        let started = Started::new(&roster.store, config.from_end);
        let absent = absent.iter().map(|&index| &roster.sources[index]);
        // Even if this run fails for them: whatever they match later is new.
        started.record(absent.clone())?;
        for source in absent {
            let is_rotated = |old: &Bookmark| {
                !config.again && source.covers(&old.name) && Nearby::default().locate(old).is_some()
            };
            if config.follow {
                hub.say(format_args!("{}; waiting for one", source.absence()));
            } else if !listing.all().any(is_rotated) {
                bail!(source.absence());
            }
        }
        let mut skipping = HashSet::new();
        for (index, source) in roster.sources.iter().enumerate().filter(|_| config.from_end) {
            skipping.extend((config.again || !started.has(source)?).then_some(index));
        }
        let mut survey = roster.begin(&found);
        Admission::new(&mut roster, listing, &mut survey, hub)
            .at_start(&found, skipping, config)?;
        started.record(roster.sources.iter())?;
        roster.save_all()?;
        roster.sort_as(&found);
        Ok(Some(roster))
    }

    /// Returns how long the part took that every survey has.
    pub(super) fn survey(&mut self, hub: &Hub) -> anyhow::Result<Duration> {
        let began = Instant::now();
        let Some(Scan { found, .. }) = self.scan(hub) else { return Ok(began.elapsed()) };
        let mut survey = self.begin(&found);
        self.refresh_from(0, &mut survey, hub);
        self.skipped_at.retain(|id, _| survey.listed.contains_key(id));
        self.suspected_since.retain(|id, _| survey.listed.contains_key(id));
        let has_untracked = !self.untracked(&found, &survey).is_empty();
        let has_news = has_untracked || !missed::find(self, &mut survey).is_empty();
        let cost = began.elapsed();
        if has_news {
            let listing = self.store.load(hub)?;
            Admission::new(self, listing, &mut survey, hub).later(&found)?;
        }
        self.rotated_names.retain(RotatedName::is_fresh);
        self.save_all()?;
        Ok(cost)
    }

    pub(super) fn retire(&mut self, serial: Serial, hub: &Hub) -> anyhow::Result<()> {
        let Some(mut file) = self.files.remove(&serial) else { return Ok(()) };
        file.retire(hub);
        self.store.save(&mut file.slot, &file.bookmark)?;
        self.store.release(file.slot)
    }

    fn scan(&mut self, hub: &Hub) -> Option<Scan> {
        let scan = patterns::scan(&self.sources, hub)?;
        for (path, error) in scan.errors.iter().filter(|(path, _)| !self.unreadable.contains(*path))
        {
            hub.complain(format_args!("cannot read {}: {error}", path.display()));
        }
        self.unreadable = scan.errors.keys().cloned().collect();
        Some(scan)
    }

    fn begin<'a>(&self, found: &'a [Found]) -> Survey<'a> {
        let held = self.files.values().filter(|file| file.file.is_some()).count();
        let alive = self.files.values().filter(|file| !file.is_truncated());
        Survey {
            listed: found.iter().map(|found| (found.stat.id, found)).collect(),
            nearby: Nearby::default(),
            taken: alive.map(|file| file.bookmark.id).collect(),
            spare_descriptors: (self.descriptors / 2).saturating_sub(held),
        }
    }

    /// It saves nothing: only the old bookmarks could find the rotated names again after a kill.
    pub(super) fn refresh_from(&mut self, first: Serial, survey: &mut Survey, hub: &Hub) {
        for (_, file) in self.files.range_mut(first..) {
            let before = file.bookmark.marks;
            let rotated = file.has_name().then(|| RotatedName::of(&file.bookmark));
            file.refresh(survey, hub);
            let (Some(rotated), now) = (rotated, file.bookmark.marks) else { continue };
            let has_left = now.status != Status::Current || file.presence == Presence::Gone;
            if has_left || rotated.is_left_by(&file.bookmark) {
                self.rotated_names.push(rotated);
            } else if before.fingerprint.len == 0 && now.modified_nanos != before.modified_nanos {
                // A file that was empty shows no truncation.
                self.rotated_names.push(rotated.into_guess());
            }
        }
    }

    pub(super) fn save_all(&mut self) -> anyhow::Result<()> {
        self.files.values_mut().try_for_each(|file| self.store.save(&mut file.slot, &file.bookmark))
    }

    /// The files that are not tracked, and that nothing speaks against for now.
    pub(super) fn untracked<'a>(&mut self, found: &'a [Found], survey: &Survey) -> Vec<&'a Found> {
        let is_stranger = |found: &&Found| {
            let id = found.stat.id;
            !survey.taken.contains(&id)
                && self.skipped_at.get(&id).is_none_or(|at| {
                    !patterns::is_compressed(&found.name) && at.elapsed() > RETRY_SKIPPED
                })
                && !(self.is_following && self.may_be_copy(found))
        };
        found.iter().filter(is_stranger).collect()
    }

    fn may_be_copy(&mut self, found: &Found) -> bool {
        let Stat { id, len, modified_nanos } = found.stat;
        let age = Duration::from_nanos(nanos(SystemTime::now()).saturating_sub(modified_nanos));
        let has_waited =
            self.suspected_since.get(&id).is_some_and(|at| at.elapsed() > MAX_COPY_WAIT);
        if age > COPY_SETTLES || has_waited {
            return false;
        }
        let is_original = |file: &&Tracked| {
            file.bookmark.former_name.is_none()
                && file.presence == Presence::InDirectory
                && is_named_after(&found.name, &file.bookmark.name)
        };
        let is_copy_of = |original: &Tracked| -> io::Result<bool> {
            // An original that is shorter has just been truncated, as the next survey will see.
            let Some(print) = Fingerprint::take(&*original.open()?, len)? else {
                return Ok(!original.bookmark.marks.fingerprint.matches(&*original.open()?)?);
            };
            print.matches(&open_without_waiting(&found.name)?)
        };
        let mut originals = self.files.values().filter(is_original);
        let is_suspect = originals.any(|original| is_copy_of(original).unwrap_or(false));
        if is_suspect {
            self.suspected_since.entry(id).or_insert_with(Instant::now);
        }
        is_suspect
    }

    pub(super) fn track(&mut self, file: Tracked, survey: &mut Survey) {
        if !file.is_truncated() {
            survey.taken.insert(file.bookmark.id);
        }
        self.files.insert(self.next_serial, file);
        self.next_serial += 1;
    }

    fn sort_as(&mut self, found: &[Found]) {
        let ranks: HashMap<FileId, usize> =
            found.iter().map(|found| found.stat.id).zip(0..).collect();
        let mut files: Vec<_> = std::mem::take(&mut self.files).into_values().collect();
        files.sort_by_key(|file| ranks.get(&file.bookmark.id));
        self.files = (0..).zip(files).collect();
    }
}
