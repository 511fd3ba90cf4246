//! `toolgate launch`: runs another agent's client in a fresh runtime, and records each of its steps.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use toolgate_gateway::config::{Config, McpFlags};
use toolgate_gateway::drafts::DraftInUse;
use toolgate_gateway::journal::{Filter, Log};
use toolgate_gateway::{
    Agent, BACKGROUND, CallId, ClientSetup, Gateway, STEP, StartError, printable,
};

use crate::drafting;
use crate::flags::runtime::RuntimeFlags;
use crate::output::{confirm, progress, report};
use crate::process::{Outcome, command_line};
use crate::relaying::{self, Job, NOT_FOUND, Signals};

/// The banner's rows. `toolgate explain` has the others.
const ROWS: [&str; 6] = ["writes", "hidden", "can", "network", "publishes", "pushes"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// claude, codex, gemini, opencode, aider, or one from `profiles` in the config. With none, lists them
    profile: Option<String>,

    /// For the client
    #[arg(last = true, requires = "profile")]
    args: Vec<OsString>,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let Some(name) = &args.profile else { return list(&args.runtime) };
    let (config, mut client) = args.runtime.into_launch(name)?;
    client.argv.extend(args.args);
    command_line::conceal();
    let mut signals = Signals::listen()?;
    let start = async {
        let gateway = Gateway::start(&config).await?;
        let hidden = gateway.agents()[0].hide_env_files().await;
        Ok::<_, StartError>((gateway, hidden))
    };
    let (gateway, hidden) = tokio::select! {
        started = start => started?,
        signal = signals.next_fatal() => return Ok(ExitCode::from(128 + signal.as_raw() as u8)),
    };
    let (id, drafts) = (CallId::fresh(), drafting::announce(&gateway));
    let run = async {
        hidden?;
        banner(&gateway.agents()[0], &client);
        progress::show(&gateway);
        relaying::run_to_exit(&gateway, Job::Client(id, &client), signals).await
    };
    let ended = run.await;
    gateway.abandon().await;
    let (code, notes) = ended?;
    notes.iter().for_each(|note| report::say(io::stderr(), format_args!("toolgate: {note}")));
    if code == NOT_FOUND && !config.main.has_hosts_programs() {
        report::say(
            io::stderr(),
            format_args!("hint: the image needs the client: {}", client.install_hint),
        );
    }
    if let Err(why) = summarize(id, &client, drafts.first()) {
        report::warnings(&[why.to_string()]);
    }
    drafting::finish(drafts, true).await;
    Ok(ExitCode::from(code as u8))
}

fn list(flags: &RuntimeFlags) -> Outcome {
    for (name, profile) in Config::load(flags.config_file(), &McpFlags::default())?.profiles()? {
        let state = match profile {
            Ok(profile) if profile.is_installed() => "installed".into(),
            Ok(profile) => format!("not installed; {}", profile.install_hint()),
            Err(why) => why.to_string(),
        };
        report::say(io::stdout(), format_args!("{name:<9} {}", printable::text(&state)));
    }
    Ok(ExitCode::SUCCESS)
}

/// Goes to stderr, since stdout is the client's.
fn banner(agent: &Agent, client: &ClientSetup) {
    let mut reach = agent.reach();
    // Only what is hidden in the user's own folders is news.
    reach.hidden.retain(|what| !what.ends_with(" /etc"));
    report::say(io::stderr(), format_args!("toolgate: {} in {}", client.profile, reach.runtime));
    let mut rows = reach.rows();
    rows.retain(|(label, _)| ROWS.contains(label));
    match (&client.key_sources[..], client.key_variables.first()) {
        ([], None) => {}
        ([], Some(variable)) => rows.push((
            "key",
            format!("none found. Set {variable}, or log in inside. The agent can read a login that you make inside, and the log will not say what the model asked for"),
        )),
        (sources, _) => rows.push(("key", format!("{}; the agent sees only a placeholder", sources.join(", ")))),
    }
    rows.extend((!agent.coverage().enabled).then(|| ("undo", "off".into())));
    rows.iter().for_each(|(label, value)| report::row_on(io::stderr(), label, value));
    report::warnings(&agent.urgent_warnings());
}

fn summarize(
    launch: CallId,
    client: &ClientSetup,
    draft: Option<&DraftInUse>,
) -> Result<(), StartError> {
    let log = Log::open()?;
    let Some(own) = log.sessions(&Filter { ids: vec![launch], ..Filter::default() })?.pop() else {
        return Ok(());
    };
    let all = Filter {
        session: Some(own.id.clone()),
        workspace: Some(own.workspace),
        ..Filter::default()
    };
    let of_tool = |tool: &str| {
        Ok::<_, StartError>(log.sessions(&Filter { tool: Some(tool.into()), ..all.clone() })?.pop())
    };
    let (steps, between) = (
        of_tool(STEP)?.map_or(0, |it| it.calls),
        of_tool(BACKGROUND)?.map_or(0, |it| it.files_changed),
    );
    let Some(session) = log.sessions(&all)?.pop() else { return Ok(()) };
    let count =
        |count: u32, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (steps, files) = (count(steps, "step"), count(session.files_changed, "file"));
    let denied = if session.denied > 0 {
        format!(", {} denied", count(session.denied, "request"))
    } else {
        String::new()
    };
    report::say(io::stderr(), format_args!("toolgate: {steps}, {files} changed{denied}"));
    // The end of any other draft offers its own review.
    if let Some(DraftInUse { name, .. }) =
        draft.filter(|draft| draft.is_named && !confirm::can_ask())
    {
        report::row_on(
            io::stderr(),
            "review",
            format_args!("toolgate diff --draft {name}, then toolgate apply {name}"),
        );
    }
    if draft.is_none() && session.files_changed > 0 {
        let id = &own.id[..own.id.len().min(8)];
        report::row_on(io::stderr(), "review", format_args!("toolgate diff --session {id}"));
        report::row_on(
            io::stderr(),
            "undo",
            format_args!("toolgate undo --session {id}, or one step from `toolgate log`"),
        );
    }
    if draft.is_none() && between > 0 {
        let files = count(between, "file");
        let why =
            "changed between steps, by you or a background process. Those commands leave that out";
        report::row_on(
            io::stderr(),
            "note",
            format_args!("{files} {why}; see `toolgate log --tool {BACKGROUND}`"),
        );
    }
    // The client's own hint would start it outside the sandbox.
    if let Some(args) = client.resume.as_ref().filter(|_| io::stderr().is_terminal()) {
        report::row_on(
            io::stderr(),
            "resume",
            format_args!("toolgate launch {} -- {args}, with the same flags", client.profile),
        );
    }
    Ok(())
}
