//! An entry as a JSON message, the same for `ackline read` and the HTTP API.

use std::fmt;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{Error, SerializeMap, Serializer};
use serde_json::value::RawValue;

use super::individual::Individual;
use crate::{Entry, Record};

/// Common parsers refuse 128 levels, and one deep value would cost them the whole reply.
const MAX_OBJECT_DEPTH: usize = 100;

pub(crate) struct Message<'a>(pub(crate) &'a Entry);

pub(super) struct Base64<'a>(pub(super) &'a [u8]);

struct Meta<'a>(&'a Record);

/// Accepts JSON that has at most this many levels, and keeps nothing of it.
#[derive(Clone, Copy)]
struct Shallow(usize);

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
                if !put_value(&mut map, record.payload(), is_object)? {
                    map.serialize_entry("raw_bytes", &Base64(record.payload()))?;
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

/// Says whether the value is the payload verbatim.
fn put_value<M: SerializeMap>(
    map: &mut M,
    payload: &[u8],
    is_object: bool,
) -> Result<bool, M::Error> {
    if let Some(individual) = Individual::parse(payload) {
        return map.serialize_entry("value", &individual).map(|()| false);
    }
    let Ok(text) = str::from_utf8(payload) else {
        return map.serialize_entry("value", "[Binary Data]").map(|()| false);
    };
    let Some(json) = is_object.then(|| as_json(text)).flatten() else {
        return map.serialize_entry("value", text).map(|()| true);
    };
    if memchr::memchr2(b'\n', b'\r', json.get().as_bytes()).is_some() {
        // A message stays on one line, and in valid JSON a line break is only ever white space.
        let flat = RawValue::from_string(json.get().replace(['\n', '\r'], " "));
        return map.serialize_entry("value", &flat.map_err(M::Error::custom)?).map(|()| false);
    }
    map.serialize_entry("value", json)?;
    // A string value reads as the text of its payload, which lacks the quotes.
    Ok(json.get().len() == text.len() && !text.starts_with('"'))
}

/// The text is kept, so that no number loses a digit and no key its place.
fn as_json(text: &str) -> Option<&RawValue> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    Shallow(MAX_OBJECT_DEPTH).deserialize(&mut serde_json::Deserializer::from_str(text)).ok()?;
    serde_json::from_str(text).ok()
}

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &STANDARD))
    }
}

impl Serialize for Meta<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.meta())
    }
}

impl Shallow {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        self.0.checked_sub(1).map(Self).ok_or_else(|| E::custom("too deep"))
    }
}

impl<'de> DeserializeSeed<'de> for Shallow {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Shallow {
    type Value = ();

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while entries.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }
}
