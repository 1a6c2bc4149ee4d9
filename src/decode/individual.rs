//! v-queue's Individuals: MessagePack of the form `[uri, {predicate: [[code, …], …]}]`.
//!
//! They are checked and written where they lie, so no length in one is ever allocated for.

use std::cell::Cell;
use std::fmt::{self, Display, Write};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use rmp::decode;
use serde::Serialize;
use serde::ser::{Error, SerializeMap, SerializeSeq, Serializer};
use time::UtcDateTime;

const ARRAY_OF_TWO: u8 = 0x92;
const NIL: u8 = 0xC0;
/// Individuals within one another. Each takes three levels of JSON; deeper ones stay base64.
const MAX_DEPTH: usize = 32;
/// At all depths together. With the next limit, it bounds how far a payload grows as JSON.
const MAX_VALUES: usize = 500_000;
const MAX_EXPONENT: u16 = 128;

/// A valid Individual.
pub(crate) struct Individual<'a> {
    uri: &'a str,
    predicates: u32,
    input: Input<'a>,
    depth: usize,
}

#[derive(Clone, Copy)]
struct Input<'a>(&'a [u8]);

enum Value<'a> {
    Uri(&'a str),
    /// The text, and its language or nothing.
    String(&'a str, &'a str),
    Integer(i128),
    Datetime(UtcDateTime),
    Decimal(Decimal),
    Boolean(bool),
    Binary(&'a [u8]),
}

struct Base64<'a>(&'a [u8]);

struct Decimal {
    mantissa: i128,
    exponent: i16,
}

/// The list of values that `input` stands at, which writing it passes.
struct Values<'a, 'b> {
    input: &'b Cell<Input<'a>>,
    depth: usize,
}

struct Typed<'a> {
    value: Value<'a>,
    depth: usize,
}

struct Text<T>(T);
struct Capitals<'a>(&'a str);
struct Utc(UtcDateTime);

impl<'a> Individual<'a> {
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let individual = Self::at_depth(bytes, 1)?;
        (individual.count_values() <= MAX_VALUES).then_some(individual)
    }

    /// It does not look into binary values, which are valid whatever they hold.
    #[inline]
    fn at_depth(bytes: &'a [u8], depth: usize) -> Option<Self> {
        let mut input = Input(bytes.strip_prefix(&[ARRAY_OF_TWO]).filter(|_| depth <= MAX_DEPTH)?);
        let (uri, predicates) = (input.text()?, decode::read_map_len(&mut input.0).ok()?);
        let individual = Self { uri, predicates, input, depth };
        individual.walk(drop).map(|()| individual)
    }

    fn count_values(&self) -> usize {
        let mut count = 0;
        self.walk(|value| {
            let inner = if let Value::Binary(bytes) = value {
                Self::at_depth(bytes, self.depth + 1)
            } else {
                None
            };
            count += 1 + inner.map_or(0, |inner| inner.count_values());
        });
        count
    }

    /// `None` if it is not valid to its last byte.
    fn walk(&self, mut visit: impl FnMut(Value<'a>)) -> Option<()> {
        let mut input = self.input;
        for _ in 0..self.predicates {
            // That key is the uri's.
            input.text().filter(|&predicate| predicate != "@")?;
            for _ in 0..input.array_len()? {
                visit(input.value()?);
            }
        }
        input.0.is_empty().then_some(())
    }
}

