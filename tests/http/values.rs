//! What a payload looks like as a message.

use ackline::NewRecord;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::executor::block_on;
use rmp::encode;
use serde_json::{Value, json};

use crate::embedded::Server;

const BINARY: &str = "[Binary Data]";

fn served(payloads: &[impl AsRef<[u8]>], meta: &[(&str, &str)]) -> Vec<Value> {
    let server = Server::start();
    let records = payloads.iter().map(|payload| NewRecord::new(payload).with_meta(meta));
    block_on(server.queue().append(records)).unwrap();
    let messages = server.poll("max_messages=10000");
    assert_eq!(messages.len(), payloads.len());
    messages
}

fn raw_bytes(message: &Value) -> Option<Vec<u8>> {
    Some(STANDARD.decode(message.get("raw_bytes")?.as_str().unwrap()).unwrap())
}

fn text(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    encode::write_str_len(&mut out, bytes.as_ref().len() as u32).unwrap();
    [&out, bytes.as_ref()].concat()
}

fn int(number: i64) -> Vec<u8> {
    let mut out = Vec::new();
    encode::write_sint(&mut out, number).unwrap();
    out
}

fn array(items: &[Vec<u8>]) -> Vec<u8> {
    let mut out = Vec::new();
    encode::write_array_len(&mut out, items.len() as u32).unwrap();
    [out, items.concat()].concat()
}

/// An Individual with one predicate.
fn individual(values: &[Vec<u8>]) -> Vec<u8> {
    array(&[text("d:x"), [vec![0x81], text("p"), array(values)].concat()])
}

#[test]
fn a_message_has_its_record_s_fields() {
    let server = Server::start();
    let record = NewRecord::new("\"да\"\n\0").with_meta(&[("k", "v")]).with_timestamp(7);
    block_on(server.queue().append_as("p", 1, [record])).unwrap();
    let want = json!({"offset": 0, "msg_type": "string", "value": "\"да\"\n\0", "timestamp": 7, "meta": {"k": "v"}, "session_id": "p", "seq_no": 1});
    assert_eq!(server.poll(""), [want]);
}

#[test]
fn invalid_utf8_is_never_replaced() {
    let payloads = [
        b"caf\xe9".to_vec(),
        b"\xed\xa0\x80".to_vec(),
        individual(&[array(&[int(2), text(b"\xff")])]),
    ];
    for (message, payload) in served(&payloads, &[]).iter().zip(payloads) {
        assert_eq!((&message["value"], raw_bytes(message)), (&json!(BINARY), Some(payload)));
    }
}

