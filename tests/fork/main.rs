//! What a real `fork` does to senders and to the tracing layer. Each test runs in a process of
//! its own, so that the only other threads are those that it means to have.
#![cfg(all(feature = "tracing", feature = "cli"))]

#[path = "../layer/alone.rs"]
mod alone;
mod child;
mod layer;
#[path = "../support/process.rs"]
mod process;
mod senders;
#[path = "../layer/stored.rs"]
mod stored;

use std::collections::BTreeMap;
use std::time::Duration;

use ackline::Record;

const LONG: Duration = Duration::from_secs(15);

/// What `text` makes of each session's records, with the sessions sorted by that.
fn by_session(records: &[Record], text: impl Fn(&Record) -> String) -> Vec<Vec<String>> {
    let mut sessions = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        let session = sessions.entry(record.session_id()).or_default();
        session.push(text(record));
        assert_eq!(record.seq_no(), session.len() as u64, "{record:?}");
    }
    let mut sessions: Vec<_> = sessions.into_values().collect();
    sessions.sort();
    sessions
}
