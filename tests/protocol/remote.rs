//! Consumers on the far side of a transport.

use ackline::agent::Access;
use ackline::transport::Code;
use ackline::{Consumer, Entry, ReadError};
use futures::{StreamExt, TryStreamExt};

use crate::lab::{Lab, SECOND};

fn append(lab: &mut Lab, records: &[&str]) {
    let queue = lab.queue("q");
    lab.now(queue.append(records.iter().copied())).unwrap();
}

fn open(lab: &mut Lab) -> Consumer {
    let client = lab.client();
    lab.now(client.consumer("q", "c")).unwrap()
}

fn next(lab: &mut Lab, consumer: &mut Consumer) -> Result<String, ReadError> {
    match lab.finish(consumer.try_next())? {
        Some(Entry::Record(record)) => Ok(String::from_utf8_lossy(record.payload()).into()),
        other => panic!("{other:?}"),
    }
}

fn code<T>(result: Result<T, ReadError>) -> Option<Code> {
    if let Err(ReadError::Agent(status)) = result { Some(status.code()) } else { None }
}

#[test]
fn only_a_commit_moves_a_consumer() {
    let lab = &mut Lab::new();
    append(lab, &["a", "b", "c"]);
    let mut consumer = open(lab);
    assert_eq!(next(lab, &mut consumer).unwrap(), "a");
    lab.now(consumer.commit()).unwrap();
    assert_eq!(next(lab, &mut consumer).unwrap(), "b");
    drop(consumer);
    lab.agent.restart().unwrap();
    let consumer = open(lab);
    assert_eq!(consumer.reader().position(), 1);

    let committer = consumer.committer();
    assert_eq!(lab.now(consumer.up_to_present().count()), 2);
    assert!(matches!(lab.now(committer.commit_through(3)), Err(ReadError::NotYielded(3))));
    [1, 0].into_iter().for_each(|offset| lab.now(committer.commit_through(offset)).unwrap());
    assert_eq!(open(lab).reader().position(), 2);
}

#[test]
fn a_stream_and_its_commits_go_on_through_a_restart() {
    let lab = &mut Lab::new();
    append(lab, &["a"]);
    let mut consumer = open(lab);
    next(lab, &mut consumer).unwrap();
    lab.agent.set_reachable(false);
    let committer = consumer.committer();
    let mut commit = Box::pin(committer.commit_through(0));
    assert!(lab.try_now(&mut commit).is_none());
    lab.agent.restart().unwrap();
    lab.agent.set_reachable(true);
    append(lab, &["b"]);
    assert_eq!(next(lab, &mut consumer).unwrap(), "b");
    lab.finish(commit).unwrap();
    assert_eq!(lab.queue("q").status().consumers[0].position, 1);
}

#[test]
fn a_newer_stream_takes_over_and_a_reconnect_does_not_take_it_back() {
    for is_away in [false, true] {
        let lab = &mut Lab::new();
        append(lab, &["a"]);
        let mut older = open(lab);
        next(lab, &mut older).unwrap();
        if is_away {
            lab.agent.cut();
        }
        let mut newer = open(lab);
        assert!(matches!(next(lab, &mut older), Err(ReadError::TakenOver)));
        assert!(matches!(lab.now(older.commit()), Err(ReadError::TakenOver)));
        assert!(lab.now(older.next()).is_none());
        assert_eq!(next(lab, &mut newer).unwrap(), "a");
    }
}

#[test]
fn a_stream_from_before_a_seek_cannot_undo_it_after_a_restart() {
    let lab = &mut Lab::new();
    append(lab, &["a"]);
    let mut consumer = open(lab);
    next(lab, &mut consumer).unwrap();
    let queue = lab.queue("q");
    lab.now(queue.seek_consumer(&"c".parse().unwrap(), ackline::queue::SeekTo::Start)).unwrap();
    lab.agent.restart().unwrap();
    assert!(matches!(lab.finish(consumer.commit()), Err(ReadError::TakenOver)));
}

