//! The `v_queue` crate, embedded. It never syncs.

use v_queue::consumer::Consumer;
use v_queue::queue::Queue;
use v_queue::record::{Mode, MsgType};

use crate::support::{Latency, payloads, per_second};
use crate::{Figures, RECORD_BYTES};

const RECORDS: usize = 200_000;
const COMMIT_EVERY: usize = 50_000;

pub(crate) fn measure(figures: &mut Figures) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().to_str().unwrap();
    let mut queue = Queue::new(path, "log", Mode::ReadWrite).unwrap();
    let mut push = |payload: &[u8]| _ = queue.push(payload, MsgType::String).unwrap();
    figures.add(
        "v_queue",
        "write",
        per_second(RECORDS, || payloads(RECORD_BYTES).take(RECORDS).for_each(&mut push)),
    );

    let (mut consumer, mut body) = (Consumer::new(path, "c", "log").unwrap(), [0; RECORD_BYTES]);
    assert_eq!(consumer.get_batch_size() as usize, RECORDS);
    let read = |number: usize| {
        assert!(consumer.pop_header() && consumer.pop_body(&mut body).is_ok());
        assert!(!number.is_multiple_of(COMMIT_EVERY) || consumer.commit());
    };
    figures.add("v_queue", "read", per_second(RECORDS, || (1..=RECORDS).for_each(read)));
    figures.add_latency("v_queue", Latency::measure(push));
}
