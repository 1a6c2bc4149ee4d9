//! `POST …/messages`: a body becomes records, and the answer waits for their sync.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use axum::http::{HeaderMap, StatusCode};
use futures::TryStreamExt;
use serde_json::json;

use super::api::Api;
use super::budget::BodyMemory;
use super::error::{ApiError, Reply, json};
use super::hang_up::HangUp;
use super::request::{Parameters, QueuePath, STALL_TIMEOUT, aside};
use crate::agent::{Agent, AgentError, Principal};
use crate::decode::{Charset, Encoding, first_line};
use crate::model::{Loss, Name, NewRecord};
use crate::queue::{Appended, Condition, Queue};
use crate::runtime::{sleep_for, timeout, unless};
use crate::transports::TokioClock;

/// The last is what curl sends unless it is told otherwise.
const LINE_TYPES: [&str; 3] =
    ["text/plain", "application/x-ndjson", "application/x-www-form-urlencoded"];
const OBJECT: &[(&str, &str)] = &[("_type", "object")];
const MAX_PRODUCER_BYTES: usize = 256;
/// A body up to this size is part of its connection's memory, and never waits behind large ones.
const SMALL_BODY_BYTES: usize = 16 << 10;
/// How long a push waits for a queue that cannot store.
const FULL_QUEUE_PATIENCE: Duration = Duration::from_secs(30);
/// The same once its client has closed its side, and so may be sending it again.
const HANG_UP_PATIENCE: Duration = Duration::from_millis(10);

struct Numbering {
    producer: String,
    first: u64,
}

/// Where a push goes, and who waits for it.
struct Target<'a> {
    agent: &'a Agent,
    name: &'a Name,
    queue: &'a Queue,
    numbering: Option<Numbering>,
    hang_up: HangUp,
}

/// The records of a body.
#[derive(Clone)]
struct Records<'a> {
    rest: Option<&'a [u8]>,
    by_line: bool,
    meta: &'a [(&'a str, &'a str)],
}

pub(super) async fn push(
    State(api): State<Arc<Api>>,
    Extension(principal): Extension<Principal>,
    Extension(hang_up): Extension<HangUp>,
    QueuePath(name): QueuePath,
    mut parameters: Parameters,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let numbering = Numbering::parse(&mut parameters, principal)?;
    let (meta, is_loss) = match parameters.take::<String>("msg_type")?.as_deref() {
        None | Some("string") => (&[][..], false),
        Some("object") => (OBJECT, false),
        Some("gap") => (&[][..], true),
        Some(_) => return Err(ApiError::invalid("msg_type is string, object or gap")),
    };
    parameters.refuse_others()?;
    refuse_codings(&headers)?;
    let by_line = is_by_line(&headers);
    let encoding = if by_line { encoding_of(&headers)? } else { None };
    let limit =
        api.agent.max_message_size().saturating_sub(NewRecord::new("").with_meta(meta).size());
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX), limit)?;

    let queue = api.agent.create_queue(&name).await?;
    let body = unless(api.agent.stopping(), receive(&api, &name, body, limit)).await;
    let (mut body, _memory) = body.ok_or(AgentError::Stopping)??;
    let charset = Charset::of(&body, encoding);
    if by_line && charset.needs_decoding() {
        let advice = if charset.start > 0 {
            "the body starts like UTF-16, and is not: send bytes as application/octet-stream"
        } else {
            "the body is not valid in its charset: send bytes as application/octet-stream"
        };
        body = aside(move || charset.decode(&body).ok_or_else(|| ApiError::invalid(advice)))
            .await?
            .into();
        check_size(body.len(), limit)?;
    }
    let start = if by_line || is_loss { Charset::of(&body, None).start as usize } else { 0 };
    let has_content = !body.is_empty() || headers.contains_key(CONTENT_TYPE);
    let target = Target { agent: &api.agent, name: &name, queue: &queue, numbering, hang_up };
    let appended = if is_loss {
        let detail =
            str::from_utf8(&body[start..]).map(str::trim).ok().filter(|text| !text.is_empty());
        let detail = detail.ok_or_else(|| {
            ApiError::invalid("the body of a gap is text that says what was lost")
        })?;
        target.store([NewRecord::from(&Loss::new(detail))].into_iter()).await?
    } else {
        target.store(Records { rest: has_content.then(|| &body[start..]), by_line, meta }).await?
    };
    Ok(json(json!({"stored": appended.stored, "duplicates": appended.duplicates})))
}

