//! What must not work fails at once, and says why.

use std::io::Write;
use std::net::TcpStream;

use crate::assert_has;
use crate::pki::{Authority, MUTUAL, TLS, TRUST, call, expired, local, named, prepare, start};
use crate::process::{AgentProcess, TRANSPORTS, failed};

/// A producer and a reader fail so on either transport, with no retry.
#[track_caller]
fn assert_refused(agent: &AgentProcess, flags: &str, reason: &str) {
    for client in TRANSPORTS {
        for command in ["send --timeout 20s", "read"] {
            let line = format!("{command} --transport {client} {flags}");
            let error = failed(call(agent, &line, "one\n"));
            assert!(error.contains(reason) && !error.contains("waiting"), "{line}: {error}");
        }
    }
    assert!(!agent.path("data/default").exists());
}

#[test]
fn a_wrong_name() {
    let (mut agent, authority) = prepare("h2", TLS);
    authority.issue(agent.dir.path(), "agent", named(&["logs.example"]));
    agent.restart();
    assert_refused(&agent, TRUST, "certificate not valid for name \"127.0.0.1\"");
    assert_refused(&agent, &format!("{TRUST} --tls-name other.example"), "logs.example");
}

#[test]
fn an_expired_certificate() {
    let (mut agent, authority) = prepare("h2", TLS);
    authority.issue(agent.dir.path(), "agent", expired());
    agent.restart();
    assert_refused(&agent, TRUST, "certificate expired");
    assert_has(&agent.log(), "cannot use agent.pem: certificate expired");
}

#[test]
fn an_unknown_authority() {
    let (agent, _) = start("h2", TLS);
    Authority::new(agent.dir.path(), "other");
    assert_refused(&agent, "--tls-ca other.pem", "from no trusted authority");
}

#[test]
fn an_authoritys_certificate_in_place_of_the_agents() {
    let (mut agent, authority) = prepare("h2", TLS);
    let mut params = local();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.issue(agent.dir.path(), "agent", params);
    agent.restart();
    assert_refused(&agent, TRUST, "CA:FALSE");
}

#[test]
fn a_client_certificate_that_is_missing_expired_or_foreign() {
    for server in TRANSPORTS {
        let (agent, authority) = start(server, MUTUAL);
        let dir = agent.dir.path();
        authority.issue(dir, "old", expired());
        Authority::new(dir, "other").issue(dir, "foreign", local());
        let showing = |name| format!("{TRUST} --tls-cert {name}.pem --tls-key {name}.key");
        assert_refused(&agent, TRUST, "requires a client certificate");
        assert_refused(&agent, &showing("old"), "this client's certificate has expired");
        assert_refused(&agent, &showing("foreign"), "does not trust the authority");
    }
}

#[test]
fn a_plain_client_of_an_agent_with_tls() {
    for server in TRANSPORTS {
        let (agent, _) = start(server, TLS);
        assert_refused(&agent, "", "the agent speaks only TLS");
        agent.wait_for_log("a client does not speak TLS");
    }
}

#[test]
fn a_client_with_tls_of_a_plain_agent() {
    for server in TRANSPORTS {
        assert_refused(&start(server, "").0, TRUST, "the agent does not speak TLS");
    }
}

#[test]
fn a_failed_handshake_is_logged_with_its_peer() {
    for transport in TRANSPORTS {
        let (agent, _) = start(transport, TLS);
        for address in [&agent.address, &agent.http_address] {
            let mut socket = TcpStream::connect(address).unwrap();
            socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            let peer = format!("peer={}", socket.local_addr().unwrap());
            agent.wait_for_log(&peer);
        }
    }
}
