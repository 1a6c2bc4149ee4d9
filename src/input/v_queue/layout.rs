//! What a v_queue directory holds, and its small text files. Everything is opened for reading only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::place::Place;

/// A line holds two file names and a few numbers.
const MAX_LINE_BYTES: u64 = 1024;
const MAX_REREADS: usize = 100;

pub(super) type Listing = BTreeMap<String, QueueFiles>;

/// One queue's files, as they were listed at one moment.
#[derive(Clone, Debug)]
pub(super) struct QueueFiles {
    dir: PathBuf,
    pub(super) name: String,
    pub(super) parts: BTreeSet<u32>,
    pub(super) consumers: BTreeSet<String>,
}

pub(super) fn list(dir: &Path) -> anyhow::Result<Listing> {
    let names: io::Result<Vec<String>> = fs::read_dir(dir).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    let names = names.with_context(|| format!("cannot read {}", dir.display()))?;
    let empty = |name: &str| QueueFiles {
        dir: dir.into(),
        name: name.into(),
        parts: BTreeSet::new(),
        consumers: BTreeSet::new(),
    };
    let announced = names.iter().filter_map(|name| name.strip_suffix("_info_queue"));
    let mut queues: Listing = announced.map(|name| (name.into(), empty(name))).collect();
    for (queue, part) in names.iter().filter_map(|name| parse_part_name(name)) {
        // A queue that has lost its info file still has its records.
        if queues.contains_key(queue) || empty(queue).part_file(part, "queue").exists() {
            queues.entry(queue.into()).or_insert_with(|| empty(queue)).parts.insert(part);
        }
    }
    for (queue, consumer) in names.iter().filter_map(|name| name.split_once("_info_pop_")) {
        let is_scratch = consumer.ends_with(".lock") || consumer.contains(".tmp");
        if let Some(queue) = queues.get_mut(queue).filter(|_| !is_scratch) {
            queue.consumers.insert(consumer.into());
        }
    }
    Ok(queues)
}

impl QueueFiles {
    /// `kind` is `queue`, `dict` or `info_push`.
    pub(super) fn part_file(&self, part: u32, kind: &str) -> PathBuf {
        let name = &self.name;
        self.dir.join(format!("{name}-{part}/{name}_{kind}"))
    }

    /// Whether the writer has moved on from this part.
    pub(super) fn is_sealed(&self, part: u32) -> bool {
        self.parts.last().is_some_and(|&last| part < last)
    }

    /// How far the writer says that a part is written, if that can be trusted.
    pub(super) fn published_end(&self, part: u32) -> anyhow::Result<Option<u64>> {
        let line = first_line(&self.part_file(part, "info_push"))?;
        Ok(checked_numbers(&line).map(|[end, _count]| end))
    }

    /// A writer that finds its info file damaged starts over at part 0, so that places no longer
    /// rise with time.
    pub(super) fn check_order(&self) -> anyhow::Result<()> {
        let Some(&last) = self.parts.last() else { return Ok(()) };
        // In this order, as a writer announces a part before it writes to it.
        let is_written = self.part_len(last) > 0;
        let line = first_line(&self.dir.join(format!("{}_info_queue", self.name)))?;
        match checked_numbers(&line) {
            Some([current]) if is_written && current < last.into() => bail!(
                "its writer is at part {current}, yet part {last} has records: \
                 move the parts after {current} to a directory of their own"
            ),
            _ => Ok(()),
        }
    }

    /// The place of the first record that a consumer has not read.
    pub(super) fn position_of(&self, consumer: &str) -> anyhow::Result<Place> {
        let path = self.dir.join(format!("{}_info_pop_{consumer}", self.name));
        // The line has no checksum and is overwritten in place, so one read may be torn.
        let mut line = first_line(&path)?;
        for _ in 0..MAX_REREADS {
            if std::mem::replace(&mut line, first_line(&path)?) == line {
                break;
            }
        }
        let place = parse_position(&line)
            .with_context(|| format!("{} holds no position", path.display()))?;
        self.check_position(place).map(|()| place)
    }

    /// The part numbers that are missing between two parts.
    pub(super) fn gaps(&self) -> impl Iterator<Item = Range<u32>> {
        let neighbours = self.parts.iter().zip(self.parts.iter().skip(1));
        neighbours.map(|(before, &after)| before + 1..after).filter(|gap| !gap.is_empty())
    }

    /// Whether a part is older than all that are left. Deleting those is how v_queue is pruned.
    pub(super) fn is_pruned(&self, part: u32) -> bool {
        self.parts.first().is_some_and(|&first| part < first)
    }

    fn check_position(&self, place: Place) -> anyhow::Result<()> {
        let part = place.part;
        if self.is_pruned(part) || place == Place::default() {
            return Ok(());
        }
        let is_there = if self.is_sealed(part) {
            self.parts.contains(&part)
        } else {
            self.part_file(part, "queue").exists()
        };
        ensure!(is_there, "its part {part} does not exist");
        // It may have read bytes that a sealed part has lost since.
        let published = if self.is_sealed(part) { self.published_end(part)? } else { None };
        let end = self.part_len(part).max(published.unwrap_or(0));
        ensure!(place.position <= end, "its position ({place}) is past the part's end at {end}");
        Ok(())
    }

    fn part_len(&self, part: u32) -> u64 {
        fs::metadata(self.part_file(part, "queue")).map_or(0, |file| file.len())
    }
}

pub(super) fn open_if_present(path: &Path) -> anyhow::Result<Option<File>> {
    match File::open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        file => file.map(Some).with_context(|| format!("cannot open {}", path.display())),
    }
}

/// v_queue reads an empty file as the start of the queue.
pub(super) fn parse_position(line: &str) -> Option<Place> {
    if line.is_empty() {
        return Some(Place::default());
    }
    let [position, _count, part] = last_numbers(line)?;
    Some(Place { part: part.try_into().ok()?, position })
}

/// The numbers before a line's checksum, unless that is stale or the line is torn.
pub(super) fn checked_numbers<const N: usize>(line: &str) -> Option<[u64; N]> {
    let (fields, crc) = line.rsplit_once(';')?;
    let is_sound = crc.parse() == Ok(crc32fast::hash(&line.as_bytes()[..=fields.len()]));
    last_numbers(fields).filter(|_| is_sound)
}

/// From the right, as the names before them are stale in a queue that was renamed by hand.
fn last_numbers<const N: usize>(line: &str) -> Option<[u64; N]> {
    let (mut fields, mut numbers) = (line.rsplit(';'), [0; N]);
    for number in numbers.iter_mut().rev() {
        *number = fields.next()?.parse().ok()?;
    }
    fields.next().map(|_name| numbers)
}

fn parse_part_name(name: &str) -> Option<(&str, u32)> {
    let (queue, digits) = name.rsplit_once('-')?;
    let part: u32 = digits.parse().ok()?;
    (part.to_string() == digits).then_some((queue, part))
}

/// Empty if the file is missing.
fn first_line(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    if let Some(file) = open_if_present(path)? {
        let read = file.take(MAX_LINE_BYTES).read_to_end(&mut bytes);
        read.with_context(|| format!("cannot read {}", path.display()))?;
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().trim().into())
}
