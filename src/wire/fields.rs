//! Protobuf fields, read in place. Cursors hold positions only, so they borrow nothing.

use std::ops::Range;

use super::Malformed;

const TRUNCATED: Malformed = Malformed("the protobuf encoding is cut short");
pub(super) const WRONG_TYPE: Malformed = Malformed("a protobuf field has the wrong type");

/// A part of a message. Reading from it moves its start.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

pub(super) enum Value {
    Number(u64),
    Bytes(Span),
    Fixed,
}

impl Span {
    pub(super) fn whole(data: &[u8]) -> Result<Self, Malformed> {
        let end = u32::try_from(data.len()).map_err(|_| Malformed("the message is above 4 GiB"))?;
        Ok(Self { start: 0, end })
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub(super) fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub(super) fn text(self, data: &[u8]) -> Result<&str, Malformed> {
        str::from_utf8(&data[self.range()]).map_err(|_| Malformed("metadata is not valid UTF-8"))
    }

    /// Grows to cover `start..end`, which lies after all that it has covered so far.
    pub(super) fn cover(&mut self, start: u32, end: u32) {
        *self = Self { start: if self.is_empty() { start } else { self.start }, end };
    }

    #[inline(always)]
    pub(super) fn next_field(&mut self, data: &[u8]) -> Result<Option<(u64, Value)>, Malformed> {
        if self.is_empty() {
            return Ok(None);
        }
        let tag = self.varint(data)?;
        let value = match tag & 7 {
            0 => Value::Number(self.varint(data)?),
            2 => {
                let len = self.varint(data)?;
                Value::Bytes(self.split(len)?)
            }
            1 => self.split(8).map(|_| Value::Fixed)?,
            5 => self.split(4).map(|_| Value::Fixed)?,
            _ => return Err(WRONG_TYPE),
        };
        Ok(Some((tag >> 3, value)))
    }

    /// The next value of a repeated field of bytes or text.
    #[inline(always)]
    pub(super) fn next_bytes(
        &mut self,
        field: u64,
        data: &[u8],
    ) -> Result<Option<Span>, Malformed> {
        while let Some((number, value)) = self.next_field(data)? {
            match value {
                _ if number != field => {}
                Value::Bytes(span) => return Ok(Some(span)),
                _ => return Err(WRONG_TYPE),
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn varint(&mut self, data: &[u8]) -> Result<u64, Malformed> {
        let mut value = 0;
        for (index, &byte) in data[self.range()].iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                if index == 9 && byte > 1 {
                    return Err(Malformed("a number is above 64 bits"));
                }
                self.start += index as u32 + 1;
                return Ok(value);
            }
        }
        Err(TRUNCATED)
    }

    #[inline(always)]
    fn split(&mut self, len: u64) -> Result<Span, Malformed> {
        if len > u64::from(self.end - self.start) {
            return Err(TRUNCATED);
        }
        let start = self.start;
        self.start += len as u32;
        Ok(Span { start, end: self.start })
    }
}

/// The values of a repeated integer field, packed or not.
#[derive(Clone, Copy)]
pub(super) struct Numbers {
    field: u64,
    rest: Span,
    packed: Span,
}

impl Numbers {
    pub(super) fn new(field: u64, within: Span) -> Self {
        Self { field, rest: within, packed: Span::default() }
    }

    #[inline(always)]
    pub(super) fn next(&mut self, data: &[u8]) -> Result<Option<u64>, Malformed> {
        while self.packed.is_empty() {
            match self.rest.next_field(data)? {
                None => return Ok(None),
                Some((number, _)) if number != self.field => {}
                Some((_, Value::Number(value))) => return Ok(Some(value)),
                Some((_, Value::Bytes(packed))) => self.packed = packed,
                Some((_, Value::Fixed)) => return Err(WRONG_TYPE),
            }
        }
        self.packed.varint(data).map(Some)
    }
}

#[inline(always)]
pub(super) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The tag and length of a field of `len` bytes.
#[inline(always)]
pub(super) fn put_prefix(out: &mut Vec<u8>, field: u64, len: usize) {
    put_varint(out, field << 3 | 2);
    put_varint(out, len as u64);
}

#[inline(always)]
pub(super) fn put_bytes(out: &mut Vec<u8>, field: u64, bytes: &[u8]) {
    put_prefix(out, field, bytes.len());
    out.extend_from_slice(bytes);
}
