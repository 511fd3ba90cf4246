//! The panels that open in the page's dialog. Each handler renders one panel for a conversation.

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;
use toolgate_chat::{Chat, Conversation};
use toolgate_gateway::{Access, Agent, Decision, Folder, Isolation};

use super::parts::{self, Icon, badge, plain};
use super::{Fragment, fragment, status};
use crate::http::ApiError;
use crate::routing::ApiRequest;

#[derive(Deserialize)]
struct FolderQuery {
    path: Option<String>,
}

pub(super) async fn folder(mut request: ApiRequest) -> Fragment {
    let conversation = request.conversation().await?;
    let FolderQuery { path } = request.query()?;
    if !conversation.uses_cwd().await {
        return Err(ApiError::bad_request("no tool that is on has a working directory").into());
    }
    let (agent, cwd) =
        (agent(&request.chat, &conversation)?, conversation.view().options.cwd.clone());
    let found = match (agent.browse(cwd, path.as_deref().unwrap_or(".")).await, path) {
        // The conversation's working directory no longer exists, so start from the default one.
        (Err(_), None) => agent.browse(None, ".").await,
        (found, _) => found,
    };
    let Folder { path, subfolders, unlisted } =
        found.map_err(|why| ApiError::bad_request(why.to_string()))?;
    let (route, inside) =
        (route(&conversation), |name: &str| format!("{}/{name}", path.trim_end_matches('/')));
    panel(
        "Working directory",
        html! {
            p.lead { "What relative paths mean. It does not limit what a tool can reach." }
            form #folder-form .inline data-panel="folder" {
                input name="path" aria-label="Path" value=(path) data-base=(inside("")) autocomplete="off"; button { "Go" }
            }
            ul.options aria-label="Folders" {
                @if path != "/" {
                    li {
                        button data-panel="folder" data-path=(inside("..")) aria-label="Up one folder" {
                            (Icon::Undo) ".."
                        }
                    }
                }
                @for name in &subfolders {
                    li {
                        button data-panel="folder" data-path=(inside(name)) {
                            (Icon::Folder) (plain(name))
                        }
                    }
                }
                @if unlisted > 0 { li.muted { (unlisted) " more; type a path to reach them" } }
            }
            footer {
                button data-post=(route) data-body=(json!({"cwd": ""})) data-closes {
                    "Back to the start"
                }
                button.primary type="button" form="folder-form" data-do="useFolder" autofocus {
                    "Use this folder"
                }
            }
        },
    )
}

pub(super) async fn permissions(mut request: ApiRequest) -> Fragment {
    let (conversation, chat) = (request.conversation().await?, &request.chat);
    let (agent, route, tools) =
        (agent(chat, &conversation)?, route(&conversation), conversation.tools().await);
    let (allows_inside, standing) =
        (conversation.view().allows_inside, chat.gateway.approvals().standing());
    let cell = |decision: Option<(Decision, String)>| {
        let (decision, reason) =
            decision.unwrap_or((Decision::Deny, "it is switched off here".into()));
        let tone = match decision {
            Decision::Allow => "good",
            Decision::Ask => "warn",
            Decision::Deny => "bad",
        };
        html! { td { (badge(tone, decision.to_string())) " " small.muted { (reason) } } }
    };
    panel(
        "Permissions",
        html! {
            p.lead { "These permissions say whether a call of " (whom(agent.name.as_deref())) " may run. They do not limit what a running command touches." }
            table {
                tr { @for heading in ["Tool", "In this chat", "The Console and other clients"] { th scope="col" { (heading) } } }
                @for (tool, is_on) in &tools {
                    tr {
                        th scope="row" { code { (plain(&tool.name)) } }
                        (cell(status::decision(chat, conversation.caller(), tool).filter(|_| *is_on)))
                        (cell(status::decision(chat, status::console_caller(&conversation), tool)))
                    }
                }
            }
            @if !standing.is_empty() {
                h3 { "Always allowed" }
                ul {
                    @for scope in &standing {
                        li {
                            code { (plain(&scope.family)) } " for " (whom(scope.agent.as_deref()))
                            @if scope.lifts_rules { ", from any client" } @else { ", in any chat" }
                        }
                    }
                }
            }
            footer {
                @if allows_inside || !standing.is_empty() {
                    button data-post=(route) data-body=(json!({"allow_inside": false})) { "Take these answers back" }
                }
                @if !allows_inside && !conversation.is_on_host() {
                    button data-post=(route) data-body=(json!({"allow_inside": true})) { "Allow all inside the sandbox" }
                }
            }
        },
    )
}

fn whom(agent: Option<&str>) -> String {
    agent.map_or("the default agent".into(), |name| format!("the agent {}", plain(name)))
}

/// The fields of a grant, each with its label and an example.
const GRANTS: [(&str, &str, &str); 3] = [
    ("allow_net", "Allow a host", "db.example.com:5432, or @pypi"),
    ("publish", "Publish a port", "3000"),
    ("mount", "Mount a folder. This empties /tmp", "~/data, or ~/data:rw"),
];

