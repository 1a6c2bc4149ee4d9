//! A call's status as trailers.

use http::{HeaderMap, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::model::{Code, Status};

const CODE: &str = "grpc-status";
const MESSAGE: &str = "grpc-message";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

pub(crate) fn to_trailers(status: Option<&Status>) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert(CODE, status.map_or(0, |status| status.code() as u32).into());
    let escaped = status.map(|status| utf8_percent_encode(status.message(), ESCAPED).to_string());
    if let Some(Ok(message)) = escaped.map(HeaderValue::try_from) {
        trailers.insert(MESSAGE, message);
    }
    trailers
}

/// `None` if the headers hold no status.
pub(super) fn from_trailers(trailers: &HeaderMap) -> Option<Result<(), Status>> {
    let number = trailers.get(CODE)?.to_str().ok().and_then(|text| text.parse().ok());
    let Some(code) = Code::from_number(number.unwrap_or(u32::MAX)) else { return Some(Ok(())) };
    let message = trailers.get(MESSAGE).map_or(&[][..], HeaderValue::as_bytes);
    Some(Err(Status::new(code, percent_decode(message).decode_utf8_lossy())))
}

/// For an answer that is not gRPC's, such as a proxy's.
pub(super) fn from_http(status: StatusCode) -> Status {
    let code = match status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    };
    Status::new(code, format_args!("the answer is HTTP {status}"))
}
