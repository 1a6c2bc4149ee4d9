//! The fields of a protobuf message, read in place.

use std::borrow::Cow;

use crate::model::Span;
use crate::wire::Malformed;
use crate::wire::fields::{Value, WRONG_TYPE};

#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed(&'a [u8]),
}

#[inline(always)]
pub(super) fn for_each_field<'a, E: From<Malformed>>(
    message: &'a [u8],
    mut visit: impl FnMut(u64, Field<'a>) -> Result<(), E>,
) -> Result<(), E> {
    for_each_field_at(
        message,
        #[inline(always)]
        |number, field, _| visit(number, field),
    )
}

/// It also gives each field's place, with its tag.
#[inline(always)]
pub(super) fn for_each_field_at<'a, E: From<Malformed>>(
    message: &'a [u8],
    mut visit: impl FnMut(u64, Field<'a>, Span) -> Result<(), E>,
) -> Result<(), E> {
    let (mut rest, mut start) = (Span::whole(message)?, 0);
    while let Some((number, value)) = rest.next_field(message)? {
        let field = match value {
            Value::Number(value) => Field::Number(value),
            Value::Bytes(span) => Field::Bytes(&message[span.range()]),
            Value::Fixed(span) => Field::Fixed(&message[span.range()]),
        };
        visit(number, field, Span { start, end: rest.start })?;
        start = rest.start;
    }
    Ok(())
}

/// The last value of each of these fields of bytes, or nothing.
#[inline(always)]
pub(super) fn bytes_fields<const N: usize>(
    message: &[u8],
    wanted: [u64; N],
) -> Result<[&[u8]; N], Malformed> {
    let mut found = [&[][..]; N];
    for_each_field(message, |number, field| {
        if let Some(index) = wanted.iter().position(|&it| it == number) {
            found[index] = field.bytes()?;
        }
        Ok::<_, Malformed>(())
    })?;
    Ok(found)
}

impl<'a> Field<'a> {
    pub(super) fn bytes(self) -> Result<&'a [u8], Malformed> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(WRONG_TYPE) }
    }

    pub(super) fn number(self) -> Result<u64, Malformed> {
        if let Self::Number(number) = self { Ok(number) } else { Err(WRONG_TYPE) }
    }

    pub(super) fn fixed<const LEN: usize>(self) -> Result<[u8; LEN], Malformed> {
        if let Self::Fixed(bytes) = self {
            bytes.try_into().or(Err(WRONG_TYPE))
        } else {
            Err(WRONG_TYPE)
        }
    }
}

/// Some SDKs let invalid UTF-8 through, which must not cost a whole request.
#[inline]
pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
