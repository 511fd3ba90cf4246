//! `/api/approvals`: the operator lists the calls that wait for approval, and answers them.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_gateway::approvals::{Answer, Question};

use crate::access::Guard::Operator;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

#[derive(Deserialize)]
struct ListQuery {
    #[serde(default)]
    all: bool,
}

pub(super) fn add_routes(routes: &mut Routes) {
    routes
        .api(Operator, "GET /api/approvals", list)
        .describe("listApprovals", "List waiting calls")
        .query(
            "all",
            "boolean",
            "Also those of other toolgates in the same workspace, such as a launch",
        )
        .returns::<Vec<Question>>();
    routes
        .api(Operator, "POST /api/approvals/{id}", answer)
        .describe("answer", "Answer a waiting call")
        .requires::<Answer>();
}

async fn list(request: ApiRequest) -> Result<Json<Vec<Question>>, ApiError> {
    let ListQuery { all } = request.query()?;
    let gateway = &request.chat.gateway;
    let mut waiting = gateway.approvals().waiting();
    if all {
        waiting.extend(gateway.operator().waiting_elsewhere().await);
    }
    Ok(Json(waiting))
}

async fn answer(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let not_waiting = || {
        let why = "no such call is waiting. It may have been answered, or its caller may have gone";
        ApiError::new(StatusCode::NOT_FOUND, why)
    };
    let id = request.id().await?;
    let answer: Answer = body::parse(&request.bytes().await?)?;
    let (id, operator) = (id.parse().map_err(|_| not_waiting())?, request.chat.gateway.operator());
    if request.chat.gateway.is_outdated(id, &answer).await {
        let why =
            "the file has changed since that diff, so nothing was written. Look at the new diff";
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    let was_waiting = match operator.answer(id, &answer, "api") {
        Ok(false) => operator.answer_elsewhere(id, answer.clone()).await,
        own => own,
    };
    match was_waiting.map_err(|why| ApiError::bad_request(why.to_string()))? {
        true => Ok(Json(json!({"id": id, "decision": answer.decision}))),
        false => Err(not_waiting()),
    }
}
