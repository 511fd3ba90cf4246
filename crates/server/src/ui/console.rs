//! The Console view, where the operator calls a tool by hand.
//!
//! [`form`] builds a form from the tool's schema, and [`run`] makes the call and renders its result.

use std::time::Instant;

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;
use toolgate_gateway::{ApprovalMode, Call, CallId, Caller, Reply};

use super::parts::{self, badge, plain};
use super::{Fragment, fragment};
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
    let (schema, required) = (&chosen.parameters, chosen.parameters["required"].as_array());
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
                (input(name, field, required.is_some_and(|all| all.contains(&name.as_str().into()))))
            }
            button.primary { "Run" }
        }
    })
}

fn input(name: &str, schema: &Value, is_required: bool) -> Markup {
    let kind = schema["type"].as_str().unwrap_or("object");
    let choices = match (kind, schema["enum"].as_array()) {
        ("boolean", _) => vec!["true", "false"],
        (_, listed) => listed.into_iter().flatten().filter_map(Value::as_str).collect(),
    };
    let is_long = LONG.contains(&name) || ["array", "object"].contains(&kind);
    html! {
        label.field.short[!is_long && (kind != "string" || !choices.is_empty())] {
            span { code { (plain(name)) } @if is_required { " " span.muted { "required" } } }
            @if !choices.is_empty() {
                select name=(name) data-type=(kind) required[is_required] {
                    option {} @for choice in choices { option { (choice) } }
                }
            } @else if is_long {
                textarea name=(name) data-type=(kind) data-required[is_required] rows="3" spellcheck="false" placeholder=[(kind != "string").then_some("JSON")] {}
            } @else {
                input name=(name) data-type=(kind) required[is_required] autocomplete="off" spellcheck="false";
            }
            small { (schema["description"].as_str().unwrap_or_default()) }
        }
    }
}

pub(super) async fn run(mut request: ApiRequest) -> Fragment {
    let conversation = request.conversation().await?;
    let ConsoleCall { tool, params } = body::parse(&request.bytes().await?)?;
    // The operator typed this call, so it needs approval only if a rule says `ask`.
    let caller = Caller {
        frontend: "console",
        conversation: None,
        approval_mode: ApprovalMode::Rules,
        ..conversation.caller()
    };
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
