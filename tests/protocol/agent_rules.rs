//! What the agent does with each thing that a client can say.

use std::time::Duration;

use ackline::queue::Condition;
use ackline::transport::{Code, Inbound, Service, Status, Transport};
use ackline::{SessionConfig, SessionState, Stall};
use bytes::Bytes;
use futures::channel::mpsc::{self, UnboundedSender};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;

use crate::lab::{Lab, SECOND, version};
use crate::wire::{
    self, DataBatch, Initialize, Initialized, MessageMetaItem, SessionMetaItem, batch, hello,
    response::Response,
};

const SESSION: &str = "/NUnifiedAgentProto.UnifiedAgentService/Session";
const DAY: Duration = Duration::from_secs(86_400);

struct Call {
    requests: UnboundedSender<Bytes>,
    responses: BoxStream<'static, Result<Bytes, Status>>,
}

impl Call {
    fn start(lab: &mut Lab, first: impl Into<Bytes>) -> Self {
        let ((requests, sent), transport) = (mpsc::unbounded(), lab.agent.transport());
        requests.unbounded_send(first.into()).unwrap();
        Self {
            requests,
            responses: lab.now(transport.call(SESSION, sent.boxed())).unwrap().messages,
        }
    }

    fn open(lab: &mut Lab, hello: Initialize) -> (Self, Initialized) {
        let mut call = Self::start(lab, hello);
        let Ok(Some(Response::Initialized(reply))) = call.next(lab) else {
            panic!("not initialized")
        };
        (call, reply)
    }

    fn refusal(lab: &mut Lab, first: impl Into<Bytes>) -> Code {
        Self::start(lab, first).next(lab).unwrap_err()
    }

    fn send(&self, message: impl Into<Bytes>) {
        let _ = self.requests.unbounded_send(message.into());
    }

    fn next(&mut self, lab: &mut Lab) -> Result<Option<Response>, Code> {
        let message = lab.now(self.responses.try_next()).map_err(|status| status.code())?;
        Ok(message.and_then(|message| wire::Response::decode(message).unwrap().response))
    }

    fn store(&mut self, lab: &mut Lab, numbers: &[u64]) -> u64 {
        self.send(batch(numbers));
        let Ok(Some(Response::Ack(ack))) = self.next(lab) else { panic!("no ack") };
        ack.seq_no
    }

    /// The last ack, and the status.
    fn rest(mut self, lab: &mut Lab) -> (Option<u64>, Option<Code>) {
        let mut last = None;
        loop {
            match self.next(lab) {
                Ok(Some(Response::Ack(ack))) => last = Some(ack.seq_no),
                end => return (last, end.err()),
            }
        }
    }
}

fn with_meta(name: &str, value: &str) -> Initialize {
    Initialize {
        meta: vec![SessionMetaItem { name: name.into(), value: value.into() }],
        ..hello("", Some(1), b"")
    }
}

#[test]
fn the_version_is_the_lower_of_the_two_and_legacy_has_no_token() {
    for (accept, max, expected) in
        [(None, 1, None), (Some(0), 1, None), (Some(1), 0, None), (Some(7), 1, Some(1))]
    {
        let lab = &mut Lab::with(|config| config.max_protocol_version = max);
        let (_, reply) = Call::open(lab, hello("", accept, b""));
        assert_eq!(
            (reply.protocol_version, reply.session_binding_token.is_empty()),
            (expected, expected.is_none())
        );
        assert_eq!((reply.session_id.len(), reply.last_seq_no), (32, 0));
    }
}

#[test]
fn the_secret_is_checked_before_anything_else() {
    let lab = &mut Lab::with(|config| config.access.shared_secret = Some("right".into()));
    assert_eq!(Call::refusal(lab, with_meta("_queue", "../up")), Code::Unauthenticated);
    assert_eq!(
        Call::refusal(lab, Initialize { shared_secret_key: "righ".into(), ..with_meta("k", "v") }),
        Code::Unauthenticated
    );
    assert!(lab.agent.agent().queues().is_empty());
    Call::open(lab, Initialize { shared_secret_key: "right".into(), ..with_meta("k", "v") });
}

