//! Opening a queue, appending to it and closing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use event_listener::Event;
use futures::channel::oneshot;

use super::appending::{Append, Source};
use super::era::{Era, Eras};
use super::gate::Gate;
use super::ledger::ProducerKey;
use super::recovery::{Recovered, recover};
use super::retention::Retention;
use super::shared::{Command, Shared, View};
use super::writer::{Activity, Uptime, Writer};
use super::{Appended, Condition, QueueConfig, QueueCounters, QueueError, QueueStats, Storage};
use crate::NewRecord;
use crate::clock::random_u64;
use crate::sync::Lock;
use crate::wire::{self, BatchBuilder, MAX_MESSAGE_BYTES, Request, v1};

const BATCH_BYTES: usize = 1 << 20;
const MAX_PRODUCER_NAME_BYTES: usize = 1024;

/// A durable queue in one directory. Clones share it, and it closes when the last one, and the
/// last of its readers, is dropped. No method blocks the calling thread.
#[derive(Clone)]
pub struct Queue(Arc<Owner>);

struct Owner(Arc<Shared>);

impl Queue {
    /// Opens the queue in `dir` on the real disk, making it if need be, and recovers it.
    ///
    /// If it is cancelled, the queue is opened and closed again.
    pub async fn open(dir: impl AsRef<Path>, config: QueueConfig) -> Result<Self, QueueError> {
        Self::open_on(&Storage::default(), dir, config).await
    }

    /// As [`Self::open`], on a storage that other queues share.
    pub async fn open_on(
        storage: &Storage,
        dir: impl AsRef<Path>,
        mut config: QueueConfig,
    ) -> Result<Self, QueueError> {
        config.max_record_size = config.max_record_size.min(MAX_MESSAGE_BYTES);
        let (own, dir) = (storage.clone(), dir.as_ref().to_owned());
        storage.unblock(move || Self::open_blocking(own, dir, config)).await
    }

