//! Between agents in memory, on the manual clock.

use std::collections::BTreeMap;
use std::time::Duration;

use ackline::agent::{Access, AgentConfig};
use ackline::forward::{
    Delivery, Destination, Failure, ForwardConfig, Forwarder, Source, Standing, ToAgent,
};
use ackline::queue::{SeekTo, WhenFull};
use ackline::status::ForwarderStatus;
use ackline::testing::{ManualClock, MemoryAgent};
use ackline::{Client, Entry, Loss, Name, NewRecord, Queue, Record, Session, SessionConfig};
use futures::TryStreamExt;
use futures::executor::LocalPool;
use futures::future::RemoteHandle;
use futures::task::SpawnExt;

struct World {
    pool: LocalPool,
    clock: ManualClock,
}

impl World {
    fn new() -> Self {
        Self { pool: LocalPool::new(), clock: ManualClock::default() }
    }

    fn agent(&self, edit: impl FnOnce(&mut AgentConfig)) -> MemoryAgent {
        let mut config = AgentConfig::default();
        edit(&mut config);
        let (agent, serving) = MemoryAgent::start(&self.clock, config).unwrap();
        self.pool.spawner().spawn(serving).unwrap();
        agent
    }

    fn pair(&self) -> (MemoryAgent, MemoryAgent) {
        (self.agent(|_| {}), self.agent(|_| {}))
    }

    /// An agent that starts on a snapshot of another's disk.
    fn copy(&self, original: &MemoryAgent) -> MemoryAgent {
        let copy = self.agent(|_| {});
        for path in original.disk().files() {
            copy.disk().edit(&path, |bytes| *bytes = original.disk().read(&path).unwrap());
        }
        copy.restart().unwrap();
        copy
    }

    /// Dropping the handle kills the forwarder.
    fn forward(&mut self, near: &MemoryAgent, far: &MemoryAgent) -> RemoteHandle<()> {
        let to = ToAgent::new("far", far.transport(), self.clock.clone(), SessionConfig::default());
        let config = ForwardConfig::new(name("logs"), name("out"));
        let run = Forwarder::new(&near.agent(), config, to).run();
        let handle = self.pool.spawner().spawn_with_handle(run).unwrap();
        self.settle();
        handle
    }

    fn queue(&mut self, agent: &MemoryAgent) -> Queue {
        self.pool.run_until(agent.agent().create_queue(&name("logs"))).unwrap()
    }

    fn append<'a>(
        &mut self,
        agent: &MemoryAgent,
        records: impl IntoIterator<Item = impl Into<NewRecord<'a>>>,
    ) {
        let queue = self.queue(agent);
        self.pool.run_until(queue.append(records)).unwrap();
        self.settle();
    }

    fn losses(&mut self, agent: &MemoryAgent) -> Vec<String> {
        let entries = self.queue(agent).reader(None).up_to_present().try_collect::<Vec<_>>();
        let detail = |entry| {
            if let Entry::Gap(gap) = entry {
                Some(gap.detail().unwrap().into_owned())
            } else {
                None
            }
        };
        self.pool.run_until(entries).unwrap().into_iter().filter_map(detail).collect()
    }

    fn lag(&mut self, agent: &MemoryAgent) -> u64 {
        self.queue(agent).status().consumers[0].lag
    }

    /// Long enough for any retry.
    fn settle(&mut self) {
        for _ in 0..24 {
            self.pool.run_until_stalled();
            self.clock.advance(Duration::from_millis(500));
        }
        self.pool.run_until_stalled();
    }
}

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn texts(agent: &MemoryAgent, queue: &str) -> Vec<String> {
    let text = |record: &Record| String::from_utf8_lossy(record.payload()).into_owned();
    agent.stored(queue).iter().map(text).collect()
}

fn stats(agent: &MemoryAgent) -> ForwarderStatus {
    agent.agent().status().forwarders.remove(0)
}

