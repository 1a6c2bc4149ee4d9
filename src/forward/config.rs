//! The settings of a forwarder.

use crate::model::Name;

const DEAD_LETTER_SUFFIX: &str = "-dead-letters";

/// What a [`Forwarder`](super::Forwarder) reads, and as whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForwardConfig {
    /// The queue to forward. An agent in this process makes it if need be.
    pub queue: Name,
    /// The consumer to read as. To the far side, another name is another forwarder.
    pub consumer: Name,
    /// Where records go that the far side can never take. It must not be `queue`.
    pub dead_letter_queue: Name,
}

impl ForwardConfig {
    /// Dead letters go to `<queue>-dead-letters`, of which a long queue name loses its end.
    pub fn new(queue: Name, consumer: Name) -> Self {
        let name = format!("{queue:.115}{DEAD_LETTER_SUFFIX}");
        Self { dead_letter_queue: Name::new(name).unwrap_or_default(), queue, consumer }
    }
}
