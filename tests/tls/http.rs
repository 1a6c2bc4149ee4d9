//! The HTTP API, with curl as a client that shares no code with the agent.

use std::process::{Command, Output};

use crate::assert_has;
use crate::pki::{Authority, IDENTIFY, MUTUAL, TLS, TRUST, call, local, start};
use crate::process::{AgentProcess, ackline, failed, run, succeeded};
use crate::reload::{DONE, configure, reload};

const QUEUES: &str = "/api/v1/queues";

fn curl(agent: &AgentProcess, scheme: &str, path: &str, flags: &str) -> Output {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--fail", "--noproxy", "*", "-m", "30"]);
    curl.args(flags.split_whitespace()).arg(format!("{scheme}://{}{path}", agent.http_address));
    run(curl.current_dir(agent.dir.path()), b"")
}

#[test]
fn it_speaks_only_tls_and_asks_for_client_certificates() {
    let (agent, _) = start("h2", MUTUAL);
    succeeded(call(&agent, &format!("send --queue secured {IDENTIFY}"), "one\n"));
    for version in ["--tls-max 1.2", "--tlsv1.3"] {
        let flags = format!("{version} --cacert ca.pem");
        failed(curl(&agent, "https", QUEUES, &flags));
        let flags = format!("{flags} --cert client.pem --key client.key");
        assert_has(&succeeded(curl(&agent, "https", QUEUES, &flags)), "secured");
    }
    failed(curl(&agent, "http", "/health", ""));
}

#[test]
fn it_sees_reloaded_certificates_and_credentials() {
    let (agent, _) = start("h2", &format!("users.ada = 'old'\n{TLS}"));
    succeeded(curl(&agent, "https", QUEUES, "--cacert ca.pem -u ada:old"));
    Authority::new(agent.dir.path(), "new").issue(agent.dir.path(), "agent", local());
    configure(&agent, &format!("users.ada = 'new'\n{TLS}"));
    assert_has(&reload(&agent), DONE);
    succeeded(curl(&agent, "https", QUEUES, "--cacert new.pem -u ada:new"));
    assert_has(&failed(curl(&agent, "https", QUEUES, "--cacert new.pem -u ada:old")), "401");
    assert_has(&failed(curl(&agent, "https", QUEUES, "--cacert ca.pem -u ada:new")), "certificate");
}

#[test]
fn a_command_that_dials_it_by_mistake_is_told_so() {
    let (agent, _) = start("h2", TLS);
    let mut read = ackline(agent.dir.path());
    read.args(["read", "--agent", &agent.http_address]).args(TRUST.split(' '));
    assert_has(&failed(run(&mut read, b"")), "does not serve gRPC");
}