#[test]
fn only_the_proof_takes_a_bound_session_over_and_the_old_call_stores_no_more() {
    let lab = &mut Lab::new();
    let (mut owner, first) = Call::open(lab, hello("app", Some(1), b""));
    let token = &first.session_binding_token;
    owner.store(lab, &[1]);
    for claim in
        [hello("app", Some(1), b""), hello("app", Some(1), &[7; 32]), hello("app", None, token)]
    {
        assert_eq!(Call::refusal(lab, claim), Code::AlreadyExists);
    }
    owner.send(batch(&[2]));
    lab.settle();
    let (mut heir, second) = Call::open(lab, hello("app", Some(1), token));
    assert_eq!((second.last_seq_no, &second.session_binding_token), (2, token));
    owner.send(batch(&[3]));
    assert_eq!(owner.rest(lab), (Some(2), Some(Code::AlreadyExists)));
    heir.store(lab, &[4]);
    assert_eq!(lab.stored(), ["r1", "r2", "r4"]);

    let disk = lab.agent.disk();
    let holds_token = |path: &std::path::PathBuf| {
        disk.read(path).unwrap().windows(token.len()).any(|bytes| bytes == &token[..])
    };
    assert!(!disk.files().iter().any(holds_token), "tokens are stored hashed");
}

#[test]
fn a_session_gets_its_state_with_its_first_record() {
    let lab = &mut Lab::new();
    let (lost, _) = Call::open(lab, hello("app", Some(1), b""));
    let (_, short) = Call::open(lab, hello("app", Some(1), &[1; 15]));
    assert_eq!(
        (lost.rest(lab), short.session_binding_token.len()),
        ((None, Some(Code::AlreadyExists)), 32)
    );
    let (_, long) = Call::open(lab, hello("app", Some(1), &[1; 16]));
    assert_eq!(long.session_binding_token, [1; 16][..]);
}

#[test]
fn a_legacy_id_has_one_call_at_a_time_and_stays_legacy() {
    let lab = &mut Lab::new();
    let (mut first, _) = Call::open(lab, hello("old", None, b""));
    first.store(lab, &[1]);
    assert_eq!(Call::refusal(lab, hello("old", Some(1), b"")), Code::Unavailable);
    first.send(batch(&[2, 3]));
    first.requests.close_channel();
    assert_eq!(first.rest(lab), (Some(3), None));
    let (_, reply) = Call::open(lab, hello("old", Some(1), b""));
    assert_eq!((reply.last_seq_no, reply.protocol_version), (3, None));
}

#[test]
fn duplicates_are_dropped_and_acknowledged_after_a_power_cut_and_ids_are_per_queue() {
    let lab = &mut Lab::new();
    let (mut call, _) = Call::open(lab, hello("app", Some(1), &[1; 16]));
    call.store(lab, &[5, 6, 9]);
    lab.agent.restart().unwrap();
    let (mut call, reply) = Call::open(lab, hello("app", Some(1), &[1; 16]));
    assert_eq!(
        [reply.last_seq_no, call.store(lab, &[5, 6]), call.store(lab, &[9, 10, 12])],
        [9, 9, 12]
    );
    assert_eq!(lab.stored(), ["r5", "r6", "r9", "r10", "r12"]);
    assert_eq!(lab.queue("default").counters().deduplicated, 3);
    let elsewhere = Initialize { session_id: "app".into(), ..with_meta("_queue", "other") };
    assert_eq!(Call::open(lab, elsewhere).1.last_seq_no, 0);
}

#[test]
fn a_malformed_request_stores_nothing_and_what_came_before_is_acknowledged() {
    let column = |values: usize, skip_start: Vec<u32>, skip_length| DataBatch {
        meta: vec![MessageMetaItem {
            key: "k".into(),
            value: vec!["v".into(); values],
            skip_start,
            skip_length,
        }],
        ..batch(&[2, 3])
    };
    let malformed: [Bytes; 11] = [
        hello("", None, b"").into(),
        batch(&[3, 2]).into(),
        batch(&[2, 2]).into(),
        batch(&[0, 2]).into(),
        batch(&[2, u64::MAX]).into(),
        DataBatch { seq_no: vec![2], ..batch(&[2, 3]) }.into(),
        DataBatch { timestamp: vec![1], ..batch(&[2, 3]) }.into(),
        column(3, vec![], vec![]).into(),
        column(0, vec![0, 0], vec![1, 1]).into(),
        column(1, vec![0], vec![]).into(),
        Bytes::from_static(b"\x12\xff"),
    ];
    for message in malformed {
        let lab = &mut Lab::new();
        let (call, _) = Call::open(lab, hello("", Some(1), b""));
        [batch(&[1]).into(), message, batch(&[9]).into()]
            .into_iter()
            .for_each(|message| call.send(message));
        assert_eq!(call.rest(lab), (Some(1), Some(Code::InvalidArgument)));
        assert_eq!(lab.stored(), ["r1"]);
    }
}

