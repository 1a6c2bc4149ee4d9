//! A queue's `redact` and `drop` patterns, and what they make of a text.

use std::borrow::Cow;

use super::pattern::Pattern;
use super::{QueueConfig, QueueError};

const REDACTED: &[u8] = b"[REDACTED]";
/// ackline writes these values and relies on them. They hold numbers, ids and names of keys.
const EXEMPT_KEYS: [&str; 9] = [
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

    /// Every pattern sees the text as it came, and matches that overlap become one.
    pub(super) fn redact<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut found = Vec::new();
        self.redact.iter().for_each(|pattern| pattern.find_all(text, &mut found));
        if found.is_empty() {
            return text.into();
        }
        found.sort_unstable_by_key(|range| range.start);
        let (mut redacted, mut end) = (Vec::with_capacity(text.len()), 0);
        for range in found {
            if range.start >= end {
                redacted.extend_from_slice(&text[end..range.start]);
                redacted.extend_from_slice(REDACTED);
            }
            end = end.max(range.end);
        }
        redacted.extend_from_slice(&text[end..]);
        redacted.into()
    }

    /// `None` if the value stays as it is.
    pub(super) fn redact_value(&self, key: &str, value: &str) -> Option<String> {
        match self.redact(value.as_bytes()) {
            // A pattern on bytes can cut a character in two.
            Cow::Owned(bytes) if !EXEMPT_KEYS.contains(&key) => {
                Some(String::from_utf8_lossy(&bytes).into())
            }
            _ => None,
        }
    }
}
