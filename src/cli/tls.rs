//! The TLS flags.

use std::path::PathBuf;

use crate::config::{ClientOptions, ServerOptions};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "TLS")]
pub(super) struct ClientFlags {
    /// Speak TLS. Each of the options below implies it
    #[arg(long = "tls")]
    enabled: bool,
    /// The authorities to trust, as PEM [default: the system's]
    #[arg(long = "tls-ca", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long = "tls-cert", value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// The client certificate's key, as PEM
    #[arg(long = "tls-key", value_name = "FILE")]
    key: Option<PathBuf>,
    /// The name that the agent's certificate must have [default: the address's host]
    #[arg(long = "tls-name", value_name = "NAME")]
    server_name: Option<String>,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "TLS")]
pub(super) struct ServerFlags {
    /// The agent's certificate chain, as PEM. With it, every address speaks only TLS
    #[arg(long = "tls-cert", value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// The certificate's key, as PEM
    #[arg(long = "tls-key", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Require client certificates from these authorities, as PEM
    #[arg(long = "tls-client-ca", value_name = "FILE")]
    client_ca: Option<PathBuf>,
}

impl ClientFlags {
    pub(super) fn options(&self) -> ClientOptions {
        let Self { enabled, ca, certificate, key, server_name } = self.clone();
        ClientOptions { enabled, ca, certificate, key, server_name }
    }
}

impl ServerFlags {
    pub(super) fn options(self) -> ServerOptions {
        ServerOptions { certificate: self.certificate, key: self.key, client_ca: self.client_ca }
    }
}
