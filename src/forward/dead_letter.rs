//! Keeps a record that the far side can never take.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};

use super::{Failure, Source};
use crate::agent::{Agent, AgentError};
use crate::buffers::Pool;
use crate::clock::sleep_for;
use crate::queue::QueueError;
use crate::wire::{BatchBuilder, v1};
use crate::{NewRecord, Record};

/// After this long, the wait for room shows as a failure.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once the letter is durable. Repeating it is harmless.
pub(super) async fn store(
    agent: &Agent,
    source: &Source,
    record: &Record,
    reason: &str,
) -> Result<(), Failure> {
    let (name, offset) = (&source.config.dead_letter_queue, record.offset());
    let failure = |cause: &str| {
        Failure::new(format_args!("cannot put offset {offset} in the queue {name}: {cause}"))
    };
    if name == source.queue() {
        return Err(failure("a queue cannot hold its own dead letters"));
    }
    let appended = pin!(append(agent, source, record, reason));
    match select(appended, pin!(sleep_for(&**agent.clock(), PATIENCE))).await {
        Either::Left((Ok(()), _)) => {}
        Either::Left((Err(error), _)) => return Err(failure(&error.to_string())),
        Either::Right(_) => return Err(failure("it is full, or its disk is slow")),
    }
    source.health.0.update(|stats| stats.dead_lettered += 1);
    tracing::warn!(queue = %source.queue(), offset, "a record goes to the queue {name}: {reason}");
    Ok(())
}

/// Each letter is a session of one record. Its id keeps a repeat out, and its metadata is the
/// session's, so that a record at the limit of size or keys still has room for the reason.
async fn append(
    agent: &Agent,
    source: &Source,
    record: &Record,
    reason: &str,
) -> Result<(), AgentError> {
    let (offset, seq_no) = (record.offset().to_string(), record.seq_no().to_string());
    let mut meta: BTreeMap<_, _> = record.meta().collect();
    meta.extend([
        ("_dead_letter_reason", reason),
        ("_dead_letter_queue", source.queue().as_str()),
        ("_dead_letter_consumer", source.config.consumer.as_str()),
        ("_dead_letter_offset", &offset),
        ("_dead_letter_session", record.session_id()),
        ("_dead_letter_seq_no", &seq_no),
    ]);
    let label = |(key, value): (&str, &str)| v1::Label { key: key.into(), value: value.into() };
    let origin = v1::Origin {
        session_id: format!("{}-{offset}", source.identity_at(record.offset())),
        meta: meta.into_iter().map(label).collect(),
    };
    let (pool, mut builder) = (Pool::default(), BatchBuilder::default());
    builder.push(1, record.timestamp(), &NewRecord::new(record.payload()), (&pool, 0));
    let batch =
        builder.into_batch(&pool).map_err(|error| QueueError::InvalidRecord(error.to_string()))?;

    let queue = agent.create_queue(&source.config.dead_letter_queue).await?;
    let Ok((mut producer, ())) = queue.attach(origin, |_| Ok::<_, Infallible>((None, ()))).await?;
    let room = producer.reserve(batch.body().len()).await;
    producer.submit(batch, room);
    poll_fn(|cx| producer.poll_ack(cx)).await?;
    Ok(())
}
