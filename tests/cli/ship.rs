//! Send, store, read, commit.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use rustix::process::Signal;

use crate::process::{AgentProcess, Running, TRANSPORTS, ackline, failed, run, succeeded};

#[test]
fn every_line_comes_back_once_through_kills_of_the_agent() {
    for transport in TRANSPORTS {
        let mut agent = AgentProcess::start(&["--transport", transport], "");
        let lines: String = (0..60_000).map(|number| format!("{number:0999}\n")).collect();
        let mut send = Running::spawn(
            agent.command(&["send", "--transport", transport]).stdin(Stdio::piped()),
        );
        // Each part is more than the byte budget, so that each kill meets a live call.
        for part in lines.as_bytes().chunks(20_000_000) {
            send.0.stdin.as_ref().unwrap().write_all(part).unwrap();
            agent.restart();
        }
        drop(send.0.stdin.take());
        assert!(send.wait().success());
        assert!(agent.run(&["read", "--transport", transport, "--consumer", "c"], "") == lines);
        assert_eq!(agent.run(&["read", "--consumer", "c"], ""), "");
    }
}

#[test]
fn output_that_failed_is_not_committed_and_reading_without_a_consumer_leaves_no_trace() {
    let agent = AgentProcess::start(&[], "");
    agent.run(&["send"], "a\nb\n");
    assert_eq!(agent.run(&["read", "--from", "1"], ""), "b\n");
    assert!(agent.queue_files("cursor").is_empty());
    let full = File::create("/dev/full").unwrap();
    assert!(
        failed(agent.command(&["read", "--consumer", "c"]).stdout(full).output().unwrap())
            .contains("cannot write")
    );
    assert_eq!(agent.run(&["read", "--consumer", "c"], ""), "a\nb\n");
}

#[test]
fn following_waits_for_the_queue_outlives_the_agent_and_commits_on_sigterm() {
    let mut agent = AgentProcess::start(&[], "");
    assert!(failed(run(&mut agent.command(&["read"]), b"")).contains("no queue named default"));
    let mut read = Running::spawn(
        agent.command(&["read", "--follow", "--consumer", "c"]).stdout(Stdio::piped()),
    );
    let mut lines = BufReader::new(read.0.stdout.take().unwrap()).lines();
    for line in ["a", "b"] {
        agent.restart();
        agent.run(&["send"], line);
        assert_eq!(lines.next().unwrap().unwrap(), line);
    }
    read.signal(Signal::TERM);
    assert!(read.wait().success());
    assert_eq!(agent.run(&["read", "--consumer", "c"], ""), "");
}

#[test]
fn damage_is_reported_by_verify_and_reaches_the_reader_as_a_gap() {
    let mut agent = AgentProcess::start(&[], "");
    ["first", "second", "third"].iter().for_each(|line| drop(agent.run(&["send"], line)));
    let verify =
        |agent: &AgentProcess| run(ackline(agent.dir.path()).args(["verify", "data"]), b"");
    assert!(failed(verify(&agent)).contains("stop the agent first"));
    agent.stop();
    assert_eq!(succeeded(verify(&agent)), "data/default: ok, 3 records in 1 segments\n");

    let segment = agent.queue_files("seg").remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(6).position(|text| text == b"second").unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, &bytes).unwrap();
    let report = verify(&agent);
    assert!(
        !report.status.success()
            && String::from_utf8_lossy(&report.stdout).contains("offsets 1 to 1 are lost")
    );
    assert_eq!(fs::read(&segment).unwrap(), bytes);

    agent.restart();
    let read = run(&mut agent.command(&["read", "--consumer", "c"]), b"");
    assert_eq!(read.stdout, b"first\nthird\n");
    assert!(failed(read).contains("offsets 1 to 1 are missing: damaged"));
    assert_eq!(agent.run(&["read", "--consumer", "c"], ""), "");
}

#[test]
fn verify_fails_for_segments_that_were_deleted() {
    let mut agent = AgentProcess::start(&[], "compress = false\nmax_queue_size = '400KiB'");
    agent.run(&["send"], "first");
    agent.run(&["read", "--consumer", "c"], "");
    (0..3).for_each(|_| drop(agent.run(&["send"], &"x".repeat(60_000))));
    agent.stop();
    let segments = agent.queue_files("seg");
    for (deleted, expected) in [
        (&segments[..1], ["offsets 1 to 1 are gone", "drop-oldest", "default: INCOMPLETE"]),
        (&segments[1..], ["cursors and no segment", "records are lost", "default: DAMAGED"]),
    ] {
        deleted.iter().for_each(|segment| fs::remove_file(segment).unwrap());
        let output = run(ackline(agent.dir.path()).args(["verify", "data"]), b"");
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(expected.iter().all(|part| report.contains(part)), "{report}");
        assert_eq!(output.status.code(), Some(1));
    }
}

#[test]
fn a_consumer_whose_pipe_is_full_stops_at_a_signal_and_loses_nothing() {
    let agent = AgentProcess::start(&[], "");
    let line = "x".repeat(2_000_000) + "\n";
    agent.run(&["send"], &line);
    let stuck = [("term", Signal::TERM), ("int", Signal::INT)].map(|(name, signal)| {
        let mut command = agent.command(&["read", "--consumer", name]);
        let mut read = Running::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
        read.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        read.signal(signal);
        (name, read)
    });
    for (name, mut read) in stuck {
        assert_eq!(read.wait().code(), Some(1));
        assert!(agent.run(&["read", "--consumer", name], "") == line);
    }
}

#[test]
fn reading_from_past_the_end_is_an_error() {
    let agent = AgentProcess::start(&[], "");
    agent.run(&["send"], "a\nb\n");
    assert_eq!(agent.run(&["read", "--from", "2"], ""), "");
    let said = failed(run(&mut agent.command(&["read", "--from", "3"]), b""));
    assert!(said.contains("past the end of the queue, whose next offset is 2"), "{said}");
}
