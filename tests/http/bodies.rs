//! Pushes that are compressed, are split in another way, or bring metadata.

use std::io::Write;

use serde_json::json;

use crate::embedded::Server;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_compressed_body_is_stored_as_what_it_stands_for_or_not_at_all() {
    let server = Server::configured(|config| config.max_message_size = 100_000);
    let zstd = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).unwrap();
    for (name, pack) in [("gzip", &gzip as &dyn Fn(&[u8]) -> Vec<u8>), ("zstd", &zstd)] {
        let http = server
            .with(&format!("Content-Encoding: {name}"))
            .with("Content-Type: application/jsonl");
        let joined = [pack(b"\xEF\xBB\xBFa\r\n"), pack(b"b")].concat();
        assert_eq!(http.call("POST", "q/messages", &joined).ok()["stored"], 2);
        http.call("POST", "q/messages", &joined[..joined.len() - 1]).error(400);
        http.call("POST", "q/messages", &pack(&vec![b'\n'; 5 << 20])).error(413);
        let unsaid = server.call("POST", "q/messages?split=lines", &joined).error(400);
        assert!(unsaid.contains("Content-Encoding"), "{unsaid}");
    }
    assert_eq!(server.texts(9), ["a", "b", "a", "b"]);
}

#[test]
fn split_says_what_a_record_is_whatever_the_type() {
    let server = Server::start();
    let array = "\u{feff} [ {\"a\": [1, 2]},\r\n\"x,]\" ,-1.50,null,[] ]\n";
    server.call("POST", "q/messages?split=json", array.as_bytes()).ok();
    assert_eq!(server.call("POST", "q/messages?split=json", b"[ ]").ok()["stored"], 0);
    server.call("POST", "q/messages?split=lines", b"b\nc").ok();
    server.with("Content-Type: text/plain").call("POST", "q/messages?split=none", b"d\ne").ok();
    for body in ["{}", "[1,", "[1] 2", "", "[1,]"] {
        assert!(
            server
                .call("POST", "q/messages?split=json", body.as_bytes())
                .error(400)
                .contains("no JSON array")
        );
    }
    assert_eq!(
        server.texts(99),
        [r#"{"a": [1, 2]}"#, r#""x,]""#, "-1.50", "null", "[]", "b", "c", "d\ne"]
    );
}

#[test]
fn metadata_goes_to_every_record_and_rules_apply() {
    let server = Server::configured(|config| {
        (config.queue.redact, config.queue.drop) = (vec!["s3cret".into()], vec!["healthz".into()]);
    });
    let path = "q/messages?split=lines&meta=env=old&meta=env=a=b&meta=key=s3cret";
    assert_eq!(
        server.call("POST", path, b"a\nhealthz\nb").ok(),
        json!({"stored": 2, "duplicates": 0, "dropped": 1})
    );
    let meta = Vec::from_iter(server.poll("max_messages=9").iter().map(|it| it["meta"].clone()));
    assert_eq!(meta, vec![json!({"env": "a=b", "key": "[REDACTED]"}); 2]);
    assert!(
        server.get("/metrics").text.contains("ackline_records_filtered_total{queue=\"q\"} 1\n")
    );
    for query in ["meta=x", "meta=_queue=r", "meta=_gap=x", "meta=_forwarded_by=x"] {
        server.call("POST", &format!("q/messages?{query}"), b"a").error(400);
    }
}