    /// Appends records, and returns once they are durable. It waits while the queue is full.
    ///
    /// If it fails or is cancelled, some leading part of them may be stored. To retry safely, use
    /// [`Self::append_as`].
    pub async fn append<'a>(
        &self,
        records: impl IntoIterator<Item = impl Into<NewRecord<'a>>>,
    ) -> Result<Appended, QueueError> {
        self.append_all(None, 1, records).await
    }

    /// Appends records numbered from `first_seq_no`, and drops those that `producer` has stored
    /// before. Numbers start at 1 and have no gaps; the name has 1,024 bytes at most.
    ///
    /// If it fails or is cancelled, repeating it is harmless.
    pub async fn append_as<'a>(
        &self,
        producer: &str,
        first_seq_no: u64,
        records: impl IntoIterator<Item = impl Into<NewRecord<'a>>>,
    ) -> Result<Appended, QueueError> {
        if producer.len() > MAX_PRODUCER_NAME_BYTES {
            return Err(QueueError::Limit {
                what: "bytes in a producer's name",
                limit: MAX_PRODUCER_NAME_BYTES,
            });
        }
        let key = ProducerKey { named: true, id: producer.into() };
        self.append_all(Some(key), first_seq_no, records).await
    }

    /// The queue's random identity: a queue made anew in the same directory has another.
    pub fn id(&self) -> u64 {
        self.shared().id
    }

    /// Brings [`Self::condition`] up to date: an idle queue does not watch the disk's free space.
    /// Cancelling it changes nothing.
    pub async fn measure_room(&self) {
        self.shared().measure_room().await;
    }

    /// Whether it can store.
    pub fn condition(&self) -> Condition {
        self.shared().view.lock().condition.clone()
    }

    /// Its sizes, sessions, consumers and counters.
    pub fn stats(&self) -> QueueStats {
        self.shared().stats()
    }

    /// Closes it for every clone and reader, and frees the directory. What was acknowledged is
    /// safe without this. If it is cancelled after its first poll, the queue still closes.
    pub async fn close(&self) -> Result<(), QueueError> {
        match self.shared().ask(Writer::close).await {
            Err(QueueError::Closed) => Ok(()),
            result => result,
        }
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.shared().view.lock().has_crashed
    }

    pub(crate) fn eras(&self) -> &Eras {
        &self.shared().eras
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    fn open_blocking(
        storage: Storage,
        dir: PathBuf,
        config: QueueConfig,
    ) -> Result<Self, QueueError> {
        let dir_lock = Some(storage.claim_dir(&dir)?);
        let Recovered {
            log,
            segments,
            ledger,
            cursors,
            snapshot_in,
            uptime_ms,
            unsealed,
            damaged_ranges,
        } = recover(&storage, &dir)?;
        let uptime =
            Uptime { at_open_ms: uptime_ms, opened: storage.clock.now(), last_sweep_ms: None };
        let era = Era { first_offset: log.next_offset, id: random_u64(&*storage.clock) };
        let shared = Arc::new(Shared {
            storage,
            dir,
            config,
            id: log.segment.name.queue_id,
            eras: Eras::new(&ledger.eras, era),
            view: Lock::new(View {
                segments,
                next_offset: log.next_offset,
                condition: Condition::Ready,
                has_crashed: false,
            }),
            grown: Event::new(),
            measured: Event::new(),
            cursors: Lock::new(cursors),
            seats: Lock::default(),
            counters: Lock::new(QueueCounters {
                checksum_errors: damaged_ranges,
                ..Default::default()
            }),
            room: Gate::new(0),
            inbox: Lock::default(),
            writer: Lock::default(),
        });
        let mut writer = Writer {
            shared: shared.clone(),
            log,
            marks: ledger.marks,
            unlogged: ledger.consumers,
            retention: Retention::new(snapshot_in),
            failure: None,
            dir_lock,
            uptime,
            activity: Activity::at_open(unsealed),
        };
        if unsealed {
            // A failure is noted and retried: the queue opens on a full disk too.
            let _ = writer.write(Vec::new());
        }
        *shared.writer.lock() = Some(writer);
        shared.storage.enrol(&shared);
        shared.look_for_room();
        Ok(Self(Arc::new(Owner(shared))))
    }

    async fn append_all<'a>(
        &self,
        key: Option<ProducerKey>,
        mut seq_no: u64,
        records: impl IntoIterator<Item = impl Into<NewRecord<'a>>>,
    ) -> Result<Appended, QueueError> {
        let session_id = key.as_ref().map_or(String::new(), |key| key.id.to_string());
        let origin = wire::encode(&v1::Origin { session_id, meta: Vec::new() });
        let Shared { storage, config, .. } = &**self.shared();
        let now_micros = storage.clock.unix_micros();
        let (mut total, mut builder) = (Appended::default(), BatchBuilder::default());
        for record in records {
            let record = record.into();
            let checked = check(&record, config.max_record_size);
            if checked.is_err() || !builder.has_room(&record, BATCH_BYTES) {
                self.append_batch(std::mem::take(&mut builder), &key, &origin, &mut total).await?;
            }
            checked?;
            builder.push(
                seq_no,
                record.timestamp.unwrap_or(now_micros),
                &record,
                (&storage.pool, BATCH_BYTES),
            );
            seq_no = seq_no.saturating_add(1);
        }
        self.append_batch(builder, &key, &origin, &mut total).await?;
        Ok(total)
    }

    async fn append_batch(
        &self,
        mut builder: BatchBuilder,
        key: &Option<ProducerKey>,
        origin: &Bytes,
        total: &mut Appended,
    ) -> Result<(), QueueError> {
        if builder.rows().is_empty() {
            return Ok(());
        }
        let request = builder.encode(0..builder.rows().len(), 0, &self.shared().storage.pool);
        drop(builder);
        let Ok(Request::Data(batch)) = Request::parse(&request) else {
            return Err(QueueError::InvalidRecord("numbers go from 1 to 2^64-2".into()));
        };
        let room = self.clone().reserve(request.len() + origin.len()).await;
        let (reply, answer) = oneshot::channel();
        let (origin, source) = (origin.clone(), Source::Caller(key.clone(), reply));
        self.shared().post(Command::Append(Box::new(Append { batch, origin, source, room })));
        let appended = answer.await.unwrap_or(Err(QueueError::Closed))?;
        total.stored += appended.stored;
        total.duplicates += appended.duplicates;
        Ok(())
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Queue").field(&self.shared().dir).finish()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // The writer logs a failure.
        self.0.tell(|writer| drop(writer.close()));
    }
}

fn check(record: &NewRecord<'_>, limit: usize) -> Result<(), QueueError> {
    let (size, keys, max_keys) = (record.size(), record.meta.len(), NewRecord::MAX_KEYS);
    Err(QueueError::InvalidRecord(if size > limit {
        format!("its {size} bytes are above the limit of {limit}")
    } else if keys > max_keys {
        format!("its {keys} metadata keys are above the limit of {max_keys}")
    } else {
        return Ok(());
    }))
}
