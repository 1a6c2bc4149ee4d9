//! Where a record was in v_queue, and how a target queue remembers that.
//!
//! Every import writes under one session id, and numbers its records by their place. So the target
//! itself says which records were imported and how far that came, and nothing else is stored. The
//! id and the numbering are a stored format: another numbering needs another id.

use std::fmt;

use crate::model::Record;
use crate::session::Ticket;

/// Session ids are per queue.
const SESSION: u128 = u128::from_be_bytes(*b"v_queue import 1");
const POSITION_BITS: u32 = 40;

/// A part, and a position in its file. Places rise in the order of a queue's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) part: u32,
    pub(super) position: u64,
}

pub(super) fn ticket() -> Ticket {
    Ticket::new(SESSION, SESSION)
}

impl Place {
    /// `None` for a record that no import has sent.
    pub(super) fn of(record: &Record) -> Option<Self> {
        Self::from_seq_no(record.seq_no())
            .filter(|_| u128::from_str_radix(record.session_id(), 16) == Ok(SESSION))
    }

    pub(super) fn from_seq_no(seq_no: u64) -> Option<Self> {
        let bits = seq_no.checked_sub(1)?;
        Some(Self { part: (bits >> POSITION_BITS) as u32, position: bits % (1 << POSITION_BITS) })
    }

    pub(super) fn seq_no(self) -> anyhow::Result<u64> {
        anyhow::ensure!(
            self.part < 16_000_000 && self.position < 1 << POSITION_BITS,
            "{self} is past the limit of 16,000,000 parts of 1 TiB each"
        );
        Ok((u64::from(self.part) << POSITION_BITS | self.position) + 1)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {}, position {}", self.part, self.position)
    }
}
