//! Receives a request's body, within the memory budget and the size limit.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use futures::TryStreamExt;

use super::api::Api;
use super::budget::BodyMemory;
use super::error::ApiError;
use super::request::STALL_TIMEOUT;
use crate::agent::AgentError;
use crate::decode::coding::{Coding, UnknownCoding};
use crate::model::Name;
use crate::runtime::{timeout, unless};
use crate::transports::TokioClock;

/// A body up to this size is part of its connection's memory, and never waits behind large ones.
const SMALL_BODY_BYTES: usize = 16 << 10;

/// Storing bytes of an unknown coding as they came would store noise, and answer 200.
pub(super) fn coding_of(headers: &HeaderMap) -> Result<Option<Coding>, ApiError> {
    let list = |header: HeaderName| {
        let lines = headers.get_all(header).into_iter();
        lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    };
    if list(TRANSFER_ENCODING).any(|it| !it.is_empty() && !it.eq_ignore_ascii_case(b"chunked")) {
        let error = "a transfer-encoding other than chunked is not accepted: use content-encoding";
        return Err(ApiError::new(StatusCode::NOT_IMPLEMENTED, error));
    }
    let mut codings = list(CONTENT_ENCODING).filter_map(|name| Coding::parse(name).transpose());
    let coding = codings
        .next()
        .transpose()
        .and_then(|first| codings.next().map_or(Ok(first), |_| Err(UnknownCoding)));
    coding.map_err(|error| {
        ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format_args!("content-encoding: {error}"))
    })
}

/// Without its parameters, and in lower case.
pub(super) fn media_type(headers: &HeaderMap) -> String {
    let given = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    given.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Refuses a body that says that it is too large.
pub(super) fn check_stated_size(body: &Body, limit: usize) -> Result<(), ApiError> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX), limit)
}

pub(super) fn check_size(len: usize, limit: usize) -> Result<(), ApiError> {
    if len <= limit {
        return Ok(());
    }
    let error = format!("the body is above the limit of {limit} bytes (max_message_size)");
    Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error))
}

/// `queue` must exist. It waits for memory as long as `patience`.
pub(super) async fn receive(
    api: &Api,
    queue: &Name,
    body: Body,
    limit: usize,
    patience: Duration,
) -> Result<(Vec<u8>, BodyMemory), ApiError> {
    let most = body.size_hint().exact().map_or(limit, |len| len as usize);
    let (mut chunks, mut bytes, mut memory) =
        (body.into_data_stream(), Vec::new(), BodyMemory::default());
    loop {
        let chunk = timeout(&TokioClock, STALL_TIMEOUT, chunks.try_next());
        let chunk = unless(api.agent.stopping(), chunk)
            .await
            .ok_or(AgentError::Stopping)?
            .ok_or_else(|| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming"))?;
        let chunk = chunk
            .map_err(|error| ApiError::invalid(format_args!("the body is broken: {error}")))?;
        let Some(chunk) = chunk else { break };
        let needed = bytes.len() + chunk.len();
        check_size(needed, limit)?;
        if needed > SMALL_BODY_BYTES {
            let grown = api.bodies.grow(queue, (&mut bytes, &mut memory), needed, most);
            let grown = unless(api.agent.stopping(), timeout(&TokioClock, patience, grown)).await;
            grown.ok_or(AgentError::Stopping)?.ok_or_else(ApiError::busy)??;
        }
        bytes.extend_from_slice(&chunk);
    }
    bytes.shrink_to_fit();
    memory.shrink_to(bytes.len());
    Ok((bytes, memory))
}
