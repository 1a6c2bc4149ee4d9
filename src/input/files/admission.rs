//! Gives each file that is not yet tracked its bookmark, an old one or a new one.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Instant;

use anyhow::bail;

use super::FilesConfig;
use super::bookmark::{Bookmark, Marks, Status};
use super::hub::Hub;
use super::identity::{FileId, Fingerprint, Stat, open_without_waiting};
use super::missed::{self, RotatedName};
use super::nearby::Nearby;
use super::pass::{Extent, last_line_start};
use super::patterns::{self, Found};
use super::recall::{self, Elsewhere};
use super::roster::{Roster, Serial};
use super::store::Listing;
use super::tracked::{Survey, Tracked};
use crate::session::Ticket;

/// Without `--follow` there is no later survey to find what a rotation hides from one look.
const LOOKS_AT_START: usize = 3;

pub(super) struct Admission<'a, 'found> {
    roster: &'a mut Roster,
    listing: Listing,
    survey: &'a mut Survey<'found>,
    hub: &'a Hub,
}

impl<'a, 'found> Admission<'a, 'found> {
    pub(super) fn new(
        roster: &'a mut Roster,
        listing: Listing,
        survey: &'a mut Survey<'found>,
        hub: &'a Hub,
    ) -> Self {
        Self { roster, listing, survey, hub }
    }

    /// Also takes up the files that have lost a name that the arguments match. New files of
    /// the `skipping` sources start at their end, unless such a source has a bookmark.
    pub(super) fn at_start(
        mut self,
        found: &[Found],
        mut skipping: HashSet<usize>,
        config: &FilesConfig,
    ) -> anyhow::Result<()> {
        if let Some(busy) = found.iter().find(|found| self.is_busy(found.stat.id)) {
            bail!(busy_message(&busy.name));
        }
        if config.again {
            self.listing.of_other_agents.clear();
        }
        let (known_files, mut elsewhere) = (self.known_files(), Elsewhere::new(&self.listing));
        for (key, saved) in std::mem::take(&mut self.listing.free) {
            let Some(bookmark) = elsewhere.bring_up_to_date(&saved) else {
                self.roster.store.remove(&key)?;
                continue;
            };
            match recall::source_of(&bookmark, &self.roster.sources, self.survey) {
                Some(_) if config.again => self.roster.store.remove(&key)?,
                Some(source) => {
                    skipping.remove(&source);
                    self.resume(key, saved, bookmark);
                }
                None => {}
            }
        }
        self.catch_up_from(0);

        let first = self.roster.next_serial;
        for other in elsewhere.into_unknown() {
            if let Some(source) = recall::source_of(&other, &self.roster.sources, self.survey) {
                skipping.remove(&source);
                self.adopt(other, config.from_end)?;
            }
        }
        self.catch_up_from(first);

        let first = self.roster.next_serial;
        for _ in 0..LOOKS_AT_START {
            self.add_missed(&known_files)?;
            self.survey.nearby = Nearby::default();
        }
        self.roster.save_all()?;
        for found in self.roster.untracked(found, self.survey) {
            self.add(found, skipping.contains(&found.source))?;
        }
        self.roster.store.publish(self.listing)?;
        self.roster.refresh_from(first, self.survey, self.hub);
        Ok(())
    }

    pub(super) fn later(mut self, found: &[Found]) -> anyhow::Result<()> {
        let (first, known_files) = (self.roster.next_serial, self.known_files());
        for (key, bookmark) in std::mem::take(&mut self.listing.free) {
            if recall::source_of_present(&bookmark, &self.roster.sources, self.survey).is_some() {
                self.resume(key, bookmark.clone(), bookmark);
            }
        }
        self.roster.refresh_from(first, self.survey, self.hub);
        self.add_missed(&known_files)?;
        self.roster.save_all()?;
        for found in self.roster.untracked(found, self.survey) {
            self.add(found, false)?;
        }
        self.roster.store.publish(self.listing)?;
        self.roster.refresh_from(first, self.survey, self.hub);
        Ok(())
    }

