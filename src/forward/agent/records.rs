//! Turns entries into the records of a session, whose numbers are offsets plus one.

use crate::forward::Delivery;
use crate::model::{Entry, GAP_CAUSE_KEY, GAP_KEY, Gap, MetaList, NewRecord, Record};
use crate::runtime::yield_now;
use crate::session::{Bulk, NumberedSender, SendError};

/// The identities of the forwarders that a record has passed, oldest first, with commas between.
pub(super) const PATH_KEY: &str = "_forwarded_by";
const SESSION_KEY: &str = "_origin_session";
const SEQ_NO_KEY: &str = "_origin_seq_no";

/// Fills one batch after another.
struct Feeder<'a> {
    bulk: Bulk<'a>,
    identity: &'a str,
    /// The size of the largest request that the far agent takes.
    limit: usize,
    /// The entries that have not been pushed.
    rest: &'a [Entry],
}

/// Why the next entry is not in the batch.
enum Stop {
    Full,
    Rejected(String),
    Failed(SendError),
}

/// Sends some leading entries. `identity` is the forwarder's.
pub(super) async fn send(
    sender: &NumberedSender,
    identity: &str,
    entries: &[Entry],
) -> Result<Delivery, SendError> {
    let (limit, bulk) = (sender.max_request_size().await?, sender.bulk()?);
    let (mut feeder, mut fed) = (Feeder { bulk, identity, limit, rest: entries }, 0);
    let rejection = loop {
        let (is_full, rejection) = match feeder.fill() {
            Ok(()) => (false, None),
            Err(Stop::Full) => (true, None),
            Err(Stop::Rejected(reason)) => (false, Some(reason)),
            Err(Stop::Failed(error)) => return Err(error),
        };
        match feeder.bulk.submit().await {
            Err(SendError::Closed) if fed > 0 => break None,
            count => fed += count?,
        }
        if !is_full {
            break rejection;
        }
        // The session runs in this task, and sends that batch while the next is made.
        yield_now().await;
    };
    match (sender.flush().await, rejection) {
        (Err(SendError::Oversized { seq_no, size, limit }), _) => {
            let count = entries.partition_point(|entry| entry.offset() < seq_no);
            let rejected = [(count - 1, SendError::TooLarge { size, limit }.to_string())].into();
            Ok(Delivery::Mixed { count, rejected })
        }
        (Ok(()), Some(reason)) => {
            Ok(Delivery::Mixed { count: fed + 1, rejected: [(fed, reason)].into() })
        }
        (flushed, _) => flushed.map(|()| Delivery::Stored(fed)),
    }
}

impl Feeder<'_> {
    fn fill(&mut self) -> Result<(), Stop> {
        while let Some(entry) = self.rest.first() {
            match entry {
                Entry::Record(record) => self.push_alike(record)?,
                Entry::Gap(gap) => match gap.report() {
                    Some(report) => self.push_alike(report)?,
                    None => self.push_gap(gap)?,
                },
            }
        }
        Ok(())
    }

    fn push_gap(&mut self, gap: &Gap) -> Result<(), Stop> {
        let range = format!("{}-{}", gap.from, gap.to);
        let meta = [(GAP_KEY, &*range), (GAP_CAUSE_KEY, gap.cause.as_str())];
        self.bulk.inherit(&[]);
        self.push(gap.to, &NewRecord::new("").with_meta(&meta), 0)
    }

    /// Pushes `first`, and those after it that get the same metadata from their session and from
    /// this forwarder.
    fn push_alike(&mut self, first: &Record) -> Result<(), Stop> {
        let path;
        let (stamp, replaced): (_, &[_]) = match first.meta_value(PATH_KEY) {
            Some(passed) if passed.contains(self.identity) => {
                let reason = "it has been through this forwarder: there is a loop";
                return Err(Stop::Rejected(reason.into()));
            }
            Some(passed) => {
                path = format!("{passed},{}", self.identity);
                ((PATH_KEY, &*path), &[PATH_KEY])
            }
            None => ((SESSION_KEY, first.session_id()), &[SESSION_KEY, SEQ_NO_KEY]),
        };
        let is_first_hop = stamp.0 == SESSION_KEY;
        let is_kept = |key: &[u8]| replaced.iter().all(|it| it.as_bytes() != key);
        let inherited = first.inherited_meta().filter(|it| is_kept(it.0.as_bytes()));
        let inherited = MetaList::from_iter(inherited.chain([stamp]));
        let own = first.own_labels().filter(|it| is_kept(it.0)).count() + usize::from(is_first_hop);
        let keys = own + inherited.len();
        if keys > NewRecord::MAX_KEYS {
            return Err(Stop::Rejected(SendError::TooManyKeys(keys).to_string()));
        }
        self.bulk.inherit(&inherited);
        let (inherited_size, mut seq_no) =
            (NewRecord::new("").with_meta(&inherited).size(), itoa::Buffer::new());
        let others = self.rest[1..].iter().map_while(Entry::stored);
        for record in [first].into_iter().chain(others.take_while(|it| is_alike(first, it))) {
            let mut meta = MetaList::new();
            record
                .own_meta()
                .filter(|it| is_kept(it.0.as_bytes()))
                .for_each(|label| meta.push(label));
            if is_first_hop {
                meta.push((SEQ_NO_KEY, seq_no.format(record.seq_no())));
            }
            let new = NewRecord::new(record.payload()).with_timestamp(record.timestamp());
            self.push(record.offset(), &new.with_meta(&meta), inherited_size)?;
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, offset: u64, record: &NewRecord<'_>, inherited: usize) -> Result<(), Stop> {
        if !self.bulk.has_room(record) {
            return Err(Stop::Full);
        }
        // The session would stop at such a record too, but that costs a new connection.
        let (size, limit) = (record.size() + inherited, self.limit);
        let pushed = match size > limit {
            true => Err(SendError::TooLarge { size, limit }),
            false => self.bulk.push(offset + 1, record),
        };
        pushed.map_err(|error| match error {
            SendError::TooLarge { .. } => Stop::Rejected(error.to_string()),
            _ => Stop::Failed(error),
        })?;
        self.rest = &self.rest[1..];
        Ok(())
    }
}

/// Whether both have one session, the same keys of their own, and the same path.
#[inline]
fn is_alike(a: &Record, b: &Record) -> bool {
    let (own_a, own_b) = (a.own_labels(), b.own_labels());
    a.page().origin == b.page().origin
        && own_a.len() == own_b.len()
        && own_a.zip(own_b).all(|(a, b)| a.0 == b.0 && (a.0 != PATH_KEY.as_bytes() || a.1 == b.1))
}
