//! The few sessions that are open between steps, and what they know of a restore.

use std::collections::HashMap;

use futures::FutureExt;

use super::hub::{CLOSE_TIMEOUT, Hub};
use super::log::Generation;
use crate::session::{Checkpoint, NumberedSender, SendError, SessionState};

const MAX_IDLE_SESSIONS: usize = 8;

/// The session of one ticket. Dropping it closes it.
pub(super) struct FileSession {
    pub(super) sender: NumberedSender,
    pub(super) ticket_id: String,
    /// The highest number that it has been fed, or that the agent had.
    pub(super) last_seq_no: u64,
    /// How often it may meet a restored agent without that being news.
    pub(super) known_divergences: u64,
}

/// By the id of their ticket.
#[derive(Default)]
pub(super) struct Pool(HashMap<String, FileSession>);

/// Sessions that connect while earlier files are sent, and what each was opened with.
#[derive(Default)]
pub(super) struct Ahead(Vec<(Checkpoint, FileSession)>);

impl FileSession {
    pub(super) fn open(generation: &Generation, hub: &Hub) -> Self {
        let Generation { ticket, name, checkpoint, .. } = generation;
        let sender = hub.numbered_session(name, ticket.clone(), *checkpoint);
        Self { sender, ticket_id: ticket.id().into(), last_seq_no: 0, known_divergences: 0 }
    }

    /// Whether the agent has lost records, which may be of any log.
    pub(super) fn has_news(&self) -> bool {
        self.sender.counters().calls_diverged > self.known_divergences
            || self.sender.ending() == Some(SendError::Diverged)
    }
}

impl Drop for FileSession {
    fn drop(&mut self) {
        drop(self.sender.close(CLOSE_TIMEOUT).now_or_never());
    }
}

impl Pool {
    pub(super) fn take(&mut self, ticket_id: &str) -> Option<FileSession> {
        self.0.remove(ticket_id)
    }

    pub(super) fn has(&self, ticket_id: &str) -> bool {
        self.0.contains_key(ticket_id)
    }

    pub(super) fn has_news(&self) -> bool {
        self.0.values().any(FileSession::has_news)
    }

    pub(super) fn keep(&mut self, session: FileSession) {
        self.trim();
        self.0.insert(session.ticket_id.clone(), session);
    }

    /// The session that is furthest on stays open, since a restore that takes anything takes from
    /// what that one has seen. So does one that is away, which may come back with such news.
    pub(super) fn trim(&mut self) {
        while self.0.len() > MAX_IDLE_SESSIONS {
            let is_spare =
                |it: &&FileSession| it.sender.state() == SessionState::Connected && !it.has_news();
            let position = |it: &FileSession| it.sender.checkpoint().map(|it| it.point().1);
            let spare =
                self.0.values().filter(is_spare).min_by_key(|&it| (position(it), &it.ticket_id));
            let Some(ticket_id) = spare.map(|it| it.ticket_id.clone()) else { return };
            self.0.remove(&ticket_id);
        }
    }
}

impl Ahead {
    /// Opens sessions for `next`, and closes all others.
    pub(super) fn prepare<'a>(&mut self, next: impl Iterator<Item = &'a Generation>, hub: &Hub) {
        let open = |it: &Generation| {
            (it.checkpoint, self.take(it).unwrap_or_else(|| FileSession::open(it, hub)))
        };
        self.0 = next.map(open).collect();
    }

    /// One that was opened with another checkpoint would answer another question, and is closed.
    pub(super) fn take(&mut self, generation: &Generation) -> Option<FileSession> {
        let index = self.0.iter().position(|(_, it)| it.ticket_id == generation.ticket.id())?;
        let (checkpoint, session) = self.0.swap_remove(index);
        (checkpoint == generation.checkpoint).then_some(session)
    }
}
