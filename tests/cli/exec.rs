//! `ackline read --exec` commits only the batches that its command accepts.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::backlog::{filled, position, rest_of};
use crate::process::{AgentProcess, Running, TRANSPORTS, failed, run, succeeded, wait_until};
use crate::terminal::{with_terminal, without_terminal};

/// Stores its batch, and goes on once the test has made the file `go`.
const HELD: &str = "cat >>out; touch started; until [ -e go ]; do sleep 0.01; done";

fn exec(agent: &AgentProcess, script: &str, flags: &[&str]) -> Command {
    agent.command(&[&["read", "--consumer", "c", "--exec", script], flags].concat())
}

/// Returns once the script has made the file `started`.
fn start(agent: &AgentProcess, command: &Command) -> Running {
    let mut command = without_terminal(command);
    let read = Running::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    wait_until("the command", || agent.path("started").exists());
    read
}

fn text(agent: &AgentProcess, name: &str) -> String {
    fs::read_to_string(agent.path(name)).unwrap_or_default()
}

#[test]
fn a_backlog_goes_in_bounded_batches_and_a_failure_commits_only_those_before_it() {
    for transport in TRANSPORTS {
        let (agent, lines) = filled(3500, 999);
        let flags = ["--transport", transport];
        let once = "[ -e out ] && { cat >/dev/null; exit 3; }; cat >out";
        let said = failed(run(&mut exec(&agent, once, &flags), b""));
        let accepted = text(&agent, "out").lines().count();
        assert!(said.contains(&format!("offsets {accepted} to")) && said.contains("status: 3"));
        assert_eq!(position(&agent), accepted as u64);

        let sizes = succeeded(run(&mut exec(&agent, "tee -a out | wc -c", &flags), b""));
        assert!(sizes.lines().all(|size| size.trim().parse::<u32>().unwrap() <= 1_000_000));
        assert!(text(&agent, "out") == lines);
        assert_eq!(succeeded(run(&mut exec(&agent, "echo no batch", &flags), b"")), "");
    }
}

#[test]
fn a_command_that_leaves_input_unread_has_not_accepted_it() {
    // The second record is larger than the pipe.
    for length in [10, 3_000_000] {
        let (agent, line) = (AgentProcess::start(&[], ""), "x".repeat(length) + "\n");
        agent.run(&["send"], &line);
        for script in ["true", "exec <&-", "dd bs=1 count=5 of=/dev/null"] {
            let said = failed(run(&mut exec(&agent, script, &[]), b""));
            assert!(said.contains("did not read all of its input"), "{script}: {said}");
        }
        assert!(succeeded(run(&mut exec(&agent, "cat", &[]), b"")) == line);
    }
}

#[test]
fn following_offers_the_same_batch_until_it_is_accepted() {
    let (agent, _) = filled(2, 1);
    let script = "batch=$(cat); echo $batch >>tries; touch started; [ -e go ]";
    let mut read = start(&agent, &exec(&agent, script, &["--follow"]));
    agent.run(&["send"], "later");
    let tries = text(&agent, "tries").lines().count();
    wait_until("two more tries", || text(&agent, "tries").lines().count() >= tries + 2);
    assert_eq!(position(&agent), 0);
    fs::write(agent.path("go"), "").unwrap();
    wait_until("the commits", || position(&agent) == 3);
    assert_eq!(text(&agent, "tries").trim_start_matches("0 1\n"), "later\n");
    read.signal(Signal::TERM);
    assert!(read.wait().success());
    assert!(rest_of(read.0.stderr.take()).contains("offsets 0 to 1 were not accepted"));
}

#[test]
fn a_stop_lets_the_command_finish_commits_its_batch_and_starts_no_other() {
    let (agent, lines) = filled(3500, 999);
    let mut read = start(&agent, &exec(&agent, HELD, &["--follow"]));
    read.signal(Signal::TERM);
    fs::write(agent.path("go"), "").unwrap();
    assert!(read.wait().success());
    assert!(position(&agent) <= 1000);
    assert!(text(&agent, "out") + &agent.run(&["read", "--consumer", "c"], "") == lines);
}

