//! Keeps web pages away from an agent that has no credentials.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};
use http::HeaderValue;

use super::error::ApiError;
use crate::transports::Address;

/// The names under which an agent without credentials may be reached.
#[derive(Debug)]
pub(super) enum Hosts {
    Any,
    /// Loopback addresses, `localhost`, and the name that it was told to listen on.
    Local(Option<Authority>),
}

impl Hosts {
    pub(super) fn local_and(address: &Address) -> Self {
        Self::Local(address.authority().parse().ok())
    }

    /// Refuses requests from web pages, which show in a foreign `Host` (DNS rebinding), a foreign
    /// `Origin` or, for an image or a link, only in `Sec-Fetch-Site`.
    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let Self::Local(own) = self else { return Ok(()) };
        let is_local = |authority: &Authority| {
            let name = authority.host();
            let ip = name.trim_matches(['[', ']']).parse::<IpAddr>();
            ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
                || name.eq_ignore_ascii_case("localhost")
                || own.as_ref().is_some_and(|own| name.eq_ignore_ascii_case(own.host()))
        };
        let parse = |host: &HeaderValue| Authority::try_from(host.as_bytes()).ok().filter(is_local);
        let port = headers.get(HOST).and_then(parse).and_then(|host| host.port_u16());
        let is_own_origin = |origin: &HeaderValue| {
            let origin = Uri::try_from(origin.as_bytes()).unwrap_or_default();
            origin.authority().is_some_and(|origin| is_local(origin) && origin.port_u16() == port)
        };
        let is_own_site = |site: &HeaderValue| site == "none" || site == "same-origin";
        let foreign = if !headers.get_all(HOST).iter().all(|host| parse(host).is_some()) {
            "Host"
        } else if !headers.get_all(ORIGIN).iter().all(is_own_origin)
            || !headers.get("sec-fetch-site").is_none_or(is_own_site)
        {
            "Origin"
        } else {
            return Ok(());
        };
        let error = format!(
            "an agent without credentials refuses a foreign {foreign}: set a credential, or pass --no-auth"
        );
        Err(ApiError::new(StatusCode::FORBIDDEN, error))
    }
}
