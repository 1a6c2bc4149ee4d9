//! The systemd units' command lines, run as systemd would, with their paths moved.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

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

#[test]
fn the_agents_umask_opens_its_socket_to_other_users_and_nothing_else() {
    let agent = AgentProcess::prepare(&["--grpc", "unix://socket"], "");
    let umask = AGENT.lines().find_map(|line| line.strip_prefix("UMask=")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("umask {umask}; exec \"$0\" agent \"$@\"")]);
    shell.arg(env!("CARGO_BIN_EXE_ackline")).args(&agent.args).current_dir(agent.dir.path());
    let _running = Running::spawn(shell.stderr(Stdio::null()));
    wait_until("the socket", || agent.path("socket").exists());
    agent.run(&["send"], "one");
    agent.run(&["read", "--consumer", "c"], "");
    let mode = |name| fs::metadata(agent.path(name)).unwrap().permissions().mode() & 0o777;
    let modes = ["socket", "data", "data/default", "data/default/c.cursor"].map(mode);
    assert_eq!(modes, [0o777, 0o700, 0o700, 0o600]);
}
