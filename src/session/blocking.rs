//! A sender for programs with no runtime.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Counters, Receipt, SendError, Sender, Session, SessionConfig, SessionState, TryFeedError,
};
use crate::model::NewRecord;
use crate::runtime::park::wait;
use crate::runtime::transport::Transport;
use crate::runtime::{Clock, PerProcess, spawn};

/// A [`Sender`] whose methods block, and whose session runs on a thread of its own.
///
/// In a forked child it starts a fresh session on first use, with none of the parent's id, token
/// or records. Call [`Self::close`] before the program exits: dropping it waits for nothing.
#[derive(Clone)]
pub struct BlockingSender(Arc<Family>);

type Start = dyn Fn(SessionConfig) -> Result<Sender, SendError> + Send + Sync;

struct Family {
    start: Box<Start>,
    config: SessionConfig,
    senders: PerProcess<Sender>,
}

impl BlockingSender {
    /// Starts a session on the transport and clock that `parts` makes.
    ///
    /// `parts` is called again in each forked child, so what it makes must not rely on threads
    /// or a reactor of the parent. `transports::h2::Standalone` is such a runtime.
    pub fn new<T: Transport, C: Clock>(
        parts: impl Fn() -> (T, C) + Send + Sync + 'static,
        config: SessionConfig,
    ) -> Result<Self, SendError> {
        let start = move |config| {
            let (transport, clock) = parts();
            let (sender, session) = Session::new(transport, clock, config);
            run_on_thread(session).map(|()| sender)
        };
        let senders = PerProcess::new(start(config.clone())?);
        Ok(Self(Arc::new(Family { start: Box::new(start), config, senders })))
    }

    /// Queues a record, blocking only for room in the byte budget.
    pub fn feed<'a>(&self, record: impl Into<NewRecord<'a>>) -> Result<Receipt, SendError> {
        wait(self.sender()?.feed(record))
    }

    /// As [`Sender::try_feed`].
    pub fn try_feed<'a>(
        &self,
        record: impl Into<NewRecord<'a>>,
    ) -> Result<Receipt, TryFeedError<'a>> {
        self.sender()?.try_feed(record)
    }

    /// Queues a record, and blocks until it is on the agent's disk.
    pub fn send<'a>(&self, record: impl Into<NewRecord<'a>>) -> Result<(), SendError> {
        wait(self.sender()?.send(record))
    }

    /// Blocks until every record queued so far is on the agent's disk.
    pub fn flush(&self) -> Result<(), SendError> {
        wait(self.sender()?.flush())
    }

    /// As [`Sender::close`].
    pub fn close(&self, timeout: Duration) -> Result<(), SendError> {
        wait(self.sender()?.close(timeout))
    }

    /// As [`Sender::state`].
    pub fn state(&self) -> SessionState {
        self.sender().map_or(SessionState::Ended, Sender::state)
    }

    /// The counters of this process's session.
    pub fn counters(&self) -> Counters {
        self.sender().map(Sender::counters).unwrap_or_default()
    }

    /// This process's async handle.
    pub fn sender(&self) -> Result<&Sender, SendError> {
        let Family { start, config, senders } = &*self.0;
        senders.get_or_make(|| start(config.for_child()))
    }
}

/// Nothing waits for the session's thread, so the records are lost if the program ends now.
impl Drop for Family {
    fn drop(&mut self) {
        let is_moving = |sender: &&Sender| !matches!(sender.state(), SessionState::Stalled(_));
        // The sender itself warns if it is stalled.
        let records = self
            .senders
            .get()
            .filter(is_moving)
            .map_or(0, |sender| sender.counters().in_flight.records);
        if records > 0 {
            tracing::warn!(records, "a sender is dropped with records unconfirmed: call close");
        }
    }
}

impl std::fmt::Debug for BlockingSender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("BlockingSender").field(&self.0.senders.get()).finish()
    }
}

impl SessionConfig {
    /// The settings for a forked child: the same, without the parent's session id.
    pub(crate) fn for_child(&self) -> Self {
        Self { session_id: None, ..self.clone() }
    }
}

/// Runs a session on a thread of its own.
pub(crate) fn run_on_thread(
    session: impl Future<Output = ()> + Send + 'static,
) -> Result<(), SendError> {
    spawn(c"ackline-session", || wait(session)).map_err(|error| SendError::NoThread(error.kind()))
}
