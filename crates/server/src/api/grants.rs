//! `/api/grants`: the operator adds a host, a port or a mount to a running agent.

use axum::Json;
use toolgate_gateway::operator::{Grant, Granted};
use toolgate_gateway::{Caller, Principal};

use crate::access::Guard::Operator;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

pub(super) fn add_routes(routes: &mut Routes) {
    routes
        .api(Operator, "POST /api/grants", grant)
        .describe("grant", "Add a host, a port or a mount to an agent's runtime")
        .requires::<Grant>()
        .returns::<Granted>();
}

async fn grant(mut request: ApiRequest) -> Result<Json<Granted>, ApiError> {
    let (grant, operator) =
        (body::parse(&request.bytes().await?)?, request.chat.gateway.operator().clone());
    // A client that disconnects must not leave the agent between two runtimes.
    let granting =
        tokio::spawn(
            async move { operator.grant(&Caller::new("api", Principal::User), grant).await },
        );
    let granted = granting.await.map_err(|cause| ApiError::bad_request(cause.to_string()))?;
    granted.map(Json).map_err(|why| ApiError::bad_request(why.to_string()))
}
