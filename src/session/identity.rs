//! Who the session is to the agent: its id, and the version and token that were negotiated.

use bytes::Bytes;

use super::{SessionConfig, Ticket};
use crate::wire::{self, Point, QUEUE_KEY, ua};

pub(super) struct Identity {
    /// All of `Initialize` that never changes.
    constant: ua::Initialize,
    ticket: Option<Ticket>,
    id: String,
    version: u32,
    token: Bytes,
}

impl Identity {
    pub(super) fn new(config: &SessionConfig, ticket: Option<Ticket>) -> Self {
        let mut meta = config.meta.clone();
        meta.extend(config.queue.iter().map(|queue| (QUEUE_KEY.to_owned(), queue.to_string())));
        let constant = ua::Initialize {
            meta: meta
                .into_iter()
                .map(|(name, value)| ua::SessionMetaItem { name, value })
                .collect(),
            shared_secret_key: config.secret.clone().unwrap_or_default().expose().to_owned(),
            accept_protocol_version: Some(config.max_protocol_version).filter(|&max| max > 0),
            ..Default::default()
        };
        let id = ticket.as_ref().map(Ticket::id).or(config.session_id.as_deref());
        let id = id.unwrap_or_default().to_owned();
        Self { constant, ticket, id, version: 0, token: Bytes::new() }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn has_ticket(&self) -> bool {
        self.ticket.is_some()
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.version == 0
    }

    pub(super) fn initialize(&self, seen: Point) -> Bytes {
        let session_binding_proof = match &self.ticket {
            Some(ticket) if self.token.is_empty() => Bytes::copy_from_slice(&ticket.proof()),
            _ => self.token.clone(),
        };
        let session_id = self.id.clone();
        let hello = ua::Initialize {
            session_id,
            session_binding_proof,
            seen: Some(seen),
            ..self.constant.clone()
        };
        wire::encode(&ua::Request { request: Some(ua::request::Request::Initialize(hello)) })
    }

    pub(super) fn adopt(&mut self, reply: ua::Initialized) {
        self.version = reply.protocol_version().min(self.constant.accept_protocol_version());
        self.token = if self.is_legacy() { Bytes::new() } else { reply.session_binding_token };
        self.id = reply.session_id;
    }

    pub(super) fn forget(&mut self) {
        self.adopt(ua::Initialized::default());
    }
}
