//! Decides which records a query wants.

use crate::model::Record;
use crate::queue::QueueError;
use crate::queue::pattern::Pattern;
use crate::runtime::Pool;
use crate::wire::stored::Extent;
use crate::wire::v1;
use crate::wire::v1::piece::Piece;

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_KEYS: usize = 64;

pub(crate) struct Filter {
    since: u64,
    until: Option<u64>,
    grep: Option<Pattern>,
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
        match grep.as_deref().map(Pattern::new).transpose() {
            Ok(grep) => Ok(Self { since: since.unwrap_or(0), until, grep, meta, tail }),
            Err(cause) => invalid(&format!("the pattern cannot be used: {cause}")),
        }
    }

    pub(super) fn overlaps(&self, extent: &Extent) -> bool {
        self.overlaps_times(extent.earliest, extent.latest)
    }

    /// Hands the records that it wants to `take`. A block's text is searched as a whole first, which
    /// mostly spares decoding its records.
    pub(super) fn select(
        &self,
        piece: &Piece,
        pool: &Pool,
        mut take: impl FnMut(Record),
    ) -> Result<(), QueueError> {
        let mut candidates = None;
        let mut pages = piece.pages_if(pool, |text| {
            candidates = self.grep.as_ref().and_then(|grep| grep.candidates(text));
            candidates.as_ref().is_none_or(|found| !found.is_empty())
        })?;
        let mut candidates = candidates.as_deref();
        while candidates != Some(&[])
            && let Some(page) = pages.next_page()?
        {
            for (index, row) in page.rows.iter().enumerate() {
                if let Some(rest) = &mut candidates {
                    let within =
                        rest.iter().take_while(|&&at| at <= row.payload.end as usize).count();
                    *rest = &rest[within..];
                    if within == 0 {
                        continue;
                    }
                }
                if self.overlaps_times(row.timestamp, row.timestamp) {
                    let record = Record::new(page.clone(), index);
                    // A loss report stands for records that might have matched.
                    if self.matches(&record) || record.is_loss() {
                        take(record);
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn matches(&self, record: &Record) -> bool {
        self.meta.iter().all(|label| record.meta_value(&label.key) == Some(&label.value))
            && self.grep.iter().all(|grep| grep.matches(record.payload()))
    }

    fn overlaps_times(&self, earliest: u64, latest: u64) -> bool {
        self.since <= latest && self.until.is_none_or(|until| earliest < until)
    }
}
