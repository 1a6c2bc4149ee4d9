//! Where blocking work runs.

use std::time::Duration;

use futures::channel::oneshot;

/// A piece of blocking work.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Runs the queue's blocking work, so that no executor thread waits for the disk.
pub trait Workers: Send + Sync + 'static {
    /// Runs `job` soon, or before returning.
    fn run(&self, job: Job);

    /// As `run`, but hands `job` back if there is no thread and none can be started.
    fn try_run(&self, job: Job) -> Result<(), Job> {
        self.run(job);
        Ok(())
    }

    /// Runs `job` once `delay` has passed.
    fn run_after(&self, delay: Duration, job: Job);
}

/// Long work calls this between its steps. A thread with an ack to give would otherwise wait out
/// the scheduler's time slice, which is ten times as long as the ack takes.
pub(crate) fn give_way() {
    std::thread::yield_now();
}

/// When no thread can be started, blocking the caller is better than doing nothing.
pub(crate) fn run_or_block(workers: &dyn Workers, job: Job) {
    if let Err(job) = workers.try_run(job) {
        job();
    }
}

/// Starts `work` at once. It runs to its end even if the future is dropped. `None` if it panics.
pub(crate) fn unblock<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    workers: &dyn Workers,
    work: F,
) -> impl Future<Output = Option<T>> + Send + use<T, F> {
    let (done, result) = oneshot::channel();
    run_or_block(workers, Box::new(move || drop(done.send(work()))));
    async { result.await.ok() }
}
