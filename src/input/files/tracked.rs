//! One file, from its first byte until it is truncated or gone, under whatever name.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;

use super::bookmark::{Bookmark, Status};
use super::hub::Hub;
use super::identity::{FileId, Fingerprint, Stat, open_without_waiting};
use super::nearby::Nearby;
use super::pass::Extent;
use super::patterns::Found;
use super::store::Slot;
use crate::input::stall::counted;

pub(super) struct Tracked {
    pub(super) bookmark: Bookmark,
    pub(super) slot: Slot,
    /// Held while descriptors last, so that the file can be finished even if it is deleted.
    pub(super) file: Option<Arc<File>>,
    pub(super) presence: Presence,
    /// When it last grew or moved.
    pub(super) changed_at: Instant,
    /// What it looked like when its content was last checked.
    seen: Option<Stat>,
    was_ever_seen: bool,
    is_reported_unreadable: bool,
    /// Whether an earlier run has sent or skipped any of it.
    pub(super) was_begun: bool,
    pub(super) turns: Turns,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    InDirectory,
    /// Deleted or moved away, but still open.
    OnlyOpen,
    Unreadable,
    Gone,
}

/// What the schedule keeps for each file.
#[derive(Default)]
pub(super) struct Turns {
    pub(super) is_busy: bool,
    /// Whether the agent has said, in this run, how much it has.
    pub(super) has_asked: bool,
    /// To be asked even with nothing to send, so that a refusal or a wiped agent shows.
    pub(super) must_ask: bool,
    /// Whether an unfinished last line will stay so.
    pub(super) is_finished: bool,
    pub(super) examined: Extent,
    pub(super) served_at: Option<Instant>,
    /// Since when it waits for the file that had its name.
    pub(super) held_since: Option<Instant>,
}

/// What one look at the file system has shown.
pub(super) struct Survey<'a> {
    pub(super) listed: HashMap<FileId, &'a Found>,
    pub(super) nearby: Nearby,
    /// The files that are tracked.
    pub(super) taken: HashSet<FileId>,
    pub(super) spare_descriptors: usize,
}

impl Tracked {
    pub(super) fn new(bookmark: Bookmark, slot: Slot) -> Self {
        Self {
            bookmark,
            slot,
            file: None,
            presence: Presence::Gone,
            changed_at: Instant::now(),
            seen: None,
            was_ever_seen: false,
            is_reported_unreadable: false,
            was_begun: false,
            turns: Turns::default(),
        }
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.bookmark.marks.status == Status::Truncated
    }

    /// Whether it had its name when it was last seen.
    pub(super) fn has_name(&self) -> bool {
        match self.bookmark.marks.status {
            Status::Current => true,
            Status::Retired => self.bookmark.former_name.is_none(),
            Status::Rotated | Status::Truncated => false,
        }
    }

    /// The bytes that were seen and are not known to be stored.
    pub(super) fn backlog(&self) -> u64 {
        self.bookmark.marks.fingerprint.len.saturating_sub(self.bookmark.marks.acknowledged)
    }

    /// What a pass would cover now, if there is any use in one.
    pub(super) fn unread(&self) -> Option<Extent> {
        let until = self.bookmark.marks.fingerprint.len;
        let extent = Extent { until, is_all: self.turns.is_finished };
        (self.seen.is_some() && self.backlog() > 0 && extent > self.turns.examined)
            .then_some(extent)
    }

    pub(super) fn wants_turn(&self) -> bool {
        let marks = &self.bookmark.marks;
        let has_question = self.turns.must_ask || marks.offered > marks.acknowledged;
        self.unread().is_some() || has_question && !self.turns.has_asked
    }

    /// Whether it moved or changed in the middle of a survey, so that it takes another.
    pub(super) fn is_elusive(&self) -> bool {
        self.seen.is_none() && self.presence != Presence::Gone && !self.is_reported_unreadable
    }

