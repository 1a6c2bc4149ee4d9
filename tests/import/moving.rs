//! Records and positions arrive.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;
use v_queue::record::{FormatVersion, MsgType};

use crate::process::{
    AgentProcess, Running, TRANSPORTS, ackline, failed, run, succeeded, wait_until,
};
use crate::support::*;

#[test]
fn both_formats_arrive_with_every_position_and_the_source_is_untouched() {
    let old = Installation::with(&lines(0..10));
    let taken = [("idle", 0), ("slow", 4), ("edge", 10), ("packed", 10), ("done", 10)];
    taken.iter().for_each(|(name, count)| old.consume("q", name, *count));
    let all = [lines(0..10), old.add_compressed_part("q"), lines(10..15)].concat();
    old.add_part("q", &lines(10..15));
    old.consume("q", "packed", all.len() - 30);
    old.consume("q", "done", all.len() - 10);
    old.add_part("q", &[]);
    old.add_part("other-2", &lines(0..3));
    old.add_part("empty", &[]);
    for junk in ["q_info_pop_slow.lock", "q_info_pop_slow.tmp.7", "notes.txt", "q-9"] {
        fs::write(old.path(junk), "junk").unwrap();
    }
    let before = old.snapshot();

    for transport in TRANSPORTS {
        let agent = agent();
        let summary = succeeded(old.import(&agent, &["--transport", transport]));
        assert_says(&summary, &format!("q: {} new records", all.len()));
        assert_eq!(summary.matches("consumer").count(), 5);
        assert_eq!(stored(&agent, "q"), all);
        let read = [0, 4, 10, all.len() - 20, all.len()];
        for ((name, _), read) in taken.iter().zip(read) {
            assert_eq!(unread(&agent, "q", name), all[read..], "{name}");
        }
        assert_eq!(stored(&agent, "other-2"), lines(0..3));
        assert_eq!(stored(&agent, "empty"), lines(0..0));
    }
    assert!(old.snapshot() == before);
}

/// Later versions resume from these ids and numbers, so they must never change.
#[test]
fn a_record_keeps_its_bytes_its_type_and_its_place() {
    let (old, agent) = (Installation::with(&lines(0..1)), agent());
    let mut writer = old.writer("q", FormatVersion::V3);
    writer.push(b"\xff\0\n", MsgType::String).unwrap();
    writer.push(b"{}", MsgType::Object).unwrap();
    writer.push(b"", MsgType::String).unwrap();
    succeeded(old.import(&agent, &[]));

    let messages = messages(&agent, "q");
    assert_eq!(messages[1]["raw_bytes"], "/wAK");
    assert_eq!(messages[1]["msg_type"], "string");
    let meta =
        json!({"_queue": "q", "_type": "object", "_v_queue_part": "1", "_v_queue_position": "28"});
    assert_eq!(messages[2]["meta"], meta);
    assert_eq!(messages[2]["session_id"], "765f717565756520696d706f72742031");
    assert_eq!(messages[2]["seq_no"], (1_u64 << 40) + 29);
    assert_eq!(messages[3]["value"], "");
}

#[test]
fn following_keeps_up_with_new_records_parts_queues_and_consumers() {
    let (old, mut agent) = (Installation::new(), agent());
    let mut writer = old.writer("q", FormatVersion::V3);
    push(&mut writer, &lines(0..5));
    old.consume("q", "early", 2);
    let mut import = old.spawn(&agent, &["--follow"]);
    let holds = |agent: &AgentProcess, queue, count| {
        wait_until("records to arrive", || {
            let read = run(&mut agent.command(&["read", "--queue", queue]), b"");
            String::from_utf8_lossy(&read.stdout).lines().eq(lines(0..count))
        });
    };
    holds(&agent, "q", 5);
    push(&mut writer, &lines(5..10));
    drop(writer);
    let mut writer = old.writer("q", FormatVersion::V2);
    push(&mut writer, &lines(10..15));
    old.add_part("late", &lines(0..3));
    holds(&agent, "q", 15);
    holds(&agent, "late", 3);
    agent.restart();

    push(&mut writer, &lines(15..20));
    old.consume("q", "early", 15);
    old.consume("q", "new", 1);
    import.signal(Signal::TERM);
    assert!(import.wait().success(), "{}", import_log(&agent));
    assert_eq!(stored(&agent, "q"), lines(0..20));
    assert_eq!(unread(&agent, "q", "early"), lines(17..20));
    assert_eq!(unread(&agent, "q", "new"), lines(11..20));
}

#[test]
fn a_consumer_is_never_moved_past_a_record_that_was_not_imported() {
    let (old, agent) = (Installation::with(&lines(0..3)), agent());
    old.consume("q", "c", 1);
    succeeded(old.import(&agent, &[]));
    agent.run(&["send", "--queue", "q"], "native\n");
    old.add_part("q", &lines(3..6));
    old.consume("q", "c", 4);

    let errors = failed(old.import(&agent, &[]));
    assert_says(&errors, "consumer c stays at offset 3");
    assert_says(&errors, "its old position is offset 6");
    assert_eq!(unread(&agent, "q", "c"), [vec!["native".into()], lines(3..6)].concat());
    succeeded(old.import(&agent, &[]));
}

