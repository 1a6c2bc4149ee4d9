//! What stands before every route: the access rules, and a net for panics.

use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::middleware::Next;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::FutureExt;

use super::error::{ApiError, Reply};
use super::routes::{Api, HEALTH};
use crate::agent::Permission;
use crate::transports::Address;

/// The names under which an agent without credentials may be reached.
#[derive(Debug)]
pub(super) enum Hosts {
    Any,
    /// Loopback addresses, `localhost`, and the name that it was told to listen on.
    Local(Option<Authority>),
}

pub(super) async fn guard(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Reply {
    let serve = async {
        let access = api.agent.access();
        if access.is_open() {
            api.hosts.check(request.headers())?;
        }
        let path = request.uri().path();
        if path != HEALTH {
            let is_push = request.method() == Method::POST && path.ends_with("/messages");
            let needed = if is_push { Permission::Write } else { Permission::Read };
            let principal = access.check(&credential(request.headers()), needed)?;
            request.extensions_mut().insert(principal);
        }
        Ok(next.run(request).await)
    };
    let served = AssertUnwindSafe(serve).catch_unwind().await;
    served.unwrap_or_else(|_| Err(ApiError::internal("its handler panicked")))
}

/// Empty if there is none that can be read.
pub(super) fn credential(headers: &HeaderMap) -> String {
    let read = |header: &HeaderValue| {
        let (scheme, value) = str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
        match &*scheme.to_ascii_lowercase() {
            "bearer" => Some(value.trim_start().to_owned()),
            "basic" => String::from_utf8(STANDARD.decode(value.trim_start()).ok()?).ok(),
            _ => None,
        }
    };
    headers.get(AUTHORIZATION).and_then(read).unwrap_or_default()
}

impl Hosts {
    pub(super) fn local_and(address: &Address) -> Self {
        Self::Local(address.authority().parse().ok())
    }

    /// A page reaches loopback under its own host name, by rebinding that; or with its `Origin`;
    /// or by an image or a link, which has no `Origin` and only `Sec-Fetch-Site` gives away.
    fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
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
