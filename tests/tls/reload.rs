//! SIGHUP.

use std::fs;
use std::io::Write;
use std::process::{Output, Stdio};

use rustix::process::Signal;

use crate::assert_has;
use crate::pki::{Authority, IDENTIFY, MUTUAL, TLS, TRUST, call, expired, local, start};
use crate::process::{AgentProcess, Running, TRANSPORTS, failed, run, succeeded, wait_until};

pub(crate) const DONE: &str = "certificates, credentials and forwarders are reloaded";

/// The line with which the agent answers.
pub(crate) fn reload(agent: &AgentProcess) -> String {
    let known = agent.log().len();
    agent.running().signal(Signal::HUP);
    let answer =
        || agent.log()[known..].lines().find(|line| line.contains("reloaded")).map(String::from);
    wait_until("the reload", || answer().is_some() && agent.log().ends_with('\n'));
    answer().unwrap()
}

pub(crate) fn configure(agent: &AgentProcess, text: &str) {
    fs::write(agent.path("agent.toml"), text).unwrap();
}

fn call_as(agent: &AgentProcess, secret: &str, line: &str) -> Output {
    let mut command = agent.command(&Vec::from_iter(line.split_whitespace()));
    run(command.env("ACKLINE_SECRET", secret), b"")
}

#[test]
fn new_certificates_and_credentials_count_at_once_and_open_calls_go_on() {
    for server in TRANSPORTS {
        let (agent, _) = start(server, &format!("shared_secret_key = 'old'\n{TLS}"));
        let open = |args: &[&str]| {
            let mut command = agent.command(args);
            command.args(TRUST.split(' ')).env("ACKLINE_SECRET", "old");
            command
        };
        let printed = fs::File::create(agent.path("printed")).unwrap();
        let _reader =
            Running::spawn(open(&["read", "--follow"]).stdout(printed).stderr(Stdio::null()));
        let mut sender = Running::spawn(open(&["send"]).stdin(Stdio::piped()));
        let mut input = sender.0.stdin.take().unwrap();
        let has_printed = |text| fs::read_to_string(agent.path("printed")).unwrap() == text;
        input.write_all(b"before\n").unwrap();
        wait_until("the first line", || has_printed("before\n"));

        Authority::new(agent.dir.path(), "new").issue(agent.dir.path(), "agent", local());
        configure(&agent, &format!("users.ada = 'new'\n{TLS}"));
        assert_has(&reload(&agent), DONE);

        // Neither could connect again, with the old authority and the old secret.
        input.write_all(b"after\n").unwrap();
        drop(input);
        assert!(sender.wait().success());
        wait_until("the second line", || has_printed("before\nafter\n"));
        assert_has(&failed(call_as(&agent, "ada:new", "read --tls-ca ca.pem")), "no trusted");
        assert_has(&failed(call_as(&agent, "old", "read --tls-ca new.pem")), "credential is wrong");
        assert_eq!(
            succeeded(call_as(&agent, "ada:new", "read --tls-ca new.pem")),
            "before\nafter\n"
        );
    }
}

#[test]
fn a_consumer_commits_with_a_password_that_has_changed_since_it_started() {
    for transport in TRANSPORTS {
        let agent = AgentProcess::start(&["--transport", transport], "users.ada = 'old'");
        let mut read =
            agent.command(&["read", "--follow", "--consumer", "c", "--transport", transport]);
        let printed = fs::File::create(agent.path("printed")).unwrap();
        let mut read = Running::spawn(
            read.env("ACKLINE_SECRET", "ada:old").stdout(printed).stderr(Stdio::null()),
        );
        for (password, all) in [("old", "line\n"), ("new", "line\nline\n")] {
            configure(&agent, &format!("users.ada = '{password}'"));
            assert_has(&reload(&agent), DONE);
            succeeded(run(
                agent.command(&["send"]).env("ACKLINE_SECRET", format!("ada:{password}")),
                b"line",
            ));
            wait_until("the line", || fs::read_to_string(agent.path("printed")).unwrap() == all);
        }
        read.signal(Signal::TERM);
        assert!(read.wait().success());
        assert_eq!(succeeded(call_as(&agent, "ada:new", "read --consumer c")), "");
    }
}

