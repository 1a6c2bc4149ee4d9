//! Gives each file that is not yet tracked its bookmark, an old one or a new one.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Instant;

use anyhow::bail;

use super::Args;
use super::bookmark::{Bookmark, Marks, Status};
use super::hub::Hub;
use super::identity::{FileId, Fingerprint, Stat, open_without_waiting};
use super::pass::{Extent, last_line_start};
use super::roster::{Roster, Serial};
use super::sources::{self, Found, Source};
use super::store::Shelf;
use super::tracked::{Presence, Survey, Tracked};
use crate::Ticket;

pub(super) struct Admission<'a, 'found> {
    roster: &'a mut Roster,
    shelf: Shelf,
    survey: &'a mut Survey<'found>,
    hub: &'a Hub,
}

impl<'a, 'found> Admission<'a, 'found> {
    pub(super) fn new(
        roster: &'a mut Roster,
        shelf: Shelf,
        survey: &'a mut Survey<'found>,
        hub: &'a Hub,
    ) -> Self {
        Self { roster, shelf, survey, hub }
    }

    /// Also takes up the files that have lost a name that the arguments match.
    pub(super) fn at_start(mut self, found: &[Found], args: &Args) -> anyhow::Result<()> {
        if let Some(busy) = found.iter().find(|found| self.is_busy(found.stat.id)) {
            bail!(busy_message(&busy.name));
        }
        let names: HashMap<&Path, usize> =
            found.iter().map(|found| (&*found.name, found.source)).collect();
        let (mut known_sources, mut known_files) = (HashSet::new(), HashSet::new());
        let mut as_left = Vec::new();
        for (key, bookmark) in std::mem::take(&mut self.shelf.free) {
            known_files.extend((bookmark.marks.status != Status::Truncated).then_some(bookmark.id));
            let by_name = || {
                let covers = |source: &Source| source.covers(&bookmark.name);
                let exact = names.get(&*bookmark.name).copied();
                let source = exact.or_else(|| self.roster.sources.iter().position(covers));
                source.filter(|_| bookmark.marks.status != Status::Retired)
            };
            let Some(source) = self.source_by_inode(&bookmark).or_else(by_name) else { continue };
            if args.again {
                self.roster.store.remove(&key)?;
                continue;
            }
            known_sources.insert(source);
            if bookmark.marks.status == Status::Current {
                as_left.push((self.roster.next_serial, bookmark.clone()));
            }
            self.resume(key, bookmark);
        }
        self.roster.refresh_from(0, self.survey, self.hub)?;

        if args.again {
            self.shelf.of_other_agents.clear();
        }
        let first = self.roster.next_serial;
        for (serial, old) in as_left {
            self.add_missed(serial, &old, &known_files)?;
        }
        for found in self.roster.strangers(found, self.survey) {
            self.add(found, args.from_end && !known_sources.contains(&found.source))?;
        }
        self.roster.store.publish(self.shelf)?;
        self.roster.refresh_from(first, self.survey, self.hub)
    }

    pub(super) fn later(mut self, found: &[Found]) -> anyhow::Result<()> {
        let first = self.roster.next_serial;
        for (key, bookmark) in std::mem::take(&mut self.shelf.free) {
            if self.source_by_inode(&bookmark).is_some() {
                self.resume(key, bookmark);
            }
        }
        self.roster.refresh_from(first, self.survey, self.hub)?;
        for found in self.roster.strangers(found, self.survey) {
            self.add(found, false)?;
        }
        self.roster.store.publish(self.shelf)?;
        self.roster.refresh_from(first, self.survey, self.hub)
    }

    fn source_by_inode(&self, bookmark: &Bookmark) -> Option<usize> {
        let found = self.survey.listed.get(&bookmark.id)?;
        (bookmark.marks.status != Status::Truncated).then_some(found.source)
    }

    fn resume(&mut self, key: String, bookmark: Bookmark) {
        let marks = bookmark.marks;
        if marks.status == Status::Truncated || !self.survey.taken.contains(&bookmark.id) {
            let slot = self.roster.store.claim(key, bookmark.clone());
            let mut file = Tracked::new(bookmark, slot);
            file.was_begun = marks.acknowledged.max(marks.offered) > 0;
            self.roster.track(file, self.survey);
        }
    }

