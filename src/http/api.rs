//! What all requests share.

use std::sync::Arc;

use super::budget::BodyBudget;
use super::replies::Replies;
use crate::agent::Agent;

pub(super) struct Api {
    pub(super) agent: Agent,
    pub(super) bodies: BodyBudget,
    pub(super) replies: Arc<Replies>,
}

impl Api {
    pub(super) fn new(agent: Agent) -> Arc<Self> {
        let limit = agent.max_message_size();
        Arc::new(Self { agent, bodies: BodyBudget::new(limit), replies: Replies::new(limit) })
    }
}
