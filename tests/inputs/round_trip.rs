//! Whatever an OTLP request holds can be given back, and nothing in it passes for ackline's own.

use ackline::agent::AgentConfig;
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::transport::{Code, Inbound, Service, Status};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Kind;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use prost::Message;

use crate::messages;
use crate::otlp::{JSON, PROTOBUF, post};
use crate::process::{AgentProcess, wait_until};
use crate::receiver::Receiver;

const KEYS: [&str; 9] =
    ["a", "b", "я \"", "", "_gap", "_otlp", "_severity", "_resource.a", "_attribute._gap"];

fn pair(key: String, value: AnyValue) -> KeyValue {
    KeyValue { key, value: Some(value), ..Default::default() }
}

fn text() -> impl Strategy<Value = String> {
    "[a1я\"\\\\\n]{0,3}|NaN|null"
}

fn value(is_finite: bool) -> impl Strategy<Value = AnyValue> {
    let odd = if is_finite { [0.0, 1.0, 1e300] } else { [-0.0, f64::INFINITY, f64::NAN] };
    let leaf = prop_oneof![
        text().prop_map(Kind::StringValue),
        any::<bool>().prop_map(Kind::BoolValue),
        any::<i64>().prop_map(Kind::IntValue),
        prop_oneof![any::<f64>(), proptest::sample::select(odd.to_vec())]
            .prop_map(Kind::DoubleValue),
        vec(any::<u8>(), 0..4).prop_map(Kind::BytesValue),
    ];
    proptest::option::weighted(0.9, leaf).prop_map(|value| AnyValue { value }).prop_recursive(
        3,
        8,
        3,
        |inner| {
            let pairs =
                vec((text(), inner.clone()).prop_map(|(key, value)| pair(key, value)), 0..3);
            prop_oneof![
                vec(inner, 0..3).prop_map(|values| Kind::ArrayValue(ArrayValue { values })),
                pairs.prop_map(|values| Kind::KvlistValue(KeyValueList { values })),
            ]
            .prop_map(|kind| AnyValue { value: Some(kind) })
        },
    )
}

fn attributes(is_finite: bool) -> impl Strategy<Value = Vec<KeyValue>> {
    let unique = btree_map(proptest::sample::select(&KEYS[..]), value(is_finite), 0..5);
    let any = unique
        .prop_map(|all| Vec::from_iter(all.into_iter().map(|(key, value)| pair(key.into(), value))))
        .prop_shuffle();
    // Records often repeat their attributes, which are then decoded only once.
    let repeated = pair("a".into(), AnyValue { value: Some(Kind::IntValue(1)) });
    prop_oneof![2 => any, 1 => Just(vec![repeated])]
}

fn request(is_finite: bool) -> impl Strategy<Value = Request> {
    let time = || prop_oneof![Just(0), 1..2000u64, any::<u64>()];
    let id = |len: usize| prop_oneof![Just(Vec::new()), vec(any::<u8>(), len)];
    let body = proptest::option::of(value(is_finite));
    let record = (
        [time(), time()],
        0..26,
        [text(), text()],
        body,
        attributes(is_finite),
        [0..3u32, 0..3u32],
        id(16),
        id(8),
    );
    let record = record.prop_map(
        |(
            [time, observed],
            severity,
            [name, event],
            body,
            attributes,
            [dropped, flags],
            trace_id,
            span_id,
        )| LogRecord {
            time_unix_nano: time,
            observed_time_unix_nano: observed,
            severity_number: severity,
            severity_text: name,
            body,
            attributes,
            dropped_attributes_count: dropped,
            flags,
            trace_id,
            span_id,
            event_name: event,
        },
    );
    let scope = ([text(), text(), text()], attributes(is_finite), 0..2u32, vec(record, 0..4));
    let scope = scope.prop_map(
        |([name, version, schema_url], attributes, dropped_attributes_count, log_records)| {
            ScopeLogs {
                scope: Some(InstrumentationScope {
                    name,
                    version,
                    attributes,
                    dropped_attributes_count,
                }),
                log_records,
                schema_url,
            }
        },
    );
    let resource = (attributes(is_finite), 0..2u32, text(), vec(scope, 0..3));
    let resource =
        resource.prop_map(|(attributes, dropped_attributes_count, schema_url, scope_logs)| {
            ResourceLogs {
                resource: Some(Resource {
                    attributes,
                    dropped_attributes_count,
                    ..Default::default()
                }),
                scope_logs,
                schema_url,
            }
        });
    vec(resource, 0..3).prop_map(|resource_logs| Request { resource_logs })
}

