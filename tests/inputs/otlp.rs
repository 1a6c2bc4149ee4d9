//! OTLP over HTTP: what is stored, and each refusal.

use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::process::{AgentProcess, free_address};
use crate::{messages, texts};

pub(crate) const JSON: &str = "application/json";
pub(crate) const PROTOBUF: &str = "application/x-protobuf";

/// The status, the content type and the body.
pub(crate) fn post(
    agent: &AgentProcess,
    signal: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> (u16, String, Vec<u8>) {
    post_to(&agent.http_address, signal, headers, body)
}

fn post_to(
    address: &str,
    signal: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> (u16, String, Vec<u8>) {
    let client =
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let request = client.post(format!("http://{address}/v1/{signal}"));
    let mut reply = headers
        .iter()
        .fold(request, |it, (name, value)| it.header(*name, *value))
        .send(body)
        .unwrap();
    let media_type = reply.headers()["content-type"].to_str().unwrap().to_owned();
    (reply.status().as_u16(), media_type, reply.body_mut().read_to_vec().unwrap())
}

fn request(records: Value) -> Vec<u8> {
    json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).to_string().into()
}

fn line(text: &str) -> Value {
    json!({"body": {"stringValue": text}})
}

#[test]
fn a_record_has_the_documented_fields() {
    let agent = AgentProcess::start(&[], "");
    let body = "\u{feff}".to_owned()
        + r#"{"resource_logs": [{"later": [1], "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]},
        "scopeLogs": [{"scope": null, "logRecords": [
            {"timeUnixNano": "1893506520123456789", "observedTimeUnixNano": 1893506520123460000, "severityNumber": "SEVERITY_NUMBER_WARN",
             "traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "eee19b7ec3c1b174",
             "body": {"kvlistValue": {"values": [{"key": "n", "value": {"intValue": "7"}}]}},
             "attributes": [{"key": "ok", "value": {"boolValue": true}}, {"key": "_host", "value": {"doubleValue": "NaN"}}]},
            {"body": {"stringValue": "cut \ud83d"}},
            {"attributes": [{"key": "_gap", "value": {"stringValue": "forged"}}]}
        ]}]}]}"#;
    assert_eq!(
        post(
            &agent,
            "logs",
            &[("content-type", "application/json; charset=utf-8")],
            body.as_bytes()
        ),
        (200, JSON.into(), b"{}".into())
    );
    let stored = messages(&agent, "default");
    assert_eq!(texts(&stored), [r#"{"n":7}"#, "cut \u{fffd}\u{fffd}\u{fffd}", ""]);
    assert_eq!(stored[0]["timestamp"], 1_893_506_520_123_456u64);
    let meta = json!({
        "service.name": "shop", "ok": "true", "_attribute._host": "NaN", "_severity": "WARN",
        "_trace_id": "5b8efff798038103d269b633813fc60c", "_span_id": "eee19b7ec3c1b174", "_otlp_times": "789,4000",
        "_otlp": r#"{"attributes":{"ok":"j","_host":"d"},"unnamed":true,"severity":13,"body":"j"}"#,
        "_otlp_origin": r#"{"resource":{"service.name":"s"}}"#,
    });
    assert_eq!(stored[0]["meta"], meta);
}

#[test]
fn each_refusal_is_a_status_of_the_request_s_type_and_stores_nothing() {
    let agent = AgentProcess::start(&[], "shared_secret_key = 'key'\nmax_message_size = '1MiB'");
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![b' '; 50 << 20]).unwrap();
    let attributes = Vec::from_iter((0..1001).map(|n| json!({"key": n.to_string()})));
    let nested = (0..30).fold(json!({}), |inner, _| json!({"arrayValue": {"values": [inner]}}));
    let nested = (0..2).fold(nested.to_string(), |all, _| all.replace("{}", &nested.to_string()));
    let good = request(json!([line("a")]));
    for (signal, header, body, status, cause) in [
        ("logs", ("authorization", "Bearer wrong"), good.clone(), 401, "credential"),
        ("logs", ("ackline-queue", "a/b"), good.clone(), 400, "ackline-queue"),
        ("logs", ("content-encoding", "br"), good.clone(), 415, "gzip or zstd"),
        ("logs", ("content-encoding", "gzip"), good.clone(), 400, "decompressed"),
        ("logs", ("content-encoding", "gzip"), bomb.finish().unwrap(), 413, "max_message_size"),
        (
            "logs",
            ("x", "y"),
            request(json!([line("a"), {"traceId": "W47/95gDgQPSabYzgT/GDA=="}])),
            400,
            "hex",
        ),
        (
            "logs",
            ("x", "y"),
            request(json!([line("a"), {"attributes": attributes}])),
            400,
            "1,000 attributes",
        ),
        (
            "logs",
            ("x", "y"),
            String::from_utf8(request(json!([{"body": {}}])))
                .unwrap()
                .replace("{}", &nested)
                .into(),
            400,
            "recursion",
        ),
        ("logs", ("x", "y"), request(vec![json!({}); 300_000].into()), 413, "fewer at once"),
        ("logs", ("x", "y"), b"[]".into(), 400, "an object"),
        ("traces", ("x", "y"), b"{}".into(), 404, "only logs"),
        ("metrics", ("x", "y"), b"{}".into(), 404, "only logs"),
    ] {
        let reply = post(
            &agent,
            signal,
            &[header, ("authorization", "Bearer key"), ("content-type", JSON)],
            &body,
        );
        let said: Value = serde_json::from_slice(&reply.2).unwrap();
        assert!(
            (reply.0, &*reply.1) == (status, JSON)
                && said["message"].as_str().unwrap().contains(cause),
            "{cause}: {said}"
        );
    }
    let headers = [("authorization", "Bearer key"), ("content-type", PROTOBUF)];
    assert_eq!(post(&agent, "logs", &headers, b""), (200, PROTOBUF.into(), Vec::new()));
    let (status, media_type, said) = post(&agent, "logs", &headers, b"\x0a\x05");
    assert_eq!((status, &*media_type, &said[..3]), (400, PROTOBUF, &[8, 3, 0x12][..]));
    let field = |number: u32, bytes: &[u8]| {
        let mut encoded = Vec::new();
        prost::encoding::bytes::encode(number, &bytes.to_vec(), &mut encoded);
        encoded
    };
    let unknown_fields = field(1, &b"\x78\0".repeat(50_000));
    let many_scopes = [unknown_fields, field(2, &field(2, b"")).repeat(50_000)].concat();
    let controls = field(5, &field(5, &field(1, &field(1, &[1; 200_000]))));
    for (resource_logs, status, cause) in
        [(many_scopes, 413, "fewer at once"), (field(2, &field(2, &controls)), 400, "as JSON")]
    {
        let reply = post(&agent, "logs", &headers, &field(1, &resource_logs));
        let said = String::from_utf8_lossy(&reply.2);
        assert!(reply.0 == status && said.contains(cause), "{said}");
    }
    let (status, media_type, _) = post(&agent, "logs", &headers[..1], b"text");
    assert_eq!((status, &*media_type), (415, JSON));
    assert!(messages(&agent, "default").is_empty());
}

#[test]
fn a_full_queue_asks_for_a_retry_in_time_and_a_second_address_serves_too() {
    let other = free_address();
    let agent =
        AgentProcess::start(&["--http", &other], "max_queue_size = '64KiB'\ncompress = false");
    let (headers, body) = ([("content-type", JSON)], request(json!([line(&"x".repeat(40_000))])));
    assert_eq!(post_to(&other, "logs", &headers, &body).0, 200);
    let started = Instant::now();
    let (status, _, said) = post(&agent, "logs", &headers, &body);
    assert!(
        status == 503
            && said.escape_ascii().to_string().contains("full")
            && started.elapsed() < Duration::from_secs(10)
    );
    agent.run(&["read", "--consumer", "c"], "");
    assert_eq!(post(&agent, "logs", &headers, &body).0, 200);
    assert_eq!(messages(&agent, "default")[0]["offset"], 1);
}
