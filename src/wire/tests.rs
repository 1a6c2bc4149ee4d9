//! Our batch code against the generated one, on valid and on damaged input.

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use prost::Message;

use super::v1::piece::Piece;
use super::*;
use crate::model::{GAP_KEY, NewRecord, Record};
use crate::runtime::Pool;

/// A timestamp, a payload and metadata.
type Plain = (u64, Vec<u8>, BTreeMap<String, String>);

pub(crate) fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 512,
        ..Config::default()
    }
}

fn records() -> impl Strategy<Value = Vec<Plain>> {
    vec(
        (
            (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift),
            vec(any::<u8>(), 0..200),
            btree_map("[a-dя]?", "[xyя]{0,3}", 0..4),
        ),
        1..12,
    )
}

fn pairs(meta: &BTreeMap<String, String>) -> Vec<(&str, &str)> {
    meta.iter().map(|(key, value)| (&**key, &**value)).collect()
}

fn build(records: &[Plain]) -> BatchBuilder {
    fill(BatchBuilder::default(), records)
}

fn fill(mut builder: BatchBuilder, records: &[Plain]) -> BatchBuilder {
    for (number, (timestamp, payload, meta)) in (1..).zip(records) {
        let meta = pairs(meta);
        let record = NewRecord::new(payload).with_meta(&meta);
        builder.push(number, *timestamp, &record, (&Pool::default(), 0));
    }
    builder
}

fn read(batch: &Batch, skip: u32) -> Vec<Plain> {
    let run = v1::Run {
        skip,
        count: batch.count() - skip,
        batch: batch.body.clone(),
        ..Default::default()
    };
    let plain = |record: Record| {
        let meta = record.meta().map(|(key, value)| (key.into(), value.into())).collect();
        (record.timestamp(), record.payload().to_vec(), meta)
    };
    records_of(&[Piece::Run(run)]).unwrap().into_iter().map(plain).collect()
}

fn records_of(pieces: &[Piece]) -> Result<Vec<Record>, Malformed> {
    let mut all = Vec::new();
    for piece in pieces {
        piece.pages(&Pool::default())?.for_each(|record| all.push(record))?;
    }
    Ok(all)
}

fn batch_in(request: &Bytes) -> Option<Batch> {
    let Ok(Request::Data(body)) = Request::parse(request) else { return None };
    Batch::parse(body.open(&Pool::default()).ok()?).ok()
}

/// Consecutive runs, each with the number of its session.
fn runs(batches: &[(u8, Vec<Plain>)]) -> Vec<Piece> {
    let mut first_offset = 7;
    let run = |(session, records): &(u8, Vec<Plain>)| {
        let meta = vec![v1::Label { key: "a".into(), value: session.to_string() }];
        let request = build(records).encode(0..records.len(), 0, &Pool::default());
        first_offset += records.len() as u64;
        Piece::Run(v1::Run {
            first_offset: first_offset - records.len() as u64,
            count: records.len() as u32,
            origin: encode(&v1::Origin { session_id: session.to_string(), meta }),
            batch: batch_in(&request).unwrap().body,
            ..Default::default()
        })
    };
    batches.iter().map(run).collect()
}

fn describe(records: &[Record], sorts_meta: bool) -> Vec<String> {
    let describe = |record: &Record| {
        let mut meta: Vec<_> = record.meta().collect();
        meta.sort_by_key(|label| sorts_meta.then_some(label.0));
        format!("{record:?} {} {meta:?}", record.timestamp())
    };
    records.iter().map(describe).collect()
}

/// The protocol's rules, applied to what prost decodes.
fn read_with_prost(body: &Bytes) -> Vec<Plain> {
    let batch = ua::DataBatch::decode(body.clone()).unwrap();
    let times = batch.timestamp.into_iter().chain(std::iter::repeat(0));
    let mut all: Vec<Plain> = times
        .zip(batch.payload)
        .map(|(at, payload)| (at, payload.into(), BTreeMap::new()))
        .collect();
    for item in batch.meta {
        let runs: Vec<_> = item
            .skip_start
            .iter()
            .zip(&item.skip_length)
            .map(|(&start, &len)| start..start + len)
            .collect();
        let indexes = (0..).filter(|index| !runs.iter().any(|run| run.contains(index)));
        for (value, index) in item.value.into_iter().zip(indexes) {
            all[index as usize].2.insert(item.key.clone(), value);
        }
    }
    all
}

