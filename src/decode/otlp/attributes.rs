//! Attributes as metadata, and the JSON that keeps their order and their types.

use super::message::{for_each_field, text};
use super::value::{AnyValue, write_quoted};
use crate::decode::labels::{Labels, is_reserved};
use crate::model::NewRecord;
use crate::wire::Malformed;

/// It leaves room for ackline's own keys.
const MAX_ATTRIBUTES: usize = 1000;
const _: () = assert!(MAX_ATTRIBUTES + 24 <= NewRecord::MAX_KEYS);

/// Whose attributes they are.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Resource,
    Scope,
    Record,
}

/// Metadata, and the JSON object that describes what else its source had.
#[derive(Default)]
pub(super) struct Described {
    pub(super) labels: Labels,
    pub(super) shape: String,
    /// Of the bytes of either.
    pub(super) limit: usize,
}

/// How far a [`Described`] had been written.
#[derive(Clone, Copy)]
pub(super) struct Lengths {
    labels: usize,
    shape: usize,
}

impl Described {
    pub(super) fn lengths(&self) -> Lengths {
        Lengths { labels: self.labels.len(), shape: self.shape.len() }
    }

    pub(super) fn truncate(&mut self, lengths: Lengths) {
        self.labels.truncate(lengths.labels);
        self.shape.truncate(lengths.shape);
    }

    pub(super) fn clear(&mut self) {
        self.truncate(Lengths { labels: 0, shape: 0 });
    }

    /// Adds a member to the shape, and returns the buffer for its value.
    #[inline(always)]
    pub(super) fn member(&mut self, name: &str) -> &mut String {
        self.shape.push_str(if self.shape.is_empty() { "{\"" } else { ",\"" });
        self.shape.push_str(name);
        self.shape.push_str("\":");
        &mut self.shape
    }

    #[inline(always)]
    pub(super) fn number_unless_zero(&mut self, name: &str, number: i64) {
        if number != 0 {
            self.member(name).push_str(itoa::Buffer::new().format(number));
        }
    }

    #[inline(always)]
    pub(super) fn label_unless_empty(&mut self, key: &str, value: &[u8]) {
        if !value.is_empty() {
            self.labels.push(key, &text(value));
        }
    }

    /// Stores the shape under `key`, unless it has no member.
    pub(super) fn finish(&mut self, key: &str) {
        if !self.shape.is_empty() {
            self.shape.push('}');
            self.labels.push(key, &self.shape);
        }
    }

    /// Adds the attributes of a message. It shows each key to `note_key`.
    pub(super) fn add_attributes(
        &mut self,
        message: &[u8],
        owner: Owner,
        mut note_key: impl FnMut(&str),
    ) -> Result<(), Malformed> {
        let (number, member, prefix) = match owner {
            Owner::Resource => (1, "resource", "_resource."),
            Owner::Scope => (3, "scope", "_scope."),
            Owner::Record => (6, "attributes", "_attribute."),
        };
        let mut count = 0;
        for_each_field(message, |found, field| {
            if found != number {
                return Ok(());
            }
            if self.labels.len() >= MAX_ATTRIBUTES {
                return Err(Malformed(
                    "a record, or its resource and scope, has more than 1,000 attributes",
                ));
            }
            let (key, value) = AnyValue::with_key(field.bytes()?)?;
            let key = text(key);
            note_key(&key);
            if count == 0 {
                self.member(member).push('{')
            } else {
                self.shape.push(',')
            }
            count += 1;
            write_quoted(&mut self.shape, &key, self.limit)?;
            self.shape.push_str(":\"");
            let is_prefixed = matches!(owner, Owner::Scope) || is_reserved(&key);
            value.write(
                self.labels.begin(&[if is_prefixed { prefix } else { "" }, &key]),
                &mut self.shape,
                self.limit,
            )?;
            self.shape.push('"');
            Ok(())
        })?;
        self.shape.extend((count > 0).then_some('}'));
        Ok(())
    }
}
