//! One input against both kinds of sink, and what a session says about its agent's size limit.

use ackline::input::{QueueSink, RecordSink};
use ackline::queue::QueueError;
use ackline::{Entry, NewRecord, NumberedSender, SendError, Session, SessionConfig, Ticket};
use futures::TryStreamExt;

use crate::lab::Lab;

/// Returns where the sink stood before.
async fn input<S: RecordSink>(mut sink: S, through: u64) -> Result<u64, S::Error> {
    let resumed = sink.last_seq_no().await?;
    // It starts over, and leaves it to the sink to drop what is stored.
    for number in 1..=through {
        let text = number.to_string();
        match number % 3 {
            0 => sink.report_loss(number * 10, &text).await?,
            1 => sink.feed(number * 10, text.into()).await?,
            _ => sink.feed_atomic(number * 10, &["<".into(), text.into(), ">".into()]).await?,
        }
    }
    sink.flush().await?;
    assert!(sink.feed(1, "out of order".into()).await.is_err());
    Ok(resumed)
}

fn remote(lab: &mut Lab, config: SessionConfig) -> NumberedSender {
    let (sender, session) =
        Session::with_ticket(lab.agent.transport(), lab.clock.clone(), config, Ticket::new(1, 2));
    lab.spawn(session);
    sender
}

fn local(lab: &mut Lab, proof: u128) -> Result<QueueSink, QueueError> {
    let queue = lab.queue("default");
    lab.now(QueueSink::open(&queue, &Ticket::new(1, proof), Default::default()))
}

#[test]
fn an_input_moves_between_a_queue_and_a_session_and_stores_each_record_once() {
    let lab = &mut Lab::new();
    let sink = local(lab, 2).unwrap();
    assert_eq!(lab.now(input(sink, 2)).unwrap(), 0);
    let sink = remote(lab, SessionConfig::default());
    assert_eq!(lab.finish(input(sink, 5)).unwrap(), 22);
    lab.agent.restart().unwrap();
    let sink = local(lab, 2).unwrap();
    assert_eq!(lab.now(input(sink, 6)).unwrap(), 52);

    let show = |entry| match entry {
        Entry::Record(record) => String::from_utf8_lossy(record.payload()).into_owned(),
        Entry::Gap(gap) => format!("[{}]", gap.detail().unwrap()),
    };
    let reader = lab.queue("default").reader(None).up_to_present();
    assert_eq!(lab.now(reader.map_ok(show).try_collect::<String>()).unwrap(), "1<2>[3]4<5>[6]");
    assert!(matches!(local(lab, 3), Err(QueueError::TakenOver)));
}

#[test]
fn a_queue_sink_stores_nothing_past_a_failed_write() {
    let lab = &mut Lab::new();
    let mut sink = local(lab, 2).unwrap();
    lab.now(sink.feed(1, "lost".into())).unwrap();
    lab.agent.disk().fail_syncs(1);
    assert!(lab.now(sink.flush()).is_err());
    lab.now(sink.feed(2, "later".into())).unwrap();
    assert!(lab.now(sink.flush()).is_err());
    assert_eq!(lab.stored(), [""; 0]);
}

#[test]
fn an_atomic_batch_is_never_split_to_fit() {
    let lab = &mut Lab::with(|config| config.max_message_size = 1000);
    let sender = remote(lab, SessionConfig { max_batch_bytes: 1, ..Default::default() });
    let records = vec![NewRecord::from("x".repeat(300)); 4];
    lab.now(sender.feed_atomic(1, &records)).unwrap();
    lab.now(sender.feed_atomic(5, &records[..3])).unwrap();
    assert_eq!(lab.finish(sender.flush()), Err(SendError::Rejected { records: 4 }));
    assert_eq!((lab.stored().len(), sender.counters().batches), (3, 1));
}

#[test]
fn a_session_tells_the_limit_and_can_stop_at_a_record_above_it() {
    let lab = &mut Lab::with(|config| config.max_message_size = 1000);
    let sender = remote(lab, SessionConfig { stop_at_oversized: true, ..Default::default() });
    assert_eq!(lab.now(sender.max_request_size()), Ok(1000));
    for (number, text) in [(1, "before".into()), (2, "x".repeat(1000)), (3, "after".into())] {
        sender.try_feed(number, text).unwrap();
    }
    let stopped = lab.finish(sender.flush());
    assert!(
        matches!(stopped, Err(SendError::Oversized { seq_no: 2, limit: 1000, .. })),
        "{stopped:?}"
    );
    assert_eq!((lab.stored(), sender.last_acknowledged()), (vec!["before".into()], Some(1)));
}
