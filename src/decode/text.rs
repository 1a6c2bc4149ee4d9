//! Character sets. A byte order mark decides, or else a label: nothing is guessed.

#![cfg_attr(not(feature = "files"), allow(unreachable_pub))]

use std::str::FromStr;

use encoding_rs::UTF_8;

/// A character encoding, parsed from a [label] such as `latin1`, `shift_jis` or `utf-16le`.
///
/// [label]: https://encoding.spec.whatwg.org/#names-and-labels
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

/// A label that names no [`Encoding`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0:?} is not a known encoding, such as utf-8, latin1, shift_jis or utf-16le")]
pub struct UnknownEncoding(String);

/// How one text is encoded.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charset {
    /// `None` for UTF-8 and for unknown bytes, which both pass untouched.
    encoding: Option<&'static encoding_rs::Encoding>,
    /// Where the first line begins.
    pub(crate) start: u64,
}

impl FromStr for Encoding {
    type Err = UnknownEncoding;

    fn from_str(label: &str) -> Result<Self, UnknownEncoding> {
        let found = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        found.map(Self).ok_or_else(|| UnknownEncoding(label.to_owned()))
    }
}

impl Charset {
    pub(crate) fn of(first_bytes: &[u8], given: Option<Encoding>) -> Self {
        let (encoding, start) = encoding_rs::Encoding::for_bom(first_bytes)
            .unwrap_or((given.map_or(UTF_8, |given| given.0), 0));
        Self { encoding: (encoding != UTF_8).then_some(encoding), start: start as u64 }
    }

    #[inline]
    pub(crate) fn needs_decoding(self) -> bool {
        self.encoding.is_some()
    }

    /// A whole text as UTF-8, with its byte order mark. `None` if it is not valid.
    pub(crate) fn decode(self, text: &[u8]) -> Option<String> {
        let encoding = self.encoding.unwrap_or(UTF_8);
        encoding.decode_without_bom_handling_and_without_replacement(text).map(Into::into)
    }
}

#[cfg(feature = "files")]
impl Charset {
    pub(crate) const MAX_BOM_BYTES: usize = 3;

    /// Its length is that of a code unit.
    pub(crate) fn line_feed(self) -> &'static [u8] {
        match self.encoding {
            Some(encoding) if encoding == encoding_rs::UTF_16LE => b"\n\0",
            Some(encoding) if encoding == encoding_rs::UTF_16BE => b"\0\n",
            _ => b"\n",
        }
    }

    pub(super) fn carriage_return(self) -> &'static [u8] {
        match self.line_feed() {
            b"\n\0" => b"\r\0",
            b"\0\n" => b"\0\r",
            _ => b"\r",
        }
    }

    /// A line as UTF-8, with U+FFFD for what is not valid.
    #[inline]
    pub(super) fn decode_line(self, line: &[u8]) -> std::borrow::Cow<'_, [u8]> {
        use std::borrow::Cow;
        match self.encoding.map(|encoding| encoding.decode_without_bom_handling(line).0) {
            None => Cow::Borrowed(line),
            Some(Cow::Borrowed(text)) => Cow::Borrowed(text.as_bytes()),
            Some(Cow::Owned(text)) => Cow::Owned(text.into_bytes()),
        }
    }

    /// Where to cut `text`, which is longer than `most`, so that valid text has valid pieces.
    pub(super) fn cut(self, text: &[u8], most: usize) -> usize {
        let is_boundary = |&at: &usize| {
            if self.needs_decoding() {
                self.decode(&text[..at]).is_some()
            } else {
                text[at] & 0xC0 != 0x80
            }
        };
        (most - 3..=most).rev().find(is_boundary).unwrap_or(most)
    }
}

/// Whether some bytes begin as gzip or zstd does, which no text does.
pub(crate) fn is_compressed(bytes: &[u8]) -> bool {
    matches!(bytes, [0x1F, 0x8B, 0x08, ..] | [0x28, 0xB5, 0x2F, ..])
}