    fn add(&mut self, found: &Found, from_end: bool) -> anyhow::Result<()> {
        let (id, name) = (found.stat.id, found.name.display());
        let is_news = self.roster.skipped_at.insert(id, Instant::now()).is_none();
        if sources::is_compressed(&found.name) {
            self.hub.warn(format_args!("{name} is compressed, and is skipped"));
            return Ok(());
        }
        if self.is_busy(id) {
            is_news.then(|| self.hub.warn(busy_message(&found.name)));
            return Ok(());
        }
        match self.new_bookmark(&found.name, id, from_end) {
            Ok(bookmark) if self.roster.store.holds(&bookmark.place) => {}
            Ok(bookmark) => {
                self.roster.skipped_at.remove(&id);
                // An unfinished line that is there already waits until the file grows.
                let until = if from_end { bookmark.marks.fingerprint.len } else { 0 };
                let mut file = self.store_new(bookmark)?;
                file.turns.examined = Extent { until, is_all: true };
                self.roster.track(file, self.survey);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.roster.skipped_at.remove(&id);
            }
            Err(error) if is_news => self.hub.complain(format_args!("cannot open {name}: {error}")),
            Err(_) => {}
        }
        Ok(())
    }

    /// Adds the files that came after `old` and were rotated in their turn, all between two runs.
    fn add_missed(
        &mut self,
        serial: Serial,
        old: &Bookmark,
        known: &HashSet<FileId>,
    ) -> anyhow::Result<()> {
        let is_rotated =
            |file: &Tracked| file.former_name.is_some() || file.presence == Presence::Gone;
        let is_rotated = self.roster.files.get(&serial).is_some_and(is_rotated);
        // A file that was empty shows no sign of a truncation, other than its copy.
        if !is_rotated && old.marks.fingerprint.len > 0 {
            return Ok(());
        }
        let is_backup = |new: &Bookmark| {
            let original = open_without_waiting(&old.place);
            !is_rotated
                && original.and_then(|file| new.marks.fingerprint.matches(&file)).unwrap_or(false)
        };
        for (place, Stat { id, .. }) in self.survey.nearby.find_later(old) {
            if known.contains(&id) || self.survey.taken.contains(&id) || self.is_busy(id) {
                continue;
            }
            match self.new_bookmark(&place, id, false) {
                Ok(new) if is_backup(&new) => {}
                Ok(new) => {
                    let mut file = self.store_new(Bookmark { name: old.name.clone(), ..new })?;
                    file.former_name = Some(old.name.clone());
                    self.roster.track(file, self.survey);
                }
                Err(error) => {
                    self.hub.complain(format_args!("cannot open {}: {error}", place.display()));
                }
            }
        }
        Ok(())
    }

    fn store_new(&mut self, bookmark: Bookmark) -> anyhow::Result<Tracked> {
        let slot = self.roster.store.add(&bookmark)?;
        Ok(Tracked::new(bookmark, slot))
    }

    /// A file keeps its ticket for every address, in case two of them are the same agent.
    fn new_bookmark(&self, name: &Path, id: FileId, from_end: bool) -> io::Result<Bookmark> {
        let place = name.canonicalize()?;
        let file = open_without_waiting(&place)?;
        let stat = Stat::of(&file)?;
        let fingerprint = Fingerprint::take(&file, stat.len)?.filter(|_| stat.id == id);
        let is_same = |Bookmark { marks, .. }: &&Bookmark| {
            marks.status != Status::Truncated && marks.fingerprint.matches(&file).unwrap_or(false)
        };
        let others = self.shelf.of_other_agents.get(&id).into_iter().flatten();
        let other = others.filter(is_same).max_by_key(|other| other.marks.offered);
        let marks = Marks {
            acknowledged: if from_end { last_line_start(&file, stat.len)? } else { 0 },
            offered: other.map_or(0, |other| other.marks.offered),
            fingerprint: fingerprint.ok_or(ErrorKind::NotFound)?,
            modified_nanos: stat.modified_nanos,
            status: Status::Current,
        };
        let ticket = other.map_or_else(Ticket::generate, |other| other.ticket.clone());
        let (agent, name) = (self.roster.store.agent.clone(), name.to_owned());
        Ok(Bookmark { marks, ticket, agent, id, name, place })
    }

    fn is_busy(&self, id: FileId) -> bool {
        self.roster.store.is_busy(&self.shelf, id)
    }
}

fn busy_message(name: &Path) -> String {
    format!("another ackline send is sending {} to this queue", name.display())
}
