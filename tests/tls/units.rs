//! The systemd units' command lines, run as systemd would, with their paths moved.

use std::fs;

use rustix::process::Signal;

use crate::pki::call;
use crate::process::{AgentProcess, Running, ackline, wait_until};

const AGENT: &str = include_str!("../../docs/systemd/ackline-agent.service");
const SEND: &str = include_str!("../../docs/systemd/ackline-send.service");

fn arguments(unit: &str, moves: &[(&str, &str)]) -> Vec<String> {
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let line = moves.iter().fold(line.to_owned(), |line, (from, to)| {
        assert!(line.contains(from), "{from} is not in {line}");
        line.replace(from, to)
    });
    line.split(' ').skip(1).map(String::from).collect()
}

#[test]
fn they_carry_a_log_file_and_stop_cleanly() {
    let mut agent = AgentProcess::prepare(&[], "");
    let own = arguments(AGENT, &[("/etc/ackline/", ""), ("${STATE_DIRECTORY}", "queues")]);
    assert_eq!(own[0], "agent");
    let addresses = ["--grpc", &agent.address, "--http", &agent.http_address].map(String::from);
    agent.args = [&own[1..], &addresses].concat();
    agent.restart();

    fs::create_dir(agent.path("app")).unwrap();
    fs::write(agent.path("app/web.log"), "one\n").unwrap();
    fs::create_dir(agent.path("positions")).unwrap();
    let mut send = ackline(agent.dir.path());
    send.args(arguments(SEND, &[("/var/log/", ""), ("127.0.0.1:16400", &agent.address)]));
    let mut send = Running::spawn(send.env("STATE_DIRECTORY", agent.path("positions")));
    wait_until("the line", || call(&agent, "read --queue app", "").stdout == b"one\n");

    send.signal(Signal::TERM);
    assert!(send.wait().success() && agent.stop().success());
    assert!(agent.path("queues/app").is_dir());
    assert!(fs::read_dir(agent.path("positions")).unwrap().count() > 0);
}
