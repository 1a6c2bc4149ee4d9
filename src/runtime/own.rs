//! Tells ackline's own work from the application's, by thread.
//!
//! Moving a record makes h2 and rustls trace. If the tracing layer made records of that, each
//! record would cause more. Targets cannot tell, since the application may use h2 too.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;
use pin_project::{pin_project, pinned_drop};

thread_local! {
    static IS_AT_OWN_WORK: Cell<bool> = const { Cell::new(false) };
    static HOSTS_AGENT: Cell<bool> = const { Cell::new(false) };
}

/// A future or stream that is polled and dropped as ackline's own work.
#[pin_project(PinnedDrop)]
pub(crate) struct OwnWork<T> {
    /// `None` only while being dropped.
    #[pin]
    work: Option<T>,
    serves_agent: bool,
}

/// Runs `work` as ackline's own.
pub(crate) fn as_own_work<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_AT_OWN_WORK.set(self.0);
        }
    }

    let _also_after_a_panic = Restore(IS_AT_OWN_WORK.replace(true));
    work()
}

#[cfg(feature = "tracing")]
pub(crate) fn is_at_own_work() -> bool {
    IS_AT_OWN_WORK.get()
}

/// Notes that an agent may need this thread in order to make progress.
pub(crate) fn note_agent_here() {
    HOSTS_AGENT.set(true);
}

#[cfg(feature = "tracing")]
pub(crate) fn hosts_agent() -> bool {
    HOSTS_AGENT.get()
}

impl<T> OwnWork<T> {
    #[cfg(sockets)]
    pub(crate) fn new(work: T) -> Self {
        Self { work: Some(work), serves_agent: false }
    }

    pub(crate) fn serving(work: T) -> Self {
        Self { work: Some(work), serves_agent: true }
    }

    fn poll_with<R>(self: Pin<&mut Self>, poll: impl FnOnce(Pin<&mut T>) -> Poll<R>) -> Poll<R> {
        let this = self.project();
        if *this.serves_agent {
            note_agent_here();
        }
        as_own_work(|| this.work.as_pin_mut().map_or(Poll::Pending, poll))
    }
}

impl<T: Future> Future for OwnWork<T> {
    type Output = T::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T::Output> {
        self.poll_with(|work| work.poll(cx))
    }
}

impl<T: Stream> Stream for OwnWork<T> {
    type Item = T::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T::Item>> {
        self.poll_with(|work| work.poll_next(cx))
    }
}

#[pinned_drop]
impl<T> PinnedDrop for OwnWork<T> {
    fn drop(self: Pin<&mut Self>) {
        as_own_work(|| self.project().work.set(None));
    }
}

/// A transport's call, and then its responses, as ackline's own work.
#[cfg(sockets)]
pub(crate) async fn own_call<E>(
    call: impl Future<Output = Result<super::transport::Reply, E>>,
) -> Result<super::transport::Reply, E> {
    let mut reply = OwnWork::new(call).await?;
    reply.messages = Box::pin(OwnWork::new(reply.messages));
    Ok(reply)
}
