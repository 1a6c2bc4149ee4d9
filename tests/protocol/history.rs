//! What those who resume learn after a restore, and how a loss is reported.

use ackline::agent::Access;
use ackline::testing::MemoryDisk;
use ackline::transport::Code;
use ackline::{
    Checkpoint, Entry, GapCause, Loss, NewRecord, NumberedSender, ReadError, Retry, SendError,
    Session, SessionConfig, Ticket,
};
use futures::{StreamExt, TryStreamExt};

use crate::lab::{Lab, SECOND, version};

fn append(lab: &mut Lab, records: &[&str]) {
    let queue = lab.queue("default");
    lab.now(queue.append(records.iter().copied())).unwrap();
}

fn restore(lab: &mut Lab, backup: &MemoryDisk) {
    lab.agent.restore(backup).unwrap();
}

/// Payloads, and the details of gaps in brackets.
fn entries(lab: &mut Lab) -> Vec<String> {
    let show = |entry| match entry {
        Entry::Record(record) => String::from_utf8_lossy(record.payload()).into_owned(),
        Entry::Gap(gap) => format!("[{}]", gap.detail().unwrap()),
    };
    let reader = lab.queue("default").reader(None).up_to_present();
    lab.now(reader.map_ok(show).try_collect()).unwrap()
}

fn resume(lab: &mut Lab, ticket: &Ticket, checkpoint: Checkpoint) -> NumberedSender {
    let (transport, clock) = (lab.agent.transport(), lab.clock.clone());
    let checkpoint = checkpoint.to_string().parse().unwrap();
    let (sender, session) =
        Session::resume(transport, clock, SessionConfig::default(), ticket.clone(), checkpoint);
    lab.spawn(session);
    sender
}

fn is_data_loss<T>(result: Result<T, ReadError>) -> bool {
    matches!(result, Err(ReadError::Agent(status)) if status.code() == Code::DataLoss)
}

#[test]
fn a_reader_and_a_commit_that_have_seen_what_a_restore_took_fail_though_the_queue_has_refilled() {
    let lab = &mut Lab::new();
    append(lab, &["shared"]);
    let client = lab.client();
    let mut consumer = lab.now(client.consumer("default", "c")).unwrap();
    let mut nameless = lab.now(client.reader("default", None)).unwrap();
    let backup = lab.agent.disk().snapshot();
    append(lab, &["old"]);
    assert_eq!(lab.now(consumer.by_ref().take(2).count()), 2);
    assert_eq!(lab.now(nameless.by_ref().take(2).count()), 2);

    restore(lab, &backup);
    append(lab, &["new 1", "new 2"]);
    assert!(is_data_loss(lab.finish(consumer.commit())));
    assert!(is_data_loss(lab.finish(consumer.try_next())));
    assert!(is_data_loss(lab.finish(nameless.try_next())));
    assert_eq!(lab.now(client.consumer("default", "c")).unwrap().reader().position(), 0);
}

#[test]
fn a_reader_of_a_queue_that_is_wiped_and_not_made_again_hears_of_the_loss() {
    let lab = &mut Lab::new();
    append(lab, &["old"]);
    let client = lab.client();
    let mut reader = lab.now(client.reader("default", None)).unwrap();
    lab.now(reader.try_next()).unwrap();
    restore(lab, &MemoryDisk::default());
    assert!(is_data_loss(lab.finish(reader.try_next())));
}

#[test]
fn a_consumer_that_has_seen_only_what_the_backup_has_goes_on() {
    let lab = &mut Lab::new();
    append(lab, &["shared"]);
    let client = lab.client();
    let mut consumer = lab.now(client.consumer("default", "c")).unwrap();
    lab.now(consumer.try_next()).unwrap();
    let backup = lab.agent.disk().snapshot();
    restore(lab, &backup);
    append(lab, &["new"]);
    assert_eq!(lab.finish(consumer.try_next()).unwrap().unwrap().offset(), 1);
    lab.finish(consumer.commit()).unwrap();
}

#[test]
fn a_session_leaves_one_gap_for_what_a_restore_took() {
    for protocol in [0, 1] {
        let lab = &mut Lab::new();
        let sender = lab.sender(version(protocol));
        lab.now(sender.send("a")).unwrap();
        let backup = lab.agent.disk().snapshot();
        ["b", "c"].into_iter().for_each(|record| lab.now(sender.send(record)).unwrap());
        restore(lab, &backup);
        lab.agent.hold_acks(true);
        lab.pass(SECOND);
        lab.agent.cut();
        lab.agent.hold_acks(false);
        lab.finish(sender.send("d")).unwrap();

        let stored = entries(lab);
        assert!(
            matches!(&stored[..], [a, gap, d] if a == "a" && gap.contains("seq_no 2 to 3") && d == "d"),
            "{stored:?}"
        );
        assert_eq!((sender.counters().losses, sender.counters().in_doubt), (1, 0));
    }
}

