//! Rotation by rename and by copy, while `send` runs and while it does not.

use std::io::Write;

use rustix::process::Signal;

use crate::bench::{Bench, assert_says, next_file_time, numbered};
use crate::process::wait_until;

/// The rotated file is matched by the second only.
const PATTERNS: [&str; 2] = ["app.log", "app.log*"];

#[test]
fn a_renamed_file_is_followed_while_its_writer_appends() {
    for pattern in PATTERNS {
        let bench = Bench::new();
        let mut writer = bench.writer("app.log");
        writer.write_all(b"1\n").unwrap();
        let _follower = bench.start(&[pattern, "--follow"]);
        bench.expect("1\n");
        bench.rename("app.log", "app.log.1");
        writer.write_all(b"2\n").unwrap();
        bench.write("app.log", "3\n");
        bench.expect("1\n2\n3\n");
        writer.write_all(b"4\n").unwrap();
        bench.expect("1\n2\n3\n4\n");
    }
}

#[test]
fn an_old_file_that_never_rests_does_not_hold_up_the_new_one() {
    let bench = Bench::new();
    let mut writer = bench.writer("app.log");
    writer.write_all(b"1\n").unwrap();
    let _follower = bench.start(&["app.log", "--follow"]);
    bench.expect("1\n");
    bench.rename("app.log", "app.log.1");
    writer.write_all(b"old").unwrap();
    bench.write("app.log", "new\n");
    wait_until("the new file's line", || {
        writer.write_all(b"\nold").unwrap();
        bench.stored().contains("new\n")
    });
}

#[test]
fn the_unfinished_line_of_a_rotated_file_is_sent_in_the_end() {
    let bench = Bench::new();
    bench.write("app.log", "1\n2");
    let _follower = bench.start(&["app.log", "--follow"]);
    bench.expect("1\n");
    bench.rename("app.log", "app.log.1");
    bench.write("app.log", "3\n");
    wait_until("both lines", || bench.stored().len() >= 6);
    let mut lines: Vec<_> = bench.stored().lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["1", "2", "3"]);
}

#[test]
fn rotations_between_runs_are_finished_oldest_first() {
    for (pattern, by_copy) in PATTERNS.into_iter().flat_map(|p| [(p, false), (p, true)]) {
        let bench = Bench::new();
        bench.write("app.log", "1\n");
        bench.send(&[pattern]);
        for (old, last_line, first_line) in [("app.log.2", "2\n", "3\n"), ("app.log.1", "4", "5\n")]
        {
            next_file_time(&bench);
            bench.append("app.log", last_line);
            if by_copy {
                bench.copy("app.log", old)
            } else {
                bench.rename("app.log", old)
            };
            bench.write("app.log", first_line);
        }
        assert!(!bench.send(&[pattern]).contains("warning"));
        bench.send(&[pattern]);
        assert_eq!(bench.stored(), "1\n2\n3\n4\n5\n", "{pattern}, by copy: {by_copy}");
    }
}

#[test]
fn a_file_that_was_empty_at_the_last_run_is_finished_from_its_copy() {
    for is_truncated in [true, false] {
        let bench = Bench::new();
        bench.write("app.log", "");
        bench.send(&["app.log"]);
        next_file_time(&bench);
        bench.append("app.log", "1\n");
        bench.copy("app.log", "app.log.1");
        bench.write("app.log", if is_truncated { "2\n" } else { "1\n2\n" });
        bench.send(&["app.log"]);
        assert_eq!(bench.stored(), "1\n2\n");
    }
}

#[test]
fn a_follower_that_starts_after_a_rotation_finishes_the_old_file_first() {
    let (bench, rest) = (Bench::new(), numbered("old", 2000));
    bench.write("app.log.1", "from before the first run\n");
    next_file_time(&bench);
    bench.write("app.log", "first\n");
    bench.send(&["app.log"]);
    bench.append("app.log", &rest);
    bench.rename("app.log.1", "app.log.2");
    bench.rename("app.log", "app.log.1");
    bench.write("app.log", "new\n");
    let _follower = bench.start(&["app.log", "--follow"]);
    bench.expect(&format!("first\n{rest}new\n"));
}

#[test]
fn a_burst_of_rotations_between_two_looks_loses_no_file() {
    for (pattern, by_copy) in PATTERNS.into_iter().flat_map(|p| [(p, false), (p, true)]) {
        let bench = Bench::new();
        bench.write("app.log", "1\n");
        let follower = bench.start(&[pattern, "--follow"]);
        bench.expect("1\n");
        follower.signal(Signal::STOP);
        for (old, first_line) in [("app.log.3", "2\n"), ("app.log.2", "3\n"), ("app.log.1", "4\n")]
        {
            next_file_time(&bench);
            if by_copy {
                bench.copy("app.log", old)
            } else {
                bench.rename("app.log", old)
            };
            bench.write("app.log", first_line);
        }
        bench.write("app.log.lock", "no log\n".repeat(usize::from(pattern == "app.log")));
        follower.signal(Signal::CONT);
        bench.expect("1\n2\n3\n4\n");
    }
}

