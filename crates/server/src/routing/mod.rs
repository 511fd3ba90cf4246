//! Declares routes, and dispatches requests to them.
//!
//! [`Routes::api`] gives a route its [`Guard`] and its handler. The route reaches the router only
//! through [`NewRoute::describe`], which also starts its OpenAPI [`Operation`], so the router and
//! `/openapi.json` cannot disagree about which routes exist.
//!
//! Every handler takes an [`ApiRequest`] and is boxed as a [`Handler`]. axum's extractors are avoided
//! on purpose: axum compiles its whole service stack again for each handler type that it sees.

mod openapi;
mod request;

use std::future::ready;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, on};
use axum::{Json, Router};
use futures_util::future::BoxFuture;
use toolgate_chat::Chat;

use crate::access::{Guard, Keys, Origins};
use crate::http::ApiError;
use openapi::Document;
pub(crate) use openapi::{Operation, json_content};
pub(crate) use request::ApiRequest;

pub(crate) struct Handler(Box<dyn Fn(ApiRequest) -> BoxFuture<'static, Response> + Send + Sync>);

impl Handler {
    pub(crate) fn new<F>(handle: impl Fn(ApiRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        Self(Box::new(move |request| {
            let reply = handle(request);
            Box::pin(async { reply.await.into_response() })
        }))
    }

    pub(crate) fn call(&self, request: ApiRequest) -> BoxFuture<'static, Response> {
        self.0(request)
    }
}

/// The router and its OpenAPI document, while routes are being added to both.
pub(crate) struct Routes {
    chat: Arc<Chat>,
    keys: Arc<Keys>,
    origins: Arc<Origins>,
    prefix: String,
    router: Router,
    document: Document,
}

#[must_use = "a route is not served until it is described"]
pub(crate) struct NewRoute<'a> {
    routes: &'a mut Routes,
    guard: Guard,
    route: &'a str,
    handler: Handler,
}

impl<'a> NewRoute<'a> {
    /// Adds the route to the router and to the document. `id` is its OpenAPI operation id.
    pub(crate) fn describe(self, id: &str, summary: &str) -> Operation<'a> {
        self.routes.add(self.guard, self.route, self.handler);
        self.routes.document.describe(self.guard, self.route, id, summary)
    }
}

impl Routes {
    pub(crate) fn new(
        chat: Arc<Chat>,
        keys: Arc<Keys>,
        origins: Arc<Origins>,
        prefix: String,
    ) -> Self {
        Self { chat, keys, origins, prefix, router: Router::new(), document: Document::new() }
    }

    /// Starts a route of the API. `route` is `METHOD /path`. The method `ANY` accepts every method,
    /// and is described as `POST`.
    pub(crate) fn api<'a, F: Future<Output: IntoResponse> + Send + 'static>(
        &'a mut self,
        guard: Guard,
        route: &'a str,
        handle: impl Fn(ApiRequest) -> F + Send + Sync + 'static,
    ) -> NewRoute<'a> {
        NewRoute { routes: self, guard, route, handler: Handler::new(handle) }
    }

    /// Adds a route under `/api/ui`. These are private to the web UI, so the document leaves them out.
    pub(crate) fn web_ui(&mut self, route: &str, handler: Handler) {
        assert!(split(route).1.starts_with("/api/ui/"), "{route} needs a description");
        self.add(Guard::Operator, route, handler);
    }

    /// Adds `/openapi.json` and returns the router. That route comes last because it serves the
    /// descriptions of all the others.
    pub(crate) fn finish(mut self) -> Router {
        let (guard, route) = (Guard::Key, "GET /openapi.json");
        self.document.describe(guard, route, "openapi", "This document").failures(&[]);
        let document = self.document.finish(&self.prefix);
        self.add(guard, route, Handler::new(move |_| ready(Json(&document).into_response())));

        let refuse = |status, message: &'static str| move || ready(ApiError::new(status, message));
        self.router
            .method_not_allowed_fallback(refuse(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route has no such method",
            ))
            .fallback(refuse(StatusCode::NOT_FOUND, "no such route"))
    }

    fn add(&mut self, guard: Guard, route: &str, handler: Handler) {
        let (chat, keys, origins) = (self.chat.clone(), self.keys.clone(), self.origins.clone());
        let dispatch = Arc::new(move |request: Request| {
            let (mut parts, body) = request.into_parts();
            match guard.check(&keys, &origins, &mut parts) {
                Ok(()) => handler.call(ApiRequest { chat: chat.clone(), parts, body }),
                Err(refusal) => Box::pin(ready(refusal.into_response())),
            }
        });
        // axum clones its handler for each request, so the state is behind one `Arc`.
        let dispatch = move |request: Request| dispatch(request);
        let (method, path) = split(route);
        let methods = match method {
            None => any(dispatch),
            Some(method) => on(method.try_into().expect("the method is a standard one"), dispatch),
        };
        let path = format!("{}{path}", self.prefix);
        self.router = std::mem::take(&mut self.router).route(&path, methods);
    }
}

/// Splits `METHOD /path`. The method is `None` for `ANY`.
fn split(route: &str) -> (Option<Method>, &str) {
    let (method, path) = route.split_once(' ').expect("a route is METHOD /path");
    ((method != "ANY").then(|| method.parse().expect("a route starts with a method")), path)
}
