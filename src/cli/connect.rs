//! The options of every command that talks to an agent.

use std::env::{self, VarError};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::PossibleValue;

use super::tls::ClientFlags;
use crate::client::Client;
use crate::config::{Connections, Stack};
use crate::input::Target;
use crate::model::{Code, Secret, Status};
use crate::queue::ReadError;
use crate::runtime::transport::Transport;
use crate::session::SendError;
use crate::transports::Address;
use crate::transports::net::diagnosis::Remedy;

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
    tls: ClientFlags,
}

impl Connect {
    fn transport(&self, connections: Connections) -> anyhow::Result<Arc<dyn Transport>> {
        Ok(self.stack.transport(self.agent.clone(), self.tls.options().load()?, connections))
    }

    pub(super) fn target(
        &self,
        timeout: Option<Duration>,
        connections: Connections,
    ) -> anyhow::Result<Target> {
        let (name, clock) = (self.agent.to_string(), self.stack.clock());
        Ok(Target {
            name,
            transport: self.transport(connections)?,
            clock,
            secret: secret_from_environment()?,
            timeout,
        })
    }

    pub(super) fn client(&self) -> anyhow::Result<Client> {
        let client = Client::new(self.transport(Connections::OneForEachCall)?, self.stack.clock());
        Ok(client.with_secret(secret_from_environment()?.unwrap_or_default()))
    }
}

/// The secret has no flag, since anyone on the machine can read a command line.
pub(super) fn secret_from_environment() -> anyhow::Result<Option<Secret>> {
    match env::var(SECRET_VARIABLE) {
        Ok(secret) => Ok((!secret.is_empty()).then(|| secret.into())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => anyhow::bail!("{SECRET_VARIABLE} is not valid UTF-8"),
    }
}

/// Names the flag or the variable that may mend a refusal.
pub(super) fn hint(error: &anyhow::Error) -> String {
    let status = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ReadError::Agent(status)), _) | (_, Some(SendError::Refused(status))) => Some(status),
        _ => error.downcast_ref::<Status>(),
    };
    match status.map(|status| (status.attachment(), status.code())) {
        Some((Some(Remedy::UseTls), _)) => "; see --tls and --tls-ca".into(),
        Some((Some(Remedy::Authority), _)) => "; see --tls-ca".into(),
        Some((Some(Remedy::ServerName), _)) => "; see --tls-name".into(),
        Some((Some(Remedy::ClientCertificate), _)) => "; see --tls-cert".into(),
        Some((None, Code::Unauthenticated)) => format!("; set it in {SECRET_VARIABLE}"),
        Some((None, Code::PermissionDenied)) => {
            format!("; put a credential that may in {SECRET_VARIABLE}")
        }
        _ => String::new(),
    }
}

impl clap::ValueEnum for Stack {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Tonic, Self::H2]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Tonic => PossibleValue::new("tonic").help("tonic on tokio"),
            Self::H2 => PossibleValue::new("h2").help("h2 on smol"),
        })
    }
}