impl Target<'_> {
    /// All the records or none. It gives up only while nothing of them has reached the writer.
    async fn store<'a>(
        &self,
        records: impl Iterator<Item = NewRecord<'a>> + Clone,
    ) -> Result<Appended, ApiError> {
        let Self { name, queue, .. } = self;
        let numbering = self.numbering.as_ref().map(|it| (it.producer.as_str(), it.first));
        let Some(admitted) = unless(self.out_of_patience(), queue.admit(numbering, records)).await
        else {
            let warning = queue.status().warning.filter(|_| queue.condition() != Condition::Ready);
            let cause = warning.unwrap_or_else(|| AgentError::Stopping.to_string());
            return Err(ApiError::unavailable(format_args!("queue {name}: {cause}")));
        };
        Ok(admitted?.store().await?)
    }

    /// Resolves when the push should give up: the agent stops, or the queue still cannot store.
    async fn out_of_patience(&self) {
        let stalled = async {
            loop {
                let waited = sleep_for(&**self.agent.clock(), FULL_QUEUE_PATIENCE);
                if unless(self.hang_up.clone().heard(), waited).await.is_none() {
                    tokio::time::sleep(HANG_UP_PATIENCE).await;
                }
                if self.queue.condition() != Condition::Ready {
                    break;
                }
            }
        };
        unless(self.agent.stopping(), stalled).await;
    }
}

impl Numbering {
    fn parse(parameters: &mut Parameters, principal: Principal) -> Result<Option<Self>, ApiError> {
        let (name, first): (String, u64) =
            match (parameters.take("producer")?, parameters.take("seq_no")?) {
                (Some(name), Some(first)) => (name, first),
                (None, None) => return Ok(None),
                _ => return Err(ApiError::invalid("producer and seq_no go together: give both")),
            };
        // Without a colon, no name can pass for another user's.
        let is_plain = name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
        if !is_plain || !(1..=MAX_PRODUCER_BYTES).contains(&name.len()) {
            return Err(ApiError::invalid(
                "a producer's name is 1 to 256 visible ASCII characters, with no colon",
            ));
        }
        if first == 0 {
            return Err(ApiError::invalid("seq_no starts at 1"));
        }
        let producer = match principal {
            Principal::User(user) => format!("{user}:{name}"),
            Principal::Anyone | Principal::SharedSecret => name,
        };
        Ok(Some(Self { producer, first }))
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = NewRecord<'a>;

    fn next(&mut self) -> Option<NewRecord<'a>> {
        let mut payload = self.rest.take()?;
        if self.by_line {
            let line = first_line(payload)?;
            (self.rest, payload) = (Some(&payload[line.consumed..]), line.text);
        }
        Some(NewRecord::new(payload).with_meta(self.meta))
    }
}

/// Storing compressed bytes as they came would store noise, and answer 200.
fn refuse_codings(headers: &HeaderMap) -> Result<(), ApiError> {
    let checks = [
        (CONTENT_ENCODING, "identity", StatusCode::UNSUPPORTED_MEDIA_TYPE),
        (TRANSFER_ENCODING, "chunked", StatusCode::NOT_IMPLEMENTED),
    ];
    for (header, plain, status) in checks {
        let lines = headers.get_all(&header).into_iter();
        let mut codings = lines
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii);
        if codings
            .any(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(plain.as_bytes()))
        {
            return Err(ApiError::new(
                status,
                format_args!(
                    "a {header} other than {plain} is not accepted: send the body uncompressed"
                ),
            ));
        }
    }
    Ok(())
}

fn is_by_line(headers: &HeaderMap) -> bool {
    let given = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let media_type = given.split(';').next().unwrap_or_default().trim();
    LINE_TYPES.iter().any(|known| known.eq_ignore_ascii_case(media_type))
}

/// What the `charset` parameter of the content type names.
fn encoding_of(headers: &HeaderMap) -> Result<Option<Encoding>, ApiError> {
    let given = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mut parameters = given.split(';').filter_map(|parameter| parameter.split_once('='));
    let charset = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
    let encoding = charset.map(|(_, label)| label.trim().trim_matches('"').parse()).transpose();
    encoding.map_err(|error| ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error))
}

fn check_size(len: usize, limit: usize) -> Result<(), ApiError> {
    if len <= limit {
        return Ok(());
    }
    let error = format!("the body is above the limit of {limit} bytes (max_message_size)");
    Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error))
}

async fn receive(
    api: &Api,
    queue: &Name,
    body: Body,
    limit: usize,
) -> Result<(Vec<u8>, BodyMemory), ApiError> {
    let most = body.size_hint().exact().map_or(limit, |len| len as usize);
    let (mut chunks, mut bytes, mut memory) =
        (body.into_data_stream(), Vec::new(), BodyMemory::default());
    loop {
        let chunk = timeout(&TokioClock, STALL_TIMEOUT, chunks.try_next()).await;
        let chunk = chunk
            .ok_or_else(|| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming"))?;
        let chunk = chunk
            .map_err(|error| ApiError::invalid(format_args!("the body is broken: {error}")))?;
        let Some(chunk) = chunk else { break };
        let needed = bytes.len() + chunk.len();
        check_size(needed, limit)?;
        if needed > SMALL_BODY_BYTES {
            api.bodies.grow(queue, (&mut bytes, &mut memory), needed, most).await?;
        }
        bytes.extend_from_slice(&chunk);
    }
    bytes.shrink_to_fit();
    memory.shrink_to(bytes.len());
    Ok((bytes, memory))
}
