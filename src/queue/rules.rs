//! A queue's `redact` and `drop` patterns, and what they make of a text.

use std::borrow::Cow;

use super::pattern::Pattern;
use super::{QueueConfig, QueueError};

pub(crate) const REDACTED: &str = "[REDACTED]";
/// ackline writes these values and relies on them. They hold numbers, ids and names of keys.
pub(crate) const OWN_KEYS: [&str; 9] = [
    "_forwarded_by",
    "_gap_cause",
    "_origin_seq_no",
    "_origin_session",
    "_otlp",
    "_otlp_origin",
    "_otlp_times",
    "_queue",
    "_type",
];

pub(crate) struct Rules {
    redact: Vec<Pattern>,
    drop: Vec<Pattern>,
}

impl Rules {
    /// `None` if the queue has none.
    pub(crate) fn new(config: &QueueConfig) -> Result<Option<Self>, QueueError> {
        let compile = |key: &'static str, patterns: &[String]| {
            let compile = |(index, pattern): (usize, &String)| {
                let compiled = if pattern.is_empty() {
                    Err("it is empty".into())
                } else {
                    Pattern::new(pattern)
                };
                compiled.map_err(|cause| QueueError::InvalidRule { key, number: index + 1, cause })
            };
            patterns.iter().enumerate().map(compile).collect::<Result<Vec<_>, _>>()
        };
        let (redact, drop) = (compile("redact", &config.redact)?, compile("drop", &config.drop)?);
        Ok((redact.len() + drop.len() > 0).then_some(Self { redact, drop }))
    }

    pub(super) fn drops(&self, payload: &[u8]) -> bool {
        self.drop.iter().any(|pattern| pattern.matches(payload))
    }

    /// `None` if the result would be above `room`, from which it is taken.
    pub(super) fn redact<'a>(&self, text: &'a [u8], room: &mut usize) -> Option<Cow<'a, [u8]>> {
        self.redact_from(0, text, room)
    }

    /// A pattern such as `password=\S+` also finds the value of the key `password`.
    pub(super) fn redact_value<'a>(
        &self,
        (key, value): (&str, &'a str),
        room: &mut usize,
    ) -> Option<Cow<'a, str>> {
        *room = room.checked_sub(key.len())?;
        if self.redact.is_empty() || OWN_KEYS.contains(&key) {
            *room = room.checked_sub(value.len())?;
            return Some(value.into());
        }
        let pair = [key, "=", value].concat();
        let found = self.redact.iter().flat_map(|pattern| pattern.find_all(pair.as_bytes()));
        let ends = found.filter(|range| range.start < key.len()).map(|range| range.end);
        let hidden = ends.max().unwrap_or(0).saturating_sub(key.len() + 1);
        Some(match self.redact_from(hidden, value.as_bytes(), room)? {
            Cow::Borrowed(_) => value.into(),
            // A pattern on bytes can cut a character in two.
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    /// The first `hidden` bytes count as a match. Every pattern sees the text as it came, and
    /// matches that overlap become one.
    fn redact_from<'a>(
        &self,
        hidden: usize,
        text: &'a [u8],
        room: &mut usize,
    ) -> Option<Cow<'a, [u8]>> {
        let matching = self.redact.iter().filter(|pattern| pattern.matches(text));
        let mut found = Vec::from_iter(matching.map(|pattern| pattern.find_all(text).peekable()));
        let in_order = std::iter::from_fn(|| {
            let next = found.iter_mut().filter_map(|it| Some((it.peek()?.start, it)));
            next.min_by_key(|(start, _)| *start)?.1.next()
        });
        let (mut redacted, mut end) = (Vec::new(), 0);
        for range in (hidden > 0).then_some(0..hidden).into_iter().chain(in_order) {
            if range.start >= end {
                redacted.extend_from_slice(&text[end..range.start]);
                redacted.extend_from_slice(REDACTED.as_bytes());
                room.checked_sub(redacted.len())?;
            }
            end = end.max(range.end);
        }
        *room = room.checked_sub(redacted.len() + text.len() - end)?;
        if end == 0 {
            return Some(text.into());
        }
        redacted.extend_from_slice(&text[end..]);
        Some(redacted.into())
    }
}
