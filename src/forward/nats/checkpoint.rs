//! What the forwarder stores with each commit, so that it notices a loss after its own restart.

use super::message::{Key, Resume};

const VERSION: &str = "1";

#[derive(Debug, PartialEq)]
pub(super) struct Checkpoint {
    /// The stream sequence and the entry of the last ack.
    pub(super) acked: (u64, Key),
    /// Where the last burst began, and when the stream that it went to was made.
    pub(super) resume: (Resume, String),
}

impl Checkpoint {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Self { acked: (sequence, key), resume: (Resume { floor, since }, created) } = self;
        let gap_from = key.gap_from.map_or("-".into(), |from| from.to_string());
        format!("{VERSION} {sequence} {} {gap_from} {floor} {since} {created:.64}", key.last).into()
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let fields: Vec<_> = str::from_utf8(bytes).ok()?.splitn(7, ' ').collect();
        let [VERSION, sequence, last, gap_from, floor, since, created] = fields[..] else {
            return None;
        };
        let key = Key { last: last.parse().ok()?, gap_from: gap_from.parse().ok() };
        let resume = Resume { floor: floor.parse().ok()?, since: since.parse().ok()? };
        Some(Self { acked: (sequence.parse().ok()?, key), resume: (resume, created.into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        let stored = b"1 93 9 - 5 90 2030-01-01T00:00:00Z";
        let checkpoint = Checkpoint {
            acked: (93, Key { last: 9, gap_from: None }),
            resume: (Resume { floor: 5, since: 90 }, "2030-01-01T00:00:00Z".into()),
        };
        assert_eq!(checkpoint.to_bytes(), stored);
        assert_eq!(Checkpoint::parse(stored), Some(checkpoint));
    }
}
