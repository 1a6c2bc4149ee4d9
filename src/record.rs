//! Records on their way in, and the entries that come back out.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::wire::{GAP_CAUSE_KEY, GAP_KEY, Page, Row};

/// A record to send or append. Strings and byte slices convert into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewRecord<'a> {
    /// Any bytes.
    pub payload: Cow<'a, [u8]>,
    /// Microseconds since the Unix epoch. `None` means now.
    pub timestamp: Option<u64>,
    /// Up to [`Self::MAX_KEYS`] pairs of a key and a value. Of equal keys the last one counts.
    pub meta: &'a [(&'a str, &'a str)],
}

/// A report that something was lost before it reached the queue. Send or append it like any
/// record: it takes one offset, and every reader gets it as a [`Gap`] with the cause `Upstream`.
///
/// ```
/// # async fn report(sender: ackline::Sender) -> Result<(), ackline::SendError> {
/// sender.send(&ackline::Loss::new("the sensor's buffer overflowed: 12 readings")).await
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Loss<'a>([(&'a str, &'a str); 1]);

/// What a reader gets for each offset.
#[derive(Clone, Debug)]
pub enum Entry {
    /// A stored record.
    Record(Record),
    /// Records that cannot be served. A gap is committed like a record.
    Gap(Gap),
}

/// A stored record. It shares memory with its batch, so copy out what you keep for long.
#[derive(Clone)]
pub struct Record {
    page: Arc<Page>,
    index: usize,
}

/// A range of offsets whose records cannot be served, or the offset of a [`Loss`].
#[derive(Clone, Debug)]
pub struct Gap {
    /// The first offset.
    pub from: u64,
    /// The last offset, which is part of the gap.
    pub to: u64,
    /// What happened.
    pub cause: GapCause,
    report: Option<Record>,
}

/// Why there is a [`Gap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GapCause {
    /// The disk lost or changed the bytes.
    Damaged,
    /// Retention deleted the records.
    Dropped,
    /// The record is above the agent's `max_message_size`, and is served again if that is raised.
    Oversized,
    /// A producer has reported a [`Loss`], which [`Gap::detail`] describes.
    Upstream,
}

impl<'a> Loss<'a> {
    /// `detail` tells people what was lost, and how much.
    pub fn new(detail: &'a str) -> Self {
        Self([(GAP_KEY, detail)])
    }
}

impl<'a> From<&'a Loss<'_>> for NewRecord<'a> {
    fn from(loss: &'a Loss<'_>) -> Self {
        Self::new("").with_meta(&loss.0)
    }
}

impl<'a> NewRecord<'a> {
    /// The most metadata keys that a record may have.
    pub const MAX_KEYS: usize = 1024;

    /// A record with this payload, the present time and no metadata.
    #[inline]
    pub fn new(payload: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { payload: payload.as_ref().into(), timestamp: None, meta: &[] }
    }

    /// Sets the metadata.
    #[must_use]
    #[inline]
    pub fn with_meta(self, meta: &'a [(&'a str, &'a str)]) -> Self {
        Self { meta, ..self }
    }

    /// Sets the timestamp, in microseconds since the Unix epoch.
    #[must_use]
    #[inline]
    pub fn with_timestamp(self, micros: u64) -> Self {
        Self { timestamp: Some(micros), ..self }
    }

    #[inline]
    pub(crate) fn borrowed(&self) -> NewRecord<'_> {
        NewRecord { payload: Cow::Borrowed(&self.payload), ..*self }
    }

    /// The bytes of the payload, the keys and the values, which is what limits refer to.
    #[inline]
    pub fn size(&self) -> usize {
        let labels = self.meta.iter().map(|(key, value)| key.len() + value.len());
        self.payload.len() + labels.sum::<usize>()
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for NewRecord<'a> {
    fn from(payload: &'a T) -> Self {
        Self::new(payload)
    }
}

impl From<Vec<u8>> for NewRecord<'_> {
    fn from(payload: Vec<u8>) -> Self {
        Self { payload: payload.into(), timestamp: None, meta: &[] }
    }
}

impl From<String> for NewRecord<'_> {
    fn from(payload: String) -> Self {
        payload.into_bytes().into()
    }
}

