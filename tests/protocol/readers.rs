//! Who owns a consumer, and the memory of readers that stall.

use std::time::Duration;

use ackline::transport::{Inbound, Reply, Service};
use ackline::{Consumer, ReadError};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use crate::lab::{Lab, SECOND};

const READ: &str = "/ackline.v1.Consumers/Read";
/// A `ReadRequest` for the queue `q`.
const READ_Q: Bytes = Bytes::from_static(b"\x12\x01q");

fn with_backlog(records: impl IntoIterator<Item = Vec<u8>>) -> Lab {
    let mut lab = Lab::new();
    let queue = lab.queue("q");
    lab.now(queue.append(records)).unwrap();
    lab
}

fn remote(lab: &mut Lab) -> Consumer {
    let client = lab.client();
    lab.now(client.consumer("q", "c")).unwrap()
}

/// A call as a listener on a socket makes it, past its first response.
fn body(lab: &mut Lab) -> Reply {
    let mut reply = lab.agent.agent().call_for_body(
        READ,
        &(),
        stream::iter([Ok(Inbound::Message(READ_Q))]).boxed(),
    );
    lab.now(reply.messages.try_next()).unwrap();
    reply
}

#[test]
fn a_stream_that_is_taken_over_ends_as_soon_as_it_has_heard() {
    let lab = &mut with_backlog(vec![b"r".to_vec(); 1000]);
    let queue = lab.queue("q");
    let mut local = lab.now(queue.consumer("c")).unwrap();
    lab.now(local.try_next()).unwrap();
    let mut first = remote(lab);
    assert!(matches!(lab.now(local.try_next()), Err(ReadError::TakenOver)));

    lab.now(first.try_next()).unwrap();
    let _second = remote(lab);
    assert!(matches!(lab.now(first.commit()), Err(ReadError::TakenOver)));
    assert!(matches!(lab.now(first.try_next()), Err(ReadError::TakenOver)));
}

#[test]
fn an_offset_that_was_read_ahead_and_not_yielded_cannot_be_committed() {
    let lab = &mut with_backlog(vec![b"r".to_vec(); 10]);
    let mut consumer = remote(lab);
    lab.now(consumer.try_next()).unwrap();
    assert!(matches!(
        lab.now(consumer.committer().commit_through(1)),
        Err(ReadError::NotYielded(1))
    ));
    assert_eq!(lab.queue("q").status().consumers[0].position, 0);
}

#[test]
fn readers_that_stall_within_a_large_record_starve_nobody_and_then_get_the_same_bytes() {
    let lab = &mut with_backlog([(0..15 << 20).map(|n: u32| (n % 251) as u8).collect()]);
    let mut stalled = Vec::new();
    for _ in 0..8 {
        let mut reply = body(lab);
        // From the third on, each waits for the memory of one that has stalled.
        let part = lab.finish(reply.messages.try_next()).unwrap().unwrap();
        assert!(part.len() <= 2 << 20);
        stalled.push((reply, part.to_vec()));
    }
    assert!(lab.clock.until_next_timer().is_some_and(|wait| wait < Duration::from_millis(200)));
    lab.pass(10 * SECOND);

    let mut whole = |(mut reply, mut bytes): (Reply, Vec<u8>)| {
        while bytes.len() < 5
            || bytes.len() < 5 + u32::from_be_bytes(bytes[1..5].try_into().unwrap()) as usize
        {
            bytes.extend(lab.finish(reply.messages.try_next()).unwrap().unwrap());
        }
        bytes
    };
    let resumed = whole(stalled.remove(0));
    let mut plain = lab
        .agent
        .agent()
        .call(READ, stream::iter([Ok(Inbound::Message(READ_Q))]).boxed())
        .messages
        .skip(1);
    assert!(resumed[5..] == lab.finish(plain.try_next()).unwrap().unwrap());
}
