//! Blocks a thread on a future. Unlike `block_on`, it may be called from within an executor.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

struct Unpark {
    thread: Thread,
    /// Code that parks within a poll, as a channel does, may use up the thread's own token.
    is_woken: AtomicBool,
}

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
    let unpark = Arc::new(Unpark { thread: thread::current(), is_woken: AtomicBool::new(false) });
    let (waker, started) = (Waker::from(unpark.clone()), Instant::now());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        loop {
            let left = timeout.checked_sub(started.elapsed())?;
            if unpark.is_woken.swap(false, Ordering::Acquire) {
                break;
            }
            thread::park_timeout(left);
        }
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        if !self.is_woken.swap(true, Ordering::Release) {
            self.thread.unpark();
        }
    }
}
