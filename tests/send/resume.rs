//! Exactly once across runs.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use rustix::process::Signal;

use crate::bench::{Bench, assert_says, numbered};
use crate::process::{self, Running, TRANSPORTS};

#[test]
fn a_second_run_sends_only_what_is_new_and_says_so() {
    for transport in TRANSPORTS {
        let (bench, args) = (Bench::new(), ["app.log", "--transport", transport]);
        bench.write("app.log", "same\nsame\n");
        assert_eq!(bench.send(&args), "ackline: sent 2 lines\n");
        assert_says(&bench.send(&args), "sent 0 new lines");
        bench.append("app.log", "same\n");
        let said = bench.send(&args);
        assert_says(&said, "sent 1 new line");
        assert_says(&said, "--again");
        assert_eq!(bench.stored(), "same\nsame\nsame\n");
    }
}

#[test]
fn records_carry_the_host_the_file_and_their_position() {
    let bench = Bench::new();
    bench.write("b.log", "one\r\n\n");
    bench.write("a.log", "two");
    bench.send(&["b.log", "a.log", "b.log", "--meta", "env=prod"]);
    let (records, host) = (bench.records(), rustix::system::uname());
    assert_eq!(records.len(), 3);
    for (record, (name, end)) in records.iter().zip([("b.log", 5), ("b.log", 6), ("a.log", 3)]) {
        assert_eq!(record["seq_no"], end);
        assert_eq!(
            record["meta"]["_file"],
            bench.path(name).canonicalize().unwrap().to_str().unwrap()
        );
        assert_eq!(record["meta"]["_host"], host.nodename().to_str().unwrap());
        assert_eq!(record["meta"]["env"], "prod");
    }
}

#[test]
fn killed_anywhere_it_stores_each_line_once() {
    let bench = Bench::new();
    let content = (numbered(&"x".repeat(200), 50) + "equal\nequal\n").repeat(4000);
    bench.write("app.log", &content);
    for reads in [0, 8, 12, 16, 24, 48] {
        let mut killed = bench.start(&["app.log"]);
        let counters = format!("/proc/{}/io", killed.0.id());
        let reads_so_far = || -> Option<u64> {
            let counters = std::fs::read_to_string(&counters).ok()?;
            counters.lines().find_map(|line| line.strip_prefix("syscr: "))?.parse().ok()
        };
        while reads_so_far() < Some(reads) && killed.0.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
    }
    for offset in ["1", "50000", "100000"] {
        let _killed = bench.start(&["app.log"]);
        let mut reader = bench.agent.command(&["read", "--follow", "--from", offset]);
        let mut reader = Running::spawn(reader.stdout(Stdio::piped()).stderr(Stdio::null()));
        reader.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }
    bench.send(&["app.log"]);
    assert!(bench.stored() == content);
}

#[test]
fn after_the_agent_forgets_the_session_only_new_lines_are_sent() {
    let mut bench = Bench::with_config("session_retention = \"1ms\"");
    bench.write("app.log", "old\n");
    bench.send(&["app.log"]);
    bench.agent.restart();
    bench.append("app.log", "new\n");
    assert!(!bench.send(&["app.log"]).contains("warning"));
    assert_eq!(bench.stored(), "old\nnew\n");
}

#[test]
fn a_wiped_agent_gets_all_that_is_still_on_disk_and_a_gap_for_the_rest() {
    let mut bench = Bench::new();
    for (old, line) in [("app.log.2", "a\n"), ("app.log.1", "b\n"), ("app.log", "c\n")] {
        bench.write("app.log", line);
        bench.send(&["app.log"]);
        bench.rename("app.log", old);
    }
    bench.remove("app.log.2");
    bench.wipe_agent();
    assert_says(&bench.send_fails(&["app.log"]), "2 bytes from byte 0 on vanished");
    assert_eq!(bench.values(), ["gap", "b", "c"]);
}

#[test]
fn bytes_that_were_never_to_be_sent_are_no_sign_of_a_wiped_agent() {
    let bench = Bench::new();
    bench.write("app.log", "skipped\n");
    for more in ["", "", "a", "\r\n", "", "b\n"] {
        bench.append("app.log", more);
        let said = bench.send(&["app.log", "--from-end"]);
        assert!(!said.contains("warning"), "{more:?}: {said}");
    }
    assert_eq!(bench.stored(), "a\nb\n");
}

#[test]
fn a_bookmark_that_a_power_loss_set_back_loses_no_line() {
    for (is_file_intact, expected) in [(true, "a\nb\nc\n"), (false, "a\nb\nafter the crash\n")] {
        let bench = Bench::new();
        bench.write("app.log", "a\n");
        bench.send(&["app.log"]);
        let (path, stale) = (&bench.bookmarks()[0], fs::read(&bench.bookmarks()[0]).unwrap());
        bench.append("app.log", "b\n");
        bench.send(&["app.log"]);
        fs::write(path, stale).unwrap();
        bench.write("app.log", if is_file_intact { "a\nb\nc\n" } else { "a\nafter the crash\n" });
        assert_eq!(bench.send(&["app.log"]).contains("in doubt"), !is_file_intact);
        assert_eq!(bench.stored(), expected);
    }
}