#[test]
fn each_limit_is_enforced_just_above_its_value() {
    let lab = &mut Lab::with(|config| config.max_queues = 1);
    Call::open(lab, hello(&"i".repeat(256), None, b""));
    Call::open(lab, with_meta("k", &"v".repeat(65_535)));
    assert_eq!(Call::refusal(lab, batch(&[1])), Code::InvalidArgument);
    for invalid in [
        hello(&"i".repeat(257), None, b""),
        with_meta("k", &"v".repeat(65_536)),
        with_meta("_queue", "../up"),
    ] {
        assert_eq!(Call::refusal(lab, invalid), Code::InvalidArgument);
    }
    assert_eq!(Call::refusal(lab, with_meta("_queue", "second")), Code::ResourceExhausted);
}

#[test]
fn a_request_past_the_limit_is_refused_before_it_is_read() {
    let lab = &mut Lab::new();
    let requests =
        [Inbound::Message(hello("", None, b"").into()), Inbound::Arriving((16 << 20) + 1)];
    let never_read = stream::poll_fn(|_| panic!("the agent read on"));
    let reply =
        lab.agent.agent().call(SESSION, stream::iter(requests.map(Ok)).chain(never_read).boxed());
    assert_eq!(reply.max_request_size, Some(16 << 20));
    assert_eq!(
        lab.now(reply.messages.try_collect::<Vec<_>>()).unwrap_err().code(),
        Code::ResourceExhausted
    );
}

#[test]
fn clients_that_stop_in_mid_message_do_not_keep_the_memory_from_others() {
    let mut lab = Lab::new();
    for _ in 0..3 {
        let requests = [Inbound::Message(hello("", None, b"").into()), Inbound::Arriving(16 << 20)];
        let reply = lab
            .agent
            .agent()
            .call(SESSION, stream::iter(requests.map(Ok)).chain(stream::pending()).boxed());
        lab.spawn(reply.messages.for_each(|_| async {}));
    }
    let sender = lab.sender(version(1));
    let receipt = sender.try_feed("small").unwrap();
    // Each of the three takes the whole budget for one heartbeat.
    lab.pass(6 * SECOND);
    assert_eq!(receipt.outcome(), Some(Ok(())));
    lab.pass(70 * SECOND);
    assert_eq!(lab.queue("default").status().sessions.len(), 1);
}

#[test]
fn clients_that_read_no_responses_do_not_keep_the_memory_from_others() {
    let mut lab = Lab::new();
    let whole = [hello("", None, b"").into(), batch(&[1]).into()].map(Inbound::Message);
    let requests = stream::iter(whole).chain(stream::iter([Inbound::Arriving(16 << 20)]));
    let mut deaf =
        lab.agent.agent().call(SESSION, requests.map(Ok).chain(stream::pending()).boxed()).messages;
    assert_eq!(lab.now(deaf.by_ref().take(2).count()), 2);
    let sender = lab.sender(SessionConfig { max_record_bytes: 15 << 20, ..version(1) });
    let receipt = sender.try_feed(vec![0; 15 << 20]).unwrap();
    lab.pass(4 * SECOND);
    assert_eq!(receipt.outcome(), None);
    lab.pass(2 * SECOND);
    assert_eq!(receipt.outcome(), Some(Ok(())));
    assert_eq!(lab.now(deaf.try_next()).unwrap_err().code(), Code::Unavailable);
}

#[test]
fn a_panic_in_one_call_leaves_the_others_working() {
    let mut lab = Lab::new();
    let sender = lab.sender(version(1));
    let requests = stream::iter([Ok(Inbound::Message(hello("doomed", None, b"").into()))]);
    let reply = lab
        .agent
        .agent()
        .call(SESSION, requests.chain(stream::poll_fn(|_| panic!("on purpose"))).boxed());
    assert_eq!(lab.now(reply.messages.try_collect::<Vec<_>>()).unwrap_err().code(), Code::Internal);
    lab.now(sender.send("fine")).unwrap();
    assert_eq!(lab.queue("default").status().sessions.len(), 1);
}

#[test]
fn a_full_queue_holds_its_producers_without_reconnects_and_stops_nobody_else() {
    let mut lab =
        Lab::with(|config| (config.queue.max_size, config.queue.compress) = (100_000, false));
    let sender = lab.sender(version(1));
    while lab.try_now(sender.send(&[0; 10_000])).is_some() {}
    lab.pass(600 * SECOND);
    assert_eq!(
        (sender.state(), sender.counters().calls_made),
        (SessionState::Stalled(Stall::HeldBack), 1)
    );
    assert_eq!(lab.queue("default").condition(), Condition::Full);

    Call::open(&mut lab, hello("newcomer", Some(1), b""));
    let (mut elsewhere, _) = Call::open(&mut lab, with_meta("_queue", "other"));
    elsewhere.store(&mut lab, &[1]);
    let client = lab.client();
    let mut consumer = lab.now(client.consumer("default", "c")).unwrap().up_to_present();
    lab.now(consumer.by_ref().count());
    lab.now(consumer.commit()).unwrap();
    lab.now(sender.flush()).unwrap();
    assert_eq!(lab.queue("default").condition(), Condition::Ready);
}

