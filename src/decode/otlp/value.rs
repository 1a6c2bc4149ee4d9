//! An `AnyValue` as text, and the letters that say how to get it back.
//!
//! | Letter | The text is |
//! |---|---|
//! | `s` | a string |
//! | `b` | bytes: in base64, except as a whole body |
//! | `d` | `NaN`, `Infinity` or `-Infinity` |
//! | `e` | empty, for no value |
//! | `j` | JSON. The letters after it stand for its strings in order, without keys. Any that are missing are `s` |

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::message::{bytes_fields, for_each_field, text};
use crate::decode::labels::append;
use crate::wire::Malformed;

pub(super) const MAX_DEPTH: usize = 100;
const TOO_LARGE: Malformed =
    Malformed("with its values as JSON, a record is above max_message_size");

#[derive(Clone, Copy)]
pub(super) enum AnyValue<'a> {
    Empty,
    String(&'a [u8]),
    Bool(bool),
    Int(i64),
    Double(f64),
    Array(&'a [u8]),
    Map(&'a [u8]),
    Bytes(&'a [u8]),
}

impl<'a> AnyValue<'a> {
    #[inline(always)]
    pub(super) fn parse(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut value = Self::Empty;
        for_each_field(message, |number, field| {
            value = match number {
                1 => Self::String(field.bytes()?),
                2 => Self::Bool(field.number()? != 0),
                3 => Self::Int(field.number()? as i64),
                4 => Self::Double(f64::from_le_bytes(field.fixed()?)),
                5 => Self::Array(field.bytes()?),
                6 => Self::Map(field.bytes()?),
                7 => Self::Bytes(field.bytes()?),
                _ => value,
            };
            Ok::<_, Malformed>(())
        })?;
        Ok(value)
    }

    /// Of a `KeyValue`.
    #[inline(always)]
    pub(super) fn with_key(message: &'a [u8]) -> Result<(&'a [u8], Self), Malformed> {
        let [key, value] = bytes_fields(message, [1, 2])?;
        Ok((key, Self::parse(value)?))
    }

    #[inline(always)]
    pub(super) fn write(
        self,
        out: &mut String,
        letters: &mut String,
        limit: usize,
    ) -> Result<(), Malformed> {
        match self {
            Self::Empty => letters.push('e'),
            _ if self.write_as_string(out, letters) => {}
            _ => {
                letters.push('j');
                self.write_json(out, letters, limit, 0)?;
                letters.truncate(letters.trim_end_matches('s').len());
            }
        }
        Ok(())
    }

    /// Says whether it is of a kind that JSON has as a string.
    #[inline(always)]
    fn write_as_string(self, out: &mut String, letters: &mut String) -> bool {
        let letter = match self {
            Self::String(bytes) => {
                out.push_str(&text(bytes));
                's'
            }
            Self::Bytes(bytes) => {
                STANDARD.encode_string(bytes, out);
                'b'
            }
            Self::Double(number) if !number.is_finite() => {
                let infinity = if number > 0.0 { "Infinity" } else { "-Infinity" };
                out.push_str(if number.is_nan() { "NaN" } else { infinity });
                'd'
            }
            _ => return false,
        };
        letters.push(letter);
        true
    }

    fn write_json(
        self,
        out: &mut String,
        letters: &mut String,
        limit: usize,
        depth: usize,
    ) -> Result<(), Malformed> {
        let mut string = String::new();
        match self {
            _ if depth > MAX_DEPTH => {
                return Err(Malformed("a value is nested more than 100 deep"));
            }
            _ if out.len() > limit => return Err(TOO_LARGE),
            _ if self.write_as_string(&mut string, letters) => write_quoted(out, &string, limit)?,
            Self::Bool(flag) => append(out, flag),
            Self::Int(number) => out.push_str(itoa::Buffer::new().format(number)),
            // It always has a point or an exponent, which tells it from an integer.
            Self::Double(number) => append(out, format_args!("{number:?}")),
            Self::Array(items) | Self::Map(items) => {
                let (is_map, mut is_first) = (matches!(self, Self::Map(_)), true);
                out.push(if is_map { '{' } else { '[' });
                for_each_field(items, |number, item| {
                    if number != 1 {
                        return Ok(());
                    }
                    out.extend((!std::mem::take(&mut is_first)).then_some(','));
                    if !is_map {
                        return Self::parse(item.bytes()?)?.write_json(
                            out,
                            letters,
                            limit,
                            depth + 1,
                        );
                    }
                    let (key, value) = Self::with_key(item.bytes()?)?;
                    write_quoted(out, &text(key), limit)?;
                    out.push(':');
                    value.write_json(out, letters, limit, depth + 1)
                })?;
                out.push(if is_map { '}' } else { ']' });
            }
            Self::Empty | Self::String(_) | Self::Bytes(_) => out.push_str("null"),
        }
        Ok(())
    }
}

#[inline]
pub(super) fn write_quoted(out: &mut String, text: &str, limit: usize) -> Result<(), Malformed> {
    let growth = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0C => 1,
        ..b' ' => 5,
        _ => 0,
    };
    match text.bytes().map(growth).sum::<usize>() {
        0 => ["\"", text, "\""].into_iter().for_each(|part| out.push_str(part)),
        growth if out.len() + text.len() + growth > limit => return Err(TOO_LARGE),
        _ => append(out, serde_json::Value::from(text)),
    }
    Ok(())
}