#[test]
fn again_sends_it_all_anew_once() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    for args in [&["app.log"][..], &["app.log", "--again"], &["app.log"]] {
        bench.send(args);
    }
    assert_eq!(bench.stored(), "a\na\n");
    assert_eq!(bench.bookmarks().len(), 1);
}

#[test]
fn from_end_skips_the_past_but_not_what_came_between_runs() {
    let (bench, args) = (Bench::new(), ["*.txt", "--from-end"]);
    bench.write("a.txt", "old\nhal");
    bench.send(&args);
    bench.append("a.txt", "f\n");
    bench.write("b.txt", "new file\n");
    bench.send(&args);
    assert_eq!(bench.stored(), "half\nnew file\n");
    bench.append("a.txt", "skipped\n");
    bench.send(&["*.txt", "--from-end", "--again"]);
    bench.append("a.txt", "last\n");
    bench.send(&args);
    assert_eq!(bench.stored(), "half\nnew file\nlast\n");
}

#[test]
fn a_last_line_that_is_finished_later_adds_only_what_it_gained() {
    let bench = Bench::new();
    for more in ["one", "\r\n", "tw", "o\n\n"] {
        bench.append("app.log", more);
        bench.send(&["app.log"]);
    }
    let marks = Vec::from_iter(bench.records().iter().map(|it| it["meta"]["_continued"] == "true"));
    assert_eq!(marks, [false, false, true, false]);
    assert_eq!(bench.stored(), "one\ntw\no\n\n");
}

#[test]
fn a_last_line_waits_for_the_next_run_while_its_writer_has_the_file_open() {
    let bench = Bench::new();
    let mut writer = bench.writer("app.log");
    for part in ["GET /a 200\nGET /b 5", "03\n"] {
        writer.write_all(part.as_bytes()).unwrap();
        bench.send(&["app.log"]);
    }
    assert_eq!(bench.stored(), "GET /a 200\nGET /b 503\n");
}

#[test]
fn it_waits_for_an_absent_agent_unless_stopped_or_timed_out() {
    let mut bench = Bench::new();
    bench.write("app.log", "a\n");
    bench.agent.kill();
    let said = bench.send_fails(&["app.log", "--timeout", "300ms"]);
    assert_says(&said, &format!("no progress with the agent at {} for 300ms", bench.agent.address));

    let mut stopped = bench.start(&["app.log"]);
    bench.wait_to_hear(&format!("waiting for the agent at {}", bench.agent.address));
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.wait().code(), Some(1));
    assert_says(&bench.said(), "run it again");

    bench.write("send.err", "");
    let mut patient = bench.start(&["app.log"]);
    bench.wait_to_hear("waiting for the agent");
    bench.agent.restart();
    assert!(patient.wait().success());
    assert_eq!(bench.stored(), "a\n");
}

#[test]
fn a_refusal_ends_it_at_once_and_loses_nothing() {
    let bench = Bench::with_config("shared_secret_key = \"right\"");
    bench.write("app.log", "a\n");
    bench.write("empty.log", "");
    for args in [&["app.log"][..], &["empty.log", "--follow"]] {
        let said = bench.send_fails(args);
        assert_says(&said, "refuses");
        assert_says(&said, &bench.agent.address);
    }
    let run = |mut command: std::process::Command| {
        process::succeeded(process::run(command.env("ACKLINE_SECRET", "right"), b""))
    };
    run(bench.command(&["app.log"]));
    assert_eq!(run(bench.agent.command(&["read"])), "a\n");
}

#[test]
fn a_line_above_the_agents_limit_fails_alone() {
    let bench = Bench::with_config("max_message_size = \"64KiB\"");
    bench.write("app.log", format!("a\n{}\nb\n", "x".repeat(100_000)));
    assert_says(&bench.send_fails(&["app.log"]), "too large");
    bench.send(&["app.log"]);
    assert_eq!(bench.values(), ["a", "gap", "b"]);
}

#[test]
fn a_bad_name_sends_nothing() {
    let bench = Bench::new();
    bench.write("app.log", "a\n");
    bench.write("old.xz", b"\xFD7zXZ\0b\n");
    for (name, words) in [
        ("ap.log", "cannot open ap.log"),
        ("*.txt", "no file matches *.txt"),
        ("[a", "no file and no pattern"),
        ("data", "is a directory"),
        ("old.xz", "is compressed"),
    ] {
        assert_says(&bench.send_fails(&["app.log", name]), words);
    }
    assert_eq!(bench.stored(), "");
}

#[test]
fn from_end_skips_nothing_later_even_if_no_bookmark_is_left() {
    for (argument, had_file) in [("*.txt", true), ("*.txt", false), ("job2.txt", false)] {
        let (bench, args) = (Bench::new(), [argument, "--from-end"]);
        if had_file {
            bench.write("job1.txt", "old\n");
            bench.send(&args);
            bench.remove("job1.txt");
            fs::remove_file(&bench.bookmarks()[0]).unwrap();
        } else {
            bench.send_fails(&args);
        }
        bench.write("job2.txt", "new\n");
        bench.send(&args);
        bench.send(&[argument, "--from-end", "--queue", "second"]);
        assert_eq!(bench.stored(), "new\n");
        assert_eq!(bench.read(&["--queue", "second"]), b"");
    }
}
