//! Runs before every route: it checks access, and turns a panic into an error reply.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::FutureExt;

use super::api::Api;
use super::error::{ApiError, Reply};
use crate::agent::Permission;

/// `needed` is what the route has declared. One that anyone may call needs nothing.
pub(super) async fn guard(
    State((api, needed)): State<(Arc<Api>, Option<Permission>)>,
    mut request: Request,
    next: Next,
) -> Reply {
    let serve = async {
        let access = api.agent.access();
        if access.is_open() {
            api.hosts.check(request.headers())?;
        }
        if let Some(needed) = needed {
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
