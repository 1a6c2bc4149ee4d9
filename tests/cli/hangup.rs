//! SIGHUP, and the systemd units' part in it.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::process::{AgentProcess, Running, run, wait_until};
use crate::terminal::{with_terminal, without_terminal};

/// `*.log` would match the log of the agent too.
const FOLLOW: [&str; 3] = ["send", "--follow", "*.txt"];

/// Writes a log of one line, and waits until the agent has that.
fn log_arrives(agent: &AgentProcess, name: &str) {
    let line = format!("{name}\n");
    fs::write(agent.path(name), &line).unwrap();
    wait_until(name, || run(&mut agent.command(&["read"]), b"").stdout.ends_with(line.as_bytes()));
}

#[test]
fn following_files_without_a_terminal_goes_on() {
    let agent = AgentProcess::start(&[], "");
    let mut send = Running::spawn(&mut without_terminal(&agent.command(&FOLLOW)));
    log_arrives(&agent, "before.txt");
    send.signal(Signal::HUP);
    log_arrives(&agent, "after.txt");
    send.signal(Signal::TERM);
    assert!(send.wait().success());
}

#[test]
fn following_files_ends_with_its_terminal() {
    let agent = AgentProcess::start(&[], "");
    let (mut command, keyboard) = with_terminal(&agent.command(&FOLLOW));
    let mut send = Running::spawn(&mut command);
    log_arrives(&agent, "before.txt");
    drop(keyboard);
    assert_eq!(send.wait().signal(), Some(Signal::HUP.as_raw()));
}

#[test]
fn the_units_restart_after_it_and_nothing_needs_the_specifier_of_systemd_251() {
    let units = [
        include_str!("../../docs/systemd/ackline-agent.service"),
        include_str!("../../docs/systemd/ackline-send.service"),
    ];
    for unit in units {
        assert!(unit.lines().any(|line| line == "RestartForceExitStatus=SIGHUP"));
    }
    let lines =
        units.into_iter().chain([include_str!("../../docs/deploying.md")]).flat_map(str::lines);
    let commands: Vec<_> = lines.filter(|line| line.starts_with("ExecStart=")).collect();
    assert!(commands.iter().all(|line| !line.contains("%d")));
    assert!(commands.iter().any(|line| line.contains("${CREDENTIALS_DIRECTORY}/ca.pem")));
}