#[test]
fn a_queue_above_the_size_limit_passes_when_its_consumers_have_read_it() {
    let old = Installation::with(&long_lines(0..12_000));
    old.consume("q", "a-done", 12_000);
    old.consume("q", "b-behind", 11_000);
    let agent = AgentProcess::start(&[], "compress = false\nmax_queue_size = '4MiB'");
    succeeded(old.import(&agent, &[]));
    assert!(stored(&agent, "q").len() < 5000);
    assert_eq!(unread(&agent, "q", "b-behind"), long_lines(11_000..12_000));
    assert_says(&succeeded(old.import(&agent, &[])), "q: 0 new records");

    fs::write(old.path("q_info_pop_late"), "q;late;0;0;0\n").unwrap();
    let errors = failed(old.import(&agent, &[]));
    assert_says(
        &errors,
        "consumer late is at part 0, position 0 in v_queue, but the agent has deleted",
    );
}

#[test]
fn a_full_queue_is_named_loses_nothing_and_goes_on_once_there_is_room() {
    let old = Installation::with(&long_lines(0..6000));
    old.consume("q", "a-done", 6000);
    old.consume("q", "b-behind", 10);
    let mut agent = AgentProcess::start(&[], "compress = false\nmax_queue_size = '3MiB'");
    let mut import = old.spawn(&agent, &[]);
    wait_until("word of the full queue", || import_log(&agent).contains("raise max_queue_size"));
    fs::write(agent.path("agent.toml"), "").unwrap();
    agent.restart();
    assert!(import.wait().success(), "{}", import_log(&agent));
    assert_eq!(unread(&agent, "q", "b-behind"), long_lines(10..6000));
}

#[test]
fn an_absent_agent_and_a_wrong_credential_are_named() {
    let old = Installation::with(&lines(0..1));
    let mut agent = AgentProcess::prepare(&[], "shared_secret_key = 'writer'\n[users]\nann = 'pw'");
    assert_says(&failed(old.import(&agent, &["--timeout", "300ms"])), &agent.address);
    agent.restart();
    let with = |secret| run(old.command(&agent, &[]).env("ACKLINE_SECRET", secret), b"");
    assert_says(&failed(with("wrong")), "the credential is wrong");
    assert_says(&failed(with("writer")), "may only write");
    assert_says(&succeeded(with("ann:pw")), "q: 1 new records");
}

#[test]
fn a_dry_run_needs_no_agent_and_lists_sizes_names_and_oversized_records() {
    let old = Installation::with(&long_lines(0..3));
    old.consume("q", "c", 1);
    let dry_run = |flags: &[&str]| {
        run(ackline(&old.path("")).args(["import", old.dir(), "--dry-run"]).args(flags), b"")
    };
    let expected = "q: 3 records in 1 parts, 2.9 KiB unpacked, the largest 1000 B\n  \
                    consumer c has 2 records to read\n";
    assert_eq!(succeeded(dry_run(&[])), expected);

    old.add_part("a.b", &lines(0..1));
    old.consume("q", "x.y", 0);
    let errors = failed(dry_run(&["--max-message-size", "1KiB"]));
    assert_says(&errors, "\"a.b\" is not a valid name");
    assert_says(&errors, "\"x.y\" is not a valid name");
    assert_says(&errors, "queue q: part 0, position 2050: a record of 1000 bytes is above");
}

#[test]
fn following_takes_more_descriptors_than_the_soft_limit() {
    let (old, agent) = (Installation::with(&lines(0..2)), agent());
    (0..40).for_each(|number| old.consume("q", &format!("c{number}"), 1));
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -Sn 32 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_ackline")]);
    limited.args(["import", old.dir(), "--follow", "--agent", &agent.address]);
    let mut import = Running::spawn(limited.env_remove("ACKLINE_SECRET").stdout(Stdio::null()));
    wait_until("the records", || {
        run(&mut agent.command(&["read", "--queue", "q"]), b"").stdout.ends_with(b"00001\n")
    });
    import.signal(Signal::TERM);
    assert!(import.wait().success());
    assert_eq!(unread(&agent, "q", "c39"), lines(1..2));
}

#[test]
fn the_summary_shows_how_far_a_consumer_has_read_on_the_agent() {
    let (old, agent) = (Installation::with(&lines(0..5)), agent());
    old.consume("q", "c", 1);
    succeeded(old.import(&agent, &[]));
    old.add_part("q", &lines(5..6));
    let mut import = old.spawn(&agent, &["--follow"]);
    wait_until("the new record", || stored(&agent, "q") == lines(0..6));
    assert_eq!(unread(&agent, "q", "c"), lines(1..6));
    import.signal(Signal::TERM);
    assert!(import.wait().success(), "{}", import_log(&agent));
    assert_says(&import_log(&agent), "consumer c is at offset 6");
}

#[test]
fn following_stops_with_an_error_when_the_agent_has_lost_what_was_imported() {
    let (old, mut agent) = (Installation::with(&lines(0..5)), agent());
    let mut import = old.spawn(&agent, &["--follow"]);
    wait_until("the records", || {
        run(&mut agent.command(&["read", "--queue", "q"]), b"").stdout.ends_with(b"00004\n")
    });
    agent.stop();
    std::fs::remove_dir_all(agent.path("data")).unwrap();
    agent.restart();
    assert!(!import.wait().success());
    assert_says(&import_log(&agent), "has lost records that it had acknowledged; run again");
}
