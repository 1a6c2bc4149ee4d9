//! The file tracker against writers that do their worst, on a fake directory and the manual clock.
//! It is compiled into the library's own tests, since the tracker's seams are private.
//!
//! `ACKLINE_SEEDS=0..100000` chooses the seeds. With a single one, `ACKLINE_SEEDS=7`, it prints
//! what happens.
//!
//! The faults:
//! - Writers append whole and half lines, and rotate in every way of [`writer::Way`], one system
//!   call at a time, between any two calls that the tracker makes.
//! - Inodes are reused, birth times may be missing, file times are coarse, and notifications may
//!   be missing.
//! - A sync of the state takes up to ten seconds.
//! - The sender is killed, also within a scan, loses power, and gets an older state back. Some runs
//!   follow and some do not.
//! - The agent is away, loses power, holds its acks and is restored from a backup.

mod dir;
mod oracle;
mod state;
mod world;
mod writer;

use std::cell::RefCell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::executor::LocalPool;
use futures::future::{self, RemoteHandle};
use futures::task::LocalSpawnExt;

use self::dir::FakeDir;
use self::state::{FakeState, Stored};
use self::world::World;
use super::hub::Hub;
use super::log::OpenFiles;
use super::roster::Roster;
use super::tracker::Tracker;
use super::{FilesConfig, watch};
use crate::input::{Observer, Target};
use crate::runtime::Lock;
use crate::testing::{ManualClock, MemoryAgent, MemoryDisk};

const STEPS: usize = 120;

struct Run {
    world: Rc<World>,
    pool: LocalPool,
    agent: MemoryAgent,
    state: Rc<RefCell<Stored>>,
    complaints: Arc<Complaints>,
    sender: Option<RemoteHandle<anyhow::Result<()>>>,
    is_following: bool,
    agent_backup: Option<MemoryDisk>,
    was_restored: bool,
}

/// Warnings and errors.
#[derive(Default)]
struct Complaints(Lock<Vec<String>>);

impl Observer for Complaints {
    fn note(&self, _: fmt::Arguments<'_>) {}

    fn warning(&self, text: fmt::Arguments<'_>) {
        self.0.lock().push(text.to_string());
    }

    fn error(&self, text: fmt::Arguments<'_>) {
        self.warning(text);
    }
}

impl Run {
    fn new(seed: u64, is_told: bool) -> Self {
        let (clock, pool) = (ManualClock::with_seed(seed), LocalPool::new());
        let (agent, serving) = MemoryAgent::start(&clock, Default::default()).unwrap();
        pool.spawner().spawn_local(serving).unwrap();
        let world = Rc::new(World::new(seed, clock, is_told));
        let (state, complaints, sender, agent_backup) = Default::default();
        Self {
            world,
            pool,
            agent,
            state,
            complaints,
            sender,
            is_following: true,
            agent_backup,
            was_restored: false,
        }
    }

    fn play(&mut self) {
        // What has rotated before the first run is not its business.
        self.start(true);
        self.world.disturb();
        let may_restore = self.world.one_in(4);
        for _ in 0..STEPS {
            match self.world.below(40) {
                0 => self.kill(),
                1 => {
                    self.kill();
                    self.world.tell("the sender loses power");
                    self.state.borrow_mut().lose_power(&self.world);
                }
                2 => self.world.doom_sender(),
                3..=6 if self.sender.is_none() => self.start(!self.world.one_in(3)),
                7 => self.set_agent(self.world.one_in(2), self.world.one_in(3)),
                8 => {
                    self.world.tell("the agent loses power");
                    self.agent.restart().unwrap();
                }
                9 if may_restore => self.back_up_or_restore_agent(),
                10 if self.sender.is_none() => {
                    self.state.borrow_mut().back_up_or_restore(&self.world)
                }
                11 if self.world.one_in(3) => self.settle_and_check(),
                12..=28 => (0..=self.world.below(6)).for_each(|_| self.world.write()),
                _ => self.pass([1, 3, 30, 250, 1500, 12_000][self.world.below(6)]),
            }
        }
        self.settle_and_check();
    }

