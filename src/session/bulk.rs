//! Feeds a backlog a batch at a time. A record then takes no lock and gets no receipt.

use std::sync::Arc;

use super::mailbox::Mailbox;
use super::{NumberedSender, SendError};
use crate::model::NewRecord;
use crate::wire::BatchBuilder;

/// For a session's only feeder. Records that have not been submitted are dropped with it.
pub(crate) struct Bulk<'a> {
    mailbox: &'a Arc<Mailbox>,
    /// The records that are pushed, and not yet submitted.
    draft: BatchBuilder,
}

impl NumberedSender {
    pub(crate) fn bulk(&self) -> Result<Bulk<'_>, SendError> {
        Ok(Bulk { mailbox: self.0.mailbox()?, draft: BatchBuilder::default() })
    }
}

impl Bulk<'_> {
    /// Gives the records that are pushed next to this batch this metadata after their own. The
    /// caller sees to it that no key is in both, and that they are within the limits.
    pub(crate) fn inherit(&mut self, meta: &[(&str, &str)]) {
        self.draft.inherit(meta);
    }

    /// If not, the records before this one are to be submitted first.
    #[inline]
    pub(crate) fn has_room(&self, record: &NewRecord<'_>) -> bool {
        self.mailbox.fits(&self.draft, record)
    }

    /// It fails as `feed` does for this record alone.
    #[inline]
    pub(crate) fn push(&mut self, seq_no: u64, record: &NewRecord<'_>) -> Result<(), SendError> {
        self.mailbox.draft(&mut self.draft, seq_no, record)
    }

    /// Queues what has been pushed once the budget has room, and returns how many records that is.
    pub(crate) async fn submit(&mut self) -> Result<usize, SendError> {
        let count = self.draft.rows().len();
        loop {
            let changed = self.mailbox.listen();
            if self.mailbox.offer_draft(&mut self.draft)? {
                return Ok(count);
            }
            changed.await;
        }
    }
}
