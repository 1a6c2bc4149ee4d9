//! After a stop, sockets are read until they fall quiet, since their senders cannot send it again.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

const QUIET: Duration = Duration::from_millis(20);

pub(super) struct Quiet(Shared<BoxFuture<'static, ()>>);

impl Quiet {
    pub(super) fn new(stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(stop.boxed().shared())
    }

    pub(super) async fn stop(&self) {
        self.0.clone().await;
    }

    /// Resolves a moment after the stop, or after this call if that is later.
    pub(super) async fn after_stop(&self) {
        self.stop().await;
        tokio::time::sleep(QUIET).await;
    }
}
