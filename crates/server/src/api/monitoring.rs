//! `/metrics` and `/health`, the routes that monitoring systems poll.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::access::Guard::{KeyOrOperator, Open};
use crate::routing::{ApiRequest, Routes};

pub(super) fn add_routes(routes: &mut Routes) {
    routes
        .api(KeyOrOperator, "GET /metrics", metrics)
        .describe("metrics", "Counters for Prometheus")
        .returns_media(&["application/openmetrics-text"]);
    routes
        .api(Open, "GET /health", health)
        .describe("health", "Check that the server is up; needs no key")
        .failures(&[]);
}

async fn metrics(request: ApiRequest) -> impl IntoResponse {
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, format)], request.chat.gateway.metrics())
}

async fn health(_: ApiRequest) -> Json<Value> {
    Json(json!({"status": "ok"}))
}
