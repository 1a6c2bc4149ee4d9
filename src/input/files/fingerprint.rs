//! Checksums by which to know a text again, in whichever file it is.

use std::io;

use super::content::Content;

const HEAD_BYTES: u64 = 256;
pub(super) const SAMPLE_BYTES: u64 = 4096;

/// Of a text's first `len` bytes, which appending leaves as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fingerprint {
    pub(super) len: u64,
    /// Of the very first bytes, which rules most files out at little cost.
    pub(super) head: u32,
    /// Of four samples, spread evenly from the first byte to the last.
    pub(super) body: u32,
}

/// Checksums at 1, 2, 4, 8… bytes into a text. With these, a copy that was made before the text had grown to its known length is recognised too.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Milestones {
    /// Where the text begins, after any hole.
    pub(super) origin: u64,
    /// Each is of up to 256 bytes before its milestone.
    pub(super) sums: Vec<u32>,
}

impl Fingerprint {
    /// `None` if the text is shorter.
    pub(super) fn take(content: &Content, len: u64) -> io::Result<Option<Self>> {
        let Some(head) = checksum(content, [0], len.min(HEAD_BYTES))? else { return Ok(None) };
        let last = len.saturating_sub(SAMPLE_BYTES);
        let body = checksum(content, [0, last / 3, last / 3 * 2, last], len.min(SAMPLE_BYTES))?;
        Ok(body.map(|body| Self { len, head, body }))
    }

    /// No text holds an empty one.
    pub(super) fn is_in(self, content: &Content) -> io::Result<bool> {
        Ok(self.len > 0
            && checksum(content, [0], self.len.min(HEAD_BYTES))? == Some(self.head)
            && Self::take(content, self.len)? == Some(self))
    }

    /// Whether two logs are unlikely to share this much.
    pub(super) fn is_strong(self) -> bool {
        self.len >= SAMPLE_BYTES
    }
}

impl Milestones {
    pub(super) fn extend(&mut self, content: &Content, len: u64) -> io::Result<()> {
        if self.sums.is_empty() && len > 0 {
            self.origin = content.text_start()?;
        }
        while self.sums.len() < self.count_within(len)
            && let Some(sum) = self.sum(content, self.sums.len())?
        {
            self.sums.push(sum);
        }
        Ok(())
    }

    /// Whether a text of this length is the start of the known one.
    pub(super) fn begin_with(&self, content: &Content, len: u64) -> io::Result<bool> {
        let count = self.count_within(len);
        for (index, &sum) in self.sums.iter().enumerate().take(count) {
            if self.sum(content, index)? != Some(sum) {
                return Ok(false);
            }
        }
        Ok((1..=self.sums.len()).contains(&count))
    }

    fn count_within(&self, len: u64) -> usize {
        len.saturating_sub(self.origin).checked_ilog2().map_or(0, |power| power as usize + 1)
    }

    fn sum(&self, content: &Content, index: usize) -> io::Result<Option<u32>> {
        let len = HEAD_BYTES.min(1 << index);
        checksum(content, [self.origin + (1 << index) - len], len)
    }
}

fn checksum(
    content: &Content,
    starts: impl IntoIterator<Item = u64>,
    len: u64,
) -> io::Result<Option<u32>> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), [0; SAMPLE_BYTES as usize]);
    let (sample, mut previous) = (&mut buffer[..len as usize], None);
    for start in starts {
        if previous.replace(start) != Some(start) && content.read_at(sample, start)? < sample.len()
        {
            return Ok(None);
        }
        hasher.update(sample);
    }
    Ok(Some(hasher.finalize()))
}
