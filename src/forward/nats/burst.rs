//! Publishes entries without waiting in between, and gathers their acks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::response::Response;
use async_nats::{StatusCode, Subject, Subscriber};
use futures::future::{Either, select};
use futures::lock::Mutex;
use futures::{FutureExt, StreamExt};

use super::connection::Lost;
use super::message::{Envelope, Message, Resume};
use super::stream::Stream;
use super::{leaf, not_connected};
use crate::forward::Failure;
use crate::model::Entry;

const MAX_HEADER_BYTES: usize = u16::MAX as usize;
/// How long the next ack may take, beside the time for its message to cross a slow link.
const ACK_TIMEOUT: Duration = Duration::from_secs(5);
const SLOW_LINK_BYTES_PER_SECOND: usize = 8 << 10;

pub(super) struct Publisher {
    subject: Subject,
    envelope: Envelope,
    /// As it was when the connection opened.
    stream: Stream,
    inbox: String,
    acks: Mutex<Acks>,
}

struct Acks {
    subscription: Subscriber,
    /// The number in the reply subject of the burst's first message.
    first_token: usize,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// For each message that was published, where the stream has it, if it said so.
    pub(super) sequences: Vec<Option<u64>>,
    pub(super) failure: Option<Failure>,
    /// Why the stream can never take the first entry.
    pub(super) rejection: Option<String>,
    /// The stream has called a message a duplicate of one that it has deleted.
    pub(super) repeats_deleted: bool,
    /// The failure is that a message seems to have dropped a leaf node's link.
    pub(super) has_dropped_link: bool,
}

impl Publisher {
    pub(super) async fn new(
        subject: String,
        envelope: Envelope,
        stream: Stream,
    ) -> Result<Self, Failure> {
        let inbox = format!("{}.", stream.client.new_inbox());
        let subscription =
            stream.client.subscribe(format!("{inbox}*")).await.map_err(Failure::new)?;
        let acks = Mutex::new(Acks { subscription, first_token: 0 });
        Ok(Self { subject: subject.into(), envelope, stream, inbox, acks })
    }

    /// It stops at the first sign of failure, and before an entry that is too large.
    pub(super) async fn publish(
        self: Arc<Self>,
        entries: Vec<Entry>,
        resume: Resume,
        mut lost: Lost,
    ) -> Result<Outcome, Failure> {
        let mut acks = self.acks.lock().await;
        let (mut outcome, mut answered, mut largest) = (Outcome::default(), 0, 0);
        for (index, entry) in entries.iter().enumerate() {
            let message = self.envelope.wrap(entry, resume);
            if let Some(reason) = self.objection(&message) {
                outcome.rejection = (index == 0).then_some(reason);
                break;
            }
            let Message { headers, header_bytes, payload } = message;
            largest = largest.max(header_bytes + payload.len());
            let (subject, client) = (self.subject.clone(), &self.stream.client);
            let reply = format!("{}{}", self.inbox, acks.first_token + index);
            let queued = client.publish_with_reply_and_headers(subject, reply, headers, payload);
            queued.await.map_err(Failure::new)?;
            outcome.sequences.push(None);
            while let Some(Some(reply)) = acks.subscription.next().now_or_never() {
                answered += usize::from(self.note(&reply, acks.first_token, &mut outcome));
            }
            if outcome.failure.is_some() {
                break;
            }
        }

        let patience =
            ACK_TIMEOUT + Duration::from_secs((largest / SLOW_LINK_BYTES_PER_SECOND) as u64);
        while answered < outcome.sequences.len() {
            let silence = pin!(self.stream.wait_for_drop(patience));
            let failure = match select(acks.subscription.next(), select(&mut lost, silence)).await {
                Either::Left((Some(reply), _)) => {
                    answered += usize::from(self.note(&reply, acks.first_token, &mut outcome));
                    continue;
                }
                Either::Left((None, _)) => not_connected(),
                Either::Right((Either::Left((failure, _)), _)) => failure,
                Either::Right((Either::Right((true, _)), _)) if outcome.failure.is_none() => {
                    outcome.has_dropped_link = true;
                    leaf::dropped_publish(largest)
                }
                Either::Right((Either::Right(_), _)) => {
                    Failure::new(format_args!("the stream {} sends no ack", self.stream.name))
                }
            };
            outcome.failure.get_or_insert(failure);
            break;
        }
        acks.first_token += outcome.sequences.len();
        if outcome.sequences.contains(&None) {
            outcome.failure.get_or_insert_with(|| Failure::new("a message was answered twice"));
        }
        Ok(outcome)
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Whether another connection finds the same limits to a message's size.
    pub(super) fn has_limits_of(&self, fresh: &Stream) -> bool {
        let limits = |stream: &Stream| (stream.client.max_payload(), stream.max_message_bytes);
        limits(&self.stream) == limits(fresh)
    }

    fn objection(&self, message: &Message) -> Option<String> {
        let bytes = message.header_bytes + message.payload.len();
        let limits = [
            (bytes, Some(self.stream.client.max_payload()), "the server's max_payload"),
            (bytes, self.stream.max_message_bytes, "the stream's max_msg_size"),
            (message.header_bytes, Some(MAX_HEADER_BYTES), "JetStream's limit for headers"),
        ];
        limits.into_iter().find_map(|(bytes, limit, what)| {
            let limit = limit.filter(|&limit| bytes > limit)?;
            Some(format!("{bytes} bytes are above {what}, which is {limit}"))
        })
    }

    /// Says whether this answers a message of the burst.
    fn note(&self, reply: &async_nats::Message, first_token: usize, outcome: &mut Outcome) -> bool {
        let token = reply.subject.strip_prefix(&self.inbox).and_then(|token| token.parse().ok());
        let index = token.and_then(|token: usize| token.checked_sub(first_token));
        let is_alone = outcome.sequences.len() == 1;
        let Some(sequence) = index.and_then(|index| outcome.sequences.get_mut(index)) else {
            return false;
        };
        let ack = serde_json::from_slice::<PublishAck>(&reply.payload).ok();
        // Across a leaf node, a stream in another domain can capture the subject too. Only an ack
        // with a sequence names its domain.
        let is_foreign = |ack: &PublishAck| {
            !ack.stream.is_empty() && ack.stream != self.stream.name
                || ack.sequence > 0 && ack.domain != self.stream.domain
        };
        if ack.as_ref().is_some_and(is_foreign) {
            return false;
        }
        // Some servers call a message a duplicate of one that they have yet to store.
        if let Some(ack) = ack.filter(|ack| ack.sequence > 0) {
            *sequence = Some(ack.sequence);
            outcome.repeats_deleted |= ack.duplicate && ack.sequence < self.stream.sequences.start;
            return true;
        }
        let cause = match serde_json::from_slice::<Response<PublishAck>>(&reply.payload) {
            Ok(Response::Err { error }) => {
                if is_alone && error.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM {
                    outcome.rejection = Some(error.to_string());
                }
                error.to_string()
            }
            _ if reply.status == Some(StatusCode::NO_RESPONDERS) => {
                "it is gone or has no leader".into()
            }
            _ => format!("the answer is {:.200}", String::from_utf8_lossy(&reply.payload)),
        };
        let failure =
            Failure::new(format_args!("the stream {} takes no message: {cause}", self.stream.name));
        outcome.failure.get_or_insert(failure);
        true
    }
}