#[test]
fn a_session_reports_what_a_restore_took_from_under_its_earlier_id() {
    let lab = &mut Lab::new();
    let empty = lab.agent.disk().snapshot();
    let config = SessionConfig { session_id: Some("taken".into()), ..version(1) };
    let other = lab.sender(config.clone());
    lab.now(other.send("theirs")).unwrap();
    lab.finish(other.close(SECOND)).unwrap();
    let taken = lab.agent.disk().snapshot();
    restore(lab, &empty);
    let sender = lab.sender(config);
    lab.now(sender.send("a")).unwrap();

    restore(lab, &taken);
    lab.finish(sender.send("b")).unwrap();
    lab.agent.cut();
    lab.finish(sender.send("c")).unwrap();
    let stored = entries(lab);
    assert!(stored[1].contains("under an earlier id") && stored[2..] == ["b", "c"], "{stored:?}");
}

#[test]
fn a_session_that_has_only_expired_reports_no_loss() {
    let lab = &mut Lab::with(|config| config.queue.session_retention = 60 * SECOND);
    let sender = lab.sender(version(1));
    lab.now(sender.send("a")).unwrap();
    lab.agent.set_reachable(false);
    lab.pass(200 * SECOND);
    append(lab, &["other"]);
    lab.agent.restart().unwrap();
    lab.agent.set_reachable(true);
    lab.finish(sender.send("b")).unwrap();
    assert_eq!(
        (entries(lab), sender.counters().losses),
        (["a", "other", "b"].map(String::from).into(), 0)
    );
}

#[test]
fn a_checkpoint_tells_a_restore_from_an_expiry() {
    let lab = &mut Lab::with(|config| config.queue.session_retention = 60 * SECOND);
    let (ticket, empty) = (Ticket::generate(), lab.agent.disk().snapshot());
    let sender = resume(lab, &ticket, Checkpoint::default());
    lab.now(sender.send(7, "a")).unwrap();
    let checkpoint = sender.checkpoint().unwrap();
    drop(sender);
    lab.pass(200 * SECOND);
    append(lab, &["other"]);
    let unaware = resume(lab, &ticket, Checkpoint::default());
    assert_eq!(lab.now(unaware.last_seq_no()), Ok(0), "the agent must have forgotten it");
    drop(unaware);

    let sender = resume(lab, &ticket, checkpoint);
    assert_eq!(lab.now(sender.last_seq_no()), Ok(7));
    restore(lab, &empty);
    assert_eq!(lab.finish(sender.send(8, "b")), Err(SendError::Diverged));
    let sender = resume(lab, &ticket, checkpoint);
    assert_eq!((lab.now(sender.last_seq_no()), entries(lab)), (Ok(0), Vec::new()));
}

#[test]
fn a_loss_report_is_a_gap_for_every_reader_and_only_an_empty_record_can_be_one() {
    let lab = &mut Lab::new();
    let sender = lab.sender(version(1));
    lab.now(sender.send(&Loss::new("12 readings\n\x1b[2J"))).unwrap();
    lab.now(sender.send(NewRecord::new("text").with_meta(&[("_gap", "1")]))).unwrap();
    let client = lab.client();
    let remote = lab.now(client.reader("default", None)).unwrap();
    for mut reader in [remote, lab.queue("default").reader(None)] {
        let Some(Entry::Gap(gap)) = lab.now(reader.try_next()).unwrap() else { panic!() };
        assert_eq!((gap.from, gap.to, gap.cause), (0, 0, GapCause::Upstream));
        assert_eq!(gap.detail().unwrap(), "12 readings\n\x1b[2J");
        assert!(!gap.to_string().contains(char::is_control), "{gap}");
        assert!(matches!(lab.now(reader.try_next()), Ok(Some(Entry::Record(_)))));
    }
    assert_eq!(lab.queue("default").counters().gaps, 2);
}

#[test]
fn a_refused_send_says_that_its_record_is_queued_and_hands_back_the_receipt() {
    let lab = &mut Lab::with(|config| config.access.shared_secret = Some("key".into()));
    let sender = lab.sender(version(1));
    let error = lab.now(sender.send("once")).unwrap_err();
    assert!(matches!(error, SendError::Refused(_)) && error.retry() == Retry::StillQueued);

    lab.agent.agent().set_access(Access::default());
    lab.pass(6 * SECOND);
    lab.now(error.receipt().unwrap()).unwrap();
    lab.now(sender.close(SECOND)).unwrap();
    assert_eq!(lab.now(sender.send("late")).unwrap_err().retry(), Retry::Safe);
    assert_eq!(lab.stored(), ["once"]);
}
