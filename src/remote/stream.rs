//! A `Read` call that is opened again where it broke off.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::Client;
use crate::ReadError;
use crate::clock::{self, Backoff};
use crate::consumer::Pieces;
use crate::transport::Status;
use crate::wire::v1::{self, piece::Piece};
use crate::wire::{self, READ_PATH};

type Responses = BoxStream<'static, Result<Bytes, Status>>;

pub(super) struct ReadCall {
    pub(super) opened: v1::Opened,
    responses: Responses,
}

struct Follower {
    client: Client,
    /// What resumes the stream after all that has been received.
    request: v1::ReadRequest,
    responses: Responses,
    backoff: Backoff,
    committed: Arc<AtomicU64>,
}

pub(super) async fn open(
    client: &Client,
    request: &v1::ReadRequest,
) -> Result<ReadCall, ReadError> {
    let requests = stream::iter([wire::encode(request)]).boxed();
    let mut responses = client.transport.call(READ_PATH, requests).await?.messages;
    let first: v1::ReadResponse = next_message(&mut responses).await?;
    let opened = first.opened.ok_or(ReadError::Malformed("the first response opens nothing"))?;
    Ok(ReadCall { opened, responses })
}

pub(super) fn follow(
    client: Client,
    request: v1::ReadRequest,
    call: ReadCall,
    committed: Arc<AtomicU64>,
) -> Pieces {
    let ReadCall { opened, responses } = call;
    let request = v1::ReadRequest { from: Some(opened.start), resumes: Some(opened), ..request };
    let follower = Follower {
        backoff: Backoff::standard(&*client.clock),
        client,
        request,
        responses,
        committed,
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
                    return Ok(response.pieces);
                }
                Err(error) if error.is_transient() => tracing::debug!(%error, "a read broke off"),
                Err(error) => return Err(error),
            }
            self.responses = stream::empty().boxed();
            clock::sleep_for(&*self.client.clock, self.backoff.next_delay()).await;
            let (client, request, committed) = (&self.client, &self.request, &self.committed);
            let reopen = || async {
                let committed = committed.load(Ordering::Relaxed);
                open(client, &v1::ReadRequest { committed, ..request.clone() }).await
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
