//! `--follow`, with few files and with many.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::bench::{Bench, assert_says};
use crate::process::{Running, TRANSPORTS, wait_until};

#[test]
fn new_files_and_lines_are_found_and_sigterm_stops_it_cleanly() {
    for transport in TRANSPORTS {
        let bench = Bench::new();
        let mut follower = bench.start(&["logs/*", "--follow", "--transport", transport]);
        bench.wait_to_hear("no file matches logs/*; waiting");
        fs::create_dir(bench.path("logs")).unwrap();
        bench.write("logs/.hidden", "no\n");
        bench.write("logs/c.xz", b"\xFD7zXZ\0no\n");
        bench.write("logs/a", "1\n");
        bench.expect("1\n");
        bench.write("logs/b", "2\n");
        bench.expect("1\n2\n");
        bench.append("logs/a", "3\n");
        bench.expect("1\n2\n3\n");
        follower.signal(Signal::TERM);
        assert!(follower.wait().success());
        assert_eq!(bench.said().matches("is compressed").count(), 1);
        assert_says(&bench.send(&["logs/*", "--exclude", "*.xz"]), "sent 0 new lines");
    }
}

#[test]
fn an_unfinished_line_waits_also_across_a_restart() {
    let bench = Bench::new();
    bench.write("app.log", "1\n2");
    let follower = bench.start(&["app.log", "--follow"]);
    bench.expect("1\n");
    bench.append("app.log", "2\n3\r");
    bench.expect("1\n22\n");
    drop(follower);
    let _follower = bench.start(&["app.log", "--follow"]);
    bench.append("app.log", "\n");
    bench.expect("1\n22\n3\n");
}

#[test]
fn it_outlasts_an_agent_that_restarts_while_the_file_rotates() {
    let mut bench = Bench::new();
    bench.write("app.log", "1\n");
    let _follower = bench.start(&["app.log", "--follow"]);
    bench.expect("1\n");
    bench.agent.kill();
    bench.wait_to_hear("waiting for the agent");
    bench.append("app.log", "2\n");
    bench.remove("app.log");
    bench.write("app.log", "3\n");
    bench.wait_to_hear("app.log is deleted, and takes up space until it is sent");
    bench.agent.restart();
    bench.expect("1\n2\n3\n");
    bench.wait_to_hear("is back");
}

#[test]
fn more_files_than_descriptors_are_followed_on_few_threads() {
    const FILES: usize = 110;
    let bench = Bench::new();
    let append_to_all = |round: u32| {
        (0..FILES).for_each(|n| bench.append(&format!("{n}.txt"), format!("{n} {round}\n")));
    };
    append_to_all(0);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 100 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_ackline")]);
    limited.args([
        "send",
        "*.txt",
        "--follow",
        "--state-dir",
        "state",
        "--agent",
        &bench.agent.address,
    ]);
    limited.current_dir(bench.path("")).env_remove("ACKLINE_SECRET");
    let follower = Running::spawn(limited.stderr(bench.writer("send.err")));
    wait_until("the first lines", || bench.stored().lines().count() >= FILES);

    append_to_all(1);
    (0..FILES).for_each(|n| bench.rename(&format!("{n}.txt"), &format!("{n}.txt.1")));
    append_to_all(2);
    wait_until("all lines", || bench.stored().lines().count() >= 3 * FILES);
    let stored = bench.stored();
    assert_eq!(stored.lines().count(), 3 * FILES);
    assert_eq!(stored.lines().collect::<BTreeSet<_>>().len(), 3 * FILES);
    assert!(follower.status_field("Threads") < 24);
    assert!(!bench.said().contains("error"), "{}", bench.said());
}
