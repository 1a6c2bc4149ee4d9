//! The decoder's three rules, and the traces that it knows.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

type Records = Vec<(u64, Vec<u8>)>;

/// Decodes `input[..end]` for each of `ends`, each time with a new decoder, as after a crash.
fn decode(decoding: &Decoding, input: &[u8], ends: &[usize], read_size: usize) -> Records {
    let (charset, mut resume, mut records) =
        (decoding.charset(input), Resume::default(), Records::new());
    for &end in ends.iter().chain([&input.len()]) {
        let mut decoder = Decoder::new(decoding, charset, resume, false);
        let mut rest = input.get(decoder.read_position() as usize..end).unwrap_or_default();
        loop {
            let count = decoder.fill(read_size, |to| std::io::Read::read(&mut rest, to)).unwrap();
            let flush = if count == 0 && end == input.len() { Flush::All } else { Flush::Nothing };
            while let Some(Piece { record, seq_no }) = decoder.next(flush) {
                let entry = (seq_no, record.payload.into());
                match records.last().is_none_or(|last| last.0 < seq_no) {
                    true => records.push(entry),
                    false => {
                        assert!(records.contains(&entry), "{entry:?} is new, and its number is not")
                    }
                }
            }
            if count == 0 {
                break;
            }
        }
        resume = decoder.resume();
        if end == input.len() {
            break;
        }
    }
    records
}

fn texts(decoding: &Decoding, input: &str) -> Vec<String> {
    let records = decode(decoding, input.as_bytes(), &[], 4096);
    records.into_iter().map(|(_, payload)| String::from_utf8(payload).unwrap()).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn neither_reads_nor_crashes_change_the_records(
        lines in prop::collection::vec((0..6_usize, 0..7_usize), 0..30),
        (is_cri, join) in (any::<bool>(), 0..3_usize),
        mut ends in prop::collection::vec(0..1500_usize, 0..8),
        read_size in 1..100_usize,
    ) {
        let (hole, tags) = ("\0".repeat(600), ["stdout F", "stderr F", "stdout P", "stderr P", "stdout F", "?"]);
        let texts = ["ERROR x", "a.BError: y", "\tat z", "", "plain\r", "Traceback (most recent call last):", &hole];
        let line = |&(tag, text): &(usize, usize)| match is_cri {
            true => format!("2030-01-01T00:00:00Z {} {}\n", tags[tag], texts[text]),
            false => format!("{}\n", texts[text]),
        };
        let input = String::from_iter(lines.iter().map(line));
        let join = [Join::Nothing, Join::Traces, Join::record_start("^[A-Z]").unwrap()][join].clone();
        let decoding = Decoding { format: if is_cri { Format::Cri } else { Format::Lines }, join, encoding: None };
        ends.retain(|&end| end < input.len());
        ends.sort_unstable();
        prop_assert_eq!(decode(&decoding, input.as_bytes(), &ends, read_size), decode(&decoding, input.as_bytes(), &[], 1 << 16));
    }
}

#[test]
fn a_trace_and_the_line_that_reports_it_are_one_record() {
    let decoding = Decoding { join: Join::Traces, ..Decoding::default() };
    for trace in include_str!("../../tests/send/fixtures/traces").split("====\n") {
        let [before, after] = ["12:00:00 INFO start", "12:00:02 INFO next"];
        let input = format!("{before}\n{trace}{after}\n");
        let expected = [before, trace.strip_suffix('\n').unwrap(), after];
        assert_eq!(texts(&decoding, &input), expected);
        assert_eq!(texts(&decoding, &input.replace('\n', "\r\n")), expected);
    }
}

#[test]
fn a_joined_record_stays_within_a_mebibyte() {
    let decoding = Decoding { join: Join::record_start("^start").unwrap(), ..Decoding::default() };
    let input = format!("start\n{}", format!("{}\n", "x".repeat(999)).repeat(3000));
    let records = texts(&decoding, &input);
    assert_eq!((records.len(), records.join("\n") + "\n"), (3, input));
    assert!(records.iter().all(|record| record.len() <= 1 << 20));
}

#[test]
fn only_kubelets_paths_name_a_pod() {
    let decoding = Decoding { format: Format::Cri, ..Decoding::default() };
    let names =
        |path: &str| Vec::from_iter(decoding.meta_of(path.as_ref()).into_iter().map(|it| it.1));
    assert_eq!(
        names("/var/log/pods/shop_web-1_0b5e/app/0.log.20300101-000000.gz"),
        ["shop", "web-1", "app"]
    );
    assert_eq!(
        names("/var/log/containers/web-1_shop_my-app-0b5e.log"),
        ["shop", "web-1", "my-app"]
    );
    assert_eq!(names("/var/lib/docker/containers/0b5e/0b5e-json.log"), [""; 0]);
}

#[test]
fn lines_after_an_exception_with_no_frames_stay_apart() {
    let decoding = Decoding { join: Join::Traces, ..Decoding::default() };
    let lines =
        ["java.net.ConnectException: refused", "GET /a 200", "app.ErrorHandler: installed", "ok"];
    assert_eq!(texts(&decoding, &lines.join("\n")), lines);
}

#[test]
fn a_containers_last_line_needs_no_newline() {
    let decoding = Decoding { format: Format::Cri, join: Join::Traces, encoding: None };
    let input = "2030-01-01T00:00:00Z stdout F ERROR x\n2030-01-01T00:00:00Z stdout F \tat y";
    assert_eq!(texts(&decoding, input), ["ERROR x\n\tat y"]);
}