#[test]
fn a_stream_that_reconnects_mends_a_lost_cursor_with_its_last_commit() {
    let lab = &mut Lab::new();
    append(lab, &["a"]);
    let mut consumer = open(lab);
    next(lab, &mut consumer).unwrap();
    lab.now(consumer.commit()).unwrap();
    lab.agent.disk().delete("ackline-data/q/c.cursor".as_ref());
    lab.agent.restart().unwrap();
    append(lab, &["b"]);
    assert_eq!(next(lab, &mut consumer).unwrap(), "b");
    assert_eq!(lab.queue("q").status().consumers[0].position, 1);
}

#[test]
fn a_queue_that_was_wiped_ends_the_stream_instead_of_skipping() {
    let lab = &mut Lab::new();
    append(lab, &["a"]);
    let client = lab.client();
    let mut reader = lab.now(client.reader("q", None)).unwrap();
    lab.now(reader.next()).unwrap().unwrap();
    lab.agent.disk().files().iter().for_each(|path| lab.agent.disk().delete(path));
    lab.agent.restart().unwrap();
    append(lab, &["x", "y"]);
    assert_eq!(code(lab.finish(reader.try_next())), Some(Code::DataLoss));
}

#[test]
fn an_unknown_queue_is_an_error_unless_the_client_waits() {
    let lab = &mut Lab::new();
    let (client, patient) = (lab.client(), lab.client().waiting());
    assert_eq!(code(lab.now(client.reader("q", None))), Some(Code::NotFound));
    let mut opening = Box::pin(patient.consumer("q", "c"));
    assert!(lab.try_now(&mut opening).is_none());
    lab.pass(SECOND);
    append(lab, &["a"]);
    let mut consumer = lab.finish(opening).unwrap();
    assert_eq!(next(lab, &mut consumer).unwrap(), "a");
}

#[test]
fn once_there_are_users_the_shared_secret_cannot_read() {
    let lab = &mut Lab::with(|config| {
        config.access.shared_secret = Some("writer".into());
        config.access.users.insert("ann".into(), "pass:word".into());
    });
    append(lab, &["a"]);
    let cases = [
        ("", Some(Code::Unauthenticated)),
        ("ann:pass", Some(Code::Unauthenticated)),
        ("writer", Some(Code::PermissionDenied)),
        ("ann:pass:word", None),
    ];
    for (secret, refusal) in cases {
        let client = lab.client().with_secret(secret);
        assert_eq!(code(lab.now(client.reader("q", None))), refusal);
    }
}

#[test]
fn a_stream_commits_through_a_change_of_password_for_as_long_as_it_is_open() {
    let access = |password: &str| Access {
        users: [("ann".into(), password.into())].into(),
        ..Access::default()
    };
    let lab = &mut Lab::with(|config| config.access = access("old"));
    append(lab, &["a", "b"]);
    let client = lab.client().with_secret("ann:old");
    let (mut reader, committer) = lab.now(client.consumer("q", "c")).unwrap().into_parts();
    assert_eq!(lab.now(reader.by_ref().take(2).count()), 2);
    lab.agent.agent().set_access(access("new"));
    lab.now(committer.commit_through(0)).unwrap();
    assert_eq!(code(lab.now(client.delete_consumer("q", "c"))), Some(Code::Unauthenticated));

    drop(reader);
    lab.settle();
    assert_eq!(code(lab.now(committer.commit_through(1))), Some(Code::Unauthenticated));
    assert_eq!(lab.queue("q").status().consumers[0].position, 1);
}

#[test]
fn a_tail_leaves_out_nothing_of_a_queue_that_it_has_waited_for() {
    let mut lab = Lab::new();
    let query = ackline::Query { tail: Some(1), follow: true, ..Default::default() };
    let client = lab.client().waiting();
    let mut opening = Box::pin(client.query("default", query));
    assert!(lab.try_now(&mut opening).is_none());
    let queue = lab.queue("default");
    lab.now(queue.append(["a", "b"])).unwrap();
    let mut reader = lab.finish(opening).unwrap();
    assert_eq!(lab.now(reader.try_next()).unwrap().unwrap().offset(), 0);
}
