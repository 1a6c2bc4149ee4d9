//! The session of one era, which runs only while the forwarder waits for it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};

use crate::forward::{Failure, Source};
use crate::runtime::Clock;
use crate::runtime::transport::Transport;
use crate::session::{NumberedSender, SendError, Session, SessionState};

pub(super) struct EraSession {
    pub(super) sender: NumberedSender,
    pub(super) source: Source,
    /// An offset of its era.
    pub(super) offset: u64,
    session: Fuse<BoxFuture<'static, ()>>,
    reported: (SessionState, u64),
}

impl EraSession {
    pub(super) fn new<T: Transport, C: Clock>(
        (sender, session): (NumberedSender, Session<T, C>),
        source: &Source,
        offset: u64,
    ) -> Self {
        let (source, session) = (source.clone(), session.boxed().fuse());
        Self { sender, source, offset, session, reported: Default::default() }
    }

    pub(super) fn carries(&self, offset: u64) -> bool {
        self.source.identity_at(self.offset) == self.source.identity_at(offset)
    }

    /// Runs the session until `work` is done.
    pub(super) async fn drive<T>(
        &mut self,
        work: impl Future<Output = Result<T, SendError>>,
    ) -> Result<T, Failure> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let _ = self.session.poll_unpin(cx);
            if let Poll::Ready(outcome) = work.as_mut().poll(cx) {
                return Poll::Ready(outcome);
            }
            if self.session.is_terminated() {
                return Poll::Ready(Err(self.sender.ending().unwrap_or(SendError::Closed)));
            }
            self.report();
            Poll::Pending
        })
        .await
        .map_err(|error| match error {
            SendError::Refused(_) => Failure::refused(error),
            _ => Failure::new(error),
        })
    }

    fn report(&mut self) {
        let now = (self.sender.state(), self.sender.counters().errors);
        match &now.0 {
            SessionState::Stalled(stall) if now != self.reported => {
                self.source.report_paused(&Failure::new(stall));
            }
            SessionState::Connected if matches!(self.reported.0, SessionState::Stalled(_)) => {
                self.source.report_resumed();
            }
            _ => {}
        }
        self.reported = now;
    }
}
