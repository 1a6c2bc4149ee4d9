//! `ackline read --consumer` commits only what has left its pipe or socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::io::ioctl_fionread;
use rustix::process::Signal;

use crate::backlog::{filled, position, rest_of};
use crate::process::{AgentProcess, Running, wait_until};

/// With its newline, a line takes ten bytes.
const WIDTH: usize = 9;

fn read_into(agent: &AgentProcess, output: impl Into<OwnedFd>, flags: &[&str]) -> Running {
    let mut command = agent.command(&[&["read", "--consumer", "c"], flags].concat());
    Running::spawn(command.stdout(output.into()).stderr(Stdio::piped()))
}

fn wait_for_bytes(input: impl AsFd, count: u64) {
    wait_until("output", || ioctl_fionread(&input).unwrap() >= count);
}

fn take(mut input: impl Read, bytes: usize) {
    input.read_exact(&mut vec![0; bytes]).unwrap();
}

#[test]
fn a_reader_that_dies_leaves_the_rest_of_the_pipe_uncommitted() {
    // The first backlog fits the pipe, so that `read` is at the end of its input.
    for (count, flags) in [(100, &[][..]), (100, &["--follow"]), (50_000, &[])] {
        let (agent, _) = filled(count, WIDTH);
        let (input, output) = io::pipe().unwrap();
        let mut read = read_into(&agent, output, flags);
        take(&input, 35);
        wait_until("a commit", || position(&agent) > 0);
        drop(input);
        assert_eq!(read.wait().code(), Some(1));
        assert_eq!(position(&agent), 3);
    }
}

#[test]
fn what_is_taken_late_is_committed_at_the_end_and_on_an_idle_queue() {
    for flags in [&[][..], &["--follow"]] {
        let (agent, _) = filled(100, WIDTH);
        let (input, output) = io::pipe().unwrap();
        let mut read = read_into(&agent, output, flags);
        take(&input, 400);
        wait_until("a commit", || position(&agent) > 0);
        assert_eq!(position(&agent), 40);
        take(&input, 600);
        drop(input);
        wait_until("the last commit", || position(&agent) == 100);
        if !flags.is_empty() {
            read.signal(Signal::TERM);
        }
        assert!(read.wait().success());
    }
}

#[test]
fn a_stop_commits_what_was_taken_and_fails_if_the_rest_never_is() {
    let (agent, _) = filled(100, WIDTH);
    let (input, output) = io::pipe().unwrap();
    let mut read = read_into(&agent, output, &["--follow"]);
    wait_for_bytes(&input, 1000);
    read.signal(Signal::TERM);
    take(&input, 70);
    assert_eq!(read.wait().code(), Some(1));
    assert!(rest_of(read.0.stderr.take()).contains("will come again"));
    assert_eq!(position(&agent), 7);
}

#[test]
fn the_bytes_of_another_writer_neither_count_as_records_nor_hold_up_the_end() {
    let (agent, _) = filled(100, WIDTH);
    let (input, mut other) = io::pipe().unwrap();
    other.write_all(&[b'<'; 500]).unwrap();
    let mut read = read_into(&agent, other.try_clone().unwrap(), &[]);
    take(&input, 500 + 200);
    wait_until("a commit", || position(&agent) > 0);
    assert_eq!(position(&agent), 20);

    // From here on the pipe is never empty.
    other.write_all(&[b'>'; 5000]).unwrap();
    take(&input, 800);
    wait_until("the end", || {
        take(&input, ioctl_fionread(&input).unwrap().saturating_sub(1).min(20) as usize);
        read.0.try_wait().unwrap().is_some()
    });
    assert!(read.wait().success());
    assert_eq!(position(&agent), 100);
}

#[test]
fn a_unix_socket_that_is_closed_unread_commits_nothing_and_one_that_is_read_commits_all() {
    let (agent, lines) = filled(100, WIDTH);
    let (input, output) = UnixStream::pair().unwrap();
    let mut read = read_into(&agent, output, &[]);
    wait_for_bytes(&input, 1000);
    drop(input);
    assert_eq!(read.wait().code(), Some(1));
    assert_eq!(position(&agent), 0);

    let (input, output) = UnixStream::pair().unwrap();
    let mut read = read_into(&agent, output, &[]);
    assert_eq!(rest_of(Some(input)), lines);
    assert!(read.wait().success());
    assert_eq!(position(&agent), 100);
}
