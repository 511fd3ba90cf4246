//! `toolgate chat`: starts a gateway and a conversation, then runs one prompt or the interactive REPL.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use toolgate_chat::{Amendment, Chat, Conversation};

use crate::drafting;
use crate::flags::logging::LogFlags;
use crate::flags::model::ModelArgs;
use crate::flags::runtime::RuntimeFlags;
use crate::flags::server::HttpFlags;
use crate::output::{banner, progress, report};
use crate::process::signals::{hangup, stop_signal};
use crate::process::{Outcome, terminal};
use crate::repl::{INTERRUPTED, Repl};
use crate::serving::{self, Started};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run one task and exit, with the answer on stdout and progress on stderr; - reads it from stdin
    #[arg(
        short,
        long,
        value_name = "PROMPT",
        allow_hyphen_values = true,
        conflicts_with = "serve"
    )]
    prompt: Option<String>,

    /// Attach an image to the first message
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,

    /// Allow all that stays inside the runtime
    #[arg(short, long, env = "TOOLGATE_YES", value_parser = BoolishValueParser::new())]
    yes: bool,

    /// Go on with a conversation [default: the latest]
    #[arg(long, visible_alias = "continue", value_name = "ID", num_args = 0..=1, default_missing_value = "")]
    resume: Option<String>,

    /// Also serve the tools and the web UI
    #[arg(long)]
    serve: bool,

    #[command(flatten)]
    model: ModelArgs,

    #[command(flatten)]
    runtime: RuntimeFlags,

    #[command(flatten)]
    http: HttpFlags,

    #[command(flatten)]
    logs: LogFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let _logging = args.logs.start();
    let prompt = match args.prompt {
        Some(dash) if dash == "-" => Some(read_prompt()?),
        prompt => prompt,
    };
    let Started { chat, server } = tokio::select! {
        started = serving::start(args.serve.then_some(args.http), args.model, args.runtime) => started?,
        () = stop_signal()? => return Ok(INTERRUPTED.into()),
    };
    let drafts = drafting::announce(&chat.gateway);
    let (done, is_done) = oneshot::channel::<()>();
    let serving = server
        .map(|server| tokio::spawn(server.serve(chat.clone(), async { drop(is_done.await) })));

    let work = async {
        let conversation = open(&chat, args.resume, args.yes).await?;
        match (&prompt, &serving) {
            (None, None) => banner::of_chat(&chat).await,
            (Some(_), _) => {
                chat.gateway.agents().iter().for_each(|agent| report::warnings(&agent.warnings()))
            }
            _ => {}
        }
        tokio::select! {
            loaded = progress::await_model(&chat.models) => loaded?,
            () = stop_signal()? => return Ok(INTERRUPTED.into()),
        }
        let mut repl = Repl::new(chat.clone(), conversation, args.yes, prompt.is_some());
        args.image.iter().try_for_each(|file| repl.attach(file))?;
        match &prompt {
            Some(prompt) => repl.once(prompt).await,
            None => repl.interact().await,
        }
    };
    let (mut terminate, hang_up) = (signal(SignalKind::terminate())?, hangup()?);
    let settings = terminal::RawMode::remember();
    let (outcome, is_attended) = tokio::select! {
        outcome = work => (outcome, true),
        _ = terminate.recv() => (Ok(ExitCode::from(128 + 15)), false),
        () = hang_up => (Ok(ExitCode::from(128 + 1)), false),
    };
    drop(done);
    if let Some(serving) = serving {
        serving.await?;
    } else {
        chat.shut_down().await;
        chat.gateway.shut_down().await;
    }
    drop(settings);
    drafting::finish(drafts, prompt.is_none() && is_attended).await;
    outcome
}

fn read_prompt() -> Result<String, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut io::Read::take(io::stdin(), 4 << 20), &mut bytes)?;
    Ok(toolgate_gateway::text::decode(&bytes)
        .ok_or("stdin is neither UTF-8 nor UTF-16 with a BOM")?
        .into())
}

async fn open(
    chat: &Arc<Chat>,
    resume: Option<String>,
    yes: bool,
) -> Result<Arc<Conversation>, Box<dyn std::error::Error>> {
    let conversation = match resume {
        None => chat.create(),
        Some(digits) => {
            let found = chat.list()?.into_iter().find(|summary| summary.id.starts_with(&digits));
            let with_id =
                if digits.is_empty() { String::new() } else { format!(" with the id {digits}") };
            chat.get(&found.ok_or(format!("this workspace has no conversation{with_id}"))?.id)?
        }
    };
    chat.models.choice(&conversation.view().options)?;
    if yes {
        conversation.amend(Amendment { allow_inside: Some(true), ..Amendment::default() }).await?;
        if conversation.is_on_host() {
            report::warnings(&[
                "with --yes and no isolation, the model can do all that you can, unasked".into(),
            ]);
        }
    }
    Ok(conversation)
}