fn parse_meta(records: u64, values: usize, runs: &[(u32, u32)]) -> Result<Batch, Malformed> {
    let (skip_start, skip_length) = runs.iter().copied().unzip();
    let item = ua::MessageMetaItem {
        key: "k".into(),
        value: vec!["v".into(); values],
        skip_start,
        skip_length,
    };
    let (seq_no, payload) = ((1..=records).collect(), vec![Bytes::new(); records as usize]);
    Batch::parse(encode(&ua::DataBatch {
        seq_no,
        payload,
        meta: vec![item],
        timestamp: Vec::new(),
    }))
}

#[test]
fn a_column_is_encoded_as_the_protocol_shows_it() {
    let meta = |index| [2, 3, 5].contains(&index).then(|| ("k".to_owned(), "v".to_owned()));
    let records: Vec<Plain> =
        (0..7).map(|index| (0, Vec::new(), meta(index).into_iter().collect())).collect();
    let request = ua::Request::decode(build(&records).encode(0..7, 0, &Pool::default())).unwrap();
    let Some(ua::request::Request::DataBatch(batch)) = request.request else { panic!("no batch") };
    let item = &batch.meta[0];
    assert_eq!(
        (item.value.len(), &item.skip_start[..], &item.skip_length[..]),
        (3, &[0, 4][..], &[2, 1][..])
    );
}

#[test]
fn runs_may_not_overlap_or_overrun() {
    assert!(parse_meta(7, 3, &[(0, 2), (4, 1), (6, 1)]).is_ok());
    assert!(parse_meta(7, 3, &[(0, 2), (1, 1)]).is_err());
    assert!(parse_meta(7, 3, &[(0, 5)]).is_err());
    assert!(parse_meta(7, 1, &[(4, 1)]).is_err());
    assert!(parse_meta(7, 0, &[(0, u32::MAX)]).is_err());
}

#[test]
fn numbers_may_be_unpacked_and_between_payloads() {
    let batch =
        Batch::parse(Bytes::from_static(b"\x08\x05\xa2\x06\x01a\x18\x00\x08\x07\xa2\x06\x01b"))
            .unwrap();
    assert_eq!((batch.first_seq_no(), batch.last_seq_no(), batch.count_through(6)), (5, 7, 1));
    assert_eq!(read(&batch, 0), read_with_prost(&batch.body));
}

