//! Character sets. A byte order mark alone decides: nothing is guessed.

use encoding_rs::{Encoding, UTF_8};

/// How a text is encoded, as its first bytes say.
#[derive(Clone, Copy, Default)]
pub(crate) struct Charset {
    /// `None` for all but UTF-16: such bytes pass untouched.
    utf16: Option<&'static Encoding>,
    /// Where the first line begins.
    pub(crate) start: u64,
}

impl Charset {
    pub(crate) fn of(first_bytes: &[u8]) -> Self {
        let (encoding, start) = Encoding::for_bom(first_bytes).unwrap_or((UTF_8, 0));
        Self { utf16: (encoding != UTF_8).then_some(encoding), start: start as u64 }
    }
}

#[cfg(feature = "files")]
impl Charset {
    pub(crate) const MAX_BOM_BYTES: usize = 3;

    pub(crate) fn line_feed(self) -> &'static [u8] {
        match self.utf16 {
            None => b"\n",
            Some(encoding) if encoding == encoding_rs::UTF_16LE => b"\n\0",
            Some(_) => b"\0\n",
        }
    }

    /// For the text from `start` on, in parts.
    pub(super) fn decoder(self) -> Option<encoding_rs::Decoder> {
        self.utf16.map(Encoding::new_decoder_without_bom_handling)
    }
}

#[cfg(feature = "http")]
impl Charset {
    pub(crate) fn needs_decoding(self) -> bool {
        self.utf16.is_some()
    }

    /// A whole text as UTF-8, with its byte order mark. `None` if it is not valid.
    pub(crate) fn decode(self, text: &[u8]) -> Option<String> {
        let encoding = self.utf16.unwrap_or(UTF_8);
        encoding.decode_without_bom_handling_and_without_replacement(text).map(Into::into)
    }
}
