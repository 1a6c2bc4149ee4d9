//! hyper's tasks, which end with the call or the listener that they belong to.

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::select;

use crate::runtime::own::OwnWork;
use futures::future::Shared;

/// Spawns tasks that end when the [`TaskScope`] is dropped.
#[derive(Clone)]
pub(super) struct ScopedExecutor(Shared<oneshot::Receiver<()>>);

pub(super) struct TaskScope {
    _alive: oneshot::Sender<()>,
}

pub(super) fn task_scope() -> (TaskScope, ScopedExecutor) {
    let (_alive, ended) = oneshot::channel();
    (TaskScope { _alive }, ScopedExecutor(ended.shared()))
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for ScopedExecutor {
    fn execute(&self, task: F) {
        tokio::spawn(OwnWork::new(select(self.0.clone(), Box::pin(task)).map(drop)));
    }
}
