//! Records on their way in.

use std::borrow::Cow;
use std::collections::BTreeSet;

/// A record with no payload and this key of its own is a loss report, and the value its detail.
pub(crate) const GAP_KEY: &str = "_gap";
/// With this key beside it, the report is a forwarded gap, and `GAP_KEY` has its offsets.
pub(crate) const GAP_CAUSE_KEY: &str = "_gap_cause";
/// The keys that name a record's host, and its file or program. Syslog and OTLP have their own.
pub(crate) const HOST_KEYS: &[&str] = &["_host", "host.name", "host"];
pub(crate) const FILE_KEYS: &[&str] = &["_file", "_app", "service.name"];
/// The limit on the metadata that all records of a session share.
pub(crate) const MAX_SESSION_META_BYTES: usize = 64 << 10;

/// Room for the metadata of one record, which mostly takes no allocation.
pub(crate) type MetaList<'a> = smallvec::SmallVec<[(&'a str, &'a str); 16]>;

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

/// A report that something was lost before it reached the queue. Send or append it like any record:
/// it takes one offset, and readers get a [`Gap`](super::Gap) with the cause `Upstream`.
///
/// ```
/// # async fn report(sender: ackline::Sender) -> Result<(), ackline::SendError> {
/// sender.send(&ackline::Loss::new("the sensor's buffer overflowed: 12 readings")).await
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Loss<'a>([(&'a str, &'a str); 1]);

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

    /// Whether it is the report of a [`Loss`].
    #[inline]
    pub(crate) fn is_loss(&self) -> bool {
        self.payload.is_empty() && self.meta.iter().any(|label| label.0 == GAP_KEY)
    }

    /// How many keys one record has, or how many different ones several have.
    #[inline]
    pub(crate) fn count_keys(records: &[Self]) -> usize {
        if let [record] = records {
            return record.meta.len();
        }
        BTreeSet::from_iter(records.iter().flat_map(|record| record.meta).map(|(key, _)| key)).len()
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
