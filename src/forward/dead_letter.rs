//! Keeps a record that the far side can never take.

use std::fmt::Display;
use std::time::Duration;

use super::upstream::Upstream;
use super::{Failure, ForwardConfig, Source};
use crate::model::{NewRecord, Record};
use crate::runtime::timeout;
use crate::session::Ticket;

/// After this long, the wait for room shows as a failure.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once the letter is durable. Repeating it is harmless.
///
/// Each letter is a session of one record. Its id keeps a repeat out, and its metadata is the
/// session's, so that a record at the limit of size or keys still has room for the reason.
pub(super) async fn store(
    upstream: &Upstream,
    config: &ForwardConfig,
    source: &Source,
    record: &Record,
    reason: &str,
) -> Result<(), Failure> {
    let (name, offset) = (&config.dead_letter_queue, record.offset());
    let failure = |cause: &dyn Display| {
        Failure::new(format_args!("cannot put offset {offset} in the queue {name}: {cause}"))
    };
    if *name == config.queue {
        return Err(failure(&"a queue cannot hold its own dead letters"));
    }
    let (offset_text, seq_no) = (offset.to_string(), record.seq_no().to_string());
    let meta = record.meta().chain([
        ("_dead_letter_reason", reason),
        ("_dead_letter_queue", config.queue.as_str()),
        ("_dead_letter_consumer", config.consumer.as_str()),
        ("_dead_letter_offset", &offset_text),
        ("_dead_letter_session", record.session_id()),
        ("_dead_letter_seq_no", &seq_no),
    ]);
    let meta = meta.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let id = format!("{}-{offset}", source.identity_at(offset));
    let letter = NewRecord::new(record.payload()).with_timestamp(record.timestamp());
    let stored =
        upstream.store_once(name, (Ticket::named(id, source.proof_at(offset)), meta), letter);
    let stored = timeout(&*upstream.clock(), PATIENCE, stored).await;
    stored
        .ok_or_else(|| failure(&"it is full, or its disk is slow"))?
        .map_err(|it| failure(&it))?;
    tracing::warn!(queue = %config.queue, offset, "a record goes to the queue {name}: {reason}");
    Ok(())
}
