//! The TLS options, as flags and as keys of the file.

use std::path::PathBuf;

use anyhow::bail;
use serde::Deserialize;

use crate::transports::{ClientTls, ClientTlsFiles, ServerTlsFiles};

#[derive(Clone, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "TLS")]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClientOptions {
    /// Speak TLS. Each of the options below implies it
    #[arg(long = "tls")]
    enabled: bool,
    /// The authorities to trust, as PEM [default: the system's]
    #[arg(long = "tls-ca", value_name = "FILE")]
    #[serde(deserialize_with = "super::config::path")]
    ca: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long = "tls-cert", value_name = "FILE")]
    #[serde(deserialize_with = "super::config::path")]
    certificate: Option<PathBuf>,
    /// The client certificate's key, as PEM
    #[arg(long = "tls-key", value_name = "FILE")]
    #[serde(deserialize_with = "super::config::path")]
    key: Option<PathBuf>,
    /// The name that the agent's certificate must have [default: the address's host]
    #[arg(long = "tls-name", value_name = "NAME")]
    server_name: Option<String>,
}

#[derive(Clone, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "TLS")]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerOptions {
    /// The agent's certificate chain, as PEM. With it, every address speaks only TLS
    #[arg(long = "tls-cert", value_name = "FILE")]
    #[serde(deserialize_with = "super::config::path")]
    certificate: Option<PathBuf>,
    /// The certificate's key, as PEM
    #[arg(long = "tls-key", value_name = "FILE")]
    #[serde(deserialize_with = "super::config::path")]
    key: Option<PathBuf>,
    /// Require client certificates from these authorities, as PEM
    #[arg(long = "tls-client-ca", value_name = "FILE")]
    #[serde(deserialize_with = "super::config::path")]
    client_ca: Option<PathBuf>,
}

impl ClientOptions {
    pub(super) fn load(&self) -> anyhow::Result<Option<ClientTls>> {
        let Self { enabled, ca, certificate, key, server_name } = self.clone();
        let identity = pair(certificate, key)?;
        if !enabled && ca.is_none() && identity.is_none() && server_name.is_none() {
            return Ok(None);
        }
        Ok(Some(ClientTls::load(&ClientTlsFiles { ca, identity, server_name })?))
    }
}

impl ServerOptions {
    /// These options, with `file`'s for those that are not given.
    pub(super) fn over(&self, file: &Self) -> anyhow::Result<Option<ServerTlsFiles>> {
        let (flags, file) = (self.clone(), file.clone());
        let client_ca = flags.client_ca.or(file.client_ca);
        match pair(flags.certificate.or(file.certificate), flags.key.or(file.key))? {
            Some((certificate, key)) => Ok(Some(ServerTlsFiles { certificate, key, client_ca })),
            None if client_ca.is_some() => {
                bail!("client certificates need TLS: give the agent a certificate and a key")
            }
            None => Ok(None),
        }
    }
}

fn pair(
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
) -> anyhow::Result<Option<(PathBuf, PathBuf)>> {
    if certificate.is_some() != key.is_some() {
        bail!("a TLS certificate and its key go together: give both");
    }
    Ok(certificate.zip(key))
}
