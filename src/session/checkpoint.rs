//! How far an agent has acknowledged a session, in a form that outlives the producer's process.

use std::fmt;
use std::str::FromStr;

use crate::wire::Point;

const PREFIX: &str = "checkpoint1";

/// The last acknowledged number, and the point in the queue's history at which it was given. With
/// it, [`Session::resume`](super::Session::resume) can tell an agent that has only forgotten the
/// session from one that has lost its records. The default stands for nothing sent.
///
/// Store its `Display` form, which `parse` reads. It holds no secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub(super) seq_no: u64,
    pub(super) point: Point,
}

/// Text that is not a [`Checkpoint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this is not a checkpoint: expected \"checkpoint1\" and three numbers, with colons between"
)]
pub struct InvalidCheckpoint;

impl Checkpoint {
    /// The last acknowledged number, or 0.
    pub fn seq_no(&self) -> u64 {
        self.seq_no
    }

    /// The same point in the queue's history, for a session that had reached `seq_no` by then.
    #[must_use]
    pub fn with_seq_no(self, seq_no: u64) -> Self {
        Self { seq_no, ..self }
    }

    /// The era of its point, and how many entries the queue had then. A queue that has one point has
    /// all the earlier ones of that era.
    #[cfg(feature = "files")]
    pub(crate) fn point(&self) -> (u64, u64) {
        (self.point.era, self.point.end)
    }

    /// Whether it can reveal a loss. It cannot if the agent reports no point in its history.
    pub fn has_history(&self) -> bool {
        self.point.end > 0
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}:{}:{}:{}", self.seq_no, self.point.era, self.point.end)
    }
}

impl FromStr for Checkpoint {
    type Err = InvalidCheckpoint;

    fn from_str(text: &str) -> Result<Self, InvalidCheckpoint> {
        let number = |part: &str| part.parse().map_err(|_| InvalidCheckpoint);
        match text.trim_start_matches('\u{feff}').trim().split(':').collect::<Vec<_>>()[..] {
            [PREFIX, seq_no, era, end] => Ok(Self {
                seq_no: number(seq_no)?,
                point: Point { era: number(era)?, end: number(end)? },
            }),
            _ => Err(InvalidCheckpoint),
        }
    }
}
