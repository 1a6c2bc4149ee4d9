//! Blocks a thread on a future. Unlike `block_on`, it may be called from within an executor.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

struct Unpark(Thread);

pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Some(output) = wait_for(Duration::MAX, future.as_mut()) {
            return output;
        }
    }
}

/// `None` if the time runs out first. The future can then be waited for again.
pub(crate) fn wait_for<F: Future>(timeout: Duration, mut future: Pin<&mut F>) -> Option<F::Output> {
    // Most calls need not wait, and so need no waker.
    if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return Some(output);
    }
    let (waker, started) = (Waker::from(Arc::new(Unpark(thread::current()))), Instant::now());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return Some(output),
            Poll::Pending => thread::park_timeout(timeout.checked_sub(started.elapsed())?),
        }
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
