//! The marks of past producers, in files beside the log, so that a snapshot need not repeat them.
//!
//! A file is written once. Every mark in it was durable in the log before, so any part of a file
//! is true, and a later file's mark replaces an earlier one's.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::queue::log::frame::Body;
use crate::queue::log::ledger::{self, Mark, ProducerKey};
use crate::queue::log::segment::{Kind, Listed, Segment, SegmentName};
use crate::queue::log::survey::Survey;
use crate::queue::log::tail::Log;
use crate::queue::{QueueError, Storage};
use crate::runtime::random_u64;
use crate::wire::stored;

const MAX_FILES: usize = 256;
/// About 3 MB, which bounds the memory that writing a file takes.
const FRAMES_PER_WRITE: usize = 16;

pub(crate) struct Archive {
    storage: Storage,
    dir: PathBuf,
    /// Oldest first.
    files: VecDeque<Arc<Segment>>,
    /// How many marks the files hold, counting those that a later file replaces.
    marks: usize,
}

impl Archive {
    pub(crate) fn open(
        storage: &Storage,
        dir: &Path,
        files: Vec<Listed>,
    ) -> Result<(Self, BTreeMap<ProducerKey, Mark>), QueueError> {
        let (mut all, mut marks) = (BTreeMap::new(), 0);
        for file in &files {
            let survey = Survey::of(storage, &file.segment, file.len)?;
            marks += survey.ledger.marks.len();
            all.extend(survey.ledger.marks);
        }
        let files = files.into_iter().map(|file| file.segment).collect();
        Ok((Self { storage: storage.clone(), dir: dir.into(), files, marks }, all))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The log had this many offsets when the newest file was written.
    pub(crate) fn end_offset(&self) -> u64 {
        self.files.back().map_or(0, |file| file.name.first_offset)
    }

    /// Whether to write it anew, for this many producers. Each mark is rewritten a constant number
    /// of times on average.
    pub(crate) fn is_wasteful(&self, producers: usize) -> bool {
        self.marks > 2 * producers || self.files.len() >= MAX_FILES
    }

    /// Adds a file with the `count` marks.
    pub(crate) fn add(
        &mut self,
        log: &Log,
        marks: impl Iterator<Item = stored::Mark>,
        count: usize,
    ) -> Result<(), QueueError> {
        let name = SegmentName {
            number: self.files.back().map_or(0, |last| last.name.number + 1),
            first_offset: log.next_offset,
            salt: random_u64(&*self.storage.clock),
            kind: Kind::Sessions,
            ..log.segment.name
        };
        let file = Arc::new(Segment::new(&self.dir, name));
        let written = self.write(file.clone(), ledger::snapshot(Default::default(), marks, count));
        if written.is_ok() || self.storage.remove(&self.dir, &file.path).is_err() {
            self.files.push_back(file);
            self.marks += count;
        }
        written
    }

    /// Leaves only the `count` marks.
    pub(crate) fn replace(
        &mut self,
        log: &Log,
        marks: impl Iterator<Item = stored::Mark>,
        count: usize,
    ) -> Result<(), QueueError> {
        self.add(log, marks, count)?;
        // Oldest first, so that a crash never uncovers a mark that a later file had replaced.
        while self.files.len() > 1 {
            self.storage.remove(&self.dir, &self.files[0].path)?;
            self.files.pop_front();
        }
        self.marks = count;
        Ok(())
    }

    fn write(
        &self,
        file: Arc<Segment>,
        mut frames: impl Iterator<Item = Body>,
    ) -> Result<(), QueueError> {
        let mut log = Log::create(&self.storage, &self.dir, file)?;
        loop {
            let part: Vec<_> = frames.by_ref().take(FRAMES_PER_WRITE).collect();
            if part.is_empty() {
                // A frame after the last sync lets `verify` tell damage from a write cut short.
                log.append(&[Body::State(Default::default())], 0, 0)?;
                return self.storage.sync_dir(&self.dir);
            }
            log.append(&part, 0, 0)?;
        }
    }
}
