//! Protobuf fields, read in place. Cursors hold positions only, so they borrow nothing.

use super::Malformed;
use crate::model::Span;

const TRUNCATED: Malformed = Malformed("the protobuf encoding is cut short");
pub(crate) const WRONG_TYPE: Malformed = Malformed("a protobuf field has the wrong type");
/// The bit of each byte in a varint that says that another follows.
const MORE: u64 = 0x8080_8080_8080_8080;

pub(crate) enum Value {
    Number(u64),
    Bytes(Span),
    /// Four or eight bytes.
    Fixed(#[cfg_attr(not(feature = "otlp"), expect(dead_code))] Span),
}

/// Reading from a span moves its start.
impl Span {
    pub(crate) fn whole(data: &[u8]) -> Result<Self, Malformed> {
        let end = u32::try_from(data.len()).map_err(|_| Malformed("the message is above 4 GiB"))?;
        Ok(Self { start: 0, end })
    }

    pub(super) fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub(super) fn text(self, data: &[u8]) -> Result<&str, Malformed> {
        str::from_utf8(&data[self.range()]).map_err(|_| Malformed("metadata is not valid UTF-8"))
    }

    /// Grows to cover `start..end`, which lies after all that it has covered so far.
    pub(crate) fn cover(&mut self, start: u32, end: u32) {
        *self = Self { start: if self.is_empty() { start } else { self.start }, end };
    }

    #[inline(always)]
    pub(crate) fn next_field(&mut self, data: &[u8]) -> Result<Option<(u64, Value)>, Malformed> {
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
            1 => Value::Fixed(self.split(8)?),
            5 => Value::Fixed(self.split(4)?),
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
    fn long_varint(&mut self, data: &[u8]) -> Result<u64, Malformed> {
        // Up to eight bytes at once, with no branch for each: a timestamp has eight.
        if let Some(word) = data[self.range()].first_chunk().map(|word| u64::from_le_bytes(*word))
            && let len @ 1..=8 = (!word & MORE).trailing_zeros() / 8 + 1
        {
            self.start += len;
            return Ok(gather(word & (u64::MAX >> (64 - 8 * len))));
        }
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

    /// A tag or a length, which mostly has one or two bytes.
    #[inline(always)]
    pub(super) fn varint(&mut self, data: &[u8]) -> Result<u64, Malformed> {
        let (len, value) = match data[self.range()] {
            [low @ ..0x80, ..] => (1, low.into()),
            [low, high @ ..0x80, ..] => (2, u64::from(low & 0x7F) | u64::from(high) << 7),
            _ => return self.long_varint(data),
        };
        self.start += len;
        Ok(value)
    }

    #[inline(always)]
    pub(super) fn split(&mut self, len: u64) -> Result<Span, Malformed> {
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
                Some((_, Value::Fixed(_))) => return Err(WRONG_TYPE),
            }
        }
        self.packed.long_varint(data).map(Some)
    }
}

/// Joins the low seven bits of each byte.
#[inline(always)]
fn gather(word: u64) -> u64 {
    let pairs = (word & 0x007F_007F_007F_007F) | (word & 0x7F00_7F00_7F00_7F00) >> 1;
    let quads = (pairs & 0x0000_3FFF_0000_3FFF) | (pairs & 0x3FFF_0000_3FFF_0000) >> 2;
    (quads & 0x0FFF_FFFF) | (quads & 0x0FFF_FFFF_0000_0000) >> 4
}

/// The inverse of `gather`, for values below 2^56.
#[inline(always)]
fn scatter(value: u64) -> u64 {
    let quads = (value & 0x0FFF_FFFF) | (value << 4 & 0x0FFF_FFFF_0000_0000);
    let pairs = (quads & 0x0000_3FFF_0000_3FFF) | (quads << 2 & 0x3FFF_0000_3FFF_0000);
    (pairs & 0x007F_007F_007F_007F) | (pairs << 1 & 0x7F00_7F00_7F00_7F00)
}

/// As `put_varint`, and faster for values of many bytes.
#[inline(always)]
pub(super) fn put_long_varint(out: &mut Vec<u8>, value: u64) {
    match (value | 1).ilog2() / 7 + 1 {
        len @ ..=8 => {
            let more = MORE & ((1 << (8 * (len - 1))) - 1);
            out.extend_from_slice(&(scatter(value) | more).to_le_bytes());
            out.truncate(out.len() - (8 - len) as usize);
        }
        _ => put_varint(out, value),
    }
}

#[inline(always)]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The tag and length of a field of `len` bytes.
#[inline(always)]
pub(crate) fn put_prefix(out: &mut Vec<u8>, field: u64, len: usize) {
    put_varint(out, field << 3 | 2);
    put_varint(out, len as u64);
}

#[inline(always)]
pub(crate) fn put_bytes(out: &mut Vec<u8>, field: u64, bytes: &[u8]) {
    put_prefix(out, field, bytes.len());
    out.extend_from_slice(bytes);
}
