//! An `ExportLogsServiceRequest` as records. Those of one scope share the metadata of that and of its
//! resource, as a session's records share its own.

use std::borrow::Cow;

use super::attributes::{Described, Lengths, Owner};
use super::message::{bytes_fields, for_each_field, for_each_field_at};
use super::value::AnyValue;
use crate::decode::labels::is_reserved;
use crate::model::{MetaList, NewRecord, Span};
use crate::wire::Malformed;

const LEVELS: [&str; 6] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];

pub(crate) trait Sink {
    type Error: From<Malformed>;

    /// The metadata that the next records share, and the size of the resource that was read for it.
    fn share(&mut self, meta: &[(&str, &str)], read: usize) -> Result<(), Self::Error>;
    fn push(&mut self, record: &NewRecord<'_>) -> Result<(), Self::Error>;
}

#[derive(Default)]
struct Decoder<'a> {
    shared: Described,
    /// The resource's attributes that have their own keys, sorted. A record's may hide them.
    inherited: Vec<(String, String)>,
    own: Described,
    /// The attributes of the record before, which the next often repeats, and where they end in `own`.
    last: Option<(&'a [u8], Lengths)>,
    hidden: Vec<usize>,
    body: String,
}

/// The fields of a `LogRecord`.
#[derive(Default)]
struct Fields<'a> {
    time: u64,
    observed: u64,
    severity: i32,
    severity_text: &'a [u8],
    body: Option<&'a [u8]>,
    /// The part of the message from its first attribute to its last.
    attributes: &'a [u8],
    dropped: u32,
    flags: u32,
    trace_id: &'a [u8],
    span_id: &'a [u8],
    event_name: &'a [u8],
}

/// It gives up early on a record that grows far above `limit` bytes.
pub(crate) fn decode<S: Sink>(request: &[u8], limit: usize, sink: &mut S) -> Result<(), S::Error> {
    let mut decoder = Decoder::default();
    (decoder.shared.limit, decoder.own.limit) = (limit, limit);
    for_each_item(request, 1, |resource_logs| {
        let [resource, schema_url] = bytes_fields(resource_logs, [1, 3])?;
        for_each_item(resource_logs, 2, |scope_logs| {
            let mut is_first = true;
            for_each_item(scope_logs, 2, |record| {
                if std::mem::take(&mut is_first) {
                    decoder.begin_scope(resource, schema_url, scope_logs)?;
                    sink.share(&Vec::from_iter(decoder.shared.labels.iter()), resource.len())?;
                }
                decoder.push_record(record, sink)
            })
        })
    })
}

/// In two parts, as `WARN` and `2` for 14.
pub(super) fn severity_name(number: i32) -> Option<[&'static str; 2]> {
    let index = usize::try_from(number).ok()?.checked_sub(1)?;
    Some([LEVELS.get(index / 4)?, ["", "2", "3", "4"][index % 4]])
}

/// The messages of a repeated field.
fn for_each_item<'a, E: From<Malformed>>(
    message: &'a [u8],
    wanted: u64,
    mut visit: impl FnMut(&'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    for_each_field(
        message,
        |number, field| if number == wanted { visit(field.bytes()?) } else { Ok(()) },
    )
}

fn number_field(message: &[u8], wanted: u64) -> Result<i64, Malformed> {
    let mut found = 0;
    for_each_field(message, |number, field| {
        found = if number == wanted { field.number()? as u32 } else { found };
        Ok::<_, Malformed>(())
    })?;
    Ok(found.into())
}

impl<'a> Decoder<'a> {
    fn begin_scope(
        &mut self,
        resource: &[u8],
        schema_url: &[u8],
        scope_logs: &[u8],
    ) -> Result<(), Malformed> {
        let (shared, [scope, scope_schema_url]) =
            (&mut self.shared, bytes_fields(scope_logs, [1, 3])?);
        let [name, version] = bytes_fields(scope, [1, 2])?;
        shared.clear();
        self.last = None;
        shared.add_attributes(resource, Owner::Resource, |_| {})?;
        let inherited = shared.labels.iter().filter(|(key, _)| !is_reserved(key));
        self.inherited = inherited.map(|(key, value)| (key.into(), value.into())).collect();
        self.inherited.sort_unstable();
        shared.add_attributes(scope, Owner::Scope, |_| {})?;
        shared.label_unless_empty("_scope", name);
        shared.label_unless_empty("_scope_version", version);
        shared.label_unless_empty("_resource_schema", schema_url);
        shared.label_unless_empty("_scope_schema", scope_schema_url);
        shared.number_unless_zero("resource_dropped", number_field(resource, 2)?);
        shared.number_unless_zero("scope_dropped", number_field(scope, 4)?);
        shared.finish("_otlp_origin");
        Ok(())
    }

