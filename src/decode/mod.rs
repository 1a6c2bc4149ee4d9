//! Other people's formats. Nothing here does I/O.

#[cfg(feature = "files")]
mod decoder;
#[cfg(feature = "http")]
mod individual;
mod lines;
mod text;

#[cfg(feature = "files")]
pub(crate) use decoder::{Decoder, MAX_LINE_BYTES, partial};
#[cfg(feature = "http")]
pub(crate) use individual::Individual;
pub(crate) use lines::first_line;
pub(crate) use text::Charset;
