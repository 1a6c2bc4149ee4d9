//! The metadata of a record that is being decoded.

use std::fmt::{Display, Write};

/// Keys and values in one buffer, which the next record uses again.
#[derive(Default)]
pub(crate) struct Labels {
    text: String,
    /// Where each key and each value begins.
    starts: Vec<[usize; 2]>,
}

impl Labels {
    /// Keeps the first `count`.
    #[inline]
    pub(super) fn truncate(&mut self, count: usize) {
        if let Some(&[end, _]) = self.starts.get(count) {
            self.text.truncate(end);
            self.starts.truncate(count);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }

    /// Adds a key, and returns the buffer to which its value is to be appended.
    #[inline]
    pub(super) fn begin(&mut self, key: &[&str]) -> &mut String {
        let start = self.text.len();
        key.iter().for_each(|part| self.text.push_str(part));
        self.starts.push([start, self.text.len()]);
        &mut self.text
    }

    #[inline]
    pub(super) fn push(&mut self, key: &str, value: &str) {
        self.begin(&[key]).push_str(value);
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let ends = self.starts.iter().skip(1).map(|[key, _]| *key).chain([self.text.len()]);
        let label = |(&[key, value], end): (&[usize; 2], usize)| {
            (&self.text[key..value], &self.text[value..end])
        };
        self.starts.iter().zip(ends).map(label)
    }
}

/// Keys that begin with `_` are ackline's, so a sender's key that does gets a prefix.
pub(super) fn is_reserved(key: &str) -> bool {
    key.starts_with('_')
}

pub(super) fn append(out: &mut String, value: impl Display) {
    // Writing to a string cannot fail.
    let _ = write!(out, "{value}");
}