    /// Starts `own` anew with these attributes, and with those of the resource that they hide.
    fn take_attributes(&mut self, attributes: &'a [u8]) -> Result<(), Malformed> {
        let Self { own, last, inherited, hidden, .. } = self;
        if let Some((_, end)) = last.filter(|(last, _)| *last == attributes) {
            own.truncate(end);
            return Ok(());
        }
        own.clear();
        hidden.clear();
        let find =
            |key: &str| inherited.binary_search_by(|(other, _)| other.as_str().cmp(key)).ok();
        own.add_attributes(attributes, Owner::Record, |key| hidden.extend(find(key)))?;
        hidden.sort_unstable();
        hidden.dedup();
        for (key, value) in hidden.iter().map(|&index| &inherited[index]) {
            own.labels.begin(&["_resource.", key]).push_str(value);
        }
        *last = Some((attributes, own.lengths()));
        Ok(())
    }

    fn push_record<S: Sink>(&mut self, record: &'a [u8], sink: &mut S) -> Result<(), S::Error> {
        let fields = Fields::parse(record)?;
        self.take_attributes(fields.attributes)?;
        let Self { own, body, .. } = self;
        let timestamp = fields.describe(own);
        let payload = match fields.body.map(AnyValue::parse).transpose()? {
            Some(AnyValue::String(bytes)) => bytes,
            other => {
                body.clear();
                let (limit, letters) = (own.limit, own.member("body"));
                letters.push('"');
                let payload = match other {
                    None => &[][..],
                    Some(AnyValue::Bytes(bytes)) => {
                        letters.push('b');
                        bytes
                    }
                    Some(value) => value.write(body, letters, limit).map(|()| body.as_bytes())?,
                };
                letters.push('"');
                payload
            }
        };
        own.finish("_otlp");
        let mut meta = MetaList::new();
        own.labels.iter().for_each(|label| meta.push(label));
        sink.push(&NewRecord { payload: Cow::Borrowed(payload), timestamp, meta: &meta })
    }
}

impl<'a> Fields<'a> {
    fn parse(record: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Self::default();
        let mut attributes = Span::default();
        for_each_field_at(record, |number, field, at| {
            match number {
                1 => fields.time = u64::from_le_bytes(field.fixed()?),
                2 => fields.severity = field.number()? as i32,
                3 => fields.severity_text = field.bytes()?,
                5 => fields.body = Some(field.bytes()?),
                6 => attributes.cover(at.start, at.end),
                7 => fields.dropped = field.number()? as u32,
                8 => fields.flags = u32::from_le_bytes(field.fixed()?),
                9 => fields.trace_id = field.bytes()?,
                10 => fields.span_id = field.bytes()?,
                11 => fields.observed = u64::from_le_bytes(field.fixed()?),
                12 => fields.event_name = field.bytes()?,
                _ => {}
            }
            Ok::<_, Malformed>(())
        })?;
        Ok(Self { attributes: &record[attributes.range()], ..fields })
    }

    /// Returns the record's timestamp.
    fn describe(&self, own: &mut Described) -> Option<u64> {
        own.label_unless_empty("_severity", self.severity_text);
        if let Some(parts) = severity_name(self.severity).filter(|_| self.severity_text.is_empty())
        {
            own.labels.begin(&["_severity"]).extend(parts);
            own.member("unnamed").push_str("true");
        }
        for (key, id) in [("_trace_id", self.trace_id), ("_span_id", self.span_id)] {
            if !id.is_empty() {
                let digits = id.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                own.labels
                    .begin(&[key])
                    .extend(digits.map(|it| char::from(b"0123456789abcdef"[it as usize])));
            }
        }
        own.label_unless_empty("_event", self.event_name);
        own.number_unless_zero("severity", self.severity.into());
        own.number_unless_zero("flags", self.flags.into());
        own.number_unless_zero("dropped", self.dropped.into());

        let micros = [self.time, self.observed]
            .into_iter()
            .find(|&nanos| nanos > 0)
            .map(|nanos| nanos / 1000);
        let times = own.labels.begin(&["_otlp_times"]);
        for (nanos, after) in [(self.time, ","), (self.observed, "")] {
            if let Some(micros) = micros.filter(|_| nanos > 0) {
                times
                    .push_str(itoa::Buffer::new().format(nanos.wrapping_sub(micros * 1000) as i64));
            }
            times.push_str(after);
        }
        micros
    }
}
