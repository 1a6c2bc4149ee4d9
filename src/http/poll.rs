//! A consumer's two requests: the long poll, and the commit.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use futures::FutureExt;

use super::error::{ApiError, JSON, Reply};
use super::replies::Messages;
use super::request::{ConsumerPath, Parameters, refuse_body, unless};
use super::routes::Api;
use crate::clock::sleep_for;

const MAX_MESSAGES: usize = 10_000;
const DEFAULT_WAIT_MS: u64 = 1000;
const MAX_WAIT_MS: u64 = 30_000;

struct Wanted {
    max_messages: usize,
    wait: Duration,
    auto_commit: bool,
}

pub(super) async fn poll(
    State(api): State<Arc<Api>>,
    path: ConsumerPath,
    mut parameters: Parameters,
    body: Body,
) -> Reply {
    refuse_body(body, "parameters go in the query, as in messages?max_messages=100").await?;
    let wait_ms = parameters.take("timeout_ms")?.unwrap_or(DEFAULT_WAIT_MS);
    let wanted = Wanted {
        max_messages: parameters.take("max_messages")?.unwrap_or(1),
        wait: Duration::from_millis(wait_ms.min(MAX_WAIT_MS)),
        auto_commit: parameters.take("auto_commit")?.unwrap_or(false),
    };
    if !(1..=MAX_MESSAGES).contains(&wanted.max_messages) {
        return Err(ApiError::invalid(format_args!("max_messages goes from 1 to {MAX_MESSAGES}")));
    }
    let (started, ConsumerPath { queue, consumer }) = (Instant::now(), &path);
    let outcome = next_messages(&api, &path, wanted).await;
    let elapsed_ms = started.elapsed().as_millis();
    match outcome {
        Ok(Some(Messages { body, count, .. })) => {
            tracing::info!(%queue, %consumer, count, elapsed_ms, "poll");
            Ok((JSON, body).into_response())
        }
        Ok(None) => {
            tracing::debug!(%queue, %consumer, count = 0, elapsed_ms, "poll");
            Ok((JSON, r#"{"messages":[]}"#).into_response())
        }
        Err(error) => {
            if error.is_the_agents_fault() {
                tracing::warn!(%queue, %consumer, count = 0, elapsed_ms, %error, "poll");
            } else {
                tracing::debug!(%queue, %consumer, count = 0, elapsed_ms, %error, "poll");
            }
            Err(error)
        }
    }
}

async fn next_messages(
    api: &Api,
    path: &ConsumerPath,
    wanted: Wanted,
) -> Result<Option<Messages>, ApiError> {
    let queue = api.agent.queue(&path.queue).await?;
    let poller = queue.begin_poll(&path.consumer).await?;
    let timeout = async {
        if !wanted.wait.is_zero() {
            sleep_for(&**api.agent.clock(), wanted.wait).await;
        }
    };
    let mut timeout = pin!(unless(api.agent.stopping(), timeout));
    let attempts = async {
        // It goes round only when another request has moved the consumer meanwhile.
        loop {
            let Some(place) = unless(&mut timeout, poller.wait_for_entry()).await else {
                return Ok(None);
            };
            let place = place?;
            let messages = api.replies.build(&queue, place.position, wanted.max_messages).await?;
            let stands = match wanted.auto_commit {
                true => poller.take(place, messages.end).await?,
                false => poller.offer(place, messages.end).await?,
            };
            if stands {
                return Ok(Some(messages));
            }
        }
    };
    match attempts.await {
        // The queues close when the agent stops, which is no fault of this poll.
        Err(_) if api.agent.stopping().now_or_never().is_some() => Ok(None),
        outcome => outcome,
    }
}

pub(super) async fn commit(
    State(api): State<Arc<Api>>,
    path: ConsumerPath,
    mut parameters: Parameters,
    body: Body,
) -> Result<(), ApiError> {
    refuse_body(body, "offset goes in the query, as in commit?offset=3").await?;
    let offset = parameters.take("offset")?;
    parameters.refuse_others()?;
    let poller = api.agent.queue(&path.queue).await?.poller(&path.consumer)?;
    match offset {
        Some(offset) => Ok(poller.commit_through(offset).await?),
        None => Ok(poller.commit_offered().await?),
    }
}
