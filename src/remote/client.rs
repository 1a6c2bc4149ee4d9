//! The handle from which remote readers and consumers are opened.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::control::Control;
use super::stream::{self, Progress};
use crate::clock::{self, Backoff, Clock};
use crate::consumer::Commit;
use crate::sync::Lock;
use crate::transport::{Code, Transport};
use crate::wire::v1::{self, control_request::Command};
use crate::{Consumer, Name, ReadError, Reader, Secret};

/// Opens readers and consumers on an agent. Once open, they reconnect by themselves.
///
/// Each stream, and each consumer's commits, have a connection of their own, so that neither a
/// backlog nor a held-back producer can delay a commit.
#[derive(Clone)]
pub struct Client {
    pub(super) transport: Arc<dyn Transport>,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) secret: Secret,
    waits: bool,
}

struct RemoteCommit {
    control: Control,
    template: v1::Commit,
    progress: Arc<Lock<Progress>>,
}

impl Client {
    /// It connects only when something is opened.
    pub fn new(transport: impl Transport, clock: impl Clock) -> Self {
        Self {
            transport: Arc::new(transport),
            clock: Arc::new(clock),
            secret: Secret::default(),
            waits: false,
        }
    }

    /// Sets the credential: the shared secret, or `name:password`.
    #[must_use]
    pub fn with_secret(self, secret: impl Into<Secret>) -> Self {
        Self { secret: secret.into(), ..self }
    }

    /// Makes opening wait for an agent that is away, and for a queue that does not exist yet.
    /// Without this, both are errors.
    #[must_use]
    pub fn waiting(self) -> Self {
        Self { waits: true, ..self }
    }

    /// Reads as the named consumer, as [`Queue::consumer`](crate::Queue::consumer) does. Its
    /// commits are retried for as long as the agent is away.
    ///
    /// If it is cancelled, the consumer may have been made and an older stream taken over.
    pub async fn consumer(
        &self,
        queue: impl AsRef<str>,
        name: impl AsRef<str>,
    ) -> Result<Consumer, ReadError> {
        let (queue, consumer) = (Name::new(queue)?.to_string(), Name::new(name)?.to_string());
        let request = v1::ReadRequest {
            queue: queue.clone(),
            consumer: consumer.clone(),
            ..Default::default()
        };
        let progress = Arc::<Lock<Progress>>::default();
        let (reader, lease) = self.open(request, progress.clone()).await?;
        let template = v1::Commit { queue, consumer, lease, ..Default::default() };
        Ok(Consumer::new(
            reader,
            RemoteCommit { control: Control::new(self.clone()), template, progress },
        ))
    }

    /// Reads from an offset, or from the oldest record, and leaves no trace. Cancelling it
    /// changes nothing.
    pub async fn reader(
        &self,
        queue: impl AsRef<str>,
        from: Option<u64>,
    ) -> Result<Reader, ReadError> {
        let request =
            v1::ReadRequest { queue: Name::new(queue)?.to_string(), from, ..Default::default() };
        Ok(self.open(request, Arc::default()).await?.0)
    }

    /// Repeats `attempt` for as long as it fails in a way that `is_passing`.
    pub(super) async fn retry<T, F: Future<Output = Result<T, ReadError>>>(
        &self,
        is_passing: impl Fn(&ReadError) -> bool,
        attempt: impl Fn() -> F,
    ) -> Result<T, ReadError> {
        let (mut backoff, mut awaited) = (None, "");
        loop {
            let error = match attempt().await {
                Err(error) if is_passing(&error) => error,
                result => return result,
            };
            let what = if is_missing(&error) { "the queue" } else { "the agent" };
            if std::mem::replace(&mut awaited, what) != what {
                tracing::warn!(%error, "waiting for {what}");
            }
            let backoff = backoff.get_or_insert_with(|| Backoff::standard(&*self.clock));
            clock::sleep_for(&*self.clock, backoff.next_delay()).await;
        }
    }

    async fn open(
        &self,
        mut request: v1::ReadRequest,
        progress: Arc<Lock<Progress>>,
    ) -> Result<(Reader, Option<v1::Lease>), ReadError> {
        request.credential = self.secret.expose().to_owned();
        let is_passing =
            |error: &ReadError| self.waits && (error.is_transient() || is_missing(error));
        let call = self.retry(is_passing, || stream::open(self, &request)).await?;
        let opened = call.opened;
        *progress.lock() = Progress { committed: opened.start, seen: call.start };
        let pieces = stream::follow(self.clone(), request, call, progress);
        Ok((Reader::new(&opened, pieces, Arc::default()), opened.lease))
    }
}

fn is_missing(error: &ReadError) -> bool {
    matches!(error, ReadError::Agent(status) if status.code() == Code::NotFound)
}

#[async_trait]
impl Commit for RemoteCommit {
    async fn commit(&self, position: u64, _: Option<Bytes>) -> Result<(), ReadError> {
        let seen = self.progress.lock().seen;
        let command = || Command::Commit(v1::Commit { position, seen, ..self.template.clone() });
        let attempt = || self.control.execute(command());
        self.control.client().retry(ReadError::is_transient, attempt).await?;
        let mut progress = self.progress.lock();
        progress.committed = progress.committed.max(position);
        Ok(())
    }
}