#[test]
fn a_record_keeps_its_timestamp_metadata_and_origin_over_two_hops() {
    let mut world = World::new();
    let ((near, middle), far) = (world.pair(), world.agent(|_| {}));
    let _hops = (world.forward(&near, &middle), world.forward(&middle, &far));
    let meta = [("level", "warn"), ("_origin_session", "someone else")];
    let record = NewRecord::new(b"\0\xff\r\n").with_timestamp(42).with_meta(&meta);
    let queue = world.queue(&near);
    world.pool.run_until(queue.append_as("app", 1, [NewRecord::new(""), record])).unwrap();
    world.settle();

    let (first_hop, arrived) = (&middle.stored("logs")[1], &far.stored("logs")[1]);
    assert_eq!((arrived.payload(), arrived.timestamp()), (&b"\0\xff\r\n"[..], 42));
    assert_eq!(arrived.meta_value("level"), Some("warn"));
    assert_eq!(arrived.meta_value("_origin_session"), Some("app"));
    assert_eq!(arrived.meta_value("_origin_seq_no"), Some("2"));
    let (first, second) = arrived.meta_value("_forwarded_by").unwrap().split_once(',').unwrap();
    assert_eq!(first_hop.meta_value("_forwarded_by"), Some(first));
    assert!(second.len() == 32 && second != first, "{second}");
    assert_eq!((stats(&near).forwarded, stats(&near).errors, world.lag(&near)), (2, 0, 0));
}

#[test]
fn each_record_of_a_mixed_backlog_arrives_with_its_own_metadata_and_its_sessions() {
    const OWN: [&[(&str, &str)]; 5] = [
        &[],
        &[("host", "own")],
        &[("level", "warn"), ("_origin_seq_no", "forged")],
        &[("_forwarded_by", "a")],
        &[("_forwarded_by", "b")],
    ];
    let mut world = World::new();
    let (near, far) = world.pair();
    let senders = ["one", "two"].map(|host| {
        let meta = [("host".into(), host.into())].into();
        let config = SessionConfig { queue: Some(name("logs")), meta, ..Default::default() };
        let (sender, session) = Session::new(near.transport(), world.clock.clone(), config);
        world.pool.spawner().spawn(session).unwrap();
        sender
    });
    // Runs of each length, of which the last fills several batches.
    for (turn, count) in [1, 1, 2, 1, 3].repeat(4).into_iter().chain([2500]).enumerate() {
        let (sender, payload) = (&senders[turn / 7 % 2], format!("{turn:1000}"));
        for _ in 0..count {
            sender.try_feed(NewRecord::new(&payload).with_meta(OWN[turn % 5])).unwrap();
        }
        world.pool.run_until(sender.flush()).unwrap();
    }
    let _forwarder = world.forward(&near, &far);

    let (sent, arrived) = (near.stored("logs"), far.stored("logs"));
    assert_eq!((sent.len(), arrived.len()), (2532, 2532));
    let identity = arrived[0].meta_value("_forwarded_by").unwrap();
    for (sent, arrived) in sent.iter().zip(&arrived) {
        let (mut wanted, seq_no) = (BTreeMap::from_iter(sent.meta()), sent.seq_no().to_string());
        let path = wanted.get("_forwarded_by").map(|passed| format!("{passed},{identity}"));
        if path.is_none() {
            wanted.extend([("_origin_session", sent.session_id()), ("_origin_seq_no", &seq_no)]);
        }
        wanted.insert("_forwarded_by", path.as_deref().unwrap_or(identity));
        assert_eq!(
            (arrived.payload(), BTreeMap::from_iter(arrived.meta())),
            (sent.payload(), wanted)
        );
    }
}

#[test]
fn power_loss_between_the_store_and_the_commit_leaves_one_copy() {
    let mut world = World::new();
    let (near, far) = world.pair();
    let forwarder = world.forward(&near, &far);
    far.hold_acks(true);
    world.append(&near, ["a", "b"]);
    assert_eq!((texts(&far, "logs").len(), world.lag(&near)), (2, 2));

    drop(forwarder);
    world.settle();
    near.restart().unwrap();
    far.restart().unwrap();
    far.hold_acks(false);
    let _forwarder = world.forward(&near, &far);
    world.append(&near, ["c"]);
    assert_eq!(texts(&far, "logs"), ["a", "b", "c"]);
    assert_eq!(world.lag(&near), 0);
}

