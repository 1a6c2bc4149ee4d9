//! An entry as a JSON message, the same for `ackline read` and the HTTP API.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use crate::{Entry, Record};

pub(crate) struct Message<'a>(pub(crate) &'a Entry);

struct Meta<'a>(&'a Record);

impl Serialize for Message<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("offset", &self.0.offset())?;
        match self.0 {
            Entry::Gap(gap) => {
                map.serialize_entry("msg_type", "gap")?;
                let value = serde_json::json!({"from": gap.from, "to": gap.to, "cause": gap.cause.as_str()});
                map.serialize_entry("value", &value)?;
            }
            Entry::Record(record) => {
                let is_object = record.meta_value("_type") == Some("object");
                map.serialize_entry("msg_type", if is_object { "object" } else { "string" })?;
                let text = str::from_utf8(record.payload());
                map.serialize_entry("value", text.unwrap_or("[Binary Data]"))?;
                if text.is_err() {
                    map.serialize_entry("raw_bytes", &STANDARD.encode(record.payload()))?;
                }
                map.serialize_entry("timestamp", &record.timestamp())?;
                map.serialize_entry("meta", &Meta(record))?;
                map.serialize_entry("session_id", record.session_id())?;
                map.serialize_entry("seq_no", &record.seq_no())?;
            }
        }
        map.end()
    }
}

impl Serialize for Meta<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.meta())
    }
}
