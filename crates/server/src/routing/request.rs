//! [`ApiRequest`], the one argument of every handler.
//!
//! The request has already passed its route's guard. Its methods parse the path, the query and the body.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use toolgate_chat::{Chat, Conversation};
use toolgate_gateway::Caller;
use toolgate_gateway::budget::Reservation;

use crate::http::{ApiError, body};

pub(crate) struct ApiRequest {
    /// Also holds the gateway.
    pub(crate) chat: Arc<Chat>,
    pub(crate) parts: Parts,
    pub(crate) body: Body,
}

impl ApiRequest {
    /// Panics unless the route's guard is `Guard::Key`.
    pub(crate) fn caller(&self) -> Caller {
        self.parts.extensions.get::<Caller>().expect("the guard has checked the key").clone()
    }

    /// The `{id}` in the route's path.
    pub(crate) async fn id(&mut self) -> Result<String, ApiError> {
        self.ids().await
    }

    /// The parameters in the route's path, as a tuple.
    pub(crate) async fn ids<T: DeserializeOwned + Send>(&mut self) -> Result<T, ApiError> {
        let found = Path::from_request_parts(&mut self.parts, &()).await;
        found.map(|Path(id)| id).map_err(|cause| ApiError::bad_request(cause.body_text()))
    }

    /// The conversation that the path's `{id}` names.
    pub(crate) async fn conversation(&mut self) -> Result<Arc<Conversation>, ApiError> {
        let id = self.id().await?;
        Ok(self.chat.get(&id)?)
    }

    pub(crate) fn query<T: DeserializeOwned>(&self) -> Result<T, QueryRejection> {
        Query::try_from_uri(&self.parts.uri).map(|Query(query)| query)
    }

    /// The request's reservation on the memory budget, which lasts until the reply has been sent.
    pub(crate) fn memory(&self) -> Reservation {
        self.parts.extensions.get::<Reservation>().expect("the connection has added it").clone()
    }

    /// Reads the whole body to parse it as JSON, and leaves an empty one in its place.
    pub(crate) async fn bytes(&mut self) -> Result<Vec<u8>, ApiError> {
        let bytes = self.bytes_to_relay().await?;
        body::reserve_values(&bytes, &self.memory()).await?;
        Ok(bytes)
    }

    /// Like [`Self::bytes`], for a body that is not parsed, and so may have any number of values.
    pub(crate) async fn bytes_to_relay(&mut self) -> Result<Vec<u8>, ApiError> {
        body::read(std::mem::take(&mut self.body), &self.memory()).await
    }
}
