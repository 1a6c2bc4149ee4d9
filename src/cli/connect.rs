//! The options of every command that talks to an agent.

use std::env::{self, VarError};
use std::sync::Arc;

use super::runtime::Stack;
use crate::agent::Denied;
use crate::transport::Transport;
use crate::transports::Address;
use crate::{Client, Secret};

pub(super) const SECRET_VARIABLE: &str = "ACKLINE_SECRET";

#[derive(Clone, clap::Args)]
pub(super) struct Connect {
    /// The agent: host:port or unix:///path
    #[arg(long, value_name = "ADDR", default_value_t)]
    pub(super) agent: Address,
    /// Which implementation speaks gRPC
    #[arg(long = "transport", value_name = "NAME", value_enum, default_value_t)]
    pub(super) stack: Stack,
    #[command(flatten)]
    tls: super::tls::ClientOptions,
}

impl Connect {
    pub(super) fn transport(&self) -> anyhow::Result<Arc<dyn Transport>> {
        Ok(self.stack.transport(self.agent.clone(), self.tls.load()?))
    }

    pub(super) fn client(&self) -> anyhow::Result<Client> {
        let client = Client::new(self.transport()?, self.stack.clock());
        Ok(client.with_secret(secret_from_environment()?.unwrap_or_default()))
    }
}

/// It is no flag, since anyone on the machine can read those.
pub(super) fn secret_from_environment() -> anyhow::Result<Option<Secret>> {
    match env::var(SECRET_VARIABLE) {
        Ok(secret) => Ok((!secret.is_empty()).then(|| secret.into())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => anyhow::bail!("{SECRET_VARIABLE} is not valid UTF-8"),
    }
}

/// What to add to an error in which the agent refuses the credential.
pub(super) fn credential_hint(error: &str) -> String {
    let is_about_it = [Denied::Unauthenticated, Denied::WriteOnly]
        .iter()
        .any(|denied| error.contains(&denied.to_string()));
    if is_about_it { format!("; set it in {SECRET_VARIABLE}") } else { String::new() }
}
