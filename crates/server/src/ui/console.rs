//! The Console view, where the operator calls a tool by hand.
//!
//! [`form`] builds a form from the tool's schema, and [`run`] makes the call and renders its result.

use std::time::Instant;

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;
use toolgate_chat::wire;
use toolgate_gateway::{Call, CallId, Reply};

use super::parts::{self, badge, plain};
use super::{Fragment, fragment, status};
use crate::http::body;
use crate::routing::ApiRequest;

/// The arguments that tend to have more than one line.
const LONG: [&str; 5] = ["command", "content", "oldText", "newText", "input"];

#[derive(Deserialize)]
struct ConsoleCall {
    tool: Option<String>,
    #[serde(default)]
    params: Value,
}

#[derive(Deserialize)]
struct FormQuery {
    tool: Option<String>,
}

pub(super) async fn form(mut request: ApiRequest) -> Fragment {
    let conversation = request.conversation().await?;
    let FormQuery { tool } = request.query()?;
    let tools = conversation.tools().await;
    let chosen =
        tools.iter().find(|(offer, _)| Some(&offer.name) == tool.as_ref()).or(tools.first());
    let Some((chosen, _)) = chosen else {
        return fragment(
            html! { p.empty { "No tool is on. Start toolgate with " code { "--tools all" } "." } },
        );
    };
    let schema = wire::tools::schema(&chosen.parameters);
    let required = schema["required"].as_array();
    fragment(html! {
        form #trial {
            label.field {
                span { "Tool" }
                select #trial-tool {
                    @for (offer, _) in &tools {
                        option value=(offer.name) selected[offer.name == chosen.name] {
                            (plain(&offer.name))
                        }
                    }
                }
                small { (chosen.description) }
            }
            @for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                (input(&chosen.name, name, field, required.is_some_and(|all| all.contains(&name.as_str().into()))))
            }
            .buttons {
                button #run .primary { "Run" }
                button #cancel type="button" data-do="cancel" hidden { "Stop" }
            }
        }
    })
}

/// A field has no `name`, because a form's fields hide its own properties of the same names, such as `id`.
fn input(tool: &str, name: &str, schema: &Value, is_required: bool) -> Markup {
    let kinds =
        schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let kind = kinds.iter().filter_map(Value::as_str).find(|&kind| kind != "null").unwrap_or("any");
    let choices = match (kind, schema["enum"].as_array()) {
        ("boolean", _) => vec![true.into(), false.into()],
        (_, listed) => listed.cloned().unwrap_or_default(),
    };
    let is_long = LONG.contains(&name) || ["array", "object", "any"].contains(&kind);
    let keep = format!("console {tool} {name}");
    html! {
        label.field.short[!is_long && (kind != "string" || !choices.is_empty())] {
            span { code { (plain(name)) } @if is_required { " " span.muted { "required" } } }
            @if !choices.is_empty() {
                select data-name=(name) data-type="any" data-keep=(keep) required[is_required] {
                    option value="" {}
                    @for choice in choices { option value=(choice) { (choice.as_str().map_or(choice.to_string(), Into::into)) } }
                }
            } @else if is_long {
                textarea data-name=(name) data-type=(kind) data-keep=(keep) required[is_required] rows="3" spellcheck="false" placeholder=[(kind != "string").then_some("JSON")] {}
            } @else {
                input data-name=(name) data-type=(kind) data-keep=(keep) required[is_required] autocomplete="off" spellcheck="false";
            }
            small { (schema["description"].as_str().unwrap_or_default()) }
        }
        // An empty field is usually a forgotten one, and could empty a file.
        @if is_required && kind == "string" && is_long && name != "command" {
            label.empty-on-purpose { input type="checkbox" data-empties=(name); " Send " code { (plain(name)) } " even if it is empty" }
        }
    }
}

pub(super) async fn run(mut request: ApiRequest) -> Fragment {
    let conversation = request.conversation().await?;
    let ConsoleCall { tool, params } = body::parse(&request.bytes().await?)?;
    let caller = status::console_caller(&conversation);
    let mut call = Call::new(CallId::fresh(), caller, tool.unwrap_or_default(), params);
    call.memory = request.memory();
    call.cwd = conversation.view().options.cwd.clone();
    let (id, began) = (call.id, Instant::now());
    let outcome = match request.chat.gateway.call(call).await {
        Ok(running) => running.await.map_err(|error| error.to_string()),
        Err(refusal) => Err(refusal.to_string()),
    };
    let state = match &outcome {
        Ok(Reply::Command { exit_code, .. }) => parts::exit_badge(*exit_code),
        Ok(_) => badge("good", "done"),
        Err(_) => badge("bad", "not done"),
    };
    fragment(html! {
        .card {
            .heading {
                b { "Result" }
                code { (format!("{:.1} ms", began.elapsed().as_secs_f64() * 1e3)) } (state)
            }
            (parts::output(&outcome.map_or_else(|why| why, Reply::into_text)))
            div data-load={"ui/calls/" (id) "/changes"} {}
        }
    })
}
