//! Standard input and pipes.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::bench::{Bench, assert_says};
use crate::process::{self, Running};

#[test]
fn standard_input_needs_no_state_and_is_sent_each_time() {
    let bench = Bench::new();
    for args in [&["send"][..], &["send", "-"], &["send", "/dev/stdin"]] {
        bench.agent.run(args, "\u{feff}a\r\nb");
    }
    assert_eq!(bench.stored(), "a\nb\n".repeat(3));
    assert!(!bench.path("state").exists());
}

#[test]
fn a_named_pipe_is_read_to_its_end() {
    let bench = Bench::new();
    assert!(Command::new("mkfifo").arg(bench.path("pipe")).status().unwrap().success());
    for _ in 0..2 {
        let mut sender = bench.start(&["pipe"]);
        bench.append("pipe", "a\n");
        assert!(sender.wait().success());
    }
    assert_eq!(bench.stored(), "a\na\n");
    assert!(bench.records()[0]["meta"]["_file"].as_str().unwrap().ends_with("/pipe"));
}

#[test]
fn sigterm_delivers_what_was_read() {
    let bench = Bench::new();
    let mut sender = Running::spawn(bench.command(&[]).stdin(Stdio::piped()));
    let mut input = sender.0.stdin.take().unwrap();
    input.write_all(b"\n").unwrap();
    bench.expect("\n");
    input.write_all(b"whole\nhal").unwrap();
    sender.signal(Signal::TERM);
    assert!(sender.wait().success());
    assert_eq!(bench.stored(), "\nwhole\nhal\n");
    assert_eq!(bench.records()[2]["meta"]["_partial"], "true");
}

#[test]
fn lines_that_cannot_be_delivered_are_counted_in_the_error() {
    let mut bench = Bench::new();
    bench.agent.kill();
    let output = process::run(&mut bench.command(&["--timeout", "1s"]), b"a\nb\n");
    assert_says(&process::failed(output), "2 lines unconfirmed");

    let mut command = bench.command(&[]);
    let mut sender = Running::spawn(command.stdin(Stdio::piped()).stderr(bench.writer("send.err")));
    sender.0.stdin.take().unwrap().write_all(b"a\n").unwrap();
    bench.wait_to_hear("waiting for the agent");
    sender.signal(Signal::TERM);
    assert_eq!(sender.wait().code(), Some(1));
    assert_says(&bench.said(), "1 records unconfirmed");
}
