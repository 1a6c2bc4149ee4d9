//! Decides which records a query wants.

use super::grep::Grep;
use crate::model::Record;
use crate::queue::QueueError;
use crate::runtime::Pool;
use crate::wire::stored::Extent;
use crate::wire::v1::piece::Piece;
use crate::wire::{Pages, v1};

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_KEYS: usize = 64;

pub(crate) struct Filter {
    since: u64,
    until: Option<u64>,
    grep: Option<Grep>,
    meta: Vec<v1::Label>,
    pub(super) tail: Option<u64>,
}

impl Filter {
    /// A large pattern takes a while to compile.
    pub(crate) fn new(filter: v1::Filter) -> Result<Self, QueueError> {
        let v1::Filter { since, until, grep, meta, tail } = filter;
        let invalid = |cause: &str| Err(QueueError::InvalidQuery(cause.into()));
        if since.zip(until).is_some_and(|(since, until)| until < since) {
            return invalid("until is before since");
        }
        if meta.len() > MAX_KEYS {
            return invalid("it has more than 64 conditions on metadata");
        }
        if grep.as_ref().is_some_and(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
            return invalid("the pattern is longer than 16 KiB");
        }
        match grep.as_deref().map(Grep::new).transpose() {
            Ok(grep) => Ok(Self { since: since.unwrap_or(0), until, grep, meta, tail }),
            Err(cause) => invalid(&format!("the pattern cannot be used: {cause}")),
        }
    }

    pub(super) fn overlaps(&self, extent: &Extent) -> bool {
        self.overlaps_times(extent.earliest, extent.latest)
    }

    /// The piece's pages, unless a look at all its text at once rules them out.
    pub(super) fn candidates(&self, piece: &Piece, pool: &Pool) -> Result<Pages, QueueError> {
        let may_match = |text: &[u8]| self.grep.iter().all(|grep| grep.may_match_within(text));
        Ok(piece.pages_if(pool, may_match)?)
    }

    /// A loss report stands for records that might have matched.
    #[inline]
    pub(super) fn wants(&self, record: &Record) -> bool {
        let has = |label: &v1::Label| record.meta_value(&label.key) == Some(&label.value);
        self.overlaps_times(record.timestamp(), record.timestamp())
            && (record.is_loss()
                || self.meta.iter().all(has)
                    && self.grep.iter().all(|grep| grep.matches(record.payload())))
    }

    fn overlaps_times(&self, earliest: u64, latest: u64) -> bool {
        self.since <= latest && self.until.is_none_or(|until| earliest < until)
    }
}
