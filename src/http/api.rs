//! What all requests share.

use std::sync::Arc;

use super::budget::BodyBudget;
use super::hosts::Hosts;
use super::replies::Replies;
use crate::agent::Agent;

pub(super) struct Api {
    pub(super) agent: Agent,
    pub(super) hosts: Hosts,
    pub(super) bodies: BodyBudget,
    pub(super) replies: Arc<Replies>,
}

impl Api {
    pub(super) fn new(agent: Agent, hosts: Hosts) -> Arc<Self> {
        let limit = agent.max_message_size();
        Arc::new(Self {
            agent,
            hosts,
            bodies: BodyBudget::new(limit),
            replies: Replies::new(limit),
        })
    }
}