impl Entry {
    /// The offset to commit once this entry is handled: the last one, for a gap.
    #[inline]
    pub fn offset(&self) -> u64 {
        match self {
            Self::Record(record) => record.offset(),
            Self::Gap(gap) => gap.to,
        }
    }

    /// The record, or the loss report, that the queue has at this offset.
    pub(crate) fn stored(&self) -> Option<&Record> {
        match self {
            Self::Record(record) => Some(record),
            Self::Gap(gap) => gap.report(),
        }
    }
}

impl From<Record> for Entry {
    #[inline]
    fn from(record: Record) -> Self {
        if record.payload().is_empty() && record.own_value(GAP_KEY).is_some() {
            let (from, to) = (record.offset(), record.offset());
            return Self::Gap(Gap { from, to, cause: GapCause::Upstream, report: Some(record) });
        }
        Self::Record(record)
    }
}

impl Gap {
    pub(crate) fn new(from: u64, to: u64, cause: GapCause) -> Self {
        Self { from, to, cause, report: None }
    }

    /// What the producer says was lost, if the cause is `Upstream`. It is the producer's text.
    pub fn detail(&self) -> Option<Cow<'_, str>> {
        let report = self.report.as_ref()?;
        let text = report.own_value(GAP_KEY)?;
        Some(match report.own_value(GAP_CAUSE_KEY) {
            Some(cause) => format!("offsets {text} of the forwarded queue: {cause}").into(),
            None => text.into(),
        })
    }

    /// The stored report, with its time, session and metadata, if the cause is `Upstream`.
    pub fn report(&self) -> Option<&Record> {
        self.report.as_ref()
    }
}

impl PartialEq for Gap {
    fn eq(&self, other: &Self) -> bool {
        (self.from, self.to, self.cause, self.detail())
            == (other.from, other.to, other.cause, other.detail())
    }
}

impl Eq for Gap {}

impl Record {
    #[inline]
    pub(crate) fn new(page: Arc<Page>, index: usize) -> Self {
        Self { page, index }
    }

    /// The place in the queue. Offsets start at 0, are dense and are never reused.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.page.first_offset + self.index as u64
    }

    /// The bytes as they were sent.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.page.bytes(self.row().payload)
    }

    /// The payload as an owned value, without a copy.
    pub fn payload_bytes(&self) -> Bytes {
        self.page.body.slice(self.row().payload.range())
    }

    /// Microseconds since the Unix epoch.
    pub fn timestamp(&self) -> u64 {
        self.row().timestamp
    }

    /// The session or named producer that sent it. Empty for a plain append.
    pub fn session_id(&self) -> &str {
        &self.page.origin.session_id
    }

    /// Its number within the session.
    pub fn seq_no(&self) -> u64 {
        self.row().seq_no
    }

    /// The record's own metadata, then its session's for the remaining keys. No key repeats.
    pub fn meta(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = self.page.labels(self.row());
        let shadowing = own.clone();
        let inherited = self.page.origin.meta.iter().map(|label| (&*label.key, &*label.value));
        own.chain(inherited.filter(move |(key, _)| shadowing.clone().all(|own| own.0 != *key)))
    }

    /// The value that [`Self::meta`] has for `key`.
    pub fn meta_value(&self, key: &str) -> Option<&str> {
        self.meta().find(|label| label.0 == key).map(|label| label.1)
    }

    fn own_value(&self, key: &str) -> Option<&str> {
        self.page.labels(self.row()).find(|label| label.0 == key).map(|label| label.1)
    }

    #[inline]
    fn row(&self) -> &Row {
        &self.page.rows[self.index]
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("offset", &self.offset())
            .field("session_id", &self.session_id())
            .field("seq_no", &self.seq_no())
            .field("payload", &self.payload_bytes())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, cause, .. } = self;
        match self.detail() {
            // The quotes and escapes keep a producer's text from steering a terminal or a log.
            Some(detail) => write!(f, "offset {to} reports a loss upstream: {detail:?}"),
            None => write!(f, "offsets {from} to {to} are missing: {}", cause.as_str()),
        }
    }
}

impl GapCause {
    /// One word, as JSON output has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Damaged => "damaged",
            Self::Dropped => "dropped",
            Self::Oversized => "oversized",
            Self::Upstream => "upstream",
        }
    }
}
