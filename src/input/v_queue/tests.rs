//! Seeded properties of the parsers, on files that the `v_queue` crate writes.

use std::fs;
use std::io::Cursor;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;
use v_queue::record::{FormatVersion, Mode, MsgType};

use super::frames::{Frames, HEADER_BYTES};
use super::items::Items;
use super::layout::{self, checked_numbers, parse_position};
use super::part::{Item, Payload, split_compressed};
use super::place::Place;
use super::report::Report;

fn written(bodies: &[(Vec<u8>, bool)], is_v3: bool) -> TempDir {
    let dir = TempDir::new().unwrap();
    let format = if is_v3 { FormatVersion::V3 } else { FormatVersion::V2 };
    let path = dir.path().to_str().unwrap();
    let mut queue =
        v_queue::queue::Queue::new_with_format(path, "q", Mode::ReadWrite, format).unwrap();
    for (body, is_object) in bodies {
        queue.push(body, if *is_object { MsgType::Object } else { MsgType::String }).unwrap();
    }
    dir
}

struct Silent;

impl crate::input::Observer for Silent {
    fn note(&self, _: std::fmt::Arguments<'_>) {}
}

fn items(dir: &TempDir) -> Vec<Item> {
    let report = Report::new("q", std::sync::Arc::new(Silent));
    let files = layout::list(dir.path()).unwrap().remove("q").unwrap();
    let mut source = Items::new(files, 1 << 20, &report);
    std::iter::from_fn(|| source.next().unwrap()).collect()
}

fn bodies() -> impl Strategy<Value = Vec<(Vec<u8>, bool)>> {
    vec((vec(any::<u8>(), 0..80), any::<bool>()), 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_v_queue_writes_is_read_back(bodies in bodies(), is_v3: bool) {
        let read = items(&written(&bodies, is_v3)).into_iter().map(|item| item.content);
        let sent = bodies.into_iter().map(|(bytes, is_object)| Ok(Payload { bytes, is_object }));
        prop_assert_eq!(read.collect::<Vec<_>>(), sent.collect::<Vec<_>>());
    }

    #[test]
    fn damage_costs_only_the_records_it_touches_and_every_byte_is_accounted_for(
        bodies in bodies(),
        flips in vec((any::<Index>(), 1..=u8::MAX), 0..4),
        cut: Option<Index>,
    ) {
        let dir = written(&bodies, true);
        let (path, before) = (dir.path().join("q-0/q_queue"), items(&dir));
        let whole = fs::read(&path).unwrap();
        let mut bytes = whole.clone();
        flips.iter().for_each(|(at, bits)| *at.get_mut(&mut bytes) ^= bits);
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(whole.len())));
        fs::write(&path, &bytes).unwrap();

        let after = items(&dir);
        let starts = after.iter().map(|item| item.place.position).chain([whole.len() as u64]);
        prop_assert!(starts.eq([0].into_iter().chain(after.iter().map(|item| item.end))));
        let untouched = before.iter().filter(|item| {
            let range = item.place.position as usize..item.end as usize;
            bytes.get(range.clone()) == whole.get(range)
        });
        prop_assert!(untouched.eq(after.iter().filter(|item| item.content.is_ok())));
    }

    #[test]
    fn a_header_with_any_length_and_no_right_checksum_is_no_record(
        len in prop_oneof![0..200_u32, any::<u32>()],
        rest in vec(any::<u8>(), HEADER_BYTES..200),
    ) {
        let magic = 0xEEEF_FE33_u32.to_le_bytes();
        let bytes = [&[0; 8][..], &len.to_le_bytes(), &magic, &rest].concat();
        prop_assert_eq!(Frames::new(Cursor::new(&bytes)).find(0, bytes.len() as u64).unwrap(), None);
    }

    #[test]
    fn only_the_true_original_length_is_believed(body in vec(any::<u8>(), 0..200), forged: u32) {
        let packed = zstd::bulk::compress(&body, 3).unwrap();
        for len in [body.len() as u32, body.len() as u32 + 1, forged] {
            let stored = [&len.to_le_bytes()[..], &packed].concat();
            let expected = (len as usize == body.len()).then_some((body.len(), &packed[..]));
            prop_assert_eq!(split_compressed(&stored), expected);
        }
    }

    #[test]
    fn a_line_counts_only_with_its_checksum(name in "\\PC{1,20}", end: u64, count: u32) {
        let fields = format!("{name};{end};{count};");
        let crc = crc32fast::hash(fields.as_bytes());
        prop_assert_eq!(checked_numbers(&format!("{fields}{crc}")), Some([end, count.into()]));
        prop_assert_eq!(checked_numbers::<2>(&format!("x{fields}{crc}")), None);
    }

    #[test]
    fn a_position_is_read_whatever_the_names_are(names in "\\PC{0,20}", position: u64, part: u32) {
        let line = format!("{names};c;{position};7;{part}");
        prop_assert_eq!(parse_position(&line), Some(Place { part, position }));
        prop_assert_eq!(parse_position(&format!("{line}x")), None);
    }

    #[test]
    fn numbers_rise_with_places_and_give_them_back(pair in [(0..16_000_000_u32, 0..1_u64 << 40), (0..16_000_000, 0..1 << 40)]) {
        let [a, b] = pair.map(|(part, position)| Place { part, position });
        prop_assert_eq!(a.cmp(&b), a.seq_no().unwrap().cmp(&b.seq_no().unwrap()));
        prop_assert_eq!(Place::from_seq_no(a.seq_no().unwrap()), Some(a));
    }
}