/// Each record alone with its scope and its resource.
fn one_by_one(request: &Request) -> Vec<ResourceLogs> {
    let mut all = Vec::new();
    for resource in &request.resource_logs {
        for scope in &resource.scope_logs {
            for record in &scope.log_records {
                let scope_logs =
                    vec![ScopeLogs { log_records: vec![record.clone()], ..scope.clone() }];
                all.push(ResourceLogs { scope_logs, ..resource.clone() });
            }
        }
    }
    all
}

fn export(request: Vec<u8>) -> (Result<(), Status>, Vec<ackline::Record>) {
    let (agent, _) = MemoryAgent::start(&ManualClock::default(), AgentConfig::default()).unwrap();
    let requests = stream::iter([Ok(Inbound::Message(request.into()))]).boxed();
    let reply =
        agent.agent().call("/opentelemetry.proto.collector.logs.v1.LogsService/Export", requests);
    let outcome = reply.messages.try_collect::<Vec<_>>().now_or_never().unwrap().map(drop);
    agent.restart().unwrap();
    (outcome, agent.stored("default"))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..Config::default() })]

    #[test]
    fn a_damaged_request_is_stored_or_refused_whole(request in request(false), edits in vec((any::<usize>(), any::<u8>()), 1..3)) {
        let mut bytes = request.encode_to_vec();
        for (at, byte) in edits {
            let at = at % bytes.len().max(1);
            bytes.iter_mut().skip(at).take(1).for_each(|old| *old = byte);
        }
        match (export(bytes.clone()), Request::decode(&bytes[..])) {
            ((Ok(()), stored), Ok(decoded)) => prop_assert_eq!(stored.len(), one_by_one(&decoded).len()),
            ((Err(status), stored), _) => prop_assert!(status.code() == Code::InvalidArgument && stored.is_empty()),
            // Invalid UTF-8 is let through.
            ((Ok(()), _), Err(_)) => {}
        }
    }
}

#[test]
fn every_record_leaves_unchanged_but_for_an_id_also_after_a_hop_between_agents() {
    let receivers = [(); 2].map(|()| Receiver::start(|_, _| (200, "", Vec::new())));
    let table = |keys: String| format!("[[forward]]\nqueue = 'default'\n{keys}\n");
    let [direct, relayed] =
        receivers.each_ref().map(|it| table(format!("otlp = 'http://{}'", it.address)));
    let relay = AgentProcess::start(&[], &relayed);
    let agent =
        AgentProcess::start(&[], &(direct + &table(format!("agent = '{}'", relay.address))));
    let (mut runner, mut sent) = (TestRunner::deterministic(), Vec::new());
    for _ in 0..300 {
        let request = request(false).new_tree(&mut runner).unwrap().current();
        assert_eq!(
            post(&agent, "logs", &[("content-type", PROTOBUF)], &request.encode_to_vec()).0,
            200
        );
        sent.extend(one_by_one(&request));
    }
    for receiver in receivers {
        let mut arrived = Vec::new();
        wait_until("the records", || {
            let requests =
                receiver.requests().into_iter().map(|it| Request::decode(&it.body[..]).unwrap());
            arrived = requests.flat_map(|it| one_by_one(&it)).collect();
            arrived.len() >= sent.len()
        });
        assert!(arrived.len() == sent.len() && sent.len() > 200);
        for (mut arrived, sent) in arrived.into_iter().zip(&sent) {
            assert_eq!(
                arrived.scope_logs[0].log_records[0].attributes.pop().unwrap().key,
                "log.record.uid"
            );
            // As text, NaN equals itself.
            assert_eq!(format!("{arrived:?}"), format!("{sent:?}"));
        }
    }
}

#[test]
fn json_gives_the_same_records_as_protobuf() {
    let (agent, mut runner) = (AgentProcess::start(&[], ""), TestRunner::deterministic());
    for _ in 0..100 {
        let mut request = request(true).new_tree(&mut runner).unwrap().current();
        let scopes = request.resource_logs.iter_mut().flat_map(|it| &mut it.scope_logs);
        // A record with no time would get that of its arrival.
        scopes.flat_map(|it| &mut it.log_records).for_each(|it| it.observed_time_unix_nano |= 1);
        let bodies =
            [(JSON, serde_json::to_vec(&request).unwrap()), (PROTOBUF, request.encode_to_vec())];
        for (queue, (media_type, body)) in ["json", "protobuf"].into_iter().zip(bodies) {
            let reply = post(
                &agent,
                "logs",
                &[("content-type", media_type), ("ackline-queue", queue)],
                &body,
            );
            assert_eq!(reply.0, 200, "{}", reply.2.escape_ascii());
        }
    }
    let from_json = messages(&agent, "json");
    assert!(from_json.len() > 50);
    from_json
        .iter()
        .zip(messages(&agent, "protobuf"))
        .for_each(|(json, protobuf)| assert_eq!(*json, protobuf));
}
