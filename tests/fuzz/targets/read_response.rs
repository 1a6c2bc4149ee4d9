//! The responses to a `Read` call, as a client decodes them. Its position must follow the entries,
//! and the stream must end and stay ended.
#![no_main]

use ackline::testing::ManualClock;
use ackline::transport::{Code, Reply, Requests, Status, Transport};
use ackline::{Client, Entry};
use ackline_fuzz::{describe, messages, now};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};

/// Answers with these messages, and then with an error that is not retried.
struct Scripted(Vec<Bytes>);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let client = Client::new(Scripted(messages(input)), ManualClock::default());
    let Ok(mut reader) = now(client.reader("default", None)) else { return };
    while let Some(Ok(entry)) = now(reader.next()) {
        assert_eq!(reader.position(), entry.offset().saturating_add(1));
        if let Entry::Record(record) = entry {
            std::hint::black_box(describe(&record));
        }
    }
    assert!(now(reader.next()).is_none());
});

#[async_trait]
impl Transport for Scripted {
    async fn call(&self, _: &'static str, _: Requests) -> Result<Reply, Status> {
        let end = Err(Status::new(Code::NotFound, "the script has ended"));
        let messages = stream::iter(self.0.clone().into_iter().map(Ok).chain([end])).boxed();
        Ok(Reply { max_request_size: None, messages })
    }
}