#[test]
fn a_stop_ends_a_command_that_hangs_and_all_that_it_started() {
    let (agent, _) = filled(2, 1);
    let script = "cat >/dev/null; (trap '' TERM; touch started; sleep 100; echo survived); true";
    let mut read = start(&agent, &exec(&agent, script, &["--follow"]));
    read.signal(Signal::TERM);
    assert_eq!(read.wait().code(), Some(1));
    assert_eq!(rest_of(read.0.stdout.take()), "");
    assert!(rest_of(read.0.stderr.take()).contains("did not finish in time"));
    assert_eq!(position(&agent), 0);
}

#[test]
fn a_stop_ends_the_retries() {
    let (agent, _) = filled(2, 1);
    let mut read = start(&agent, &exec(&agent, "touch started; false", &["--follow"]));
    read.signal(Signal::TERM);
    assert_eq!(read.wait().code(), Some(1));
    assert!(rest_of(read.0.stderr.take()).contains("error: offsets 0 to 1 were not accepted"));
    assert_eq!(position(&agent), 0);
}

#[test]
fn the_stream_and_the_commit_survive_a_command_that_outlasts_the_connection() {
    for transport in TRANSPORTS {
        let (mut agent, lines) = filled(20_000, 999);
        let mut read = start(&agent, &exec(&agent, HELD, &["--transport", transport]));
        agent.restart();
        fs::write(agent.path("go"), "").unwrap();
        assert!(read.wait().success());
        assert!(text(&agent, "out") == lines);
        assert_eq!(position(&agent), 20_000);
    }
}

#[test]
fn the_command_has_its_whole_batch_even_if_read_is_killed() {
    let (agent, lines) = filled(500, 999);
    let script = "touch started; until [ -e go ]; do sleep 0.01; done; cat";
    let mut read = start(&agent, &exec(&agent, script, &[]));
    read.signal(Signal::KILL);
    read.wait();
    fs::write(agent.path("go"), "").unwrap();
    let batch = rest_of(read.0.stdout.take());
    assert!(batch.ends_with('\n') && lines.starts_with(&batch));
    assert_eq!(position(&agent), 0);
}

#[test]
fn a_gap_is_committed_and_only_as_json_reaches_the_command() {
    let (mut agent, _) = filled(1, 5000);
    fs::write(agent.path("agent.toml"), "max_message_size = 1000").unwrap();
    agent.restart();
    let lines = run(&mut exec(&agent, "echo no batch", &[]), b"");
    assert_eq!(lines.stdout, b"");
    assert!(failed(lines).contains("gap: "));
    assert_eq!(position(&agent), 1);

    let json = run(&mut agent.command(&["read", "--format", "json", "--exec", "cat"]), b"");
    assert_eq!(serde_json::from_slice::<Value>(&json.stdout).unwrap()["msg_type"], "gap");
    assert_eq!(json.status.code(), Some(1));
}

#[test]
fn records_are_only_input_and_the_secret_stays_behind() {
    let agent = AgentProcess::start(&[], "shared_secret_key = 'hunter2'");
    let line = "$(touch made); `touch made` {} '\"\n";
    succeeded(run(agent.command(&["send"]).env("ACKLINE_SECRET", "hunter2"), line.as_bytes()));
    let mut read = exec(&agent, r#"cat; echo "$# ${ACKLINE_SECRET-unset} $OTHER""#, &[]);
    let printed = succeeded(run(read.env("ACKLINE_SECRET", "hunter2").env("OTHER", "kept"), b""));
    assert_eq!(printed, format!("{line}0 unset kept\n"));
    assert!(!agent.path("made").exists());
}

#[test]
fn on_a_terminal_the_command_can_ask_for_a_password() {
    let (agent, lines) = filled(2, 1);
    let script = "read answer </dev/tty; echo $answer; cat";
    let (mut command, mut keyboard) = with_terminal(&exec(&agent, script, &[]));
    let mut read = Running::spawn(command.stdout(Stdio::piped()));
    keyboard.write_all(b"typed\n").unwrap();
    assert!(read.wait().success());
    assert_eq!(rest_of(read.0.stdout.take()), format!("typed\n{lines}"));
}
