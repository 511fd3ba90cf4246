//! `toolgate explain`: prints what a call, or the whole set-up, could reach. It runs no tool.

use std::io;
use std::process::ExitCode;

use serde_json::Value;
use toolgate_gateway::{Decision, Explanation, Reach, printable};

use crate::flags::runtime::RuntimeFlags;
use crate::output::report;
use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A tool [default: the whole set-up]
    tool: Option<String>,

    /// Its arguments, to have them checked
    #[arg(value_name = "JSON")]
    params: Option<String>,

    /// As POST /tools/explain answers, with every path spelt out
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let config = args.runtime.into_config(|_| {})?;
    let call = args.tool.as_deref().map(|tool| (tool, Value::from(args.params)));
    let (explanation, reach) = Explanation::of_settings(&config.main, call).await?;
    for other in config.others.iter().filter(|_| args.tool.is_none()) {
        // `serve` would start these agents too, so an error in one of them is reported here.
        Explanation::of_settings(other, None).await?;
    }
    if args.tool.is_none() {
        report::warnings(&config.unavailable_warnings()?);
    }
    if args.json {
        report::say(io::stdout(), printable::json(&explanation));
        return Ok(ExitCode::SUCCESS);
    }
    describe(&explanation, reach);
    let others: Vec<_> = config.others.iter().filter_map(|agent| agent.name.as_deref()).collect();
    if args.tool.is_none() && !others.is_empty() {
        report::row("agents", format_args!("{}; explain one with --as", others.join(", ")));
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(explanation: &Explanation, reach: Reach) {
    let Explanation { agent, tool, decision, reason, tools, write, .. } = explanation;
    agent.iter().for_each(|name| report::row("agent", name));
    match (tool, decision, reason) {
        (Some(tool), Some(decision), Some(reason)) => {
            report::row("tool", tool);
            report::row("decision", format_args!("{decision}: {reason}"));
        }
        _ if tools.is_empty() => report::row("tools", "none; turn them on with --tools all"),
        _ => {
            let (allowed, others): (Vec<_>, Vec<_>) =
                tools.iter().partition(|ruling| ruling.decision == Decision::Allow);
            let allowed: Vec<_> = allowed.iter().map(|ruling| ruling.tool).collect();
            report::row(
                "allow",
                if allowed.is_empty() { "none".into() } else { allowed.join(", ") },
            );
            for ruling in others {
                report::row(
                    ruling.decision.into(),
                    format_args!("{}: {}", ruling.tool, ruling.reason),
                );
            }
        }
    }

    if explanation.runtime.starts_with("mcp:") {
        report::row("runtime", &explanation.runtime);
        return explanation.can.iter().for_each(|ability| report::row("can", ability));
    }
    if tool.is_none() {
        for server in &explanation.mcp_servers {
            report::row(
                "mcp",
                format_args!("{}, {}", server.name, report::place(server.sandboxed)),
            );
        }
        report::skills(&explanation.skills);
        explanation.skill_warnings.iter().for_each(|warning| report::row("warning", warning));
    }
    let reach = explanation.narrow(reach);
    report::reach(&reach);
    reach.warnings.iter().for_each(|warning| report::row("warning", warning));
    if !explanation.read.is_empty() {
        report::env_files(&explanation.env_files);
    }
    for (label, items) in [("secrets", &reach.secrets), ("limits", &reach.limits)] {
        if items.is_empty() {
            report::row(label, "none");
        }
    }
    if !write.is_empty() {
        report::undo(&explanation.undo, true);
    }
}
