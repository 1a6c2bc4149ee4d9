//! A stored record as OTLP again, by the rules in `docs/otlp.md`.

use ackline::Record;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Kind;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A JSON object with its members in order.
#[derive(Default)]
struct Members(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

impl Members {
    fn get<T: Default + for<'de> Deserialize<'de>>(&self, name: &str) -> T {
        let found = self.0.iter().find(|member| member.0 == name);
        found.map(|member| parse(member.1.get())).unwrap_or_default()
    }
}

fn parse<T: for<'de> Deserialize<'de>>(json: &str) -> T {
    serde_json::from_str(json).unwrap()
}

pub(crate) fn pair(key: String, value: AnyValue) -> KeyValue {
    KeyValue { key, value: Some(value), ..Default::default() }
}

fn from_text(text: &str, letters: &mut std::str::Chars<'_>) -> AnyValue {
    let kind = match letters.next().unwrap_or('s') {
        's' => Kind::StringValue(text.into()),
        'b' => Kind::BytesValue(STANDARD.decode(text).unwrap()),
        'd' => Kind::DoubleValue(text.parse().unwrap()),
        'j' => return from_json(text, letters),
        _ => return AnyValue::default(),
    };
    AnyValue { value: Some(kind) }
}

fn from_json(json: &str, letters: &mut std::str::Chars<'_>) -> AnyValue {
    let kind = match json.as_bytes()[0] {
        b'n' => return AnyValue::default(),
        b'"' => return from_text(&parse::<String>(json), letters),
        b't' | b'f' => Kind::BoolValue(parse(json)),
        b'[' => {
            let values = parse::<Vec<Box<RawValue>>>(json)
                .into_iter()
                .map(|it| from_json(it.get(), letters));
            Kind::ArrayValue(ArrayValue { values: values.collect() })
        }
        b'{' => {
            let values = parse::<Members>(json)
                .0
                .into_iter()
                .map(|(key, it)| pair(key, from_json(it.get(), letters)));
            Kind::KvlistValue(KeyValueList { values: values.collect() })
        }
        _ => json.parse().map_or_else(|_| Kind::DoubleValue(json.parse().unwrap()), Kind::IntValue),
    };
    AnyValue { value: Some(kind) }
}

pub(crate) fn restore(record: &Record) -> ResourceLogs {
    let text = |key: &str| record.meta_value(key).unwrap_or_default().to_owned();
    let [own, shared] = ["_otlp", "_otlp_origin"]
        .map(|key| parse::<Members>(record.meta_value(key).unwrap_or("{}")));
    let attributes = |shape: &Members, member: &str, prefix: &str| {
        let attribute = |(key, letters): (String, Box<RawValue>)| {
            let value =
                record.meta_value(&format!("{prefix}{key}")).or(record.meta_value(&key)).unwrap();
            pair(key, from_text(value, &mut parse::<String>(letters.get()).chars()))
        };
        shape.get::<Members>(member).0.into_iter().map(attribute).collect()
    };
    let id = |key| {
        Vec::from_iter(
            text(key)
                .as_bytes()
                .chunks(2)
                .map(|it| u8::from_str_radix(str::from_utf8(it).unwrap(), 16).unwrap()),
        )
    };
    let nanos = |text: &str| {
        text.parse().map_or(0, |lead| (record.timestamp() * 1000).wrapping_add_signed(lead))
    };
    let times = text("_otlp_times");
    let (time, observed) = times.split_once(',').unwrap();
    let body = match own.get::<Option<String>>("body").as_deref().unwrap_or("s") {
        "" => None,
        "b" => Some(AnyValue { value: Some(Kind::BytesValue(record.payload().into())) }),
        letters => Some(from_text(str::from_utf8(record.payload()).unwrap(), &mut letters.chars())),
    };
    let log = LogRecord {
        time_unix_nano: nanos(time),
        observed_time_unix_nano: nanos(observed),
        severity_number: own.get("severity"),
        severity_text: if own.get("unnamed") { String::new() } else { text("_severity") },
        body,
        attributes: attributes(&own, "attributes", "_attribute."),
        dropped_attributes_count: own.get("dropped"),
        flags: own.get("flags"),
        trace_id: id("_trace_id"),
        span_id: id("_span_id"),
        event_name: text("_event"),
    };
    let scope = InstrumentationScope {
        name: text("_scope"),
        version: text("_scope_version"),
        attributes: attributes(&shared, "scope", "_scope."),
        dropped_attributes_count: shared.get("scope_dropped"),
    };
    let (attributes, dropped_attributes_count) =
        (attributes(&shared, "resource", "_resource."), shared.get("resource_dropped"));
    ResourceLogs {
        resource: Some(Resource { attributes, dropped_attributes_count, ..Default::default() }),
        scope_logs: vec![ScopeLogs {
            scope: Some(scope),
            log_records: vec![log],
            schema_url: text("_scope_schema"),
        }],
        schema_url: text("_resource_schema"),
    }
}
