//! Holds what the agent has against what the writers wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use futures::{FutureExt, StreamExt};

use super::super::dir::{LogFile, Stat};
use super::world::World;
use super::writer::{Line, Text};
use crate::model::{Entry, Name};
use crate::testing::MemoryAgent;

pub(super) fn entries(agent: &MemoryAgent) -> Vec<Entry> {
    let queue = agent.agent().queue(&Name::default()).now_or_never().unwrap().unwrap();
    queue.reader(None).up_to_present().map(Result::unwrap).collect().now_or_never().unwrap()
}

pub(super) fn check(world: &World, entries: &[Entry], complaints: &[String], was_restored: bool) {
    let texts = world.texts.borrow();
    let stored = check_records(world, &texts, entries, was_restored);
    let on_disk = on_disk(world);
    assert_eq!(Vec::from_iter(on_disk.difference(&stored)), [&0; 0], "on disk, and not stored");

    let mut in_gaps = BTreeSet::new();
    for entry in entries {
        let Entry::Gap(gap) = entry else { continue };
        let detail = gap.detail().unwrap();
        let is_lost = |line: &&Line| !stored.contains(&line.id) && !in_gaps.contains(&line.id);
        // A container's other stream may be ahead of the position that a gap names.
        let is_true = |lines: &Vec<&Line>| {
            lines.iter().any(is_lost) && (world.is_cri() || lines.iter().all(is_lost))
        };
        let fits =
            Vec::from_iter(texts.iter().filter_map(|text| named_by(&detail, text)).filter(is_true));
        assert!(!fits.is_empty(), "a false gap: {detail}");
        // Where several texts fit, each gets the benefit of the doubt.
        in_gaps.extend(fits.iter().filter(|_| fits.len() == 1).flatten().map(|line| line.id));
    }
    let details = || {
        entries
            .iter()
            .filter_map(|entry| if let Entry::Gap(gap) = entry { gap.detail() } else { None })
    };
    let is_doubt = |complaint: &str| world.is_cri() && complaint.contains("waited to be joined");
    for text in texts.iter() {
        let reported = Vec::from_iter(
            details().filter_map(|detail| named_by(&detail, text)).flatten().map(|it| it.id),
        );
        let missing = text
            .lines
            .iter()
            .find(|line| !stored.contains(&line.id) && !reported.contains(&line.id));
        // Only the last few files that are gone are remembered, so a restore can take more unseen.
        let is_in_doubt =
            world.is_cri() && !reported.is_empty() || complaints.iter().any(|it| is_doubt(it));
        let silent = missing.filter(|line| {
            !was_restored && !is_in_doubt && line.range.end <= world.known_len(text)
        });
        assert_eq!(silent.map(|line| line.id), None, "known, lost and in no gap");
    }
    for complaint in complaints {
        assert!(
            is_doubt(complaint)
                || was_restored && complaint.contains("vanished")
                || details().any(|it| it == *complaint),
            "a false warning: {complaint}"
        );
    }
}

/// Each is whole, once and in order. Returns their ids.
fn check_records(
    world: &World,
    texts: &[Text],
    entries: &[Entry],
    was_restored: bool,
) -> BTreeSet<usize> {
    let lines = texts
        .iter()
        .enumerate()
        .flat_map(|(index, text)| text.lines.iter().map(move |line| (line.id, (index, line))));
    let (lines, mut stored, mut last) =
        (BTreeMap::from_iter(lines), BTreeSet::new(), BTreeMap::new());
    for entry in entries {
        let Entry::Record(record) = entry else {
            world.tell(format_args!("a gap by {:.4}", entry.stored().unwrap().session_id()));
            continue;
        };
        let (ids, stream) =
            (ids(record.payload()), record.meta().find(|it| it.0 == "log.iostream"));
        world.tell(format_args!(
            "stored {ids:?} by {} at {}",
            &record.session_id()[..4],
            record.seq_no()
        ));
        let mut expected = Vec::<u8>::new();
        for id in ids {
            let ((index, line), is_new) = (lines[&id], stored.insert(id));
            // Where it is lost what a container's streams held, that is repeated and not left out.
            assert!(
                is_new || world.is_cri() && (was_restored || texts[index].is_cut),
                "#{id} is stored twice"
            );
            // After a restore, an older file's lines may be sent again behind a newer one's.
            let order = (&texts[index].log, stream, was_restored.then_some(index));
            assert!(!is_new || last.insert(order, id) < Some(id), "#{id} is out of order");
            let bytes = &texts[index].bytes[line.range.clone()];
            expected.extend(match world.is_cri() {
                true if bytes[35] == b'P' => &bytes[37..bytes.len() - 1],
                true => &bytes[37..],
                false => bytes,
            });
        }
        let expected = expected.strip_suffix(b"\n").unwrap_or(&expected);
        assert!(
            record.payload() == expected,
            "not whole: {:.60?}",
            String::from_utf8_lossy(record.payload())
        );
    }
    stored
}

/// The lines that a gap is about, if it can be about this text.
fn named_by<'a>(detail: &str, text: &'a Text) -> Option<Vec<&'a Line>> {
    let mut numbers = detail.split(' ').filter_map(|word| word.parse::<usize>().ok());
    let (len, from) = (numbers.next()?, numbers.next()?);
    let lines =
        text.lines.iter().filter(|line| line.range.end > from && line.range.start < from + len);
    let is_fit = detail.starts_with(text.log.to_str()?) && from + len <= text.bytes.len();
    is_fit.then(|| lines.collect())
}

fn on_disk(world: &World) -> BTreeSet<usize> {
    let unpacked = |extension, bytes: &[u8]| match extension {
        Some("gz") => io::read_to_string(flate2::read::GzDecoder::new(bytes)).unwrap().into_bytes(),
        Some("zst") => zstd::decode_all(bytes).unwrap(),
        _ => bytes.to_vec(),
    };
    let files = world.files.borrow();
    let all = files.names.iter().map(|(name, it)| {
        unpacked(name.extension().and_then(|it| it.to_str()), &it.bytes.borrow())
    });
    all.flat_map(|bytes| ids(&bytes)).collect()
}

fn ids(bytes: &[u8]) -> Vec<usize> {
    let marks = str::from_utf8(bytes).unwrap().split('#').skip(1);
    marks.filter_map(|mark| mark.split_once(';')?.0.parse().ok()).collect()
}

impl LogFile for Vec<u8> {
    fn stat(&self) -> io::Result<Stat> {
        Ok(Stat { len: self.len() as u64, ..Stat::default() })
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.get(position as usize..).unwrap_or_default().read(buffer)
    }

    fn next_data(&self, position: u64) -> u64 {
        position
    }
}
