//! The routes for whoever runs toolgate: `/api` and `/metrics`.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use toolgate_gateway::approvals::{Answer, Question};

use crate::body::{self, Id};
use crate::error::ApiError;
use crate::tools::Shared;

pub(crate) async fn approvals(State(gateway): Shared) -> Json<Vec<Question>> {
    Json(gateway.approvals().waiting())
}

pub(crate) async fn answer(
    State(gateway): Shared,
    Id(id): Id,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, ApiError> {
    let answer: Answer = body::parse(&body::read(body, &headers).await?)?;
    match id.parse().ok().filter(|&id| gateway.approvals().answer(id, &answer, "api")) {
        Some(id) => Ok(Json(json!({"id": id, "decision": answer.decision}))),
        None => Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "no such call is waiting. It may have been answered, or its caller may have gone",
        )),
    }
}

pub(crate) async fn metrics(State(gateway): Shared) -> impl IntoResponse {
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, format)], gateway.metrics())
}
