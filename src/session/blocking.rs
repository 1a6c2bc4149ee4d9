//! A sender for programs with no runtime.

use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use once_cell::race::OnceBox;

use super::{
    Counters, Receipt, SendError, Sender, Session, SessionConfig, SessionState, TryFeedError,
};
use crate::NewRecord;
use crate::clock::Clock;
use crate::transport::Transport;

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
    first: Generation,
}

/// The sender of one process. A child adds its own without a lock, as it may inherit any locked.
struct Generation {
    sender: Sender,
    child: OnceBox<Generation>,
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
            let thread = std::thread::Builder::new().name("ackline-session".into());
            thread
                .spawn(|| block_on(session))
                .map_err(|error| SendError::NoThread(error.kind()))?;
            Ok(sender)
        };
        let first = Generation { sender: start(config.clone())?, child: OnceBox::new() };
        Ok(Self(Arc::new(Family { start: Box::new(start), config, first })))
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
        let mut generation = &self.0.first;
        while generation.sender.mailbox().is_err() {
            generation = generation.child.get_or_try_init(|| {
                let config = SessionConfig { session_id: None, ..self.0.config.clone() };
                let sender = (self.0.start)(config)?;
                Ok::<_, SendError>(Box::new(Generation { sender, child: OnceBox::new() }))
            })?;
        }
        Ok(&generation.sender)
    }
}

/// Blocks on `future`. Unlike `block_on`, it may be called from within an executor.
fn wait<T>(future: impl Future<Output = T>) -> T {
    use std::task::{Context, Poll, Wake, Waker};

    struct Unpark(std::thread::Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let mut future = std::pin::pin!(future);
    // Most calls need not wait, and so need no waker.
    if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return output;
    }
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}
