//! One run: set up a world, inflict faults, heal it, demand progress, and judge what is on disk.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ackline::GapCause;
use ackline::agent::AgentConfig;
use ackline::queue::{ConsumerStats, Finding, QueueConfig, QueueStats, WhenFull, verify};
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryStreamExt};

use crate::consumers::Consumer;
use crate::node::Node;
use crate::oracle::{Oracle, Sightings, Source};
use crate::producers::{self, Kind, Producer};
use crate::world::World;
use crate::{faults, forwarding};

const TIME_LIMIT: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Plan {
    RandomFaults,
    /// A small workload. The power fails after `at` disk operations, and `again_at` more.
    Crash {
        at: u64,
        again_at: Option<u64>,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) records: u64,
    pub(crate) faults: u64,
    pub(crate) starts: u64,
    pub(crate) disk_operations: u64,
    pub(crate) longest_recovery: u64,
    pub(crate) deleted_segments: bool,
    files: Vec<Option<Vec<u8>>>,
}

pub(crate) struct Run {
    pub(crate) world: World,
    pub(crate) node: Arc<Node>,
    /// Where the node forwards to, in some runs.
    far: Option<Arc<Node>>,
    pub(crate) oracle: Mutex<Oracle>,
    pub(crate) seen: Mutex<Sightings>,
    /// How many records a producer sends, and the most that it waits between two.
    pub(crate) quota: u64,
    pub(crate) pace_ms: u64,
    pub(crate) healed: AtomicBool,
    pub(crate) cursor_rotted: AtomicBool,
    pub(crate) finished_producers: AtomicU64,
}

/// Starts a new life of a producer or a consumer.
type Process = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) fn run(seed: u64, plan: Plan) -> Outcome {
    let run = Run::new(World::new(seed), plan);
    let faults = run.world.run(TIME_LIMIT, run.clone().play(plan));
    let node = &run.node;
    let disk_operations = node.disk.operations();
    faults::heal(node);

    let (storage, agent, queue) = node.autopsy();
    let (stats, mut seen) = (queue.stats(), run.seen.lock().unwrap());
    let entries: Vec<_> =
        queue.reader(None).up_to_present().try_collect().now_or_never().unwrap().unwrap();
    entries.iter().for_each(|entry| seen.note(entry));
    if let Some(far) = &run.far {
        faults::heal(far);
        forwarding::judge(far, &mut seen, stats.next_offset);
    }
    let records = run.oracle.lock().unwrap().judge(&seen, stats.next_offset);
    agent.shutdown().now_or_never().unwrap();
    let mut findings = verify(&storage, "ackline-data/default".as_ref()).unwrap().findings;
    if seen.allowed_gaps.contains(&GapCause::Dropped) {
        findings.retain(|finding| !matches!(finding, Finding::Gone { .. }));
    }
    assert!(findings.is_empty() || seen.allowed_gaps.contains(&GapCause::Damaged), "{findings:?}");
    Outcome {
        records,
        faults,
        starts: node.starts.load(Relaxed),
        disk_operations,
        longest_recovery: node.longest_recovery.load(Relaxed),
        deleted_segments: stats.first_offset > 0,
        files: node.disk.files().iter().map(|path| node.disk.read(path)).collect(),
    }
}

impl Run {
    fn new(world: World, plan: Plan) -> Arc<Self> {
        let (mut config, mut seen) = (AgentConfig::default(), Sightings::default());
        config.queue = QueueConfig { max_size: 24_000, min_free_space: 0, ..config.queue };
        let (mut quota, mut pace_ms) = (14, 50);
        if plan == Plan::RandomFaults {
            config.queue.max_size = world.choose(&[24_000, 50_000, 200_000, 10 << 30]);
            config.queue.min_free_space = world.choose(&[0, 0, 10_000]);
            config.max_protocol_version = u32::from(world.percent(90));
            (quota, pace_ms) = (world.pick(5..50), world.choose(&[20, 500, 5000]));
            if world.percent(10) {
                config.queue.when_full = WhenFull::DropOldest;
                seen.allowed_gaps.push(GapCause::Dropped);
            } else if world.percent(15) {
                // A consumer whose cursor has rotted may go back to before what was deleted.
                seen.allowed_gaps.extend([GapCause::Damaged, GapCause::Dropped]);
            }
        }
        Arc::new(Self {
            node: Node::new(&world, config),
            far: (plan == Plan::RandomFaults && world.percent(30))
                .then(|| forwarding::far_node(&world)),
            world,
            oracle: Mutex::default(),
            seen: Mutex::new(seen),
            quota,
            pace_ms,
            healed: false.into(),
            cursor_rotted: false.into(),
            finished_producers: 0.into(),
        })
    }

    pub(crate) fn offered(&self, source: Source, count: u64) {
        let mut oracle = self.oracle.lock().unwrap();
        oracle.promise(source).offered = oracle.promise(source).offered.max(count);
    }

