//! The web UI. All its HTML is made here, where maud escapes every value; the scripts in `assets` only
//! put it in place.
//!
//! The page is an empty shell with named regions, which one stream of [`events`] keeps filled. Panels and
//! diffs are fetched when they are wanted. Buttons say in `data-post` which route of `/api` they call.

mod activity;
mod console;
mod events;
mod markdown;
mod panels;
mod parts;
mod prompts;
mod shell;
mod status;
mod transcript;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderName, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use maud::Markup;
use toolgate_chat::Chat;

use crate::keys::Keys;
pub(crate) use events::Closing;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! assets {
    ($($name:literal $kind:expr),*) => { [$(($name, $kind, include_str!(concat!("assets/", $name)))),*] };
}

const ASSETS: [(&str, &str, &str); 8] = assets! {
    "main.js" SCRIPT, "actions.js" SCRIPT, "api.js" SCRIPT, "dom.js" SCRIPT, "composer.js" SCRIPT,
    "layout.css" STYLE, "content.css" STYLE, "icon.svg" "image/svg+xml"
};

/// What needs no token, since it holds nothing.
pub(crate) fn pages(prefix: &str, keys: Arc<Keys>) -> Router {
    let page = get(shell::page).with_state((prefix.to_owned(), keys));
    let mut routes = Router::new().route(&format!("{prefix}/"), page.clone());
    if !prefix.is_empty() {
        routes = routes.route(prefix, page);
    }
    for (name, kind, content) in ASSETS {
        routes = routes.route(
            &format!("{prefix}/ui/{name}"),
            get(move || async move { ([(header::CONTENT_TYPE, kind)], content) }),
        );
    }
    routes.layer(map_response(guarded))
}

/// These may change with any release.
pub(crate) fn fragments() -> Router<Arc<Chat>> {
    Router::new()
        .route("/api/ui/{id}/events", get(events::stream))
        .route("/api/ui/{id}/folder", get(panels::folder))
        .route("/api/ui/{id}/permissions", get(panels::permissions))
        .route("/api/ui/{id}/runtime", get(panels::runtime))
        .route("/api/ui/{id}/tools", get(panels::tools))
        .route("/api/ui/{id}/models", get(panels::models))
        .route("/api/ui/{id}/manage", get(panels::manage))
        .route("/api/ui/{id}/console", get(console::form).post(console::run))
        .route("/api/ui/calls/{id}/changes", get(activity::changes))
        .route("/api/ui/calls/{id}/details", get(activity::details))
        .layer(map_response(guarded))
}

async fn guarded(response: Response) -> impl IntoResponse {
    (HEADERS, response)
}

type Fragment = Result<Html<String>, crate::error::ApiError>;

fn fragment(markup: Markup) -> Fragment {
    Ok(Html(markup.into_string()))
}
