//! The regions that are always visible: the list of conversations, the three indicators, and the controls
//! under the message box.

use maud::{Markup, html};
use serde_json::json;
use toolgate_chat::{Chat, Conversation, Load};
use toolgate_gateway::journal::Log;
use toolgate_gateway::{Agent, ApprovalMode, Call, CallId, Caller, Decision, Isolation, Offer};

use super::events::Piece;
use super::parts::{Icon, counted, plain};

pub(super) fn workspace(chat: &Chat, conversation: &Conversation) -> Option<String> {
    let own = conversation.agent().ok().flatten().map(|agent| agent.workspace().to_owned());
    own.or_else(|| chat.gateway.workspaces().pop())
}

/// What the fragments on the page were made from. The page loads those again when this changes.
pub(super) async fn versions(chat: &Chat, conversation: &Conversation) -> Vec<Piece<'static>> {
    let undos = Log::read_off_thread(|log| Ok(log.undo_version()?)).await.unwrap_or_default();
    let reach = conversation.agent().ok().flatten().map(|agent| agent.reach().rows());
    let standing = Vec::from_iter(
        chat.gateway
            .approvals()
            .standing()
            .into_iter()
            .map(|it| (it.agent, it.family, it.lifts_rules)),
    );
    let view = conversation.view();
    let panels = blake3::hash(
        json!([reach, standing, view.options, view.allows_inside]).to_string().as_bytes(),
    );
    vec![
        Piece::of("changes", html! { span { (undos) } }),
        Piece::of("panels", html! { span { (panels.to_hex()) } }),
    ]
}

pub(super) fn conversations(chat: &Chat, current: &Conversation) -> Vec<Piece<'static>> {
    let all = match chat.list() {
        Ok(all) if all.is_empty() => {
            return vec![Piece::of("none", html! { li.muted { "None yet" } })];
        }
        Ok(all) => all,
        Err(why) => return vec![Piece::of("error", html! { li.error { (why) } })],
    };
    let item = |summary: toolgate_chat::Summary| {
        let is_current = summary.id == current.id;
        Piece::of(
            &summary.id,
            html! {
                li {
                    a href={"#/chat/" (summary.id)} aria-current=[is_current.then_some("true")] {
                        @if summary.running { span.pulse role="img" aria-label="At work" {} }
                        span { (summary.title) }
                    }
                    @if is_current {
                        button.icon data-panel="manage" aria-label="Rename or delete" {
                            (Icon::Dots)
                        }
                    }
                }
            },
        )
    };
    all.into_iter().map(item).collect()
}

/// Shows the working directory, the permissions and the runtime separately, as they are easily confused.
pub(super) fn indicators(
    chat: &Chat,
    conversation: &Conversation,
    tools: &[(Offer, bool)],
) -> Vec<Piece<'static>> {
    let agent = conversation.agent().ok().flatten();
    let reach = agent.map(Agent::reach);
    let has_folder = tools.iter().any(|(offer, is_on)| *is_on && offer.uses_cwd);
    let cwd = conversation.view().options.cwd.clone();
    let folder =
        reach.as_ref().filter(|_| has_folder).map(|reach| cwd.unwrap_or(reach.cwd.clone()));
    let runtime = reach.as_ref().map(|reach| {
        match (reach.isolation, reach.runtime.split(" (").next().unwrap_or_default()) {
            (Isolation::None, name) => ("danger", Icon::Warning, format!("{name}: no isolation")),
            (Isolation::AsFound, name) => ("caution", Icon::Box, format!("{name}, as found")),
            (_, name) if reach.is_fallback => ("caution", Icon::Box, format!("{name} only")),
            (_, name) => ("", Icon::Box, name.into()),
        }
    });
    let draft = chat
        .gateway
        .open_drafts()
        .into_iter()
        .find(|it| Some(&*it.workspace) == agent.map(Agent::workspace));
    let draft = draft.map(|draft| format!(", draft {}", draft.name)).unwrap_or_default();
    let (tone, icon) = runtime.as_ref().map_or(("", Icon::Box), |(tone, icon, _)| (*tone, *icon));
    vec![
        indicator("folder", "Working directory", Icon::Folder, "", folder),
        indicator(
            "permissions",
            "Permissions in this chat",
            Icon::Shield,
            "",
            agent.map(|_| permission_summary(chat, conversation, tools)),
        ),
        indicator("runtime", "Runtime", icon, tone, runtime.map(|(.., name)| name + &draft)),
    ]
}

