//! The few sessions that stay open between steps, and what they know of a restore.

use std::collections::HashMap;

use futures::FutureExt;

use super::hub::CLOSE_TIMEOUT;
use crate::session::{NumberedSender, SendError, SessionState};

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

impl FileSession {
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
