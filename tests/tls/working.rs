//! Everything works over TLS.

use crate::pki::{IDENTIFY, MUTUAL, TLS, TRUST, call, named, prepare, start};
use crate::process::{TRANSPORTS, ackline, run, succeeded};

#[test]
fn records_make_the_round_trip_in_every_pairing_with_and_without_client_certificates() {
    // Larger than a TLS record, a frame and a socket's buffer.
    let input = format!("first\n{}\nlast\n", "x".repeat(3_000_000));
    for (config, flags) in [(TLS, TRUST), (MUTUAL, IDENTIFY)] {
        for server in TRANSPORTS {
            let (agent, _) = start(server, config);
            for client in TRANSPORTS {
                let flags = format!("{flags} --transport {client} --queue {client}");
                succeeded(call(&agent, &format!("send {flags}"), &input));
                let read = || succeeded(call(&agent, &format!("read --consumer c {flags}"), ""));
                assert!(read() == input, "{client} to {server}");
                assert_eq!(read(), "");
            }
        }
    }
}

#[test]
fn flags_alone_turn_it_on_for_a_unix_socket_too() {
    let (mut agent, _) = prepare("h2", "");
    let socket = format!("unix://{}", agent.path("socket").display());
    let flags = ["--tls-cert", "agent.pem", "--tls-key", "agent.key", "--tls-client-ca", "ca.pem"];
    agent.args.extend(flags.into_iter().chain(["--grpc", &socket]).map(String::from));
    agent.restart();
    succeeded(call(&agent, &format!("send {IDENTIFY}"), "one\n"));
    let mut read = ackline(agent.dir.path());
    read.args(["read", "--agent", &socket]).args(IDENTIFY.split(' '));
    assert_eq!(succeeded(run(&mut read, b"")), "one\n");
}

#[test]
fn the_systems_authorities_are_trusted_by_default() {
    let (agent, _) = start("h2", TLS);
    let mut send = agent.command(&["send", "--tls"]);
    succeeded(run(send.env("SSL_CERT_FILE", "ca.pem").env_remove("SSL_CERT_DIR"), b"one\n"));
}

#[test]
fn a_name_may_be_given_apart_from_the_address() {
    let (mut agent, authority) = prepare("h2", TLS);
    authority.issue(agent.dir.path(), "agent", named(&["logs.example"]));
    agent.restart();
    succeeded(call(&agent, &format!("send {TRUST} --tls-name logs.example"), "one\n"));
}

#[cfg(feature = "tracing")]
#[test]
fn the_tracing_layer_speaks_it() {
    use ackline::layer::{Builder, WhenFull};
    use ackline::transports::{ClientTls, ClientTlsFiles};
    use tracing_subscriber::prelude::*;

    let (agent, _) = start("tonic", MUTUAL);
    let identity = Some((agent.path("client.pem"), agent.path("client.key")));
    let files = ClientTlsFiles { ca: Some(agent.path("ca.pem")), identity, server_name: None };
    let builder = Builder::new(WhenFull::Wait).agent(agent.address.parse().unwrap());
    let (layer, guard) = builder.tls(ClientTls::load(&files).unwrap()).build().unwrap();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();
    tracing::info!("secured");
    guard.close(std::time::Duration::from_secs(30)).unwrap();
    let stored = succeeded(call(&agent, &format!("read {IDENTIFY}"), ""));
    assert_eq!((stored.lines().count(), stored.contains("secured")), (1, true), "{stored}");
}
