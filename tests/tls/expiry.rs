//! A certificate that expires between two connections, with a peer that resumes sessions if it may.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ackline::transport::{Code, Transport};
use ackline::transports::h2::{H2Transport, Smol};
use ackline::transports::{ClientTls, ClientTlsFiles};
use futures::{StreamExt, stream};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use crate::assert_has;
use crate::pki::{Authority, MUTUAL, local, prepare, start};
use crate::process::{AgentProcess, wait_until};

/// Long enough for a few handshakes on a busy machine.
const LIFETIME_SECONDS: u64 = 5;

#[allow(deprecated, reason = "ring is the one provider that is built")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Writes `brief.pem` and `brief.key`, and returns the last second in which they are valid.
fn issue_brief(authority: &Authority, agent: &AgentProcess) -> u64 {
    let (mut params, last_second) = (local(), unix_seconds() + LIFETIME_SECONDS);
    params.not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(last_second);
    authority.issue(agent.dir.path(), "brief", params);
    last_second
}

fn brief(agent: &AgentProcess) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let certificate = CertificateDer::from_pem_file(agent.path("brief.pem")).unwrap();
    (vec![certificate], PrivateKeyDer::from_pem_file(agent.path("brief.key")).unwrap())
}

/// Reads the start of the agent's answer, and with it any session tickets.
fn exchange(config: &Arc<ClientConfig>, address: &str, request: &[u8]) -> io::Result<()> {
    let tls = ClientConnection::new(config.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    let mut stream = StreamOwned::new(tls, socket);
    // If the agent has hung up, the read finds its reason.
    let _ = stream.write_all(request);
    stream.read_exact(&mut [0])
}

#[test]
fn the_agent_refuses_a_client_whose_certificate_has_expired_since_its_last_connection() {
    let (agent, authority) = start("h2", MUTUAL);
    let last_second = issue_brief(&authority, &agent);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(agent.path("ca.pem")).unwrap()).unwrap();
    let ports: [(_, &[u8]); 2] = [
        (&agent.address, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        (&agent.http_address, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    ];
    let mut clients = Vec::new();
    for version in [&TLS12, &TLS13] {
        for (address, request) in ports {
            let (chain, key) = brief(&agent);
            let config = ClientConfig::builder_with_provider(provider())
                .with_protocol_versions(&[version])
                .unwrap()
                .with_root_certificates(roots.clone())
                .with_client_auth_cert(chain, key);
            let config = Arc::new(config.unwrap());
            exchange(&config, address, request).unwrap();
            clients.push((config, address, request));
        }
    }

    wait_until("the certificate to expire", || unix_seconds() > last_second);
    for (config, address, request) in clients {
        let error = exchange(&config, address, request).unwrap_err();
        assert_has(&error.to_string(), "CertificateExpired");
    }
}

#[test]
fn a_client_refuses_a_server_whose_certificate_has_expired_since_its_last_connection() {
    let (files, authority) = prepare("h2", "");
    let last_second = issue_brief(&authority, &files);
    let transports = [&TLS12, &TLS13].map(|version| {
        let (chain, key) = brief(&files);
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth();
        let config = Arc::new(config.with_single_cert(chain, key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().into();
        std::thread::spawn(move || {
            for socket in listener.incoming().take(2) {
                let tls = ServerConnection::new(config.clone()).unwrap();
                let mut stream = StreamOwned::new(tls, socket.unwrap());
                // This answer follows the session tickets, and shows that the handshake is over.
                let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
                let _ = stream.read_to_end(&mut Vec::new());
            }
        });
        let trust = ClientTlsFiles { ca: Some(files.path("ca.pem")), ..Default::default() };
        H2Transport::new(Smol, address).with_tls(ClientTls::load(&trust).unwrap())
    });
    let call = |transport: &H2Transport<Smol>| {
        smol::block_on(transport.call("/a/b", stream::empty().boxed())).err().unwrap()
    };
    for status in transports.iter().map(call) {
        assert_has(status.message(), "does not greet in HTTP/2");
    }

    wait_until("the certificate to expire", || unix_seconds() > last_second);
    for status in transports.iter().map(call) {
        assert_has(status.message(), "certificate expired");
        assert_eq!(status.code(), Code::Unauthenticated);
    }
}
