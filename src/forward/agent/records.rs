//! Turns entries into the records of a session, whose numbers are offsets plus one.

use std::fmt::Write;

use crate::forward::Delivery;
use crate::model::{Entry, GAP_CAUSE_KEY, GAP_KEY, NewRecord, Record};
use crate::session::{NumberedSender, SendError};

/// The identities of the forwarders that a record has passed, oldest first, with commas between.
pub(super) const PATH_KEY: &str = "_forwarded_by";
const SESSION_KEY: &str = "_origin_session";
const SEQ_NO_KEY: &str = "_origin_seq_no";

/// Sends some leading entries. `identity` is the forwarder's.
pub(super) async fn send(
    sender: &NumberedSender,
    identity: &str,
    entries: &[Entry],
) -> Result<Delivery, SendError> {
    let (limit, mut seq_no, mut fed) = (sender.max_request_size().await?, String::new(), 0);
    let mut rejection = None;
    for entry in entries {
        let (path, range);
        let mut meta = Vec::with_capacity(8);
        let record = match (entry.stored(), entry) {
            (Some(record), _) => {
                meta.extend(record.meta());
                match record.meta_value(PATH_KEY) {
                    Some(passed) if passed.contains(identity) => {
                        rejection =
                            Some("it has been through this forwarder: there is a loop".into());
                        break;
                    }
                    Some(passed) => {
                        path = format!("{passed},{identity}");
                        meta.retain(|label| label.0 != PATH_KEY);
                        meta.push((PATH_KEY, &path));
                    }
                    None => meta.extend(origin(record, &mut seq_no)),
                }
                NewRecord::new(record.payload()).with_timestamp(record.timestamp())
            }
            (None, entry) => {
                if let Entry::Gap(gap) = entry {
                    range = format!("{}-{}", gap.from, gap.to);
                    meta.extend([(GAP_KEY, &*range), (GAP_CAUSE_KEY, gap.cause.as_str())]);
                }
                NewRecord::new("")
            }
        };
        let record = record.with_meta(&meta);
        // The session would stop at such a record too, but that costs a new connection.
        let queued = match record.size() {
            size if size > limit => Err(SendError::TooLarge { size, limit }),
            _ => sender.feed(entry.offset() + 1, record).await,
        };
        match queued {
            Err(error @ (SendError::TooLarge { .. } | SendError::TooManyKeys(_))) => {
                rejection = Some(error.to_string());
                break;
            }
            Err(SendError::Closed) if fed > 0 => break,
            queued => fed += queued.map(|_| 1)?,
        }
    }
    match (sender.flush().await, rejection) {
        (Err(SendError::Oversized { seq_no, size, limit }), _) => {
            let count = entries.partition_point(|entry| entry.offset() < seq_no);
            let rejected = [(count - 1, SendError::TooLarge { size, limit }.to_string())].into();
            Ok(Delivery::Mixed { count, rejected })
        }
        (Ok(()), Some(reason)) => {
            Ok(Delivery::Mixed { count: fed + 1, rejected: [(fed, reason)].into() })
        }
        (flushed, _) => flushed.map(|()| Delivery::Stored(fed)),
    }
}

fn origin<'a>(record: &'a Record, seq_no: &'a mut String) -> [(&'a str, &'a str); 2] {
    seq_no.clear();
    let _ = write!(seq_no, "{}", record.seq_no());
    [(SESSION_KEY, record.session_id()), (SEQ_NO_KEY, seq_no)]
}