    pub(crate) fn acknowledged(&self, source: Source, count: u64) {
        let mut oracle = self.oracle.lock().unwrap();
        oracle.promise(source).acknowledged = oracle.promise(source).acknowledged.max(count);
    }

    /// Returns the number of faults.
    async fn play(self: Arc<Self>, plan: Plan) -> u64 {
        let (world, node) = (&self.world, &self.node);
        let is_random = plan == Plan::RandomFaults;
        let any_kind = || match world.pick(..6) {
            0 | 1 => Kind::Ticket { resumes: world.percent(50) },
            other => Kind::Plain { version: u32::from(other > 2), fixed_id: world.percent(50) },
        };
        let kinds = match is_random {
            true => (0..world.pick(1..5)).map(|_| any_kind()).collect(),
            false => {
                vec![Kind::Ticket { resumes: true }, Kind::Plain { version: 1, fixed_id: false }]
            }
        };
        let producers: Vec<_> = kinds.into_iter().map(|kind| Producer::new(&self, kind)).collect();
        let consumer_count = if is_random { world.pick(1..3) } else { 1 };
        let consumers: Vec<_> =
            (0..consumer_count).map(|index| Consumer::new(&self, format!("c{index}"))).collect();
        let mut processes = Vec::<Process>::new();
        processes.extend(
            producers
                .iter()
                .cloned()
                .map(|it| Box::new(move || it.clone().live().boxed()) as Process),
        );
        processes.extend(
            consumers
                .iter()
                .cloned()
                .map(|it| Box::new(move || it.clone().live().boxed()) as Process),
        );

        let pusher =
            (is_random && world.percent(30)).then(|| self.oracle.lock().unwrap().new_source());
        let run = self.clone();
        let companion = move |agent| {
            let forwarding =
                run.far.as_ref().map(|far| forwarding::forward(&run.world, &agent, far));
            let pushing = pusher.map(|source| producers::push(run.clone(), source, agent).boxed());
            join_all(forwarding.into_iter().chain(pushing)).map(drop).boxed()
        };
        let alone = |far: &Arc<Node>| far.clone().keep_running(Arc::new(|_| async {}.boxed()));
        let _far = self.far.as_ref().map(|far| world.spawn(alone(far)));
        if let Plan::Crash { at, again_at } = plan {
            node.disk.kill_after(Some(at));
            *node.second_crash_at.lock().unwrap() = again_at;
        }
        let _node = world.spawn(node.clone().keep_running(Arc::new(companion)));
        let mut lives: Vec<_> = processes.iter().map(|start| world.spawn(start())).collect();

        let fault_count = if is_random { world.pick(1..40) } else { 0 };
        if is_random {
            let nodes: Vec<_> = [node].into_iter().chain(&self.far).cloned().collect();
            for node in &nodes {
                node.power_loss_chance.store(60, Relaxed);
                node.second_crash_chance.store(25, Relaxed);
            }
            // Each run has its own few kinds, so that rare combinations get their turn.
            let kinds: Vec<_> =
                (0..world.pick(2..12)).map(|_| world.pick(..faults::KINDS + 2)).collect();
            for _ in 0..fault_count {
                world.pause(self.pace_ms * self.quota / fault_count + 20).await;
                match world.choose(&kinds) {
                    faults::KINDS => {
                        let index = world.pick(..lives.len() as u64) as usize;
                        lives[index] = world.spawn(processes[index]());
                    }
                    // A write fails, its producer starts anew, and the agent dies soon after.
                    kind if kind > faults::KINDS => {
                        node.disk.fail_syncs(1);
                        world.pause(self.pace_ms).await;
                        let index = world.pick(..producers.len() as u64) as usize;
                        lives[index] = world.spawn(processes[index]());
                        world.pause(500).await;
                        node.kill();
                    }
                    kind => faults::inflict(&self, &world.choose::<Arc<Node>>(&nodes), kind).await,
                }
            }
            world.pause(5000).await;
            nodes.iter().for_each(|node| faults::heal(node));
        }
        self.healed.store(true, Relaxed);

        let is_pushed =
            |source| self.oracle.lock().unwrap().promise(source).acknowledged >= self.quota;
        let all_sent = || {
            self.finished_producers.load(Relaxed) == producers.len() as u64
                && pusher.is_none_or(is_pushed)
        };
        let all_read = |stats: QueueStats| {
            let forwarded =
                |it: &ConsumerStats| it.name.as_str() == forwarding::CONSUMER && it.lag == 0;
            consumers.iter().all(|consumer| consumer.confirmed() == Some(stats.next_offset))
                && (self.far.is_none() || stats.consumers.iter().any(forwarded))
        };
        world
            .until(|| all_sent() && node.queue().is_some_and(|queue| all_read(queue.stats())))
            .await;
        fault_count
    }
}