#[test]
fn an_absent_or_refusing_agent_pauses_forwarding_and_is_shown() {
    let mut world = World::new();
    let (near, far) = world.pair();
    let _forwarder = world.forward(&near, &far);
    far.set_reachable(false);
    world.append(&near, ["a"]);
    assert!(stats(&near).paused && stats(&near).last_error.unwrap().contains("not connected"));

    far.agent().set_access(Access { shared_secret: Some("key".into()), ..Access::default() });
    far.set_reachable(true);
    world.append(&near, ["b"]);
    assert!(stats(&near).paused && stats(&near).last_error.unwrap().contains("Unauthenticated"));
    assert_eq!(world.lag(&near), 2);

    far.agent().set_access(Access::default());
    world.settle();
    assert_eq!(texts(&far, "logs"), ["a", "b"]);
    assert!(!stats(&near).paused && stats(&near).last_error.is_some());
}

#[test]
fn every_size_around_the_far_limit_arrives_or_is_a_dead_letter() {
    let mut world = World::new();
    let near = world.agent(|config| config.max_message_size = 1000);
    let far = world.agent(|config| config.max_message_size = 1000);
    let _forwarder = world.forward(&near, &far);
    let records: Vec<_> = (700..=1000).flat_map(|size| ["x".repeat(size), "-".into()]).collect();
    world.append(&near, &records);

    let letters = near.stored("logs-dead-letters");
    let smallest = letters[0].payload().len();
    assert!(smallest > 900, "{smallest} bytes fit");
    let (large, small): (Vec<_>, Vec<_>) = records.into_iter().partition(|r| r.len() >= smallest);
    assert_eq!((texts(&far, "logs"), texts(&near, "logs-dead-letters")), (small, large));
    let last = letters.last().unwrap();
    assert!(last.meta_value("_dead_letter_reason").unwrap().contains("limit of 1000"));
    assert_eq!(last.meta_value("_dead_letter_offset"), Some("600"));
    assert_eq!((stats(&near).dead_lettered, world.lag(&near)), (letters.len() as u64, 0));
}

#[test]
fn a_record_with_no_room_for_more_keys_is_a_dead_letter_with_all_of_them() {
    let mut world = World::new();
    let (near, far) = world.pair();
    let _forwarder = world.forward(&near, &far);
    let keys: Vec<_> = (0..NewRecord::MAX_KEYS).map(|key| key.to_string()).collect();
    let meta: Vec<_> = keys.iter().map(|key| (key.as_str(), "v")).collect();
    world.append(&near, [NewRecord::new("wide").with_meta(&meta), NewRecord::new("next")]);
    assert_eq!(texts(&far, "logs"), ["next"]);
    let letter = &near.stored("logs-dead-letters")[0];
    assert_eq!(letter.meta().filter(|label| label.1 == "v").count(), keys.len());
}

#[test]
fn a_dead_letter_is_kept_once_wherever_the_power_fails() {
    for operations in 0.. {
        let mut world = World::new();
        let (near, far) = (world.agent(|_| {}), world.agent(|far| far.max_message_size = 1000));
        let large = "x".repeat(2000);
        world.append(&near, ["a", &large, "b"]);
        near.disk().kill_after(Some(operations));
        let forwarder = world.forward(&near, &far);
        let has_survived = !stats(&near).paused;
        drop(forwarder);
        world.settle();
        near.disk().kill_after(None);
        near.restart().unwrap();
        let _forwarder = world.forward(&near, &far);
        assert_eq!(texts(&far, "logs"), ["a", "b"], "after {operations} operations");
        assert_eq!(texts(&near, "logs-dead-letters"), [large], "after {operations} operations");
        if has_survived {
            return assert!(operations > 10);
        }
        assert!(operations < 500, "it never gets through");
    }
}

#[test]
fn a_gap_is_passed_on() {
    let mut world = World::new();
    let near = world.agent(|config| {
        config.queue.compress = false;
        (config.queue.max_size, config.queue.when_full) = (256 << 10, WhenFull::DropOldest);
    });
    let far = world.agent(|_| {});
    drop(world.forward(&near, &far));
    for _ in 0..40 {
        world.append(&near, ["x".repeat(20_000)]);
    }
    let _forwarder = world.forward(&near, &far);

    let beyond = world.agent(|_| {});
    let _next_hop = world.forward(&far, &beyond);

    let first = near.stored("logs")[0].offset();
    for agent in [&far, &beyond] {
        assert_eq!(
            world.losses(agent),
            [format!("offsets 0-{} of the forwarded queue: dropped", first - 1)]
        );
        assert_eq!(agent.stored("logs").len() as u64, 40 - first);
    }
}

