//! The `[[forward]]` tables of the agent's file.

use futures::future::BoxFuture;

use super::runtime::Stack;
use crate::agent::Agent;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ForwardTable {}

/// Checks the tables. The future runs the forwarders, and ends once they have seen the agent stop.
pub(super) async fn start(
    _agent: &Agent,
    _tables: &[ForwardTable],
    _stack: Stack,
) -> anyhow::Result<BoxFuture<'static, anyhow::Result<()>>> {
    Ok(Box::pin(async { Ok(()) }))
}
