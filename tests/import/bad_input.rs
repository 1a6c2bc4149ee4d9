//! What cannot be imported is named with its place, and costs nothing else.

use std::fs;

use crate::process::{AgentProcess, failed, succeeded, wait_until};
use crate::support::*;

/// Of each of `lines`, with its header.
const RECORD_BYTES: usize = 25 + 12;

#[test]
fn damage_is_reported_by_every_run_and_the_rest_arrives() {
    let (old, agent) = (Installation::with(&lines(0..6)), agent());
    old.consume("q", "c", 3);
    old.add_part("q", &lines(6..9));
    old.add_part("q", &lines(9..10));
    old.edit("q-0/q_queue", |bytes| bytes[RECORD_BYTES + 30] ^= 1);
    old.edit("q-1/q_queue", |bytes| bytes.truncate(RECORD_BYTES));
    for _ in 0..2 {
        let errors = failed(old.import(&agent, &[]));
        assert_says(&errors, "queue q: part 0, position 37: 37 bytes are damaged");
        assert_says(&errors, "part 1, position 37: the last 74 bytes of the part are missing");
    }
    assert_eq!(stored(&agent, "q"), [lines(0..1), lines(2..7), lines(9..10)].concat());
    assert_eq!(unread(&agent, "q", "c"), [lines(3..7), lines(9..10)].concat());
}

#[test]
fn a_forged_length_allocates_nothing() {
    let old = Installation::with(&long_lines(0..70_000));
    old.edit("q-0/q_queue", |bytes| {
        bytes[8..12].copy_from_slice(&70_000_000_u32.to_le_bytes());
        bytes[1025 + 8..1025 + 12].fill(0xff);
    });
    let agent = AgentProcess::start(&[], "max_message_size = '200MiB'\nmax_queue_size = '1MiB'");
    let import = old.spawn(&agent, &[]);
    wait_until("the report", || import_log(&agent).contains("position 0: 2050 bytes are damaged"));
    assert!(import.status_field("VmHWM") < 60 << 10);
}

#[test]
fn a_write_that_v_queue_never_finished_is_no_loss() {
    let (old, agent) = (Installation::with(&lines(0..2)), agent());
    old.add_part("q", &lines(2..4));
    for part in ["q-0/q_queue", "q-1/q_queue"] {
        old.edit(part, |bytes| bytes.extend_from_within(..30));
    }
    let output = old.import(&agent, &[]);
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("has not finished").count(), 2);
    succeeded(output);
    assert_eq!(stored(&agent, "q"), lines(0..4));
}

#[test]
fn a_large_record_arrives_and_an_oversized_one_waits_for_a_higher_limit() {
    let records = ["x".repeat(5_000_000), "y".repeat(7_000_000), "last".into()];
    let old = Installation::with(&records);
    let mut agent = AgentProcess::start(&[], "max_message_size = '6MB'");
    assert_says(&failed(old.import(&agent, &[])), "position 5000025: a record of 7000000 bytes");
    assert!(stored(&agent, "q") == records[..1]);
    let keep_going = ["--keep-going", "--rename", "q=without"];
    assert_says(&failed(old.import(&agent, &keep_going)), "position 5000025");
    assert!(stored(&agent, "without") == [&*records[0], "last"]);

    fs::write(agent.path("agent.toml"), "").unwrap();
    agent.restart();
    succeeded(old.import(&agent, &[]));
    assert!(stored(&agent, "q") == records);
    assert_says(
        &failed(old.import(&agent, &keep_going)),
        "position 5000025: an earlier import left",
    );
}

#[test]
fn the_largest_record_that_is_let_through_fits_the_agent() {
    let old = Installation::new();
    let mut writer = old.writer("q", v_queue::record::FormatVersion::V2);
    writer.push(&[b'1'; 100_000 - 256], v_queue::record::MsgType::Object).unwrap();
    let agent = AgentProcess::start(&[], "max_message_size = 100000");
    assert_says(&succeeded(old.import(&agent, &[])), "q: 1 new records");
}

#[test]
fn a_missing_dictionary_stops_the_queue_until_it_is_back() {
    let (old, agent) = (Installation::new(), agent());
    let records = old.add_compressed_part("q");
    fs::rename(old.path("q-0/q_dict"), old.path("aside")).unwrap();
    assert_says(&failed(old.import(&agent, &[])), "dictionary is missing");
    fs::rename(old.path("aside"), old.path("q-0/q_dict")).unwrap();
    assert_says(&succeeded(old.import(&agent, &[])), "q: 50 new records");
    assert_eq!(stored(&agent, "q"), records);
}