fn indicator(
    panel: &str,
    label: &str,
    icon: Icon,
    tone: &str,
    value: Option<String>,
) -> Piece<'static> {
    let (id, class) = (format!("indicator-{panel}"), format!("indicator {tone}"));
    Piece::of(
        panel,
        html! {
            @if let Some(value) = value.as_deref().map(plain) {
                button id=(id) class=(class) data-panel=(panel) title=(value) {
                    (icon) small { (label) } b { bdi { (value) } }
                }
            } @else {
                div id=(id) class=(class) {
                    (icon) small { (label) } b.muted { bdi { "not in use" } }
                }
            }
        },
    )
}

/// Whether a call of `tool` would be allowed, denied or asked about, and why.
pub(super) fn decision(chat: &Chat, caller: Caller, tool: &Offer) -> Option<(Decision, String)> {
    let call = Call::new(CallId::fresh(), caller, tool.name.clone(), serde_json::Value::Null);
    chat.gateway.explain(call).ok().and_then(|explained| explained.decision.zip(explained.reason))
}

/// The Console, like every client but chat, needs approval only if a rule says `ask`.
pub(super) fn console_caller(conversation: &Conversation) -> Caller {
    Caller {
        frontend: "console",
        conversation: None,
        approval_mode: ApprovalMode::Rules,
        ..conversation.caller()
    }
}

fn permission_summary(chat: &Chat, conversation: &Conversation, tools: &[(Offer, bool)]) -> String {
    let on = tools.iter().filter(|(_, is_on)| *is_on);
    let decisions =
        Vec::from_iter(on.filter_map(|(tool, _)| decision(chat, conversation.caller(), tool)));
    let count = |wanted| decisions.iter().filter(|(decision, _)| *decision == wanted).count();
    match (count(Decision::Allow), count(Decision::Ask)) {
        (0, 0) => "nothing may run".into(),
        _ if conversation.view().allows_inside => "allows all inside".into(),
        (0, _) => "asks every time".into(),
        (allowed, _) => format!("allows {}", counted(allowed, "tool")),
    }
}

pub(super) fn controls(
    chat: &Chat,
    conversation: &Conversation,
    tools: &[(Offer, bool)],
) -> Markup {
    let (options, is_running) =
        (conversation.view().options.clone(), conversation.view().live.is_some());
    let (seen, tokens) = (json!({"run": conversation.view().run}), conversation.view().tokens());
    let choice = chat.models.choice(&options).ok();
    let load = chat
        .models
        .load()
        .filter(|_| choice.as_ref().is_some_and(|choice| choice.starts_with("file/")));
    let agents = chat.gateway.agents();
    html! {
        .row data-seen=(seen) {
            @if options.agent.is_some() || agents.iter().any(|agent| agent.name.is_some()) {
                select name="agent" aria-label="Agent" disabled[is_running] {
                    @if agents.iter().all(|agent| agent.name != options.agent) {
                        option selected disabled { (options.agent.as_deref().unwrap_or("default agent")) " (not running)" }
                    }
                    @for Agent { name, .. } in agents {
                        option value=(name.as_deref().unwrap_or_default()) selected[*name == options.agent] {
                            (name.as_deref().unwrap_or("default agent"))
                        }
                    }
                }
            }
            button #choose-model .quiet type="button" data-panel="models" {
                span.hidden-label { "Model: " }
                span {
                    (choice.map_or_else(|| "no model".into(), |choice| chat.models.label(&choice)))
                }
                @match load.map(|load| load.borrow().clone()) {
                    Some(Load::Loading { percent }) => progress max="100" value=(percent) aria-label="Loading the model" {},
                    Some(Load::Failed(_)) => (super::parts::badge("bad", "failed")),
                    _ => {},
                }
            }
            @if !tools.is_empty() {
                button #choose-tools .quiet type="button" data-panel="tools" {
                    (Icon::Sliders) (counted(tools.iter().filter(|(_, is_on)| *is_on).count(), "tool"))
                }
            }
            button #attach .icon type="button" data-do="attach" aria-label="Attach an image" title="Attach an image" { (Icon::Image) }
            span #tokens title=[tokens.map(|it| format!("{} of them came from the provider's cache", it.cached))] {
                @if let Some(tokens) = tokens { (tokens) }
            }
            @if is_running {
                button #stop .round type="button" data-post={"conversations/" (conversation.id) "/stop"} data-body=(seen) aria-label="Stop" title="Stop (Esc)" {
                    (Icon::Stop)
                }
            } @else {
                button #send .round.primary aria-label="Send" title="Send (Enter)" { (Icon::Send) }
            }
        }
    }
}