#[test]
fn an_object_is_json_only_if_every_client_can_parse_it() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let (deepest, too_deep) = (nested(100), nested(101));
    let cases = [
        (r#"{"a": [1, null]}"#, json!({"a": [1, null]}), false),
        ("\u{feff}{\r\n\"a\": \"\\n\"\r\n}\n", json!({"a": "\n"}), true),
        (r#""quoted""#, json!("quoted"), true),
        (&deepest, deepest.parse().unwrap(), false),
        (&too_deep, json!(too_deep), false),
        (r#"["\ud800"]"#, json!(r#"["\ud800"]"#), false),
        ("{} {}", json!("{} {}"), false),
    ];
    let messages = served(&cases.each_ref().map(|case| case.0), &[("_type", "object")]);
    for (message, (payload, value, has_raw_bytes)) in messages.iter().zip(cases) {
        assert_eq!((&message["msg_type"], &message["value"]), (&json!("object"), &value));
        assert_eq!(raw_bytes(message), has_raw_bytes.then(|| payload.into()));
    }
}

#[test]
fn an_object_keeps_its_digits_and_its_order() {
    let (server, object) = (Server::start(), r#"{"z":123456789012345678901234567890,"a":1.10}"#);
    server.call("POST", "q/messages?msg_type=object", object.as_bytes()).ok();
    assert!(server.get("q/consumers/c/messages").text.contains(object));
}

#[test]
fn every_type_of_an_individual_is_decoded() {
    let plain = |data: Value, name: &str| json!({"data": data, "type": name});
    let spoken = |lang: &str| json!({"data": "s", "type": "String", "lang": lang});
    let decimal = |mantissa, exponent, data: &str| {
        (vec![int(32), int(mantissa), int(exponent)], plain(data.into(), "Decimal"))
    };
    let (values, want): (Vec<_>, Vec<_>) = [
        (vec![int(1), text("d:y")], plain("d:y".into(), "Uri")),
        (vec![int(1), vec![0xC0]], plain("".into(), "Uri")),
        (vec![int(2), vec![0xC0]], plain("".into(), "String")),
        (vec![int(2), text("s"), int(0)], plain("s".into(), "String")),
        (vec![int(2), text("s"), int(1)], spoken("RU")),
        (vec![int(2), text("s"), int(2)], spoken("EN")),
        (vec![int(2), text("s"), text("de")], spoken("DE")),
        (vec![int(4), int(i64::MIN)], plain(i64::MIN.into(), "Integer")),
        (vec![int(8), int(951_782_405)], plain("2000-02-29T00:00:05Z".into(), "Datetime")),
        (vec![int(8), int(-1)], plain("1969-12-31T23:59:59Z".into(), "Datetime")),
        decimal(1230, -2, "12.30"),
        decimal(-5, -3, "-0.005"),
        decimal(5, 2, "500"),
        decimal(0, 2, "0"),
        decimal(7, -50, &format!("0.{}7", "0".repeat(49))),
        (vec![int(64), vec![0xC3]], plain(true.into(), "Boolean")),
        (vec![int(128), text(b"\xff\x00")], plain("/wA=".into(), "Binary")),
    ]
    .into_iter()
    .map(|(parts, want)| (array(&parts), want))
    .unzip();
    let payload = individual(&values);
    let message = &served(&[&payload], &[])[0];
    assert_eq!(message["value"], json!({"@": "d:x", "p": want}));
    assert_eq!(raw_bytes(message), Some(payload));
}

#[test]
fn individuals_are_decoded_to_a_depth_of_32_and_kept_below_it() {
    let wrap = |inner: &Vec<u8>| Some(individual(&[array(&[int(128), text(inner)])]));
    let levels: Vec<_> = std::iter::successors(Some(individual(&[])), wrap).take(2000).collect();
    let messages = served(&levels[1999..], &[]);
    let innermost = (0..32).fold(&messages[0]["value"], |value, _| &value["p"][0]["data"]);
    assert_eq!(*innermost, STANDARD.encode(&levels[1999 - 32]));
}

#[test]
fn what_is_beyond_a_limit_or_not_whole_stays_binary() {
    let whole = individual(&[array(&[int(2), text("s"), int(1)]), array(&[int(4), int(70_000)])]);
    let mut payloads: Vec<_> = (1..whole.len()).map(|len| whole[..len].to_vec()).collect();
    payloads.extend([
        [&whole[..], &[0]].concat(),
        b"\x92\xdb\xff\xff\xff\xff".to_vec(),
        b"\x92\xa0\xdf\xff\xff\xff\xff".to_vec(),
        b"\x92\xa0\x81\xa1p\xdd\xff\xff\xff\xff".to_vec(),
        b"\x92\xa0\x81\xa1@\x90".to_vec(),
        individual(&[array(&[int(32), int(1), int(129)])]),
        individual(&[array(&[int(32), int(1), int(i64::MIN)])]),
        individual(&[array(&[int(8), int(i64::MAX)])]),
        individual(&[array(&[int(16), int(1)])]),
        individual(&vec![array(&[int(4), int(1)]); 500_001]),
    ]);
    for (message, payload) in served(&payloads, &[]).iter().zip(payloads) {
        assert!(
            message["value"] == BINARY && raw_bytes(message) == Some(payload),
            "{}",
            message["offset"]
        );
    }
}

#[test]
fn no_changed_byte_of_an_individual_breaks_a_reply() {
    let inner = individual(&[array(&[int(32), int(-1), int(-1)]), array(&[int(8), int(1 << 33)])]);
    let whole =
        individual(&[array(&[int(128), text(inner)]), array(&[int(2), text("s"), text("l")])]);
    for at in 1..whole.len() {
        let changed = |byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
        let payloads: Vec<_> = (0..=255).map(changed).collect();
        let kept: Vec<_> = served(&payloads, &[]).iter().flat_map(raw_bytes).collect();
        assert_eq!(kept, payloads);
    }
}
