//! What a pattern matches, and what gets in its way.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::bench::{Bench, assert_says};
use crate::process::wait_until;

#[test]
fn two_stars_follow_links_but_not_in_circles() {
    let bench = Bench::new();
    for directory in ["logs/a", "logs/.hidden", "elsewhere"] {
        fs::create_dir_all(bench.path(directory)).unwrap();
        bench.write(&format!("{directory}/x.log"), format!("{directory}\n"));
    }
    bench.write("above.log", "above\n");
    for (target, link) in [
        ("..", "logs/a/up"),
        (".", "logs/self"),
        ("..", "logs/up"),
        ("knot", "logs/knot"),
        ("a", "logs/0"),
        ("../elsewhere", "logs/b"),
        ("../logs", "elsewhere/back"),
    ] {
        symlink(target, bench.path(link)).unwrap();
    }
    assert!(bench.start(&["logs/**/*.log"]).wait().success(), "{}", bench.said());
    assert_eq!(bench.stored(), "logs/a\nelsewhere\n");
    assert_says(bench.records()[0]["meta"]["_file"].as_str().unwrap(), "logs/a/x.log");
}

/// Links to themselves stand in for missing permissions, which do not stop root.
#[test]
fn what_cannot_be_looked_at_is_reported_once_and_the_rest_is_sent() {
    let bench = Bench::new();
    fs::create_dir_all(bench.path("logs/good")).unwrap();
    bench.write("logs/good/a.log", "1\n");
    bench.write("logs/no-directory", "");
    symlink("bad", bench.path("logs/bad")).unwrap();
    symlink("b.log", bench.path("logs/good/b.log")).unwrap();
    symlink("nowhere", bench.path("logs/good/c.log")).unwrap();
    let said = bench.send_fails(&["logs/*/*.log"]);
    assert_says(&said, "logs/bad: Too many levels");
    assert_says(&said, "logs/good/b.log: Too many levels");

    let _follower = bench.start(&["logs/*/*.log", "--follow"]);
    for (line, all) in [("2\n", "1\n2\n"), ("3\n", "1\n2\n3\n")] {
        bench.append("logs/good/a.log", line);
        bench.expect(all);
    }
    assert_eq!(bench.said().matches("error:").count(), 2, "{}", bench.said());
}

#[test]
fn sigterm_ends_a_start_that_is_stuck() {
    let bench = Bench::new();
    bench.write("app.log", "");
    bench.send(&["app.log"]);
    let path = bench.path("state/ackline/send/default/lock").canonicalize().unwrap();
    let lock = File::open(&path).unwrap();
    lock.lock().unwrap();
    let mut stuck = bench.start(&["*.log"]);
    wait_until("it to reach the lock", || {
        let open = fs::read_dir(format!("/proc/{}/fd", stuck.0.id())).unwrap().flatten();
        let is_at_lock = open.flat_map(|entry| fs::read_link(entry.path())).any(|to| to == path);
        is_at_lock && stuck.status_field("Threads") > 1
    });
    stuck.signal(Signal::TERM);
    assert_eq!(stuck.wait().code(), Some(1));
}

#[test]
fn odd_names_are_matched_and_excluded_ones_are_not() {
    let bench = Bench::new();
    fs::write(bench.path("").join(OsStr::from_bytes(b"caf\xE9.out")), "1\n").unwrap();
    bench.write("debug.out", "no\n");
    let _follower = bench.start(&["*.{out,txt}", "[db].log", "--exclude", "debug*", "--follow"]);
    bench.expect("1\n");
    bench.write("[db].log", "2\n");
    bench.expect("1\n2\n");
}

#[test]
fn an_empty_file_makes_the_queue() {
    let bench = Bench::new();
    bench.write("app.log", "");
    bench.send(&["app.log"]);
    assert_eq!(bench.agent.run(&["read"], ""), "");
}