#[test]
fn a_stated_size_is_checked_before_memory_is_taken_and_against_what_comes_out() {
    let text = Compressed::new(vec![b'x'; 100_000].into());
    for len in [99_999, 100_001, u32::MAX] {
        assert!(Compressed { len, ..text.clone() }.open(&Pool::default()).is_err());
    }
    assert_eq!(text.open(&Pool::default()).unwrap().len(), 100_000);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_range_reads_back_within_its_limit(records in records(), first in 0..12usize, limit in 0..2000usize, skip in 0..3u32) {
        let (mut builder, first) = (build(&records), first % records.len());
        if skip == 0 {
            // As before a resend.
            builder.encode(0..records.len(), 0, &Pool::default());
        }
        let count = builder.count_fitting(first..records.len(), limit);
        let request = builder.encode(first..first + count, 1 << 62, &Pool::default());
        prop_assert!(count == 1 || request.len() <= limit);
        let batch = batch_in(&request).unwrap();
        prop_assert_eq!(batch.last_seq_no(), (1 << 62) + (first + count) as u64);
        prop_assert_eq!(&read_with_prost(&batch.body)[..], &records[first..first + count]);
        let skip = skip.min(batch.count());
        prop_assert_eq!(&read(&batch, skip)[..], &records[first + skip as usize..first + count]);
    }

    #[test]
    fn inherited_metadata_is_encoded_as_if_each_record_had_it(groups in vec((btree_map("[a-e]", "[xy]?", 0..3), records()), 1..4), first in 0..12usize, limit in 0..2000usize) {
        let (mut builder, mut wanted) = (BatchBuilder::default(), Vec::new());
        for (inherited, records) in groups {
            builder.inherit(&pairs(&inherited));
            for (timestamp, payload, mut meta) in records {
                meta.retain(|key, _| !inherited.contains_key(key));
                let number = wanted.len() as u64 + 1;
                builder.push(number, timestamp, &NewRecord::new(&payload).with_meta(&pairs(&meta)), (&Pool::default(), 0));
                meta.extend(inherited.clone());
                wanted.push((timestamp, payload, meta));
            }
        }
        let sizes = |builder: &BatchBuilder| Vec::from_iter(builder.rows().iter().map(|row| (row.size, row.keys)));
        prop_assert_eq!(sizes(&builder), sizes(&build(&wanted)));
        let first = first % wanted.len();
        let count = builder.count_fitting(first..wanted.len(), limit);
        let request = builder.encode(first..first + count, 0, &Pool::default());
        prop_assert!(count == 1 || request.len() <= limit);
        prop_assert_eq!(&read_with_prost(&batch_in(&request).unwrap().body)[..], &wanted[first..first + count]);
    }

    #[test]
    fn a_built_batch_is_described_as_a_parsed_one_is(mut records in records(), losses: u16, is_timed: bool) {
        for (index, (_, payload, meta)) in records.iter_mut().enumerate().filter(|(index, _)| losses >> index & 1 == 1) {
            payload.truncate(index % 2);
            meta.insert(GAP_KEY.into(), "x".into());
        }
        let builder = if is_timed { BatchBuilder::default() } else { BatchBuilder::untimed() };
        let built = fill(builder, &records).into_batch(&Pool::default()).unwrap();
        let parsed = CheckedBatch::new(built.body.clone(), &Pool::default()).unwrap();
        let facts = |it: CheckedBatch| (it.count, it.first_seq_no, it.last_seq_no, it.times, it.losses);
        prop_assert_eq!(facts(built), facts(parsed));
    }

    #[test]
    fn a_block_gives_back_any_choice_of_records(batches in vec((0..3u8, records()), 1..5), chosen: u64, skip in 0..3u32, compress: bool) {
        let mut records = records_of(&runs(&batches)).unwrap();
        records.retain(|record| (chosen | chosen >> 1) >> (record.offset() % 64) & 1 == 1);
        let skip = skip.min(records.len() as u32);
        let block = [Piece::Block(v1::Block { skip, ..encode_block(&records, compress) })];
        let wanted = &records[skip as usize..];
        prop_assert_eq!(describe(&records_of(&block).unwrap(), false), describe(wanted, false));

        let plain = transcode(block.to_vec(), v1::Encoding::Plain, &Pool::default()).unwrap();
        prop_assert!(plain.iter().all(|piece| matches!(piece, Piece::Run(run) if run.batch_len == 0)));
        prop_assert_eq!(describe(&records_of(&plain).unwrap(), true), describe(wanted, true));
    }

    #[test]
    fn a_damaged_block_is_refused_or_stays_within_its_offsets(batches in vec((0..3u8, records()), 1..3), edits in vec((any::<usize>(), any::<usize>(), any::<u8>()), 1..4), compress: bool) {
        let mut block = encode_block(&records_of(&runs(&batches)).unwrap(), compress);
        for (column, at, byte) in edits {
            let data = &mut block.columns[column % 8].data;
            let mut bytes = data.to_vec();
            bytes.iter_mut().skip(at % data.len().max(1)).take(1).for_each(|old| *old = byte);
            *data = bytes.into();
        }
        let offsets = block.first_offset..block.end_offset;
        let records = records_of(&[Piece::Block(block)]).unwrap_or_default();
        prop_assert_eq!(describe(&records, false).len(), records.iter().filter(|it| offsets.contains(&it.offset())).count());
    }

    #[test]
    fn a_damaged_batch_is_refused_or_read_as_prost_reads_it(records in records(), edits in vec((any::<usize>(), any::<u8>()), 1..4)) {
        let short: Vec<Plain> = records.into_iter().map(|(at, payload, meta)| (at % 200, payload.into_iter().take(2).collect(), meta)).collect();
        let mut request = build(&short).encode(0..short.len(), 0, &Pool::default()).to_vec();
        for (at, byte) in edits {
            let at = at % request.len();
            request[at] = byte;
        }
        if let Some(batch) = batch_in(&request.into()) {
            let ours = read(&batch, 0);
            prop_assert_eq!(ours.len(), batch.count() as usize);
            // prost also refuses field numbers that are out of range, which we skip as unknown.
            if ua::DataBatch::decode(batch.body.clone()).is_ok() {
                prop_assert_eq!(ours, read_with_prost(&batch.body));
            }
        }
    }
}
