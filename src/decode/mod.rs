//! Other people's formats. Nothing here does I/O.

// bytes ─► splitter ─► container ─► assembler (traces) ─► records, all behind `decoder`

#[cfg(feature = "files")]
mod assembler;
#[cfg(feature = "files")]
mod container;
#[cfg(feature = "files")]
mod decoder;
#[cfg(feature = "http")]
mod individual;
#[cfg(feature = "http")]
mod lines;
#[cfg(feature = "files")]
mod marks;
#[cfg(feature = "files")]
mod settings;
#[cfg(feature = "files")]
mod splitter;
#[cfg(test)]
#[cfg(feature = "files")]
mod tests;
mod text;
#[cfg(feature = "files")]
mod traces;

pub(crate) use text::Charset;
#[cfg(not(feature = "files"))]
pub(crate) use text::Encoding;
#[cfg(feature = "files")]
pub(crate) use {
    decoder::{Decoder, Flush, Piece, Resume},
    marks::partial,
    splitter::{MAX_LINE_BYTES, Oddities},
};
#[cfg(feature = "http")]
pub(crate) use {individual::Individual, lines::first_line};
#[cfg(feature = "files")]
pub use {
    settings::{Decoding, Format, InvalidDecoding, Join, Pattern},
    text::{Encoding, UnknownEncoding},
};
