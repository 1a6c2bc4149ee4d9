//! What an agent's process has stored.
#![allow(dead_code, reason = "each test binary uses a part")]

use ackline::transports::h2::{H2Transport, Standalone};
use ackline::{Client, Entry, ReadError, Record};
use futures::TryStreamExt;
use serde_json::Value;

use crate::process::AgentProcess;

pub(crate) fn parts(address: &str) -> (H2Transport<Standalone>, Standalone) {
    let runtime = Standalone::default();
    (H2Transport::new(runtime.clone(), address.parse().unwrap()), runtime)
}

/// With the reports of losses. None, if there is no such queue yet.
pub(crate) fn records(agent: &AgentProcess, queue: &str) -> Vec<Record> {
    let (transport, clock) = parts(&agent.address);
    let entries: Result<Vec<Entry>, ReadError> = futures::executor::block_on(async {
        let reader = Client::new(transport, clock).reader(queue, None).await?;
        reader.up_to_present().try_collect().await
    });
    match entries {
        Err(error) if error.to_string().contains("no queue named") => Vec::new(),
        entries => entries.unwrap().into_iter().map(record).collect(),
    }
}

pub(crate) fn record(entry: Entry) -> Record {
    match entry {
        Entry::Record(record) => record,
        Entry::Gap(gap) => gap.report().unwrap_or_else(|| panic!("{gap}")).clone(),
    }
}

/// A report of dropped events looks like an event here, with their number in the field `dropped`.
pub(crate) fn json(record: &Record) -> Value {
    if let Entry::Gap(gap) = record.clone().into() {
        let detail = gap.detail().unwrap();
        let dropped: u64 = detail.rsplit(' ').next().unwrap().parse().unwrap();
        return serde_json::json!({"fields": {"message": "events were dropped", "dropped": dropped}});
    }
    serde_json::from_slice(record.payload()).unwrap()
}

pub(crate) fn events(agent: &AgentProcess) -> Vec<Value> {
    records(agent, "default").iter().map(json).collect()
}

pub(crate) fn messages(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["fields"]["message"].as_str().unwrap()).collect()
}

/// The field `name` of the events that have it.
pub(crate) fn numbers(events: &[Value], name: &str) -> Vec<u64> {
    events.iter().filter_map(|event| event["fields"][name].as_u64()).collect()
}
