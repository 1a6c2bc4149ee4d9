//! The compression of a request's body.

use std::io::Read;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    Gzip,
    #[cfg(feature = "zstd")]
    Zstd,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecompressError {
    #[error(
        "once it is decompressed, the request is above the limit of {0} bytes (max_message_size)"
    )]
    TooLarge(usize),
    #[error("the request cannot be decompressed: {0}")]
    Corrupt(std::io::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("that compression is not supported: use {}, or none", Coding::NAMES)]
pub(crate) struct UnknownCoding;

impl Coding {
    pub(crate) const NAMES: &str = if cfg!(feature = "zstd") { "gzip or zstd" } else { "gzip" };

    /// `None` for a name that stands for no compression.
    pub(crate) fn parse(name: &[u8]) -> Result<Option<Self>, UnknownCoding> {
        match &name.trim_ascii().to_ascii_lowercase()[..] {
            b"" | b"identity" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            #[cfg(feature = "zstd")]
            b"zstd" => Ok(Some(Self::Zstd)),
            _ => Err(UnknownCoding),
        }
    }

    /// It stops as soon as it is past `limit`, whatever the body stands for.
    pub(crate) fn decompress(self, body: &[u8], limit: usize) -> Result<Vec<u8>, DecompressError> {
        let (mut bytes, most) = (Vec::with_capacity(limit.min(body.len() * 8)), limit as u64 + 1);
        let read = match self {
            _ if body.is_empty() => Ok(0),
            Self::Gzip => {
                flate2::bufread::MultiGzDecoder::new(body).take(most).read_to_end(&mut bytes)
            }
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd::Decoder::with_buffer(body)
                .and_then(|it| it.take(most).read_to_end(&mut bytes)),
        };
        match read.map_err(DecompressError::Corrupt)? {
            len if len > limit => Err(DecompressError::TooLarge(limit)),
            _ => Ok(bytes),
        }
    }
}
