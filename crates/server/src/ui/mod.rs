//! The web UI. All its HTML is rendered here, where maud escapes every value. The scripts in `assets`
//! only insert that HTML into the page.
//!
//! The page is an empty [`shell`] with named regions, which one stream of [`events`] keeps up to date.
//! Panels and diffs are fetched on demand, as [`Fragment`]s. A button's `data-post` attribute names the
//! route under `/api` that the button calls, and its `data-body` names the state that the page showed.

mod activity;
mod call;
mod console;
mod events;
mod markdown;
mod panels;
mod parts;
mod prompts;
mod review;
mod shell;
mod status;
mod transcript;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderName, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use futures_util::FutureExt;
use maud::Markup;

use crate::access::Keys;
use crate::http::Shutdown;
use crate::routing::{Handler, Routes};

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; \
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

const ASSETS: [(&str, &str, &str); 15] = assets! {
    "main.js" SCRIPT, "actions.js" SCRIPT, "activity.js" SCRIPT, "api.js" SCRIPT, "composer.js" SCRIPT,
    "console.js" SCRIPT, "dom.js" SCRIPT, "drafts.js" SCRIPT, "guard.js" SCRIPT, "images.js" SCRIPT,
    "prompts.js" SCRIPT, "review.js" SCRIPT,
    "layout.css" STYLE, "content.css" STYLE, "icon.svg" "image/svg+xml"
};

/// The empty page and its assets. They hold no data, so they need no token.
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
    routes.layer(map_response(add_security_headers))
}

/// Adds the routes that the page's scripts call. They may change with any release.
pub(crate) fn add_routes(routes: &mut Routes, shutdown: Shutdown) {
    let events = move |request| events::stream(shutdown.clone(), request);
    for (route, handler) in [
        ("GET /api/ui/{id}/events", Handler::new(events)),
        ("GET /api/ui/{id}/folder", Handler::new(panels::folder)),
        ("GET /api/ui/{id}/permissions", Handler::new(panels::permissions)),
        ("GET /api/ui/{id}/runtime", Handler::new(panels::runtime)),
        ("GET /api/ui/{id}/tools", Handler::new(panels::tools)),
        ("GET /api/ui/{id}/models", Handler::new(panels::models)),
        ("GET /api/ui/{id}/manage", Handler::new(panels::manage)),
        ("GET /api/ui/{id}/images/{entry}/{index}", Handler::new(transcript::image)),
        ("GET /api/ui/{id}/review", Handler::new(review::page)),
        ("GET /api/ui/{id}/console", Handler::new(console::form)),
        ("POST /api/ui/{id}/console", Handler::new(console::run)),
        ("GET /api/ui/calls/{id}/changes", Handler::new(call::changes)),
        ("GET /api/ui/calls/{id}/details", Handler::new(call::details)),
    ] {
        let with_headers = move |request| handler.call(request).then(add_security_headers);
        routes.web_ui(route, Handler::new(with_headers));
    }
}

async fn add_security_headers(response: Response) -> impl IntoResponse {
    (SECURITY_HEADERS, response)
}

/// A piece of HTML that a script fetches and inserts into the page.
type Fragment = axum::response::Result<Html<String>>;

fn fragment(markup: Markup) -> Fragment {
    Ok(Html(markup.into_string()))
}