#[test]
fn a_loss_report_goes_round_a_loop_once() {
    let mut world = World::new();
    let (one, other) = world.pair();
    let _loop = (world.forward(&one, &other), world.forward(&other, &one));
    world.append(&one, [&Loss::new("3 lines")]);
    assert_eq!((world.losses(&one).len(), world.losses(&other)), (2, vec!["3 lines".into()]));
}

#[test]
fn a_far_agent_that_is_restored_or_wiped_is_refilled_also_while_the_forwarder_is_down() {
    for (is_wiped, is_down) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = World::new();
        let (near, far) = world.pair();
        let mut forwarder = Some(world.forward(&near, &far));
        world.append(&near, ["a"]);
        let backup = if is_wiped { Default::default() } else { far.disk().snapshot() };
        world.append(&near, ["b", "c"]);
        if is_down {
            forwarder = None;
            world.settle();
            near.restart().unwrap();
        }
        far.restore(&backup).unwrap();
        world.append(&near, ["d"]);
        let _forwarder = forwarder.unwrap_or_else(|| world.forward(&near, &far));
        assert_eq!(texts(&far, "logs"), ["a", "b", "c", "d"], "{is_wiped} {is_down}");
    }
}

#[test]
fn a_wipe_is_noticed_under_a_new_address_before_any_new_record() {
    let mut world = World::new();
    let (near, far) = world.pair();
    let forwarder = world.forward(&near, &far);
    world.append(&near, ["a"]);
    drop(forwarder);
    world.settle();
    let to = ToAgent::new("renamed", far.transport(), world.clock.clone(), Default::default());
    let config = ForwardConfig::new(name("logs"), name("out"));
    world.pool.spawner().spawn(Forwarder::new(&near.agent(), config, to).run()).unwrap();
    world.settle();
    far.restore(&Default::default()).unwrap();
    world.append(&near, ["b"]);
    assert_eq!(texts(&far, "logs"), ["a", "b"]);
}

#[test]
fn a_far_agent_that_has_only_forgotten_the_forwarder_gets_nothing_twice() {
    let mut world = World::new();
    let near = world.agent(|_| {});
    let far = world.agent(|config| config.queue.session_retention = Duration::from_secs(20));
    let forwarder = world.forward(&near, &far);
    world.append(&near, ["a"]);
    drop(forwarder);
    (0..5).for_each(|_| world.append(&far, ["other"]));
    let _forwarder = world.forward(&near, &far);
    world.append(&near, ["b"]);
    assert_eq!(texts(&far, "logs"), ["a", "other", "other", "other", "other", "other", "b"]);
}

#[test]
fn no_stream_can_take_a_forwarders_consumer() {
    let mut world = World::new();
    let (near, far) = world.pair();
    far.set_reachable(false);
    let _forwarder = world.forward(&near, &far);
    let client = Client::new(near.transport(), world.clock.clone());
    let refusal = world.pool.run_until(client.consumer("logs", "out")).err().unwrap();
    assert!(refusal.to_string().contains("held by a forwarder"), "{refusal}");
}

#[test]
fn a_destination_that_misbehaves_pauses_its_forwarder_and_skips_nothing() {
    struct Wrong(u64, Option<usize>);

    #[async_trait::async_trait]
    impl Destination for Wrong {
        fn describe(&self) -> String {
            "wrong".into()
        }

        async fn open(&mut self, _: &Source) -> Result<Standing, Failure> {
            Ok(Standing { start: self.0, has_lost: false })
        }

        async fn deliver(&mut self, _: &[Entry]) -> Result<Delivery, Failure> {
            Ok(Delivery::Stored(self.1.expect("the test asked for this panic")))
        }

        async fn idle(&mut self) -> Failure {
            std::future::pending().await
        }

        fn close(&mut self) {}
    }

    for (wrong, why) in [
        (Wrong(3, Some(1)), "the queue ends at 2"),
        (Wrong(0, Some(0)), "claims 0 of 2"),
        (Wrong(0, Some(3)), "claims 3 of 2"),
        (Wrong(0, None), "panicked"),
    ] {
        let mut world = World::new();
        let near = world.agent(|_| {});
        world.append(&near, ["a", "b"]);
        let config = ForwardConfig::new(name("logs"), name("out"));
        world.pool.spawner().spawn(Forwarder::new(&near.agent(), config, wrong).run()).unwrap();
        world.settle();
        assert!(stats(&near).paused && stats(&near).last_error.unwrap().contains(why), "{why}");
        assert_eq!(world.lag(&near), 2);
    }
}

