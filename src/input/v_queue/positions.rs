//! Carries one consumer's position over, by reading the target from where the consumer stands and
//! committing what it has read in v_queue. It never commits an entry that was not imported, as
//! nobody has read that. It takes an existing consumer over only to move it, since that ends the
//! stream of a program that has moved to the agent already.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::pin::pin;

use anyhow::bail;
use futures::{FutureExt, TryStreamExt, select_biased};

use super::place::Place;
use super::report::Report;
use super::transfer::Transfer;
use crate::model::{Entry, Name};
use crate::queue::{Committer, ReadError, Reader};

pub(super) struct Carrier {
    old_name: String,
    name: Name,
    reader: Reader,
    committer: Option<Committer>,
    /// The first imported record that the consumer has not read, which `reader` has yielded.
    unread: Option<Place>,
    committed: u64,
    /// The offset after the last record that it is known to have read in v_queue.
    due: u64,
    /// The offset of the first entry that was not imported.
    foreign: Option<u64>,
    /// It was made in a queue that has deleted records, and has seen none yet.
    may_be_late: bool,
}

pub(super) struct Carried {
    name: Name,
    /// The offset that it should have, if unread entries that were not imported held it back.
    owed: Option<u64>,
}

impl Carried {
    /// Goes by the agent's `positions`, as the consumer may have moved there and read on.
    pub(super) fn summarize(&self, positions: &BTreeMap<String, u64>, report: &Report) -> String {
        let name = &self.name;
        let Some(&position) = positions.get(name.as_str()) else {
            return format!("  consumer {name} has been deleted");
        };
        if let Some(owed) = self.owed.filter(|&owed| position < owed) {
            report.problem(format_args!(
                "consumer {name} stays at offset {position}, as it has not read the entries there \
                 that were not imported; its old position is offset {owed}, and \
                 `ackline consumer seek` moves it"
            ));
        }
        format!("  consumer {name} is at offset {position}")
    }
}

impl Carrier {
    /// Makes the consumer if the agent has no position for it. That keeps its records from being
    /// deleted.
    pub(super) async fn open(
        transfer: &Transfer<'_>,
        old_name: &str,
        name: Name,
        known_position: Option<u64>,
    ) -> anyhow::Result<Self> {
        let (client, queue) = (&transfer.run.client, &transfer.target);
        let (reader, committer) = match known_position {
            Some(position) => (client.reader(queue, Some(position)).await?, None),
            None => {
                let (reader, committer) = client.consumer(queue, &name).await?.into_parts();
                (reader, Some(committer))
            }
        };
        let start = reader.position();
        let may_be_late = committer.is_some() && start > 0;
        Ok(Self {
            old_name: old_name.into(),
            name,
            reader,
            committer,
            unread: None,
            committed: start,
            due: start,
            foreign: None,
            may_be_late,
        })
    }

    /// Keeps up with the consumer until `end` is set to the target's last end.
    pub(super) async fn run(mut self, transfer: &Transfer<'_>, end: &Cell<Option<u64>>) -> Carried {
        let (name, report) = (self.name.clone(), transfer.report);
        let outcome = self.follow(transfer, end).await;
        match &outcome {
            Ok(()) => {}
            Err(error) if matches!(error.downcast_ref(), Some(ReadError::TakenOver)) => {
                report.note(format_args!("consumer {name} is left to whoever has taken it over"));
            }
            Err(error) => report.problem(format_args!("consumer {name}: {error:#}")),
        }
        let is_held_back = outcome.is_ok() && self.committed < self.due;
        Carried { name, owed: is_held_back.then_some(self.due) }
    }

    async fn follow(
        &mut self,
        transfer: &Transfer<'_>,
        end: &Cell<Option<u64>>,
    ) -> anyhow::Result<()> {
        loop {
            let end = end.get();
            let position = transfer.files().position_of(&self.old_name);
            let mut tick = pin!(transfer.run.tick().fuse());
            let has_arrived = match position {
                Ok(position) => select_biased! {
                    () = tick => false,
                    read = self.read_up_to(position, end, transfer).fuse() => read.map(|()| true)?,
                },
                Err(error) if end.is_some() => bail!("{error:#}, so it is not moved"),
                // Its consumer may be about to write it again.
                Err(_) => true,
            };
            let allowed = self.due.min(self.foreign.unwrap_or(u64::MAX));
            if allowed > self.committed {
                self.commit_below(allowed, transfer).await?;
            }
            match (has_arrived, end) {
                (true, Some(_)) => return Ok(()),
                (true, None) => tick.await,
                (false, _) => {}
            }
        }
    }

    async fn commit_below(
        &mut self,
        offset: u64,
        transfer: &Transfer<'_>,
    ) -> Result<(), ReadError> {
        let committer = match &self.committer {
            Some(committer) => committer,
            None => {
                let consumer = transfer.run.client.consumer(&transfer.target, &self.name).await?;
                // Whoever has moved it back wants those entries read again.
                if consumer.reader().position() < self.committed {
                    return Err(ReadError::TakenOver);
                }
                self.committer.insert(consumer.committer())
            }
        };
        committer.commit_below(offset, None).await?;
        self.committed = offset;
        Ok(())
    }

    /// Cancelling it loses nothing.
    async fn read_up_to(
        &mut self,
        position: Place,
        end: Option<u64>,
        transfer: &Transfer<'_>,
    ) -> anyhow::Result<()> {
        loop {
            if self.unread.take_if(|place| *place < position).is_some() {
                self.due = self.reader.position();
            }
            let offset = self.reader.position();
            if self.unread.is_some() || end.is_some_and(|end| offset >= end) {
                return Ok(());
            }
            self.unread = match self.reader.try_next().await? {
                Some(Entry::Record(record)) => Place::of(&record),
                Some(Entry::Gap(_)) => None,
                None => bail!("its stream has ended"),
            };
            let Some(place) = self.unread else {
                self.foreign.get_or_insert(offset);
                continue;
            };
            if std::mem::take(&mut self.may_be_late) && position < place {
                transfer.report.problem(format_args!(
                    "consumer {} is at {position} in v_queue, but the agent has deleted the \
                     records before {place}",
                    self.name
                ));
            }
        }
    }
}
