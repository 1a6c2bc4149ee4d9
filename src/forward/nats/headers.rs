//! Reads messages without their payloads, which only a consumer can do.

use async_nats::StatusCode;
use async_nats::jetstream::{self, Message};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::not_connected;
use super::stream::{LOOKUP_TIMEOUT, Query, READ_TIMEOUT, Stored, Stream, ask};
use crate::forward::Failure;

/// With the largest headers, these are well below the backlog at which a server drops its client.
const PAGE_MESSAGES: u64 = 256;

/// The first messages that match, as some replica has them. It may lack the newest.
pub(super) async fn read_page(
    stream: &Stream,
    query: Query,
    filter: &str,
) -> Result<Vec<Stored>, Failure> {
    let mut config = json!({
        "headers_only": true,
        "ack_policy": "none",
        "mem_storage": true,
        "deliver_policy": "last",
        // The server deletes it if the connection breaks.
        "inactive_threshold": READ_TIMEOUT.as_nanos() as u64,
    });
    if let Query::At(start) | Query::From(start) = query {
        config["deliver_policy"] = "by_start_sequence".into();
        config["opt_start_seq"] = start.into();
    }
    if filter != ">" && !matches!(query, Query::At(_)) {
        config["filter_subject"] = filter.into();
    }
    let request = json!({ "stream_name": stream.name, "config": config });
    let made =
        ask(&stream.client, stream.api_for("CONSUMER.CREATE"), request, LOOKUP_TIMEOUT).await?;
    let (Some(name), Some(pending)) = (made["name"].as_str(), made["num_pending"].as_u64()) else {
        return Err(Failure::new("JetStream does not describe the consumer that it made"));
    };
    let api_for = |verb| format!("{}.{name}", stream.api_for(verb));
    let wanted = if matches!(query, Query::From(_)) { PAGE_MESSAGES } else { 1 };
    let page = fetch(stream, api_for("CONSUMER.MSG.NEXT"), pending.min(wanted)).await;
    ask(&stream.client, api_for("CONSUMER.DELETE"), Value::Null, LOOKUP_TIMEOUT).await?;
    page
}

async fn fetch(stream: &Stream, api: String, count: u64) -> Result<Vec<Stored>, Failure> {
    let (client, mut page) = (&stream.client, Vec::new());
    if count == 0 {
        return Ok(page);
    }
    let (inbox, context) = (client.new_inbox(), jetstream::new(client.clone()));
    let mut replies = client.subscribe(inbox.clone()).await.map_err(Failure::new)?;
    let request = json!({ "batch": count, "no_wait": true }).to_string();
    client.publish_with_reply(api, inbox, request.into()).await.map_err(Failure::new)?;
    for delivery in 1..=count {
        let reply = timeout(READ_TIMEOUT, replies.next()).await;
        let reply = reply.map_err(|_| Failure::new("the consumer sends no message"))?;
        let message =
            Message { message: reply.ok_or_else(not_connected)?, context: context.clone() };
        // It has fewer than it counted, as the stream has deleted some meanwhile.
        if matches!(message.status, Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT)) {
            break;
        }
        // Nothing is sent again, so a message that is lost on the way must not pass for absent.
        let info = message.info().ok().filter(|info| info.consumer_sequence == delivery);
        let info = info.ok_or_else(|| Failure::new("the consumer leaves out a message"))?;
        let lines =
            message.headers.iter().flat_map(|headers| headers.iter()).flat_map(|(name, values)| {
                values.iter().map(move |value| format!("{name}: {value}\r\n"))
            });
        page.push((info.stream_sequence, lines.collect::<String>().into_bytes()));
    }
    Ok(page)
}