#[test]
fn copytruncate_under_a_follower_loses_and_repeats_nothing() {
    for pattern in PATTERNS {
        let bench = Bench::new();
        bench.write("app.log", "1\n");
        let follower = bench.start(&[pattern, "--follow"]);
        bench.expect("1\n");
        follower.signal(Signal::STOP);
        bench.append("app.log", "2\n");
        bench.copy("app.log", "app.log.1");
        bench.write("app.log", "3, and longer\n");
        follower.signal(Signal::CONT);
        bench.expect("1\n2\n3, and longer\n");
    }
}

#[test]
fn a_copy_that_is_seen_before_the_truncation_is_not_sent() {
    let (bench, old) = (Bench::new(), numbered("old", 100));
    bench.write("app.log", &old);
    let mut follower = bench.start(&["app.log*", "--follow"]);
    bench.expect(&old);
    bench.copy("app.log", "app.log.1");
    bench.append("app.log", "not in the copy\n");
    bench.expect(&format!("{old}not in the copy\n"));
    bench.write("app.log", "new\n");
    bench.expect(&format!("{old}not in the copy\nnew\n"));
    follower.signal(Signal::TERM);
    assert!(follower.wait().success());
    bench.send(&["app.log*"]);
    assert_eq!(bench.stored(), format!("{old}not in the copy\nnew\n"));
}

#[test]
fn a_file_that_is_deleted_under_a_follower_is_finished() {
    let bench = Bench::new();
    bench.write("app.log", "1\n");
    let follower = bench.start(&["app.log", "--follow"]);
    bench.expect("1\n");
    follower.signal(Signal::STOP);
    bench.append("app.log", "2\n");
    bench.remove("app.log");
    follower.signal(Signal::CONT);
    bench.expect("1\n2\n");
}

#[test]
fn a_file_that_vanished_unfinished_is_reported_once() {
    let mut bench = Bench::new();
    bench.write("app.log", "1\n");
    bench.send(&["app.log"]);
    bench.agent.kill();
    bench.append("app.log", "lost\n");
    bench.send_fails(&["app.log", "--timeout", "100ms"]);
    bench.agent.restart();
    bench.write("next", "2\n");
    bench.rename("next", "app.log");
    assert_says(&bench.send_fails(&["app.log"]), "app.log: 5 bytes from byte 2 on vanished");
    assert!(!bench.send(&["app.log"]).contains("vanished"));
    assert_eq!(bench.values(), ["1", "gap", "2"]);
}

#[test]
fn rotations_that_an_earlier_run_saw_keep_their_order() {
    for (names, flags) in [(["1", "2", "3"], &[][..]), (["z", "y", "x"], &["--follow"])] {
        let mut bench = Bench::new();
        bench.write("app.log", "a1\n");
        bench.send(&["app.log*"]);
        bench.agent.kill();
        bench.append("app.log", "a2\n");
        for (name, next) in names.into_iter().zip(["b1\n", "c1\n", "d1\n"]) {
            bench.rename("app.log", &format!("app.log.{name}"));
            bench.write("app.log", next);
            bench.send_fails(&["app.log*", "--timeout", "100ms"]);
        }
        bench.agent.restart();
        let _sender = bench.start(&[&["app.log*"], flags].concat());
        bench.expect("a1\na2\nb1\nc1\nd1\n");
    }
}

#[test]
fn a_first_run_sends_a_matched_family_oldest_first() {
    for flags in [&[][..], &["--follow"]] {
        let bench = Bench::new();
        let mut expected = String::new();
        for name in (1..=20).rev().map(|age| format!("app.log.{age}")).chain(["app.log".into()]) {
            bench.write(&name, format!("{name}\n"));
            expected += &format!("{name}\n");
        }
        let _sender = bench.start(&[&["app.log*"], flags].concat());
        bench.expect(&expected);
    }
}

#[test]
fn a_family_keeps_its_place_among_the_arguments() {
    let bench = Bench::new();
    for name in ["app.log.1", "app.log", "db.log.1", "db.log"] {
        bench.write(name, format!("{name}\n"));
    }
    bench.send(&["db.log", "db.log.1", "app.log*"]);
    assert_eq!(bench.stored(), "db.log\ndb.log.1\napp.log.1\napp.log\n");
}
