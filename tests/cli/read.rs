//! `ackline read` with an output that is slow, or an agent that goes away.

use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::backlog::{filled, position, rest_of};
use crate::process::{AgentProcess, Running, TRANSPORTS, failed, run, wait_until};

/// A read that has begun to print, into a pipe that nobody empties.
fn held_up(agent: &AgentProcess, flags: &[&str]) -> Running {
    let mut command = agent.command(&[&["read"], flags].concat());
    let read = Running::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    wait_until("output", || {
        rustix::io::ioctl_fionread(read.0.stdout.as_ref().unwrap()).unwrap() > 0
    });
    read
}

/// Takes `bytes` of its output, waits for their commit, stops it, and returns all that it printed.
fn stop_after(agent: &AgentProcess, mut read: Running, bytes: usize) -> String {
    let mut start = vec![0; bytes];
    read.0.stdout.as_mut().unwrap().read_exact(&mut start).unwrap();
    wait_until("a commit", || position(agent) > 0);
    read.signal(Signal::TERM);
    let printed = String::from_utf8(start).unwrap() + &rest_of(read.0.stdout.take());
    assert!(read.wait().success());
    printed
}

#[test]
fn a_slow_pipe_gets_commits_meanwhile_and_whole_lines_once_across_a_stop() {
    for transport in TRANSPORTS {
        let (agent, lines) = filled(50_000, 100);
        let read = held_up(&agent, &["--consumer", "c", "--transport", transport]);
        let first = stop_after(&agent, read, 1000);
        assert!(first.ends_with('\n') && first.len() < lines.len());
        assert!(first + &agent.run(&["read", "--consumer", "c"], "") == lines);
    }
}

#[test]
fn a_stop_within_a_long_line_finishes_it() {
    let (agent, lines) = filled(50, 50_000);
    let first = stop_after(&agent, held_up(&agent, &["--consumer", "c"]), 60_000);
    assert!(first.ends_with('\n'));
    assert!(first + &agent.run(&["read", "--consumer", "c"], "") == lines);
}

#[test]
fn without_follow_it_gives_up_on_an_agent_that_is_gone_or_frozen() {
    // The long backlog is more than can be on its way, and the short one has arrived whole.
    for (count, flags, signal, complaint) in [
        (30_000, &["--transport", "h2"][..], Signal::KILL, "cannot read on"),
        (30_000, &["--transport", "tonic"], Signal::STOP, "cannot read on"),
        (200, &["--consumer", "c"], Signal::KILL, "cannot commit"),
    ] {
        let (agent, _) = filled(count, 1000);
        let mut read = held_up(&agent, &[flags, &["--timeout", "2s"]].concat());
        agent.running().signal(signal);
        rest_of(read.0.stdout.take());
        assert_eq!(read.wait().code(), Some(1));
        let said = rest_of(read.0.stderr.take());
        assert!(said.contains(complaint) && said.contains("not answered for 2s"), "{said}");
    }
}

#[test]
fn a_closed_output_is_an_error_and_commits_nothing() {
    let (agent, lines) = filled(3, 1);
    let script = r#"exec "$0" read --consumer c --agent "$1" >&-"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_ackline"), &agent.address]);
    assert!(failed(run(&mut shell, b"")).contains("there is no standard output"));
    assert_eq!(agent.run(&["read", "--consumer", "c"], ""), lines);
}