pub(super) async fn runtime(mut request: ApiRequest) -> Fragment {
    let (conversation, chat) = (request.conversation().await?, &request.chat);
    let agent = agent(chat, &conversation)?;
    let (reach, undo) = (
        agent.whole_reach(),
        if agent.coverage().enabled { "on, for the workspace" } else { "off" },
    );
    let warnings = reach.warnings.iter().map(|warning| ("warning", warning.clone()));
    let undo = Vec::from_iter([("undo", undo.to_owned())].into_iter().chain(warnings));
    panel(
        "Runtime",
        html! {
            @if reach.isolation == Isolation::None {
                p.notice.error {
                    (Icon::Warning) "Tools run on this machine as you, and can reach all that you can."
                }
            } @else {
                p.lead { "Where the effects land. It is chosen when toolgate starts." }
            }
            h3 { "The reach of " (whom(agent.name.as_deref())) ", from any client" }
            (parts::rows([vec![("runtime", reach.runtime.clone())], reach.rows(), undo].concat()))
            @if reach.isolation == Isolation::Ours {
                form #grant data-post="grants" data-body=(json!({"agent": agent.name})) {
                    @for (name, label, example) in GRANTS {
                        label.field { (label) input name=(name) placeholder=(example) autocomplete="off" data-optional data-list data-keep={"grant " (name)}; }
                    }
                    footer {
                        label { input type="checkbox" name="save"; " Save for this project" }
                        button { "Grant" }
                    }
                }
            }
        },
    )
}

pub(super) async fn tools(mut request: ApiRequest) -> Fragment {
    let conversation = request.conversation().await?;
    let tools = conversation.tools().await;
    panel(
        "Tools",
        html! {
            p.lead { "What the model is offered in this conversation." }
            ul #toggles .options {
                @for (offer, is_on) in tools {
                    li { label {
                        input type="checkbox" data-tool=(offer.name) checked[is_on];
                        span {
                            code { (plain(&offer.name)) }
                            small {
                                (plain(&format!("{:.160}", offer.description.lines().next().unwrap_or_default())))
                            }
                        }
                        @if offer.is_mcp { (badge("bad", "MCP")) }
                        (badge(if offer.access == Access::Read { "" } else { "warn" }, offer.access.to_string()))
                    } }
                }
            }
        },
    )
}

pub(super) async fn models(mut request: ApiRequest) -> Fragment {
    let (conversation, chat) = (request.conversation().await?, &request.chat);
    let (catalog, route) = (chat.models.catalog().await, route(&conversation));
    let current = chat.models.choice(&conversation.view().options).ok();
    panel(
        "Model",
        html! {
            @if catalog.is_empty() {
                p.lead {
                    "There is no provider. Start toolgate with " code { "-m" }
                    ", " code { "--model-url" }
                    ", or with " code { "OPENAI_API_KEY" }
                    " or " code { "ANTHROPIC_API_KEY" } " set."
                }
            } @else {
                form.inline data-post=(route) data-closes {
                    input name="model" aria-label="Model" placeholder="Filter, or type PROVIDER/MODEL" autocomplete="off" required autofocus data-filters;
                    button { "Use" }
                }
                ul.options aria-label="Models" {
                    @for (provider, models) in &catalog {
                        @if let Err(why) = models { li.error { (provider) ": " (plain(why)) } }
                        @for choice in models.iter().flatten().map(|model| format!("{provider}/{model}")) {
                            li { button data-post=(route) data-body=(json!({"model": choice})) data-closes {
                                span { (plain(&chat.models.label(&choice))) }
                                @if current.as_ref() == Some(&choice) { (badge("good", "in use")) }
                            } }
                        }
                    }
                }
            }
        },
    )
}

pub(super) async fn manage(mut request: ApiRequest) -> Fragment {
    let conversation = request.conversation().await?;
    let title = conversation.view().title.clone();
    panel(
        "Conversation",
        html! {
            form.inline data-post=(route(&conversation)) data-closes {
                input name="title" aria-label="Title" value=(title) required autofocus autocomplete="off";
                button { "Rename" }
            }
            p.lead { "Deleting it cannot be undone. Its calls stay in the log." }
            footer { button.danger data-do="delete" { "Delete this conversation" } }
        },
    )
}

fn panel(title: &str, content: Markup) -> Fragment {
    fragment(html! {
        header {
            h2 #panel-title { (title) }
            button.icon data-do="close" aria-label="Close" { (Icon::Close) }
        }
        (content)
    })
}

fn route(conversation: &Conversation) -> String {
    format!("conversations/{}", conversation.id)
}

fn agent<'a>(chat: &'a Chat, conversation: &Conversation) -> Result<&'a Agent, ApiError> {
    Ok(chat.gateway.agent(&conversation.caller())?)
}
