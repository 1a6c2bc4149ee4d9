//! Every route. `docs/openapi.json` describes the same ones, and a test holds it to that.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, delete, get, post};

use super::budget::BodyBudget;
use super::error::{ApiError, JSON};
use super::guard::{Hosts, guard};
use super::replies::Replies;
use super::{metrics, operate, poll, push};
use crate::agent::Agent;

pub(super) const HEALTH: &str = "/health";
const OPENAPI: &str = include_str!("../../docs/openapi.json");

pub(super) struct Api {
    pub(super) agent: Agent,
    pub(super) hosts: Hosts,
    pub(super) bodies: BodyBudget,
    pub(super) replies: Arc<Replies>,
}

impl Api {
    pub(super) fn new(agent: Agent, hosts: Hosts) -> Arc<Self> {
        let limit = agent.max_message_size();
        Arc::new(Self {
            agent,
            hosts,
            bodies: BodyBudget::new(limit),
            replies: Replies::new(limit),
        })
    }
}

pub(super) fn router(api: Arc<Api>) -> Router {
    routes()
        .into_iter()
        .fold(Router::new(), |router, (path, handlers)| router.route(path, handlers))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || ApiError::wrong_method())
        .layer(from_fn_with_state(api.clone(), guard))
        .with_state(api)
}

fn routes() -> [(&'static str, MethodRouter<Arc<Api>>); 12] {
    [
        (HEALTH, get(operate::health)),
        ("/metrics", get(metrics::metrics)),
        ("/openapi.json", get(async || (JSON, OPENAPI))),
        ("/api/v1/status", get(operate::status)),
        ("/api/v1/queues", get(operate::queues)),
        ("/api/v1/queues/{queue}", get(operate::queue)),
        ("/api/v1/queues/{queue}/messages", post(push::push)),
        ("/api/v1/queues/{queue}/consumers", get(operate::consumers)),
        ("/api/v1/queues/{queue}/consumers/{consumer}", delete(operate::delete)),
        (
            "/api/v1/queues/{queue}/consumers/{consumer}/messages",
            // A reply without its body must not count as delivered.
            get(poll::poll).head(async || ApiError::wrong_method()),
        ),
        ("/api/v1/queues/{queue}/consumers/{consumer}/commit", post(poll::commit)),
        ("/api/v1/queues/{queue}/consumers/{consumer}/seek", post(operate::seek)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tests/http/openapi.rs` checks the methods, parameters and replies of each.
    #[test]
    fn the_description_has_exactly_the_paths_that_are_served() {
        let description: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let mut described: Vec<_> = description["paths"].as_object().unwrap().keys().collect();
        let mut served = routes().map(|(path, _)| path);
        described.sort();
        served.sort();
        assert_eq!(described, served);
    }
}