    fn start(&mut self, follow: bool) {
        self.world.tell(format_args!("a sender starts, follow: {follow}"));
        self.world.revive_sender();
        let clock = Arc::new(self.world.clock.clone());
        let (name, transport) = ("agent".into(), Arc::new(self.agent.transport()));
        let target = Target { name, transport, clock: clock.clone(), secret: None, timeout: None };
        let config = FilesConfig {
            files: vec!["".into()],
            decoding: self.world.decoding(),
            follow,
            ..Default::default()
        };
        let (hub, sessions) = Hub::new(config, target, self.complaints.clone(), clock);
        let (dir, mut state) =
            (FakeDir(self.world.clone()), FakeState(self.world.clone(), self.state.clone()));
        let open_files = OpenFiles::new([0, 1, 100, 100][self.world.below(4)]);
        let send = async move {
            let track =
                async { Tracker::run(Roster::open(&dir, &mut state, &hub, &open_files)?).await };
            watch::run(&hub, sessions, track, future::pending()).await
        };
        self.sender = Some(self.pool.spawner().spawn_local_with_handle(send).unwrap());
        self.is_following = follow;
        self.pass(0);
    }

    fn kill(&mut self) {
        self.world.tell("the sender is killed");
        self.sender = None;
        self.pool.run_until_stalled();
    }

    fn set_agent(&self, is_reachable: bool, holds_acks: bool) {
        self.world
            .tell(format_args!("the agent is reachable: {is_reachable}, holds acks: {holds_acks}"));
        self.agent.set_reachable(is_reachable);
        self.agent.hold_acks(holds_acks);
    }

    fn back_up_or_restore_agent(&mut self) {
        self.world.tell(if self.agent_backup.is_some() {
            "the agent is restored"
        } else {
            "the agent is backed up"
        });
        match self.agent_backup.take() {
            Some(backup) => {
                self.agent.restore(&backup).unwrap();
                self.was_restored = true;
            }
            None => self.agent_backup = Some(self.agent.disk().snapshot()),
        }
    }

    fn pass(&mut self, millis: u64) {
        self.world.clock.advance(Duration::from_millis(millis));
        self.world.count_calls_anew();
        self.pool.run_until_stalled();
        if let Some(outcome) = self.sender.as_mut().and_then(FutureExt::now_or_never) {
            self.sender = None;
            self.world.tell(format_args!("the sender ends: {outcome:?}"));
            assert!(
                self.world.is_sender_dead() || outcome.is_ok() && !self.is_following,
                "{outcome:?}"
            );
        }
    }

    /// With all faults over and the writers at rest, everything must arrive.
    fn settle_and_check(&mut self) {
        self.world.rest();
        self.set_agent(true, false);
        if self.sender.is_none() || !self.is_following || self.world.is_sender_dead() {
            self.kill();
            self.start(true);
        }
        self.world.revive_sender();
        for millis in [6000, 6000, 35_000, 35_000] {
            self.pass(millis);
            (0..4).for_each(|_| self.pass(300));
        }
        let entries = oracle::entries(&self.agent);
        let complaints = self.complaints.0.lock().clone();
        oracle::check(&self.world, &entries, &complaints, self.was_restored);
        self.world.disturb();
    }
}

#[test]
fn every_line_is_stored_once_and_every_known_loss_is_a_gap() {
    let seeds = std::env::var("ACKLINE_SEEDS").unwrap_or("0..500".into());
    let (seeds, is_told) = match seeds.split_once("..") {
        Some((first, end)) => (first.parse().unwrap()..end.parse().unwrap(), false),
        None => (seeds.parse().unwrap()..seeds.parse::<u64>().unwrap() + 1, true),
    };
    let fails = |&seed: &u64| {
        let outcome = catch_unwind(AssertUnwindSafe(|| Run::new(seed, is_told).play()));
        outcome
            .map_err(|panic| if is_told { resume_unwind(panic) } else { eprintln!("seed {seed}") })
            .is_err()
    };
    assert_eq!(Vec::from_iter(seeds.filter(fails).take(10)), [0_u64; 0], "these seeds fail");
}
