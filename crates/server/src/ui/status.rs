//! The regions that are always visible: the list of conversations, the three indicators, and the controls
//! under the message box.

use maud::{Markup, html};
use toolgate_chat::{Chat, Conversation, Load};
use toolgate_gateway::{Agent, Call, CallId, Decision, Isolation, Offer};

use super::events::Piece;
use super::parts::{Icon, counted, plain};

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
    let (tone, icon) = runtime.as_ref().map_or(("", Icon::Box), |(tone, icon, _)| (*tone, *icon));
    vec![
        indicator("folder", "Working directory", Icon::Folder, "", folder),
        indicator(
            "permissions",
            "Permissions",
            Icon::Shield,
            "",
            agent.map(|_| permission_summary(chat, conversation, tools)),
        ),
        indicator("runtime", "Runtime", icon, tone, runtime.map(|(.., name)| name)),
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

/// For each tool that is on: whether a call would be allowed, denied or asked about, and why.
pub(super) fn decisions(
    chat: &Chat,
    conversation: &Conversation,
    tools: &[(Offer, bool)],
) -> Vec<(String, Decision, String)> {
    let decision_for = |(offer, _): &(Offer, bool)| {
        let call = Call::new(
            CallId::fresh(),
            conversation.caller(),
            offer.name.clone(),
            serde_json::Value::Null,
        );
        let (decision, reason) =
            chat.gateway.explain(call).map(|it| (it.decision, it.reason)).ok()?;
        Some((offer.name.clone(), decision?, reason?))
    };
    tools.iter().filter(|(_, is_on)| *is_on).filter_map(decision_for).collect()
}

fn permission_summary(chat: &Chat, conversation: &Conversation, tools: &[(Offer, bool)]) -> String {
    let decisions = decisions(chat, conversation, tools);
    let count = |wanted| decisions.iter().filter(|(_, decision, _)| *decision == wanted).count();
    match (count(Decision::Allow), count(Decision::Ask)) {
        _ if conversation.view().allows_inside => "allows all inside".into(),
        (0, 0) => "nothing may run".into(),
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
    let choice = chat.models.choice(&options).ok();
    let load = chat
        .models
        .load()
        .filter(|_| choice.as_ref().is_some_and(|choice| choice.starts_with("file/")));
    let agents = chat.gateway.agents();
    html! {
        .row {
            @if agents.iter().any(|agent| agent.name.is_some()) {
                select name="agent" aria-label="Agent" disabled[is_running] {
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
            @if is_running {
                button #stop .round type="button" data-post={"conversations/" (conversation.id) "/stop"} aria-label="Stop" title="Stop (Esc)" {
                    (Icon::Stop)
                }
            } @else {
                button #send .round.primary aria-label="Send" title="Send (Enter)" { (Icon::Send) }
            }
        }
    }
}
