//! The empty page that the scripts fill, and the sign-in link, which exchanges the operator token for
//! a cookie.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::activity;
use super::parts::Icon;
use crate::access::Keys;

#[derive(Deserialize)]
pub(super) struct SignInQuery {
    token: String,
}

pub(super) async fn page(
    State((prefix, keys)): State<(String, Arc<Keys>)>,
    link: Result<Query<SignInQuery>, QueryRejection>,
) -> Response {
    match link {
        Ok(Query(SignInQuery { token })) if keys.is_token(token.trim()) => {
            let cookie = format!("{}; Path={prefix}/api; HttpOnly; SameSite=Strict", keys.cookie);
            ([(header::SET_COOKIE, cookie)], Redirect::to(&format!("{prefix}/"))).into_response()
        }
        link => Html(shell(&prefix, link.is_ok()).into_string()).into_response(),
    }
}

fn shell(prefix: &str, had_wrong_token: bool) -> Markup {
    let asset = |name: &str| format!("{prefix}/ui/{name}");
    let brand = html! { img src=(asset("icon.svg")) alt="" width="22" height="22"; "toolgate" };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "toolgate" }
                link rel="icon" href=(asset("icon.svg"));
                link rel="stylesheet" href=(asset("layout.css"));
                link rel="stylesheet" href=(asset("content.css"));
                script type="module" src=(asset("main.js")) {}
            }
            body {
                main #sign-in hidden {
                    form action={(prefix) "/"} {
                        h1.brand { (brand) }
                        p {
                            "Open the link that toolgate printed when it started, or paste its operator token."
                        }
                        label for="token" { "Operator token" }
                        input #token name="token" type="password" required autocomplete="off";
                        @if had_wrong_token {
                            p.error role="alert" {
                                "That is not this toolgate's token. Each start makes a new one."
                            }
                        }
                        button.primary { "Sign in" }
                    }
                }
                #app hidden { (sidebar(&brand)) (main_area()) }
                dialog #panel aria-labelledby="panel-title" {
                    #panel-content {} p #panel-error .error role="alert" {}
                }
                #toast role="status" {}
                #versions hidden {}
            }
        }
    }
}

fn sidebar(brand: &Markup) -> Markup {
    html! {
        nav #sidebar aria-label="Main" {
            button #skip data-do="compose" { "Skip to the message box" }
            .brand {
                (brand) button.icon data-do="theme" aria-label="Switch between light and dark" {
                    (Icon::Contrast)
                }
            }
            button.new data-do="new" { (Icon::Plus) "New chat" }
            a data-view="chat" { (Icon::Chat) "Chat" }
            a data-view="activity" { (Icon::Clock) "Activity" }
            a data-view="review" { (Icon::Folder) "Review" }
            a data-view="console" { (Icon::Terminal) "Console" }
            h2 { "Conversations" }
            ul #conversations {}
        }
    }
}

fn main_area() -> Markup {
    html! {
        main {
            header {
                button #menu .icon data-do="menu" aria-label="Menu" aria-controls="sidebar" aria-expanded="false" {
                    (Icon::Menu)
                }
                #indicators {}
            }
            p #offline role="alert" hidden { "toolgate does not answer. Trying again…" }
            #scroller tabindex="0" role="group" aria-label="The view" {
                section #view-chat .column aria-label="Chat" {
                    h1.hidden-label { "Chat" }
                    #transcript role="log" aria-live="polite" {}
                }
                section #view-activity .column.wide hidden {
                    h1 { "Activity" }
                    p.lead { "Every call in this workspace, by any client, the latest first." }
                    (activity::filters())
                    #activity {}
                }
                section #view-review .column.wide hidden {
                    h1 { "Review" }
                    p.lead { "What a draft has that your workspace does not. Apply takes what is on this page." }
                    #review {}
                }
                section #view-console .column hidden {
                    h1 { "Console" }
                    p.lead {
                        "Call a tool by hand. It runs at once, under the same rules, and is logged."
                    }
                    #console {}
                    #console-result aria-live="polite" {}
                }
            }
            #dock .column {
                h1.hidden-label { "A call waits for you" }
                #pager hidden {
                    span #pager-count role="status" {}
                    button.quiet data-do="nextPrompt" { "Show the next" (Icon::Chevron) }
                }
                #prompts aria-live="assertive" {}
                form #composer {
                    ul #attachments aria-label="Images to send" {}
                    textarea #message rows="1" aria-label="Message" placeholder="Ask for something, or type / for commands" {}
                    #controls {}
                    input #image-files type="file" accept="image/png,image/jpeg,image/gif,image/webp" multiple hidden;
                }
            }
        }
    }
}
