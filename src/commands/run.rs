//! `toolgate run`: runs one command in a fresh runtime.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use toolgate_gateway::Gateway;

use crate::drafting;
use crate::flags::runtime::RuntimeFlags;
use crate::output::{progress, report};
use crate::process::{Outcome, command_line};
use crate::relaying::{self, Job, NOT_FOUND, Signals};

/// The exit code if toolgate itself fails. `env` and `timeout` use it too, since commands seldom do.
pub(crate) const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The program and its arguments [default: a shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    // The user's own command needs no tool to be on, but the rules for `exec` hold for it.
    let mut config = args.runtime.into_config(|layer| layer.required_tools.push("exec".into()))?;
    config.others.clear();
    command_line::conceal();
    let mut signals = Signals::listen()?;
    // If a signal cancels the start, dropping the future removes what it had created.
    let gateway = tokio::select! {
        gateway = Gateway::start(&config) => gateway?,
        signal = signals.next_fatal() => return Ok(ExitCode::from(128 + signal.as_raw() as u8)),
    };
    report::warnings(&gateway.agents()[0].urgent_warnings());
    let drafts = drafting::announce(&gateway);
    progress::show(&gateway);
    let ended = relaying::run_to_exit(&gateway, Job::Command(args.command), signals).await;
    gateway.abandon().await;
    let (code, notes) = ended?;
    notes.iter().for_each(|note| report::say(io::stderr(), format_args!("toolgate: {note}")));
    if code == NOT_FOUND && drafts.iter().any(|draft| !draft.is_named) {
        report::say(io::stderr(), "hint: a draft's name needs an equals sign, as in --draft=NAME");
    }
    drafting::finish(drafts, true).await;
    Ok(ExitCode::from(code as u8))
}
