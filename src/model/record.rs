//! A stored record, which is a row of a page that it shares with its neighbours.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::GAP_KEY;

/// A stored record. It shares memory with its batch, so copy out what you keep for long.
#[derive(Clone)]
pub struct Record {
    page: Arc<Page>,
    index: usize,
}

/// Consecutive records, as positions within the batch that they share.
pub(crate) struct Page {
    pub(crate) first_offset: u64,
    /// When the agent received them, in microseconds since 1970.
    pub(crate) received_at: u64,
    pub(crate) origin: Arc<Origin>,
    /// Holds the payloads.
    pub(crate) text: Bytes,
    /// Holds the labels' keys and values.
    pub(crate) body: Bytes,
    pub(crate) rows: Vec<Row>,
    pub(crate) labels: Vec<(Span, Span)>,
}

pub(crate) struct Row {
    pub(crate) seq_no: u64,
    pub(crate) timestamp: u64,
    pub(crate) payload: Span,
    /// Indexes into the page's labels.
    pub(crate) labels: Span,
}

/// Who sent a batch, and the metadata that all its records have.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub(crate) session_id: String,
    pub(crate) meta: Vec<(String, String)>,
}

/// A part of a message.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub(crate) start: u32,
    pub(crate) end: u32,
}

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
        &self.page.text[self.row().payload.range()]
    }

    /// The payload as an owned value, without a copy.
    pub fn payload_bytes(&self) -> Bytes {
        self.page.text.slice(self.row().payload.range())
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
        self.own_meta().chain(self.inherited_meta())
    }

    /// Its session's metadata, without the keys that it has itself.
    pub(crate) fn inherited_meta(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.page.origin.meta.iter().map(|(key, value)| (&**key, &**value));
        all.filter(|(key, _)| self.own_labels().all(|own| own.0 != key.as_bytes()))
    }

    /// The value that [`Self::meta`] has for `key`.
    pub fn meta_value(&self, key: &str) -> Option<&str> {
        let inherited = || self.page.origin.meta.iter().find(|label| label.0 == key);
        self.own_value(key).or_else(|| inherited().map(|label| &*label.1))
    }

    /// The bytes of its payload, its metadata and its session's.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        let own = self.own_labels().map(|(key, value)| key.len() + value.len());
        let shared = self.page.origin.meta.iter().map(|(key, value)| key.len() + value.len());
        self.payload().len() + own.chain(shared).sum::<usize>()
    }

    /// Whether it is the report of a [`Loss`](super::Loss).
    #[inline]
    pub(crate) fn is_loss(&self) -> bool {
        self.payload().is_empty() && self.own_value(GAP_KEY).is_some()
    }

    pub(super) fn own_value(&self, key: &str) -> Option<&str> {
        let (_, value) = self.own_labels().find(|label| label.0 == key.as_bytes())?;
        str::from_utf8(value).ok()
    }

    /// Its metadata without its session's.
    pub(crate) fn own_meta(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        // The batch was checked, so the fallback is never taken.
        let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
        self.own_labels().map(move |(key, value)| (text(key), text(value)))
    }

    /// As `own_meta`, as bytes.
    #[inline]
    pub(crate) fn own_labels(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> + Clone {
        let labels = self.page.labels[self.row().labels.range()].iter();
        labels.map(|&(key, value)| (self.page.bytes(key), self.page.bytes(value)))
    }

    #[inline]
    pub(crate) fn page(&self) -> &Page {
        &self.page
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

impl Page {
    #[inline]
    fn bytes(&self, span: Span) -> &[u8] {
        &self.body[span.range()]
    }
}

impl Span {
    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}
