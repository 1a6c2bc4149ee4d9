//! Asks JetStream which stream has the subject, and what it has from this forwarder.
//!
//! Messages are read one by one from the stream's leader. Unlike a consumer, that works under any
//! retention policy and leaves no trace; unlike a direct get, no lagging replica answers it.
//!
//! The answer holds the payload in base64, so a message that crossed a leaf node's link may be too
//! large to come back over it. Once that has happened, a consumer reads the headers instead, and
//! the leader only confirms that there is no more.

use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::{Client, Request, RequestErrorKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::{Either, select, try_join_all};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::message::{Envelope, Found, Key, Resume};
use super::{headers, leaf};
use crate::forward::Failure;

/// Without a leader, a request gets no answer at all. A message may be large, and take longer.
pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an answer may take before a leaf node's link is probed.
const PROBE_DELAY: Duration = Duration::from_secs(3);
/// A hub may answer a probe this much sooner than what reached it before.
const PROBE_LEAD: Duration = Duration::from_secs(2);
const MAX_READS_AT_ONCE: usize = 16;
/// Well below the backlog at which a server drops its client.
const MAX_READ_BYTES: usize = 32 << 20;
/// How many sequences one step of the search covers, at first and at most.
const SPANS: Range<u64> = 64..16_384;

/// A message's sequence and headers.
pub(super) type Stored = (u64, Vec<u8>);

#[derive(Clone, Copy)]
pub(super) enum Query {
    /// The message with this sequence, on any subject.
    At(u64),
    /// The subject's messages from this sequence on.
    From(u64),
    /// The subject's last message.
    Last,
}

pub(super) struct Stream {
    pub(super) name: String,
    /// Empty if the servers have none.
    pub(super) domain: String,
    pub(super) sequences: Range<u64>,
    pub(super) max_message_bytes: Option<usize>,
    pub(super) client: Client,
    /// When it was created, which tells it from an earlier stream of the same name.
    pub(super) created: String,
    pub(super) reads_headers_only: bool,
    /// It is not in the dialled server's cluster. A gateway looks the same.
    pub(super) is_beyond_leaf: bool,
    api: String,
    filter: String,
    deletes_in_order: bool,
}

impl Stream {
    pub(super) async fn find(client: Client, api: &str, subject: &str) -> Result<Self, Failure> {
        let names = ask(
            &client,
            format!("{api}.STREAM.NAMES"),
            json!({ "subject": subject }),
            LOOKUP_TIMEOUT,
        )
        .await?;
        let name = names["streams"][0].as_str();
        let name =
            name.ok_or_else(|| Failure::new(format_args!("no stream captures {subject}")))?;
        let info =
            ask(&client, format!("{api}.STREAM.INFO.{name}"), json!({}), LOOKUP_TIMEOUT).await?;
        let (config, state) = (&info["config"], &info["state"]);
        if config["no_ack"] == true {
            return Err(Failure::new(format_args!("the stream {name} is set to send no acks")));
        }
        // A replica answers when there is no leader, and may be behind.
        let is_leaderless = info["cluster"].is_object() && !info["cluster"]["leader"].is_string();
        let (Some(first), Some(last), false) =
            (state["first_seq"].as_u64(), state["last_seq"].as_u64(), is_leaderless)
        else {
            return Err(Failure::new(format_args!("the stream {name} has no leader")));
        };
        let max_message_bytes = config["max_msg_size"].as_u64().filter(|&bytes| bytes > 0);
        let (server, domain) = (client.server_info(), info["domain"].as_str().unwrap_or_default());
        let is_beyond_leaf = !server.jetstream
            || server.domain.unwrap_or_default() != domain
            || info["cluster"]["name"]
                .as_str()
                .is_some_and(|name| server.cluster.as_deref() != Some(name));
        Ok(Self {
            name: name.into(),
            domain: domain.into(),
            sequences: first.max(1)..last.saturating_add(1),
            max_message_bytes: max_message_bytes.map(|bytes| bytes as usize),
            deletes_in_order: config["retention"] == "limits",
            client,
            created: info["created"].as_str().unwrap_or_default().into(),
            reads_headers_only: false,
            is_beyond_leaf,
            api: api.into(),
            filter: if config["subject_transform"].is_object() { ">" } else { subject }.into(),
        })
    }

    /// Whether the sequence of an acknowledged message is free again, or another's. One that was
    /// deleted on purpose is neither.
    pub(super) async fn has_lost(
        &self,
        acked: Option<(u64, Key)>,
        envelope: &Envelope,
    ) -> Result<bool, Failure> {
        let Some((sequence, key)) = acked.filter(|_| self.deletes_in_order) else {
            return Ok(false);
        };
        if !self.sequences.contains(&sequence) {
            return Ok(sequence >= self.sequences.end);
        }
        let is_another = |(_, headers): (u64, Vec<u8>)| {
            envelope.recognize(sequence, &headers).is_none_or(|found| found.key != key)
        };
        Ok(self.at(sequence).await?.is_some_and(is_another))
    }

    /// The forwarder's newest message, then the others since its burst began. With nothing in
    /// doubt, it looks no further than the subject's last message, and beyond a leaf node it does
    /// not risk the link for that.
    pub(super) async fn last_burst(
        &self,
        envelope: &Envelope,
        is_in_doubt: bool,
    ) -> Result<Vec<Found>, Failure> {
        if !is_in_doubt && self.is_beyond_leaf {
            return Ok(Vec::new());
        }
        let Some((end, headers)) = self.last().await? else {
            return Ok(Vec::new());
        };
        let newest = match envelope.recognize(end, &headers) {
            last if !is_in_doubt => return Ok(Vec::from_iter(last)),
            None => self.newest_below(end, envelope).await?,
            last => last,
        };
        let Some(newest) = newest else { return Ok(Vec::new()) };
        let Resume { floor, since } = newest.resume;
        let start = since.saturating_add(1).max(self.sequences.start);
        let mut found = vec![newest];
        found.extend(self.scan(start..newest.sequence, envelope).await?);
        // If the stream was made anew just before the burst, `since` is of the old one.
        if found.iter().all(|message| message.key.first() > floor)
            && let Some(earlier) = self.newest_below(start, envelope).await?
            && earlier.key.last >= floor
        {
            found.extend(self.scan(self.sequences.start..start, envelope).await?);
        }
        Ok(found)
    }

    /// The forwarder's messages above this sequence, the newest first.
    pub(super) async fn newer_than(
        &self,
        since: u64,
        envelope: &Envelope,
    ) -> Result<Vec<Found>, Failure> {
        let start = since.saturating_add(1).max(self.sequences.start);
        Ok(self.scan(start..self.sequences.end, envelope).await?.into_iter().rev().collect())
    }

    /// Waits for as long as an answer may take, and says whether a leaf node's link has dropped it.
    /// The link keeps its order, so that is known early if a later request is answered.
    pub(super) async fn wait_for_drop(&self, patience: Duration) -> bool {
        if !self.is_beyond_leaf {
            sleep(patience).await;
            return false;
        }
        let overtake = async {
            sleep(PROBE_DELAY).await;
            while ask(&self.client, self.api_for("STREAM.INFO"), json!({}), LOOKUP_TIMEOUT)
                .await
                .is_err()
            {
                sleep(PROBE_DELAY).await;
            }
            sleep(PROBE_LEAD).await;
        };
        timeout(patience, overtake).await.is_ok()
    }

    pub(super) fn api_for(&self, verb: &str) -> String {
        format!("{}.{verb}.{}", self.api, self.name)
    }

    async fn newest_below(
        &self,
        mut end: u64,
        envelope: &Envelope,
    ) -> Result<Option<Found>, Failure> {
        let (mut newest, mut span) = (None, SPANS.start);
        while newest.is_none() && end > self.sequences.start {
            let start = end.saturating_sub(span).max(self.sequences.start);
            newest = self.scan(start..end, envelope).await?.pop();
            (end, span) = (start, (span * 2).min(SPANS.end));
        }
        Ok(newest)
    }

    /// The forwarder's messages among these, in order.
    async fn scan(&self, range: Range<u64>, envelope: &Envelope) -> Result<Vec<Found>, Failure> {
        let lanes = (MAX_READ_BYTES / self.client.max_payload().max(1)).clamp(1, MAX_READS_AT_ONCE);
        let lanes = if self.reads_headers_only { 1 } else { lanes };
        let width = range.end.saturating_sub(range.start).div_ceil(lanes as u64).max(1);
        let lane = |mut next: u64| async move {
            let (end, mut found) = (next.saturating_add(width).min(range.end), Vec::new());
            while next < end {
                let page = self.read(Query::From(next)).await?;
                let Some((last, _)) = page.last() else { break };
                next = next.max(*last).saturating_add(1);
                let within = page.iter().filter(|(sequence, _)| *sequence < end);
                found.extend(
                    within.filter_map(|(sequence, headers)| envelope.recognize(*sequence, headers)),
                );
            }
            Ok::<_, Failure>(found)
        };
        Ok(try_join_all((range.start..range.end).step_by(width as usize).map(lane)).await?.concat())
    }

    async fn at(&self, sequence: u64) -> Result<Option<Stored>, Failure> {
        Ok(self.read(Query::At(sequence)).await?.pop().filter(|(found, _)| *found == sequence))
    }

    async fn last(&self) -> Result<Option<Stored>, Failure> {
        let mut last = self.read(Query::Last).await?.pop();
        // A consumer's replica may be behind.
        while self.reads_headers_only
            && let Some(next) = last.as_ref().map(|(sequence, _)| sequence.saturating_add(1))
            && next < self.sequences.end
            && let Some(later) =
                self.read(Query::From(next)).await?.pop().filter(|(found, _)| *found >= next)
        {
            last = Some(later);
        }
        Ok(last)
    }

    /// One or more of the first messages that match. Only the leader can say that there is none.
    async fn read(&self, query: Query) -> Result<Vec<Stored>, Failure> {
        if self.reads_headers_only {
            let page = headers::read_page(self, query, &self.filter).await?;
            if !page.is_empty() {
                return Ok(page);
            }
        }
        self.get(query).await.map(Vec::from_iter)
    }

    async fn get(&self, query: Query) -> Result<Option<Stored>, Failure> {
        let request = match query {
            Query::At(sequence) => json!({ "seq": sequence }),
            Query::From(sequence) => json!({ "seq": sequence, "next_by_subj": self.filter }),
            Query::Last => json!({ "last_by_subj": self.filter }),
        };
        let answer = pin!(ask(&self.client, self.api_for("STREAM.MSG.GET"), request, READ_TIMEOUT));
        let answer = match select(answer, pin!(self.wait_for_drop(READ_TIMEOUT))).await {
            Either::Left((answer, _)) => answer?,
            Either::Right((true, _)) => return Err(leaf::dropped_read()),
            Either::Right((false, answer)) => answer.await?,
        };
        let Some(sequence) = answer["message"]["seq"].as_u64() else { return Ok(None) };
        let headers = STANDARD.decode(answer["message"]["hdrs"].as_str().unwrap_or_default());
        Ok(Some((sequence, headers.map_err(Failure::new)?)))
    }
}

/// That there is no such message is an answer, not a failure.
pub(super) async fn ask(
    client: &Client,
    api: String,
    request: Value,
    timeout: Duration,
) -> Result<Value, Failure> {
    let failure = |cause: String| Failure::new(format_args!("JetStream fails at {api}: {cause}"));
    let body = if request.is_null() { String::new() } else { request.to_string() };
    let request = Request::new().payload(body.into()).timeout(Some(timeout));
    let reply = client.send_request(api.clone(), request).await;
    let reply = reply.map_err(|error| match error.kind() {
        RequestErrorKind::NoResponders => {
            failure(format!("{error}; is JetStream enabled (nats-server -js), in this domain?"))
        }
        _ => failure(error.to_string()),
    })?;
    let answer: Value =
        serde_json::from_slice(&reply.payload).map_err(|error| failure(error.to_string()))?;
    let error = &answer["error"];
    if error.is_null() || error["err_code"] == ErrorCode::NO_MESSAGE_FOUND.0 {
        return Ok(answer);
    }
    Err(failure(error["description"].as_str().map_or_else(|| error.to_string(), Into::into)))
}
