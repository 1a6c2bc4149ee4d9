//! Where blocking work runs.

use std::time::Duration;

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