    fn resume(&mut self, key: String, saved: Bookmark, bookmark: Bookmark) {
        let marks = bookmark.marks;
        if marks.status == Status::Truncated || !self.survey.taken.contains(&bookmark.id) {
            let mut file = Tracked::new(bookmark, self.roster.store.claim(key, saved));
            file.was_begun = marks.acknowledged.max(marks.offered) > 0;
            self.roster.track(file, self.survey);
        }
    }

    /// Copies another address's bookmark, with nothing acknowledged: the agent says how much it has.
    fn adopt(&mut self, mut other: Bookmark, from_end: bool) -> anyhow::Result<()> {
        match self.survey.nearby.locate(&other) {
            Some((_, stat)) => other.id = stat.id,
            // It had rotated and is gone, so there is nothing to send or to warn of.
            None if other.former_name.is_some() => return Ok(()),
            None => {}
        }
        if !self.survey.taken.contains(&other.id) && !self.is_busy(other.id) {
            other.skipped = if from_end { other.skipped } else { 0 };
            other.marks.acknowledged = other.skipped;
            other.agent.clone_from(&self.roster.store.agent);
            let file = self.store_new(other)?;
            self.roster.track(file, self.survey);
        }
        Ok(())
    }

    fn add(&mut self, found: &Found, from_end: bool) -> anyhow::Result<()> {
        let (id, name) = (found.stat.id, found.name.display());
        let is_news = self.roster.skipped_at.insert(id, Instant::now()).is_none();
        if patterns::is_compressed(&found.name) {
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
            self.roster.rotated_names.iter_mut().for_each(|rotated| rotated.dismiss(&missed));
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
        let all = self.listing.free.iter().map(|(_, bookmark)| bookmark);
        all.filter(|old| old.marks.status != Status::Truncated).map(|old| old.id).collect()
    }

    /// Sees what has become of the files that were taken up, and of the names whose next file
    /// the last run did not get to see.
    fn catch_up_from(&mut self, first: Serial) {
        let Roster { files, rotated_names, .. } = &mut *self.roster;
        let current = files.values().filter(|file| file.has_name());
        let current: HashSet<_> = current.map(|file| &file.bookmark.name).collect();
        let taken_up = files.range(first..).map(|(_, file)| &file.bookmark);
        rotated_names
            .extend(taken_up.filter(|old| !current.contains(&old.name)).map(RotatedName::of));
        self.roster.refresh_from(first, self.survey, self.hub);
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
        let others = self.listing.of_other_agents.get(&id).into_iter().flatten();
        let other = others
            .filter(|other| !self.is_outdated(other))
            .filter(is_same)
            .max_by_key(|other| other.marks.offered);
        let skipped = if from_end { last_line_start(&file, stat.len)? } else { 0 };
        let marks = Marks {
            acknowledged: skipped,
            offered: other.map_or(0, |other| other.marks.offered),
            fingerprint: fingerprint.ok_or(ErrorKind::NotFound)?,
            modified_nanos: stat.modified_nanos,
            status: Status::Current,
        };
        let ticket = other.map_or_else(Ticket::generate, |other| other.ticket.clone());
        let (agent, name) = (self.roster.store.agent.clone(), name.to_owned());
        Ok(Bookmark { marks, skipped, ticket, agent, id, name, former_name: None, place })
    }

    /// Whether its ticket may be that of an earlier content, which began alike or was empty.
    fn is_outdated(&self, other: &Bookmark) -> bool {
        let is_later = |own: &Bookmark| {
            own.ticket == other.ticket
                || own.first_name() == other.first_name()
                    && own.marks.modified_nanos >= other.marks.modified_nanos
        };
        other.marks.fingerprint.len == 0
            || self.roster.files.values().any(|file| is_later(&file.bookmark))
    }

    fn is_busy(&self, id: FileId) -> bool {
        self.roster.store.is_busy(&self.listing, id)
    }
}

fn busy_message(name: &Path) -> String {
    format!("another ackline send is sending {} to this queue", name.display())
}
