//! Bookmarks in memory, in their stored form.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::ensure;

use super::super::format;
use super::super::hub::Hub;
use super::super::log::Log;
use super::super::state::State;
use super::world::World;

/// For each log, the last synced version, or an empty one, and those saved since.
type Bookmarks = BTreeMap<PathBuf, Vec<String>>;

#[derive(Default)]
pub(super) struct Stored {
    bookmarks: Bookmarks,
    has_begun: bool,
    /// The tickets that have been saved.
    tickets: BTreeSet<String>,
    /// With the world's `novelties` then.
    backup: Option<(Bookmarks, usize)>,
}

pub(super) struct FakeState(pub(super) Rc<World>, pub(super) Rc<RefCell<Stored>>);

impl Stored {
    pub(super) fn lose_power(&mut self, world: &World) {
        for versions in self.bookmarks.values_mut() {
            *versions = vec![versions.swap_remove(world.below(versions.len()))];
        }
    }

    /// A backup that lacks a ticket, or a container's flush, can only repeat lines. So only the
    /// others are restored.
    pub(super) fn back_up_or_restore(&mut self, world: &World) {
        match self.backup.take() {
            Some((bookmarks, then)) if then == world.novelties.get() && !world.is_cri() => {
                world.tell("the state is restored");
                self.bookmarks = bookmarks;
                self.bookmarks.values_mut().for_each(|it| drop(it.drain(..it.len() - 1)));
                world.seen.borrow_mut().clear();
            }
            _ => self.backup = Some((self.bookmarks.clone(), world.novelties.get())),
        }
    }
}

impl FakeState {
    fn call(&self) -> anyhow::Result<()> {
        self.0.call();
        ensure!(!self.0.is_sender_dead(), "killed");
        Ok(())
    }
}

impl State for FakeState {
    fn load(&mut self, _: &Hub) -> anyhow::Result<Vec<Log>> {
        Ok(self.1.borrow().bookmarks.values().filter_map(|versions| newest(versions)).collect())
    }

    fn claim(&mut self, _: &Path) -> anyhow::Result<bool> {
        self.call().map(|()| true)
    }

    fn release(&mut self, _: &Path) {}

    fn reload(&mut self, path: &Path) -> anyhow::Result<Option<Log>> {
        Ok(self.1.borrow().bookmarks.get(path).and_then(|versions| newest(versions)))
    }

    fn save(&mut self, log: &Log) -> anyhow::Result<()> {
        self.call()?;
        let (text, mut stored) = (format::lines("agent", log).concat(), self.1.borrow_mut());
        let new =
            log.generations.iter().filter(|it| stored.tickets.insert(it.ticket.id().to_owned()));
        self.0.novelties.update({
            let count = new.count();
            move |old| old + count
        });
        let versions = stored.bookmarks.entry(log.path.clone()).or_insert(vec![String::new()]);
        if versions.last() != Some(&text) {
            let is_changed = |line: &&str| !versions.last().unwrap().contains(line);
            for (it, _) in log.generations.iter().zip(text.lines()).filter(|it| is_changed(&it.1)) {
                let (id, place, len) = (it.ticket.id(), it.place.display(), it.fingerprint.len);
                let progress =
                    (it.checkpoint.seq_no(), it.resume.0, it.cut, it.lost_until, it.has_copy);
                self.0.tell(format_args!("    {id:.4} {:?} {place} {len} {progress:?}", it.status));
            }
            self.0.tell("    saved");
            versions.push(text);
        }
        Ok(())
    }

    fn sync(&mut self, path: &Path) -> anyhow::Result<()> {
        self.call()?;
        if let Some(versions) =
            self.1.borrow_mut().bookmarks.get_mut(path).filter(|it| it.len() > 1)
        {
            self.0.stall();
            versions.drain(..versions.len() - 1);
            let mut seen = self.0.seen.borrow_mut();
            let all = newest(versions).into_iter().flat_map(|log| log.generations);
            seen.extend(all.map(|it| it.fingerprint));
            seen.sort_by_key(|it| (it.len, it.body));
            seen.dedup();
        }
        Ok(())
    }

    fn sync_if_many(&mut self, _: usize) -> anyhow::Result<()> {
        Ok(())
    }

    fn has_begun(&self, _: usize, _: bool) -> bool {
        self.1.borrow().has_begun
    }

    fn begin(&mut self) -> anyhow::Result<()> {
        let paths = Vec::from_iter(self.1.borrow().bookmarks.keys().cloned());
        paths.iter().try_for_each(|path| self.sync(path))?;
        self.1.borrow_mut().has_begun = true;
        Ok(())
    }
}

fn newest(versions: &[String]) -> Option<Log> {
    let text = versions.last().filter(|it| !it.is_empty())?;
    Some(format::parse([format::HEADER, &format::seal(text)].concat().as_bytes()).unwrap().log)
}
