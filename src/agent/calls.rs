//! Counts the open calls, and tells them of a shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use event_listener::Event;

use super::AgentError;
use crate::model::Status;
use crate::runtime::unless;

/// Counts the open calls, and tells them when to stop.
#[derive(Default)]
pub(super) struct Calls {
    open: AtomicUsize,
    stopping: AtomicBool,
    stop: Event,
    all_ended: Event,
}

pub(super) struct OpenCall(Arc<Calls>);

impl Calls {
    pub(super) fn begin(self: &Arc<Self>) -> OpenCall {
        self.open.fetch_add(1, Ordering::SeqCst);
        OpenCall(self.clone())
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.stop.notify(usize::MAX);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub(super) async fn stopping(self: Arc<Self>) {
        let stop = self.stop.listen();
        if !self.is_stopping() {
            stop.await;
        }
    }

    pub(super) async fn all_ended(&self) {
        let ended = self.all_ended.listen();
        if self.open.load(Ordering::SeqCst) > 0 {
            ended.await;
        }
    }

    /// Awaits `work`, unless the agent stops first.
    pub(super) async fn unless_stopping<T>(
        self: &Arc<Self>,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        // The stop is looked at first, so that a client with more to send cannot outlast it.
        if self.is_stopping() {
            return Err(AgentError::Stopping.into());
        }
        unless(self.clone().stopping(), work).await.ok_or(AgentError::Stopping)?
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.0.open.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.all_ended.notify(usize::MAX);
        }
    }
}