#[test]
fn names_that_the_agent_would_refuse_need_a_rename() {
    let (old, agent) = (Installation::with(&lines(0..2)), agent());
    old.add_part("a.b", &lines(0..3));
    old.consume("a.b", "x.y", 1);
    assert_says(&failed(old.import(&agent, &[])), "\"a.b\" is not a valid name");
    assert_eq!(stored(&agent, "q"), lines(0..2));
    succeeded(old.import(&agent, &["--queue", "a.b", "--rename", "a.b=ab", "--rename", "x.y=xy"]));
    assert_eq!(unread(&agent, "ab", "xy"), lines(1..3));
    assert_says(
        &failed(old.import(&agent, &["--dry-run", "--rename", "a.b=q"])),
        "both be named q",
    );
}

#[test]
fn a_position_that_makes_no_sense_moves_nothing() {
    let (old, agent) = (Installation::with(&lines(0..3)), agent());
    let cursors = [("junk", "?"), ("far", "q;far;999;9;0"), ("stale", "q;stale;0;0;5")];
    for (name, line) in cursors {
        fs::write(old.path(&format!("q_info_pop_{name}")), line).unwrap();
    }
    let errors = failed(old.import(&agent, &[]));
    for (name, _) in cursors {
        assert_says(&errors, &format!("consumer {name}: "));
        assert_eq!(unread(&agent, "q", name), lines(0..3));
    }
}

#[test]
fn files_that_were_edited_by_hand_or_lost_cost_no_record() {
    let (old, agent) = (Installation::with(&lines(0..3)), agent());
    old.add_part("q", &lines(3..6));
    fs::remove_file(old.path("q_info_queue")).unwrap();
    fs::write(old.path("q-0/q_info_push"), "").unwrap();
    fs::write(old.path("q-1/q_info_push"), "renamed;37;1;12345\n").unwrap();
    fs::write(old.path("q_info_pop_c"), "\u{feff}renamed;c;37;1;1\r\nrest").unwrap();
    succeeded(old.import(&agent, &[]));
    assert_eq!(stored(&agent, "q"), lines(0..6));
    assert_eq!(unread(&agent, "q", "c"), lines(4..6));
}

#[test]
fn a_writer_that_started_over_and_a_directory_with_no_queue_are_errors() {
    let (old, agent) = (Installation::new(), agent());
    assert_says(&failed(old.import(&agent, &[])), "holds no v_queue queue");
    old.add_part("q", &lines(0..1));
    old.add_part("q", &lines(1..2));
    fs::write(old.path("q_info_queue"), "").unwrap();
    old.add_part("q", &lines(2..3));
    assert_says(
        &failed(old.import(&agent, &[])),
        "its writer is at part 0, yet part 1 has records",
    );
}

#[test]
fn a_position_past_an_older_part_or_in_a_missing_one_moves_nothing() {
    let (old, agent) = (Installation::with(&lines(0..2)), agent());
    (1..4).for_each(|part| old.add_part("q", &lines(2 * part..2 * part + 2)));
    fs::remove_dir_all(old.path("q-2")).unwrap();
    fs::write(old.path("q_info_pop_far"), "q;far;999;9;1").unwrap();
    fs::write(old.path("q_info_pop_lost"), "q;lost;37;1;2").unwrap();
    for flags in [&["--dry-run"][..], &[]] {
        let errors = failed(old.import(&agent, flags));
        assert_says(&errors, "far: its position (part 1, position 999) is past the part's end");
        assert_says(&errors, "lost: its part 2 does not exist");
    }
    for name in ["far", "lost"] {
        assert_eq!(unread(&agent, "q", name), [lines(0..4), lines(6..8)].concat());
    }
}

#[test]
fn missing_parts_are_noted() {
    let (old, agent) = (Installation::with(&lines(0..1)), agent());
    old.consume("q", "c", 1);
    (1..7).for_each(|part| old.add_part("q", &lines(part..part + 1)));
    for part in ["q-0", "q-2", "q-4", "q-5"] {
        fs::remove_dir_all(old.path(part)).unwrap();
    }
    for flags in [&["--dry-run"][..], &[]] {
        let output = old.import(&agent, flags);
        for note in ["part 2 is missing", "parts 4 to 5 are missing", "c stands in part 0"] {
            assert_says(&String::from_utf8_lossy(&output.stderr), note);
        }
        succeeded(output);
    }
    assert_eq!(unread(&agent, "q", "c"), [lines(1..2), lines(3..4), lines(6..7)].concat());
}

#[test]
fn a_rename_that_matches_nothing_sends_nothing() {
    let (old, agent) = (Installation::with(&lines(0..2)), agent());
    let errors = failed(old.import(&agent, &["--rename", "qq=new"]));
    assert_says(&errors, "holds no queue or consumer \"qq\"");
    assert!(!agent.path("data/q").exists());
}