#[test]
fn deduplication_outlives_deleted_records_and_a_restart() {
    let lab =
        &mut Lab::with(|config| (config.queue.max_size, config.queue.compress) = (50_000, false));
    Call::open(lab, hello("app", Some(1), &[1; 16])).0.store(lab, &[1, 2]);
    let queue = lab.queue("default");
    let mut consumer = lab.now(queue.consumer("c")).unwrap();
    while queue.status().first_offset < 10 {
        lab.now(queue.append([&[0; 5000]])).unwrap();
        while lab.try_now(consumer.next()).is_some() {}
        lab.now(consumer.commit()).unwrap();
    }
    lab.agent.restart().unwrap();
    assert_eq!(Call::refusal(lab, hello("app", Some(1), &[2; 16])), Code::AlreadyExists);
    let (mut call, _) = Call::open(lab, hello("app", Some(1), &[1; 16]));
    call.store(lab, &[2, 3]);
    assert_eq!(
        lab.stored().into_iter().filter(|it| it.starts_with('r')).collect::<Vec<_>>(),
        ["r3"]
    );
}

#[test]
fn only_idle_sessions_expire_by_the_agents_running_time_and_stay_expired() {
    let lab = &mut Lab::new();
    let last_seq_no =
        |lab: &mut Lab, id| Call::open(lab, hello(id, Some(1), &[1; 16])).1.last_seq_no;
    for id in ["idle", "returning"] {
        Call::open(lab, hello(id, Some(1), &[1; 16])).0.store(lab, &[5]);
    }
    let (mut live, _) = Call::open(lab, hello("live", Some(1), &[1; 16]));
    live.store(lab, &[5]);
    lab.clock.set_unix_micros(u64::MAX / 2);
    lab.pass(6 * DAY);
    assert_eq!(last_seq_no(lab, "returning"), 5);
    lab.pass(2 * DAY);
    assert_eq!(last_seq_no(lab, "idle"), 0);

    let agent = lab.agent.agent();
    lab.finish(agent.shutdown());
    lab.pass(30 * DAY);
    lab.agent.restart().unwrap();
    lab.pass(DAY);
    assert_eq!(["idle", "returning", "live"].map(|id| last_seq_no(lab, id)), [0, 5, 5]);
}

#[test]
fn sessions_expire_on_an_agent_that_restarts_every_few_hours() {
    let lab = &mut Lab::new();
    Call::open(lab, hello("old", None, b"")).0.store(lab, &[5]);
    for _ in 0..30 {
        lab.pass(DAY / 4);
        let agent = lab.agent.agent();
        lab.finish(agent.shutdown());
        lab.agent.restart().unwrap();
    }
    assert_eq!(Call::open(lab, hello("old", None, b"")).1.last_seq_no, 0);
}

#[test]
fn a_shutdown_acknowledges_what_it_has_and_ends_every_call() {
    let lab = &mut Lab::new();
    let silent = Call {
        requests: mpsc::unbounded().0,
        responses: lab.agent.agent().call(SESSION, stream::pending().boxed()).messages,
    };
    let (call, _) = Call::open(lab, hello("", Some(1), b""));
    call.send(batch(&[1]));
    lab.settle();
    let agent = lab.agent.agent();
    lab.finish(agent.shutdown());
    assert_eq!(
        [call.rest(lab), silent.rest(lab)],
        [(Some(1), Some(Code::Unavailable)), (None, Some(Code::Unavailable))]
    );
}

#[test]
fn one_bad_queue_and_stray_files_leave_the_others_working() {
    let mut lab = Lab::new();
    let future_segment = "ackline-data/bad/0.v99.seg".as_ref();
    for path in [
        future_segment,
        "ackline-data/not a name/x".as_ref(),
        "ackline-data/junk".as_ref(),
        "ackline-data/default/x.tmp".as_ref(),
    ] {
        lab.agent.disk().edit(path, |bytes| bytes.push(1));
    }
    lab.agent.restart().unwrap();
    let states: Vec<_> = lab
        .agent
        .agent()
        .queues()
        .into_iter()
        .map(|(name, queue)| (name.to_string(), queue.is_ok()))
        .collect();
    assert_eq!(states, [("bad".into(), false), ("default".into(), true)]);
    let sender = lab.sender(version(1));
    lab.now(sender.send("fine")).unwrap();

    assert_eq!(lab.agent.disk().read(future_segment), Some(vec![1]));
    lab.agent.disk().delete(future_segment);
    lab.pass(SECOND);
    lab.queue("bad");
}
