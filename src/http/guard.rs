//! Runs before every route: it checks access, and turns a panic into an error reply.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use futures::FutureExt;

use super::api::Api;
use super::error::{ApiError, Reply};
use super::hosts::Hosts;
use crate::agent::{Permission, credential_in};

/// `needed` is what the route has declared. One that anyone may call needs nothing.
pub(super) async fn guard(
    State((api, hosts, needed)): State<(Arc<Api>, Arc<Hosts>, Option<Permission>)>,
    mut request: Request,
    next: Next,
) -> Reply {
    let serve = async {
        let access = api.agent.access();
        if access.is_open() {
            hosts.check(request.headers())?;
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
    credential_in(headers.get(AUTHORIZATION).map(HeaderValue::as_bytes))
}
