//! What a program gives an input that sends to an agent, and how that fails.

use std::sync::Arc;
use std::time::Duration;

use crate::model::Secret;
use crate::runtime::Clock;
use crate::runtime::transport::Transport;

/// The agent that an input sends to.
#[derive(Clone)]
pub struct Target {
    /// Its address, for messages. The file input also keeps its state under it.
    pub name: String,
    /// The transport that dials it.
    pub transport: Arc<dyn Transport>,
    /// The transport's clock.
    pub clock: Arc<dyn Clock>,
    /// The shared secret, or `name:password`.
    pub secret: Option<Secret>,
    /// The input gives up after this long without progress.
    pub timeout: Option<Duration>,
}

/// Why an input has stopped. With `{:#}`, it shows its causes too.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct InputError(pub(crate) anyhow::Error);

crate::model::opaque_debug!(Target);