#[test]
fn seeking_back_or_deleting_the_consumer_repeats_nothing_and_seeking_ahead_skips() {
    let mut world = World::new();
    let (near, far) = world.pair();
    let forwarder = world.forward(&near, &far);
    world.append(&near, ["a"]);
    let (queue, out) = (world.queue(&near), name("out"));
    world.pool.run_until(queue.seek_consumer(&out, SeekTo::Start)).unwrap();
    world.append(&near, ["b"]);
    world.pool.run_until(queue.delete_consumer(&out)).unwrap();
    world.append(&near, ["c"]);
    assert_eq!((world.lag(&near), stats(&near).errors), (0, 0));

    drop(forwarder);
    far.set_reachable(false);
    world.append(&near, ["skipped"]);
    let _forwarder = world.forward(&near, &far);
    world.pool.run_until(queue.seek_consumer(&out, SeekTo::End)).unwrap();
    far.set_reachable(true);
    world.append(&near, ["d"]);
    assert_eq!(texts(&far, "logs"), ["a", "b", "c", "d"]);
}

#[test]
fn a_loop_ends_after_one_round() {
    let mut world = World::new();
    let (one, other) = world.pair();
    let _loop = (world.forward(&one, &other), world.forward(&other, &one));
    world.append(&one, ["a"]);
    assert_eq!((texts(&one, "logs").len(), texts(&other, "logs").len()), (2, 1));
    let letter = &one.stored("logs-dead-letters")[0];
    assert!(letter.meta_value("_dead_letter_reason").unwrap().contains("loop"));
}

#[test]
fn a_restored_backup_forwards_its_new_records_however_far_it_has_grown() {
    let mut world = World::new();
    let (near, far) = world.pair();
    let forwarder = world.forward(&near, &far);
    far.hold_acks(true);
    world.append(&near, ["shared"]);
    let restored = world.copy(&near);
    far.hold_acks(false);
    world.append(&near, ["a", "b"]);
    drop(forwarder);

    for records in [["c", "d"], ["e", "f"]] {
        world.append(&restored, records);
        restored.restart().unwrap();
    }
    let _forwarder = world.forward(&restored, &far);
    assert_eq!(texts(&far, "logs"), ["shared", "a", "b", "c", "d", "e", "f"]);
    assert_eq!((world.lag(&restored), stats(&restored).errors), (0, 0));
}

#[test]
fn machines_from_one_image_forward_side_by_side() {
    let mut world = World::new();
    let (image, far) = world.pair();
    world.append(&image, ["shared"]);
    let machines = [(); 3].map(|()| world.copy(&image));
    let _forwarders = machines.each_ref().map(|machine| world.forward(machine, &far));
    let mut expected = vec!["shared".to_owned()];
    for round in 0..3 {
        for (number, machine) in machines.iter().enumerate() {
            expected.push(format!("{number}.{round}"));
            world.append(machine, expected.last());
        }
        far.cut();
    }
    assert_eq!(texts(&far, "logs"), expected);
}

#[test]
fn a_seek_back_repeats_nothing_of_an_era_that_the_far_agent_has_forgotten() {
    let (mut world, retention) = (World::new(), Duration::from_secs(60));
    let near = world.agent(|_| {});
    let far = world.agent(|config| config.queue.session_retention = retention);
    world.append(&near, ["old"]);
    near.restart().unwrap();
    let _forwarder = world.forward(&near, &far);
    (0..10).for_each(|_| world.append(&near, ["new"]));
    let queue = world.queue(&near);
    world.pool.run_until(queue.seek_consumer(&name("out"), SeekTo::Start)).unwrap();
    world.settle();
    assert_eq!((texts(&far, "logs").len(), world.lag(&near)), (11, 0));
}

#[test]
fn the_forwarder_ends_with_its_agent() {
    let mut world = World::new();
    let (near, far) = world.pair();
    far.set_reachable(false);
    let forwarder = world.forward(&near, &far);
    world.pool.run_until(near.agent().shutdown());
    world.pool.run_until(forwarder);
    assert_eq!(near.agent().status().forwarders, []);
}