#[test]
fn the_authorities_of_clients_are_reloaded() {
    let (agent, _) = start("h2", MUTUAL);
    succeeded(call(&agent, &format!("send {IDENTIFY}"), "one\n"));
    Authority::new(agent.dir.path(), "new").issue(agent.dir.path(), "newcomer", local());
    configure(&agent, &MUTUAL.replace("ca.pem", "new.pem"));
    assert_has(&reload(&agent), DONE);
    assert_has(&failed(call(&agent, &format!("read {IDENTIFY}"), "")), "does not trust");
    let newcomer = IDENTIFY.replace("client", "newcomer");
    assert_eq!(succeeded(call(&agent, &format!("read {newcomer}"), "")), "one\n");
}

#[test]
fn anything_bad_leaves_all_as_it_was() {
    let (agent, authority) = start("h2", &format!("shared_secret_key = 'old'\n{TLS}"));
    let dir = agent.dir.path();
    authority.issue(dir, "expired", expired());
    let mut early = local();
    early.not_before = rcgen::date_time_ymd(4000, 1, 1);
    authority.issue(dir, "early", early);
    Authority::new(dir, "new").issue(dir, "renewed", local());
    fs::write(dir.join("empty.pem"), "").unwrap();
    let with = |certificate, key| {
        format!(
            "shared_secret_key = 'new'\ntls = {{ certificate = '{certificate}', key = '{key}' }}"
        )
    };
    let renewed = TLS.replace("agent", "renewed");
    for (config, expected) in [
        (with("gone.pem", "agent.key"), "cannot use gone.pem"),
        (with("empty.pem", "agent.key"), "no PEM certificate"),
        (with("renewed.pem", "agent.key"), "the key is not"),
        (with("expired.pem", "expired.key"), "certificate expired"),
        (with("early.pem", "early.key"), "not valid yet"),
        ("shared_secret_key = 'new'".into(), "turning TLS on or off takes a restart"),
        (format!("shared_secret_key = hunter2\n{renewed}"), "agent.toml, line 1"),
        (format!("auth_enabled = false\n{renewed}"), "turning authentication on or off"),
        (renewed, "removing the last credential takes a restart"),
    ] {
        configure(&agent, &config);
        let answer = reload(&agent);
        assert_has(&answer, "nothing is reloaded");
        assert_has(&answer, expected);
        let mut send = agent.command(&["send", "--tls-ca", "ca.pem"]);
        succeeded(run(send.env("ACKLINE_SECRET", "old"), b"one\n"));
        assert_has(&failed(call_as(&agent, "new", "read --tls-ca ca.pem")), "credential is wrong");
    }
    assert!(!agent.log().contains("hunter2"));
}

#[test]
fn an_expired_intermediate_is_refused_and_an_expired_cross_signed_root_is_not() {
    let (agent, root) = start("h2", TLS);
    let dir = agent.dir.path();
    let middle = root.intermediate(dir, "middle");
    middle.issue(dir, "leaf", local());
    root.sign_expired(dir, "stale", ("middle", &middle));
    Authority::new(dir, "old").sign_expired(dir, "cross", ("ca", &root));
    configure(&agent, &TLS.replace("agent.key", "leaf.key"));
    for (chain, answer) in [
        (&["leaf", "stale"][..], "certificate 2 of the chain (\"middle\"): certificate expired"),
        (&["leaf", "stale", "ca"], "nothing is reloaded"),
        (&["leaf", "stale", "middle"], DONE),
        (&["leaf", "middle", "cross"], DONE),
    ] {
        let pem = |name| fs::read_to_string(dir.join(name).with_extension("pem")).unwrap();
        fs::write(dir.join("agent.pem"), chain.iter().map(pem).collect::<String>()).unwrap();
        assert_has(&reload(&agent), answer);
        succeeded(call(&agent, &format!("send {TRUST}"), "one\n"));
    }
    assert_has(&agent.log(), "certificate 3 of the chain (\"ca\"): certificate expired");
}

#[test]
fn an_agent_with_authentication_off_does_not_claim_to_have_turned_it_on() {
    let agent = AgentProcess::start(&[], "auth_enabled = false");
    configure(&agent, "shared_secret_key = 'new'");
    assert_has(&reload(&agent), "nothing is reloaded: turning authentication on or off");
}

#[test]
fn an_open_agent_can_be_given_its_first_credential() {
    let agent = AgentProcess::start(&[], "");
    agent.run(&["send"], "one\n");
    configure(&agent, "shared_secret_key = 'new'");
    assert_has(&reload(&agent), DONE);
    assert_has(&failed(call(&agent, "read", "")), "credential is wrong");
    assert_eq!(succeeded(call_as(&agent, "new", "read")), "one\n");
}
