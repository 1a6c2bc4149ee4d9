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
use super::missed::{self, Trail};
use super::nearby::Nearby;
use super::pass::{Extent, last_line_start};
use super::roster::Roster;
use super::sources::{self, Found, Source};
use super::store::Shelf;
use super::tracked::{Survey, Tracked};
use crate::Ticket;

/// Without `--follow` there is no later survey to find what a rotation hides from one look.
const LOOKS_AT_START: usize = 3;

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

    /// Also takes up the files that have lost a name that the arguments match. New files of
    /// the `skipping` sources start at their end, unless such a source has a bookmark.
    pub(super) fn at_start(
        mut self,
        found: &[Found],
        mut skipping: HashSet<usize>,
        args: &Args,
    ) -> anyhow::Result<()> {
        if let Some(busy) = found.iter().find(|found| self.is_busy(found.stat.id)) {
            bail!(busy_message(&busy.name));
        }
        let names: HashMap<&Path, usize> =
            found.iter().map(|found| (&*found.name, found.source)).collect();
        let known_files = self.known_files();
        for (key, bookmark) in std::mem::take(&mut self.shelf.free) {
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
            skipping.remove(&source);
            self.resume(key, bookmark);
        }
        self.suspect_rotations();
        self.roster.refresh_from(0, self.survey, self.hub);

        if args.again {
            self.shelf.of_other_agents.clear();
        }
        let first = self.roster.next_serial;
        for _ in 0..LOOKS_AT_START {
            self.add_missed(&known_files)?;
            self.survey.nearby = Nearby::default();
        }
        self.roster.save_all()?;
        for found in self.roster.strangers(found, self.survey) {
            self.add(found, skipping.contains(&found.source))?;
        }
        self.roster.store.publish(self.shelf)?;
        self.roster.refresh_from(first, self.survey, self.hub);
        Ok(())
    }

    pub(super) fn later(mut self, found: &[Found]) -> anyhow::Result<()> {
        let (first, known_files) = (self.roster.next_serial, self.known_files());
        for (key, bookmark) in std::mem::take(&mut self.shelf.free) {
            if self.source_by_inode(&bookmark).is_some() {
                self.resume(key, bookmark);
            }
        }
        self.roster.refresh_from(first, self.survey, self.hub);
        self.add_missed(&known_files)?;
        self.roster.save_all()?;
        for found in self.roster.strangers(found, self.survey) {
            self.add(found, false)?;
        }
        self.roster.store.publish(self.shelf)?;
        self.roster.refresh_from(first, self.survey, self.hub);
        Ok(())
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

    fn add_missed(&mut self, known: &HashSet<FileId>) -> anyhow::Result<()> {
        for missed in missed::find(self.roster, self.survey) {
            let (name, place) = (missed.name.display(), missed.place.display());
            let is_ours = !known.contains(&missed.id) && !self.is_busy(missed.id);
            if is_ours && !missed.is_sure {
                self.hub.warn(format_args!(
                    "{place} may be a rotation of {name} with unsent lines, and is not sent"
                ));
            } else if is_ours {
                match self.new_bookmark(&missed.place, missed.id, false) {
                    Ok(new) => self.add_rotated(new, &missed.name)?,
                    // It has been renamed again, and the next look finds it.
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    Err(error) => self.hub.complain(format_args!("cannot open {place}: {error}")),
                }
            }
            self.roster.trails.iter_mut().for_each(|trail| trail.dismiss(&missed));
        }
        Ok(())
    }

    fn add_rotated(&mut self, mut bookmark: Bookmark, name: &Path) -> anyhow::Result<()> {
        (bookmark.name, bookmark.marks.status) = (name.to_owned(), Status::Rotated);
        bookmark.former_name = Some(name.to_owned());
        let file = self.store_new(bookmark)?;
        self.roster.track(file, self.survey);
        Ok(())
    }

    /// The files that have a bookmark which nobody uses.
    fn known_files(&self) -> HashSet<FileId> {
        let all = self.shelf.free.iter().map(|(_, bookmark)| bookmark);
        all.filter(|old| old.marks.status != Status::Truncated).map(|old| old.id).collect()
    }

    /// Follows the names whose next file the last run did not get to see.
    fn suspect_rotations(&mut self) {
        let all = || self.roster.files.values().map(|file| &file.bookmark);
        let is_current = |bookmark: &&Bookmark| bookmark.marks.status == Status::Current;
        let current: HashSet<_> = all().filter(is_current).map(|bookmark| &bookmark.name).collect();
        let last = all().filter(|old| !current.contains(&old.name));
        self.roster.trails.extend(last.map(Trail::of));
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
        Ok(Bookmark { marks, ticket, agent, id, name, former_name: None, place })
    }

    fn is_busy(&self, id: FileId) -> bool {
        self.roster.store.is_busy(&self.shelf, id)
    }
}

fn busy_message(name: &Path) -> String {
    format!("another ackline send is sending {} to this queue", name.display())
}
