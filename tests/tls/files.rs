//! PEM files as people save them, and files that cannot be used.

use std::fs;

use base64::prelude::*;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::assert_has;
use crate::pki::{Authority, IDENTIFY, MUTUAL, TLS, call, local, prepare};
use crate::process::{ackline, failed, run, succeeded};

#[test]
fn crlf_boms_and_a_missing_last_newline_change_nothing() {
    let (mut agent, authority) = prepare("h2", MUTUAL);
    let dir = agent.dir.path().to_owned();
    authority.intermediate(&dir, "middle").issue(&dir, "agent", local());
    Authority::new(&dir, "other");
    // The part that matters comes second in a chain and in a bundle, after a BOM of its own.
    for (name, parts) in [
        ("agent.pem", &["agent.pem", "middle.pem"][..]),
        ("ca.pem", &["other.pem", "ca.pem"]),
        ("agent.key", &["agent.key"]),
        ("client.pem", &["client.pem"]),
        ("client.key", &["client.key"]),
    ] {
        let saved = |part| format!("\u{feff}{}", fs::read_to_string(dir.join(part)).unwrap());
        let text = parts.iter().map(saved).collect::<String>().replace('\n', "\r\n");
        fs::write(dir.join(name), text.trim_end()).unwrap();
    }
    agent.restart();
    succeeded(call(&agent, &format!("send {IDENTIFY}"), "one\n"));
}

#[test]
fn a_certificate_and_its_key_may_share_a_file() {
    let (mut agent, _) = prepare("h2", "[tls]\ncertificate = 'both.pem'\nkey = 'both.pem'");
    let parts = ["agent.key", "agent.pem"].map(|name| fs::read(agent.path(name)).unwrap());
    fs::write(agent.path("both.pem"), parts.concat()).unwrap();
    agent.restart();
    succeeded(call(&agent, "send --tls-ca ca.pem", "one\n"));
}

#[test]
fn a_file_that_cannot_be_used_is_named_and_no_key_is_quoted() {
    let (agent, _) = prepare("h2", TLS);
    let key = fs::read_to_string(agent.path("agent.key")).unwrap();
    fs::write(agent.path("cut.key"), &key[..key.len() / 2]).unwrap();
    fs::write(agent.path("binary.der"), [0x30, 0x82, 0xff, 0xfe]).unwrap();
    for (flags, expected) in [
        ("--tls-cert gone.pem --tls-key agent.key", "cannot use gone.pem: No such file"),
        ("--tls-cert agent.key --tls-key agent.key", "agent.key: it holds no PEM certificate"),
        ("--tls-cert binary.der --tls-key agent.key", "binary.der: it holds no PEM certificate"),
        ("--tls-cert agent.pem --tls-key cut.key", "cut.key: it holds no unencrypted PEM private"),
        ("--tls-cert agent.pem --tls-key client.key", "agent.pem with client.key: the key is not"),
        ("--tls-cert agent.pem", "give both"),
    ] {
        let mut start = ackline(agent.dir.path());
        start.args(["agent", "--grpc", &agent.address, "--http", &agent.http_address]);
        let on_the_agent = failed(run(start.args(flags.split(' ')), b""));
        let on_a_client = failed(call(&agent, &format!("read --tls-ca ca.pem {flags}"), ""));
        for error in [on_the_agent, on_a_client] {
            assert_has(&error, expected);
            assert!(!error.contains(key.lines().nth(1).unwrap()));
        }
    }
}

#[test]
fn a_certificate_of_version_1_is_called_that() {
    let (agent, _) = prepare("h2", TLS);
    let mut der = CertificateDer::from_pem_file(agent.path("agent.pem")).unwrap().to_vec();
    let version = der.windows(5).position(|field| field == [0xA0, 3, 2, 1, 2]).unwrap();
    der[version + 4] = 0;
    let pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(der)
    );
    fs::write(agent.path("agent.pem"), pem).unwrap();
    let on_the_agent = run(ackline(agent.dir.path()).arg("agent").args(&agent.args), b"");
    let on_a_client = call(&agent, &format!("read {}", IDENTIFY.replace("client", "agent")), "");
    for output in [on_the_agent, on_a_client] {
        assert_has(&failed(output), "X.509 version 1: reissue it with extensions");
    }
}