impl<'a> Input<'a> {
    fn value(&mut self) -> Option<Value<'a>> {
        Some(match (self.array_len()?, self.integer()?) {
            (2, 1) => Value::Uri(self.text_or_nil()?),
            (2, 2) => Value::String(self.text_or_nil()?, ""),
            (3, 2) => Value::String(self.text_or_nil()?, self.language()?),
            (2, 4) => Value::Integer(self.integer()?),
            (2, 8) => {
                let time = UtcDateTime::from_unix_timestamp(self.integer()?.try_into().ok()?);
                Value::Datetime(time.ok().filter(|time| (0..=9999).contains(&time.year()))?)
            }
            (3, 32) => {
                let (mantissa, exponent) = (self.integer()?, i16::try_from(self.integer()?).ok());
                let exponent =
                    exponent.filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT)?;
                Value::Decimal(Decimal { mantissa, exponent })
            }
            (2, 64) => Value::Boolean(decode::read_bool(&mut self.0).ok()?),
            (2, 128) => Value::Binary(self.bytes()?),
            _ => return None,
        })
    }

    fn language(&mut self) -> Option<&'a str> {
        let start = *self;
        match self.integer() {
            Some(1) => Some("RU"),
            Some(2) => Some("EN"),
            Some(_) => Some(""),
            None => {
                *self = start;
                self.text()
            }
        }
    }

    fn text_or_nil(&mut self) -> Option<&'a str> {
        let Some(rest) = self.0.strip_prefix(&[NIL]) else { return self.text() };
        self.0 = rest;
        Some("")
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = decode::read_str_len(&mut self.0).ok()?;
        self.0.split_off(..len as usize)
    }

    fn integer(&mut self) -> Option<i128> {
        decode::read_int(&mut self.0).ok()
    }

    fn array_len(&mut self) -> Option<u32> {
        decode::read_array_len(&mut self.0).ok()
    }
}

/// Reads what was checked before, so the error is never returned.
fn read<'a, T, E: Error>(
    input: &Cell<Input<'a>>,
    part: fn(&mut Input<'a>) -> Option<T>,
) -> Result<T, E> {
    let mut rest = input.get();
    let found = part(&mut rest).ok_or_else(|| E::custom("an Individual is not valid"));
    input.set(rest);
    found
}

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &STANDARD))
    }
}

impl Serialize for Individual<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, input) = (serializer.serialize_map(None)?, &Cell::new(self.input));
        map.serialize_entry("@", self.uri)?;
        for _ in 0..self.predicates {
            map.serialize_entry(read(input, Input::text)?, &Values { input, depth: self.depth })?;
        }
        map.end()
    }
}

impl Serialize for Values<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        for _ in 0..read(self.input, Input::array_len)? {
            list.serialize_element(&Typed {
                value: read(self.input, Input::value)?,
                depth: self.depth,
            })?;
        }
        list.end()
    }
}

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_key("data")?;
        let (written, name) = match &self.value {
            Value::Uri(uri) => (map.serialize_value(uri), "Uri"),
            Value::String(text, _) => (map.serialize_value(text), "String"),
            Value::Integer(number) => (map.serialize_value(number), "Integer"),
            Value::Datetime(time) => (map.serialize_value(&Text(Utc(*time))), "Datetime"),
            Value::Decimal(decimal) => (map.serialize_value(&Text(decimal)), "Decimal"),
            Value::Boolean(truth) => (map.serialize_value(truth), "Boolean"),
            Value::Binary(bytes) => match Individual::at_depth(bytes, self.depth + 1) {
                Some(inner) => (map.serialize_value(&inner), "Binary"),
                None => (map.serialize_value(&Base64(bytes)), "Binary"),
            },
        };
        written?;
        map.serialize_entry("type", name)?;
        if let Value::String(_, language) = self.value
            && !language.is_empty()
        {
            map.serialize_entry("lang", &Text(Capitals(language)))?;
        }
        map.end()
    }
}

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl Display for Capitals<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().flat_map(char::to_uppercase).try_for_each(|capital| f.write_char(capital))
    }
}

impl Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((year, month, day), (hour, minute, second)) =
            (self.0.to_calendar_date(), self.0.as_hms());
        write!(f, "{year:04}-{:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z", u8::from(month))
    }
}

impl Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = usize::from(self.exponent.unsigned_abs());
        if self.exponent >= 0 {
            let zeros = if self.mantissa == 0 { 0 } else { places };
            return write!(f, "{}{:0<zeros$}", self.mantissa, "");
        }
        let (sign, digits) =
            (if self.mantissa < 0 { "-" } else { "" }, self.mantissa.unsigned_abs());
        // A mantissa has 64 bits, so a power that overflows is above it too.
        let one = 10u128.saturating_pow(places as u32);
        write!(f, "{sign}{}.{:0places$}", digits / one, digits % one)
    }
}
