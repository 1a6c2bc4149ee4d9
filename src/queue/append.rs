//! Appending from this process.

use bytes::Bytes;
use futures::channel::oneshot;

use super::bundle::{Bundle, Encoded, encode_origin};
use super::log::ledger::ProducerKey;
use super::producers::request::{Append, BATCH_OVERHEAD, Requester};
use super::{Appended, Condition, Queue, QueueError, Reservation};
use crate::model::NewRecord;
use crate::runtime::unless;
use crate::wire::BatchBuilder;

const MAX_TIMESTAMP_BYTES: usize = 10;
const MAX_PRODUCER_NAME_BYTES: usize = 1024;

/// A producer's name, and the number of its first record.
type Numbering<'a> = Option<(&'a str, u64)>;

/// An iterator, with no bound on its type. The compiler cannot prove such a bound for a closure that
/// takes a reference, and would deny that the future which holds it is `Send`. For the same reason
/// the public methods name that type, instead of taking it from `IntoIterator`.
struct Records<'a, I> {
    source: I,
    next: fn(&mut I) -> Option<NewRecord<'a>>,
}

impl<'a, I: Iterator<Item: Into<NewRecord<'a>>>> Records<'a, I> {
    fn new(source: I) -> Self {
        Self { source, next: |source| source.next().map(Into::into) }
    }
}

/// An atomic append that has its room, and of which nothing is stored yet.
pub(crate) struct Admitted<'a, I> {
    queue: &'a Queue,
    numbering: Numbering<'a>,
    origin: Bytes,
    records: I,
    /// Some record has a timestamp of its own.
    is_timed: bool,
    /// `None` if there is no record.
    reservation: Option<Reservation>,
}

impl Queue {
    /// Appends records, and returns once they are durable. It waits while the queue is full.
    ///
    /// If it fails or is cancelled, some leading part of them may be stored. To retry safely, use
    /// [`Self::append_as`].
    pub fn append<'a, I: Iterator<Item: Into<NewRecord<'a>>>>(
        &self,
        records: impl IntoIterator<IntoIter = I>,
    ) -> impl Future<Output = Result<Appended, QueueError>> {
        self.append_in_parts(None, Records::new(records.into_iter()))
    }

    /// Appends records numbered from `first_seq_no`, and drops those that `producer` has stored
    /// before. Numbers start at 1 and have no gaps; the name has 1,024 bytes at most.
    ///
    /// If it fails or is cancelled, repeating it is harmless.
    pub fn append_as<'a, I: Iterator<Item: Into<NewRecord<'a>>>>(
        &self,
        producer: &str,
        first_seq_no: u64,
        records: impl IntoIterator<IntoIter = I>,
    ) -> impl Future<Output = Result<Appended, QueueError>> {
        self.append_in_parts(Some((producer, first_seq_no)), Records::new(records.into_iter()))
    }

    /// As [`Self::append_atomic`], but it fails with [`QueueError::Full`] instead of waiting for
    /// room. It still waits for the sync.
    pub async fn try_append(&self, records: &[NewRecord<'_>]) -> Result<Appended, QueueError> {
        let stalled = async {
            loop {
                let changed = self.shared().view.listen();
                self.measure_room().await;
                if self.shared().room.first_request().is_some()
                    && self.condition() != Condition::Ready
                {
                    return;
                }
                changed.await;
            }
        };
        let admitted =
            unless(stalled, self.admit(None, &[], records.iter().map(NewRecord::borrowed))).await;
        admitted.ok_or(QueueError::Full)??.store().await
    }

    /// As [`Self::append`], but all the records are stored, next to each other, or none is,
    /// through a crash too. It waits until the queue has room for them all, or is empty.
    ///
    /// If it is cancelled, all of them may be stored.
    pub async fn append_atomic(&self, records: &[NewRecord<'_>]) -> Result<Appended, QueueError> {
        self.admit(None, &[], records.iter().map(NewRecord::borrowed)).await?.store().await
    }

    /// Checks the records of an atomic append, and waits for their room. They are encoded only
    /// then, so that those who wait take no memory. They all have `shared_meta`. If it is cancelled, nothing is stored.
    pub(crate) async fn admit<'a, 'r, I: Iterator<Item = NewRecord<'r>> + Clone>(
        &'a self,
        numbering: Numbering<'a>,
        shared_meta: &[(&str, &str)],
        records: I,
    ) -> Result<Admitted<'a, I>, QueueError> {
        let name_bytes = numbering.map_or(0, |(producer, _)| producer.len());
        if name_bytes > MAX_PRODUCER_NAME_BYTES {
            let (what, limit) = ("bytes in a producer's name", MAX_PRODUCER_NAME_BYTES);
            return Err(QueueError::Limit { what, limit });
        }
        let origin = encode_origin(numbering.map_or("", |(name, _)| name), shared_meta)?;
        let mut number = numbering.map_or(1, |(_, first)| first);
        let (mut bytes, mut bound, mut count, mut key_bytes) = (0, 0, 0, 0);
        let (mut is_timed, mut meta) = (false, &[][..]);
        for record in records.clone() {
            self.check(std::slice::from_ref(&record))?;
            let (keys_repeat, payload_len) = (meta == record.meta, record.payload.len());
            (meta, key_bytes) = (record.meta, key_bytes.max(record.size() - payload_len));
            bytes += BatchBuilder::untimed_size(number, &record, keys_repeat);
            bound += BatchBuilder::size_bound(&record);
            is_timed |= record.timestamp.is_some();
            (count, number) = (count + 1, number.saturating_add(1));
        }
        let mut reservation = None;
        if count > 0 {
            let further_batches = bound / self.batch_bytes();
            let overhead = name_bytes + origin.len();
            bytes += overhead + further_batches * (overhead + key_bytes + BATCH_OVERHEAD as usize);
            bytes += if is_timed { count * MAX_TIMESTAMP_BYTES } else { 0 };
            let room = unless(self.shared().drained_at(u64::MAX), self.reserve(bytes)).await;
            reservation = Some(room.ok_or(QueueError::Closed)?);
        }
        Ok(Admitted { queue: self, numbering, origin, records, is_timed, reservation })
    }

