//! Certificates for the tests, and agents that use them.

use std::fs;
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

use crate::process::{AgentProcess, run};

pub(crate) const TLS: &str = "[tls]\ncertificate = 'agent.pem'\nkey = 'agent.key'\n";
pub(crate) const MUTUAL: &str =
    "[tls]\ncertificate = 'agent.pem'\nkey = 'agent.key'\nclient_ca = 'ca.pem'\n";
pub(crate) const TRUST: &str = "--tls-ca ca.pem";
pub(crate) const IDENTIFY: &str = "--tls-ca ca.pem --tls-cert client.pem --tls-key client.key";

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

pub(crate) fn named(names: &[&str]) -> CertificateParams {
    CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap()
}

pub(crate) fn local() -> CertificateParams {
    named(&["127.0.0.1", "localhost"])
}

pub(crate) fn expired() -> CertificateParams {
    let mut params = local();
    params.not_after = date_time_ymd(2001, 1, 1);
    params
}

impl Authority {
    /// Writes `NAME.pem`.
    pub(crate) fn new(dir: &Path, name: &str) -> Self {
        let root = CertifiedIssuer::self_signed(Self::params(name), KeyPair::generate().unwrap());
        Self(root.unwrap()).save(dir, name)
    }

    pub(crate) fn intermediate(&self, dir: &Path, name: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::signed_by(Self::params(name), key, &self.0).unwrap()).save(dir, name)
    }

    /// Writes `FILE.pem`: the name and key of `other`, signed by this one, and expired.
    pub(crate) fn sign_expired(&self, dir: &Path, file: &str, (name, other): (&str, &Self)) {
        let mut params = Self::params(name);
        params.not_after = expired().not_after;
        let certificate = params.signed_by(other.0.key(), &self.0).unwrap();
        fs::write(dir.join(file).with_extension("pem"), certificate.pem()).unwrap();
    }

    /// Writes `NAME.pem` and `NAME.key`.
    pub(crate) fn issue(&self, dir: &Path, name: &str, params: CertificateParams) {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        fs::write(dir.join(name).with_extension("pem"), certificate.pem()).unwrap();
        fs::write(dir.join(name).with_extension("key"), key.serialize_pem()).unwrap();
    }

    fn params(name: &str) -> CertificateParams {
        let mut params = named(&[]);
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
    }

    fn save(self, dir: &Path, name: &str) -> Self {
        fs::write(dir.join(name).with_extension("pem"), self.0.pem()).unwrap();
        self
    }
}

/// An agent that has not started, with `ca.pem`, and certificates for `agent` and `client`.
pub(crate) fn prepare(transport: &str, config: &str) -> (AgentProcess, Authority) {
    let agent = AgentProcess::prepare(&["--transport", transport], config);
    let authority = Authority::new(agent.dir.path(), "ca");
    authority.issue(agent.dir.path(), "agent", local());
    authority.issue(agent.dir.path(), "client", named(&["client"]));
    (agent, authority)
}

pub(crate) fn start(transport: &str, config: &str) -> (AgentProcess, Authority) {
    let (mut agent, authority) = prepare(transport, config);
    agent.restart();
    (agent, authority)
}

/// Runs `ackline` with the words of `line`, against the agent.
pub(crate) fn call(agent: &AgentProcess, line: &str, input: &str) -> std::process::Output {
    run(&mut agent.command(&Vec::from_iter(line.split_whitespace())), input.as_bytes())
}
