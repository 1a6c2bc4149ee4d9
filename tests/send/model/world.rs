//! What one seed chooses, and when the writers get their turn.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use super::super::content::Content;
use super::super::fingerprint::Fingerprint;
use super::dir::Files;
use super::writer::{Text, Writer};
use crate::decode::{Decoding, Format, Join};
use crate::runtime::Clock;
use crate::testing::ManualClock;

/// More calls than this with no time passing are a livelock.
const MAX_CALLS: u32 = 1_000_000;

pub(super) struct World {
    pub(super) clock: ManualClock,
    pub(super) kind: Kind,
    /// The argument is `*.log*`, which matches rotations too, and not `*.log`.
    pub(super) matches_rotations: bool,
    pub(super) is_watched: bool,
    pub(super) files: RefCell<Files>,
    pub(super) texts: RefCell<Vec<Text>>,
    /// What the sender has durably known to exist.
    pub(super) seen: RefCell<Vec<Fingerprint>>,
    /// How many times a ticket has been made, or a log replaced.
    pub(super) novelties: Cell<usize>,
    writers: RefCell<Vec<Writer>>,
    random: RefCell<fastrand::Rng>,
    /// A writer cuts in at one of this many calls. At 0, nothing goes wrong.
    calm: Cell<usize>,
    calls: Cell<u32>,
    /// How many more calls the sender lives for.
    life: Cell<Option<usize>>,
    is_told: bool,
}

/// What the logs hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Lines,
    Joined,
    Cri,
    JoinedCri,
}

impl World {
    pub(super) fn new(seed: u64, clock: ManualClock, is_told: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let kinds =
            [Kind::Lines, Kind::Lines, Kind::Lines, Kind::Joined, Kind::Cri, Kind::JoinedCri];
        let (texts, seen, novelties, writers, calm, calls, life) = Default::default();
        let world = Self {
            kind: kinds[random.usize(..kinds.len())],
            matches_rotations: random.bool(),
            is_watched: random.bool(),
            files: RefCell::new(Files::new(clock.clone(), random.bool())),
            random: RefCell::new(random),
            clock,
            texts,
            seen,
            novelties,
            writers,
            calm,
            calls,
            life,
            is_told,
        };
        world
            .tell(format_args!("{:?}, matches rotations: {}", world.kind, world.matches_rotations));
        let names = &["app.log", "db.log"][..1 + usize::from(world.one_in(4))];
        world.writers.replace(names.iter().map(|name| Writer::new(name, &world)).collect());
        world
    }

    pub(super) fn decoding(&self) -> Decoding {
        let is_joined = matches!(self.kind, Kind::Joined | Kind::JoinedCri);
        let join = if is_joined { Join::record_start("^[a-z]").unwrap() } else { Join::Nothing };
        Decoding {
            format: if self.is_cri() { Format::Cri } else { Format::Lines },
            join,
            encoding: None,
        }
    }

    pub(super) fn is_cri(&self) -> bool {
        matches!(self.kind, Kind::Cri | Kind::JoinedCri)
    }

    /// How much of a text the sender has durably known.
    pub(super) fn known_len(&self, text: &Text) -> usize {
        let (content, seen) =
            (Content::new(Rc::new(text.bytes.clone())).unwrap(), self.seen.borrow());
        seen.iter()
            .filter(|it| it.is_in(&content).unwrap())
            .map(|it| it.len as usize)
            .max()
            .unwrap_or(0)
    }

    pub(super) fn below(&self, end: usize) -> usize {
        self.random.borrow_mut().usize(..end)
    }

    pub(super) fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(super) fn tell(&self, what: impl Display) {
        if self.is_told {
            println!("{:>7} {what}", self.clock.unix_micros() / 1000 % 10_000_000);
        }
    }

    /// One system call of one writer.
    pub(super) fn write(&self) {
        let mut writers = self.writers.borrow_mut();
        let index = self.below(writers.len());
        self.clock.advance(Duration::from_micros(self.below(3000) as u64));
        writers[index].step(self);
    }

    /// Comes before each call that the tracker makes.
    pub(super) fn call(&self) {
        assert!(self.calls.replace(self.calls.get() + 1) < MAX_CALLS, "a livelock");
        self.life.set(self.life.get().map(|left| left.saturating_sub(1)));
        if self.calm.get() > 0 && self.one_in(self.calm.get()) {
            (0..=self.below(5)).for_each(|_| self.write());
        }
    }

    pub(super) fn stall(&self) {
        if self.calm.get() > 0 && self.one_in(30) {
            self.tell("a sync stalls");
            (0..self.below(40)).for_each(|_| self.write());
            self.clock.advance(Duration::from_millis(self.below(10_000) as u64));
        }
    }

    pub(super) fn disturb(&self) {
        self.calm.set([60, 200, 1000][self.below(3)]);
    }

    /// The writers finish what they have begun, and stop.
    pub(super) fn rest(&self) {
        self.calm.set(0);
        self.writers.borrow_mut().iter_mut().for_each(|writer| writer.finish(self));
        self.tell("the writers rest");
    }

    pub(super) fn count_calls_anew(&self) {
        self.calls.set(0);
    }

    pub(super) fn doom_sender(&self) {
        self.life.set(self.life.get().or(Some(self.below(200))));
    }

    pub(super) fn revive_sender(&self) {
        self.life.set(None);
    }

    pub(super) fn is_sender_dead(&self) -> bool {
        self.life.get() == Some(0)
    }
}