    async fn append_in_parts<'a, I>(
        &self,
        mut numbering: Numbering<'_>,
        mut records: Records<'a, I>,
    ) -> Result<Appended, QueueError> {
        let (mut total, mut part, mut bytes) = (Appended::default(), Vec::new(), 0);
        let batch_bytes = self.batch_bytes();
        while let Some(record) = (records.next)(&mut records.source) {
            let (checked, size) =
                (self.check(std::slice::from_ref(&record)), BatchBuilder::size_bound(&record));
            if checked.is_err() || bytes + size > batch_bytes {
                total += self
                    .admit(numbering, &[], part.iter().map(NewRecord::borrowed))
                    .await?
                    .store()
                    .await?;
                numbering =
                    numbering.map(|(name, first)| (name, first.saturating_add(part.len() as u64)));
                part.clear();
                bytes = 0;
            }
            checked?;
            part.push(record);
            bytes += size;
        }
        total +=
            self.admit(numbering, &[], part.iter().map(NewRecord::borrowed)).await?.store().await?;
        Ok(total)
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        self.shared().config().batch_bytes()
    }

    /// For records that are encoded before their room is reserved.
    #[cfg(any(feature = "otlp", feature = "syslog"))]
    pub(crate) fn bundle(&self, origin: Bytes) -> Bundle {
        Bundle::new(self.shared().clone(), origin, 1, true)
    }

    /// Waits for room for an append of this size. Cancelling it changes nothing.
    pub(crate) async fn reserve(&self, bytes: usize) -> Reservation {
        self.runner().clone().reserve(bytes).await
    }

    /// Stores all the records or none. If it is cancelled, all of them may be stored.
    pub(crate) async fn store(
        &self,
        producer: Option<&str>,
        records: Encoded,
        reservation: Reservation,
    ) -> Result<Appended, QueueError> {
        let key = producer.map(|name| ProducerKey { named: true, id: name.into() });
        let (reply, answer) = oneshot::channel();
        let requester = Requester::Caller(key, reply);
        self.runner().append(Append { parts: records.parts, requester, reservation });
        answer.await.unwrap_or(Err(QueueError::Closed))
    }

    /// Checks the records' total size and keys against the limits for a single record.
    #[inline]
    pub(crate) fn check(&self, records: &[NewRecord<'_>]) -> Result<(), QueueError> {
        let (size, limit) =
            (records.iter().map(NewRecord::size).sum::<usize>(), self.shared().max_record_size);
        let (keys, max_keys) = (NewRecord::count_keys(records), NewRecord::MAX_KEYS);
        Err(QueueError::InvalidRecord(if size > limit {
            format!("its {size} bytes are above the limit of {limit}")
        } else if keys > max_keys {
            format!("its {keys} metadata keys are above the limit of {max_keys}")
        } else {
            return Ok(());
        }))
    }
}

impl<'r, I: Iterator<Item = NewRecord<'r>>> Admitted<'_, I> {
    /// Returns once the records are durable. If it is cancelled, all of them may be stored.
    pub(crate) async fn store(self) -> Result<Appended, QueueError> {
        let Self { queue, numbering, origin, records, is_timed, reservation } = self;
        let Some(reservation) = reservation else { return Ok(Appended::default()) };
        let (first_seq_no, now) =
            (numbering.map_or(1, |(_, first)| first), queue.storage().clock.unix_micros());
        let mut bundle = Bundle::new(queue.shared().clone(), origin, first_seq_no, is_timed);
        for record in records {
            bundle.push(&record, now)?;
        }
        queue.store(numbering.map(|(name, _)| name), bundle.finish()?, reservation).await
    }
}