    pub(super) fn open(&self) -> io::Result<Arc<File>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let file = open_without_waiting(&self.bookmark.place)?;
        let is_it = Stat::of(&file)?.id == self.bookmark.id;
        if is_it { Ok(Arc::new(file)) } else { Err(ErrorKind::NotFound.into()) }
    }

    /// Nothing more is read until a survey has checked the content.
    pub(super) fn distrust(&mut self) {
        self.seen = None;
    }

    /// Finds the file, and sees whether it has grown or has been truncated.
    pub(super) fn refresh(&mut self, survey: &mut Survey, hub: &Hub) {
        if self.is_truncated() {
            return;
        }
        let Some(stat) = self.find(survey) else { return self.distrust() };
        if self.seen != Some(stat)
            && let Err(error) = self.check_content(survey, hub)
        {
            self.fail(&error, hub);
        }
    }

    pub(super) fn fail(&mut self, error: &io::Error, hub: &Hub) {
        self.distrust();
        self.presence = Presence::Unreadable;
        // One that has moved is found again by the next survey.
        if error.kind() != ErrorKind::NotFound
            && !std::mem::replace(&mut self.is_reported_unreadable, true)
        {
            hub.complain(format_args!("cannot read {}: {error}", self.bookmark.place.display()));
        }
    }

    /// Says what is lost, now that no more can be read.
    pub(super) fn retire(&mut self, hub: &Hub) {
        let (name, status) = (self.bookmark.name.display(), self.bookmark.marks.status);
        let what = if self.is_truncated() { "was truncated" } else { "vanished" };
        if self.backlog() > 0 {
            let lost = counted(self.backlog(), "byte");
            hub.warn(format_args!("{name} {what} unfinished: at least {lost} of it went unsent"));
        } else if !self.was_ever_seen && status != Status::Rotated {
            hub.warn(format_args!(
                "{name} {what} since the last run: any lines that it gained in between went unsent"
            ));
        }
        let is_deleted = |file: &Arc<File>| file.metadata().is_ok_and(|found| found.nlink() == 0);
        if !self.is_truncated() && !self.file.as_ref().is_some_and(is_deleted) {
            self.bookmark.marks.status = Status::Retired;
        }
    }

    fn find(&mut self, survey: &mut Survey) -> Option<Stat> {
        if let Some(found) = survey.listed.get(&self.bookmark.id) {
            return Some(self.listed_as(found));
        }
        let (stat, presence) = match survey.nearby.locate(&self.bookmark) {
            Some((place, stat)) => {
                survey.taken.insert(stat.id);
                self.bookmark.id = stat.id;
                if let Some(found) = survey.listed.get(&stat.id) {
                    return Some(self.listed_as(found));
                }
                self.bookmark.place = place;
                (Some(stat), Presence::InDirectory)
            }
            None => match self.file.as_deref().map(Stat::of) {
                Some(Ok(stat)) => (Some(stat), Presence::OnlyOpen),
                _ => (None, Presence::Gone),
            },
        };
        if std::mem::replace(&mut self.presence, presence) != presence {
            self.changed_at = Instant::now();
        }
        if stat.is_some() {
            self.bookmark.marks.status = Status::Rotated;
            self.lose_name();
        }
        stat
    }

    fn listed_as(&mut self, found: &Found) -> Stat {
        let is_back = self.bookmark.marks.status != Status::Current;
        if found.name != self.bookmark.name || is_back || self.seen.is_none() {
            let place = found.name.canonicalize().unwrap_or_else(|_| found.name.clone());
            if found.name != self.bookmark.name && place != self.bookmark.place {
                self.lose_name();
            }
            self.bookmark.former_name.take_if(|former| *former == found.name);
            (self.bookmark.name, self.bookmark.place) = (found.name.clone(), place);
        }
        (self.bookmark.marks.status, self.presence) = (Status::Current, Presence::InDirectory);
        found.stat
    }

    fn lose_name(&mut self) {
        if self.bookmark.former_name.is_none() {
            self.bookmark.former_name = Some(self.bookmark.name.clone());
            self.changed_at = Instant::now();
        }
    }

    fn check_content(&mut self, survey: &mut Survey, hub: &Hub) -> io::Result<()> {
        let file = self.open()?;
        let (stat, known) = (Stat::of(&file)?, self.bookmark.marks.fingerprint);
        // In this order, so that a truncation in between cannot pass for growth.
        let grown = Fingerprint::take(&file, stat.len)?;
        if stat.len < known.len || !known.matches(&file)? {
            return self.turn_to_copy(survey, hub);
        }
        match grown {
            Some(grown) => self.accept(file, stat, grown, survey),
            None => self.distrust(),
        }
        Ok(())
    }

    fn turn_to_copy(&mut self, survey: &mut Survey, hub: &Hub) -> io::Result<()> {
        let copy = survey.nearby.find_copy(&self.bookmark, &survey.taken);
        let name = self.bookmark.name.display();
        let Some((place, file, stat)) = copy else {
            hub.say(format_args!("{name} was truncated or rewritten, and counts as a new file"));
            survey.taken.remove(&self.bookmark.id);
            (self.bookmark.marks.status, self.presence) = (Status::Truncated, Presence::Gone);
            (self.file, self.seen) = (None, None);
            return Ok(());
        };
        let print = Fingerprint::take(&file, stat.len)?.ok_or(ErrorKind::NotFound)?;
        hub.say(format_args!("{name} was truncated: {} is taken as its copy", place.display()));
        let marks = &mut self.bookmark.marks;
        let lost = marks
            .fingerprint
            .len
            .saturating_sub(stat.len.max(marks.offered).max(marks.acknowledged));
        if lost > 0 {
            let lost = counted(lost, "byte");
            hub.warn(format_args!("{name} was truncated with {lost} that its copy lacks"));
        }
        marks.status = Status::Rotated;
        survey.taken.remove(&self.bookmark.id);
        survey.taken.insert(stat.id);
        self.lose_name();
        (self.bookmark.id, self.bookmark.place, self.file) = (stat.id, place, None);
        self.turns.examined = Extent::default();
        self.accept(Arc::new(file), stat, print, survey);
        Ok(())
    }

    fn accept(&mut self, file: Arc<File>, stat: Stat, print: Fingerprint, survey: &mut Survey) {
        let marks = &mut self.bookmark.marks;
        // An empty file has only its time to show that it was written to and truncated.
        if marks.fingerprint != print
            || print.len == 0 && marks.modified_nanos != stat.modified_nanos
        {
            (marks.fingerprint, marks.modified_nanos) = (print, stat.modified_nanos);
            self.changed_at = Instant::now();
        }
        (self.seen, self.was_ever_seen) = (Some(stat), true);
        if self.file.is_none() && survey.spare_descriptors > 0 {
            survey.spare_descriptors -= 1;
            self.file = Some(file);
        }
    }
}
