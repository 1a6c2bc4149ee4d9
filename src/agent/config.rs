//! The settings of an agent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Access;
use crate::model::Name;
use crate::queue::QueueConfig;

/// The settings of an [`Agent`](super::Agent).
#[derive(Clone, Debug)]
pub struct AgentConfig {
    /// Where the queues are, one directory each: `./ackline-data`.
    pub data_directory: PathBuf,
    /// The largest request accepted and the largest record served, in every queue: 16 MiB.
    /// Values above 256 MiB count as that.
    pub max_message_size: usize,
    /// The highest protocol version to negotiate: 1, or 0 to make every new session legacy.
    pub max_protocol_version: u32,
    /// The most queues that first use may make: 1,024.
    pub max_queues: usize,
    /// The settings of a queue that has none in `queues`.
    pub queue: QueueConfig,
    /// The settings of particular queues.
    pub queues: BTreeMap<Name, QueueConfig>,
    /// Who may do what. By default anyone may do anything, so listen on loopback only.
    pub access: Access,
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            data_directory: "./ackline-data".into(),
            max_message_size: 16 << 20,
            max_protocol_version: 1,
            max_queues: 1024,
            queue: QueueConfig::default(),
            queues: BTreeMap::new(),
            access: Access::default(),
        }
    }
}

impl AgentConfig {
    pub(super) fn of_queue(&self, name: &Name) -> QueueConfig {
        let config = self.queues.get(name).unwrap_or(&self.queue).clone();
        QueueConfig { max_record_size: self.max_message_size, ..config }
    }
}
