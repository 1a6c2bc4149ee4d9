//! A `Read` call that is opened again where it broke off.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::Client;
use crate::ReadError;
use crate::clock::{self, Backoff};
use crate::consumer::Pieces;
use crate::sync::Lock;
use crate::transport::Status;
use crate::wire::v1::{self, piece::Piece};
use crate::wire::{self, Point, READ_PATH};

type Responses = BoxStream<'static, Result<Bytes, Status>>;

pub(super) struct ReadCall {
    pub(super) opened: v1::Opened,
    pub(super) start: Option<Point>,
    responses: Responses,
}

/// What a stream and its commits tell each other, and show the agent when they reconnect.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) committed: u64,
    /// The point after all that has been received. `None` if the agent gives none.
    pub(super) seen: Option<Point>,
}

struct Follower {
    client: Client,
    /// What resumes the stream after all that has been received.
    request: v1::ReadRequest,
    responses: Responses,
    backoff: Backoff,
    progress: Arc<Lock<Progress>>,
}

pub(super) async fn open(
    client: &Client,
    request: &v1::ReadRequest,
) -> Result<ReadCall, ReadError> {
    let requests = stream::iter([wire::encode(request)]).boxed();
    let mut responses = client.transport.call(READ_PATH, requests).await?.messages;
    let first: v1::ReadResponse = next_message(&mut responses).await?;
    let opened = first.opened.ok_or(ReadError::Malformed("the first response opens nothing"))?;
    Ok(ReadCall { opened, start: first.end, responses })
}

pub(super) fn follow(
    client: Client,
    request: v1::ReadRequest,
    call: ReadCall,
    progress: Arc<Lock<Progress>>,
) -> Pieces {
    let ReadCall { opened, responses, .. } = call;
    let request = v1::ReadRequest { from: Some(opened.start), resumes: Some(opened), ..request };
    let follower = Follower {
        backoff: Backoff::standard(&*client.clock),
        client,
        request,
        responses,
        progress,
    };
    stream::try_unfold(follower, |mut follower| async {
        Ok(Some((follower.next().await?, follower)))
    })
    .boxed()
}

pub(super) async fn next_message<M: prost::Message + Default>(
    responses: &mut Responses,
) -> Result<M, ReadError> {
    let message = responses.try_next().await?;
    let message = message.ok_or_else(|| Status::unavailable("the agent ended the call"))?;
    M::decode(message).map_err(|_| ReadError::Malformed("a response is not valid protobuf"))
}

impl Follower {
    async fn next(&mut self) -> Result<Vec<v1::Piece>, ReadError> {
        loop {
            match next_message::<v1::ReadResponse>(&mut self.responses).await {
                Ok(response) => {
                    self.backoff.reset();
                    let end = response.pieces.last().and_then(end_of);
                    self.request.from = end.or(self.request.from);
                    self.progress.lock().seen = response.end;
                    return Ok(response.pieces);
                }
                Err(error) if error.is_transient() => tracing::debug!(%error, "a read broke off"),
                Err(error) => return Err(error),
            }
            self.responses = stream::empty().boxed();
            clock::sleep_for(&*self.client.clock, self.backoff.next_delay()).await;
            let (client, request, progress) = (&self.client, &self.request, &self.progress);
            let reopen = || async {
                let Progress { committed, seen } = *progress.lock();
                open(client, &v1::ReadRequest { committed, seen, ..request.clone() }).await
            };
            self.responses = client.retry(ReadError::is_transient, reopen).await?.responses;
        }
    }
}

fn end_of(piece: &v1::Piece) -> Option<u64> {
    match piece.piece.as_ref()? {
        Piece::Run(run) => run.first_offset.checked_add(run.count.into()),
        Piece::Gap(gap) => gap.to.checked_add(1),
    }
}
