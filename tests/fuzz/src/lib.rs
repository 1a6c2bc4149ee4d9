//! What the fuzz targets share.

use ackline::Record;
use bytes::Bytes;
use futures::FutureExt;

/// Splits an input into messages. Unlike a length, a separator survives most mutations.
pub fn messages(input: &[u8]) -> Vec<Bytes> {
    const SEPARATOR: &[u8] = b"~~";
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]);
    ends.map(|end| {
        let message = Bytes::copy_from_slice(&input[start..end]);
        start = end + SEPARATOR.len();
        message
    })
    .collect()
}

/// The result of work on a memory disk and a manual clock, which has nothing to wait for.
pub fn now<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("it hangs")
}

/// Decodes all of a record, since some fields are decoded only on demand.
pub fn describe(record: &Record) -> String {
    let meta: Vec<_> = record.meta().collect();
    let numbers = (record.offset(), record.seq_no(), record.timestamp());
    format!("{numbers:?} {:?} {meta:?} {:?}", record.session_id(), record.payload_bytes())
}
