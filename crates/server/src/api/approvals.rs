//! `/api/approvals`: the operator lists the calls that wait for approval, and answers them.

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};
use toolgate_gateway::approvals::{Answer, Question};

use crate::access::Guard::Operator;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

pub(super) fn add_routes(routes: &mut Routes) {
    routes
        .api(Operator, "GET /api/approvals", list)
        .describe("listApprovals", "List waiting calls")
        .returns::<Vec<Question>>();
    routes
        .api(Operator, "POST /api/approvals/{id}", answer)
        .describe("answer", "Answer a waiting call")
        .requires::<Answer>();
}

async fn list(request: ApiRequest) -> Json<Vec<Question>> {
    Json(request.chat.gateway.approvals().waiting())
}

async fn answer(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let id = request.id().await?;
    let answer: Answer = body::parse(&request.bytes().await?)?;
    let gateway = &request.chat.gateway;
    let answer_to = |id| {
        gateway.operator().answer(id, &answer, "api").map(|was_waiting| was_waiting.then_some(id))
    };
    match id
        .parse()
        .map_or(Ok(None), answer_to)
        .map_err(|why| ApiError::bad_request(why.to_string()))?
    {
        Some(id) => Ok(Json(json!({"id": id, "decision": answer.decision}))),
        None => Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "no such call is waiting. It may have been answered, or its caller may have gone",
        )),
    }
}
