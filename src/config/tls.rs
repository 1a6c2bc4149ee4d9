//! The TLS options.

use std::path::PathBuf;

use anyhow::bail;
use serde::Deserialize;

use crate::transports::{ClientTls, ClientTlsFiles, ServerTlsFiles};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClientOptions {
    pub(crate) enabled: bool,
    #[serde(deserialize_with = "super::values::path")]
    pub(crate) ca: Option<PathBuf>,
    #[serde(deserialize_with = "super::values::path")]
    pub(crate) certificate: Option<PathBuf>,
    #[serde(deserialize_with = "super::values::path")]
    pub(crate) key: Option<PathBuf>,
    pub(crate) server_name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerOptions {
    #[serde(deserialize_with = "super::values::path")]
    pub(crate) certificate: Option<PathBuf>,
    #[serde(deserialize_with = "super::values::path")]
    pub(crate) key: Option<PathBuf>,
    #[serde(deserialize_with = "super::values::path")]
    pub(crate) client_ca: Option<PathBuf>,
}

impl ClientOptions {
    pub(crate) fn load(&self) -> anyhow::Result<Option<ClientTls>> {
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
    pub(crate) fn over(&self, file: &Self) -> anyhow::Result<Option<ServerTlsFiles>> {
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
