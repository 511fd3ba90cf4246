//! The commands, one file each. A command has its `Args` and a `main`, which [`Cli::run`] calls.

mod apply;
mod approvals;
mod chat;
mod completions;
mod diff;
mod discard;
mod doctor;
mod drafts;
mod examples;
mod explain;
mod grant;
mod init;
mod launch;
mod log;
mod man;
mod mcp;
mod plugins;
mod run;
mod serve;
mod show;
mod trust;
mod undo;
mod worker;

use std::io;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::report;
use crate::process::Outcome;

/// Tools for LLM agents, run inside a sandbox.
#[derive(Parser)]
#[command(name = "toolgate", version, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Only the chosen command's flags are built, which spares each start half a millisecond.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run Claude Code, Codex or another agent in the sandbox, with each step logged and undoable
    Launch(launch::Args),
    /// Serve tools over HTTP and MCP, and the web UI
    Serve(serve::Args),
    /// Work with an agent in the terminal
    Chat(chat::Args),
    /// Run one command, or a shell, in a fresh runtime
    Run(run::Args),
    /// Serve tools over MCP on stdio, or log in to another MCP server
    Mcp(mcp::Args),
    /// Say what a call, or the whole set-up, could reach; runs nothing
    Explain(explain::Args),
    /// List or answer the calls that wait, in every running toolgate of yours
    Approvals(approvals::Args),
    /// Add a host, a port or a mount to a running toolgate
    Grant(grant::Args),
    /// List this workspace's calls, oldest first
    Log(log::Args),
    /// Print one call from the log, with what it changed
    Show(show::Args),
    /// Print the net change of a session, some calls or a draft, as one patch
    Diff(diff::Args),
    /// Take back what calls changed, and keep later work
    Undo(undo::Args),
    /// List the drafts, which are the private copies that --draft makes
    Drafts(drafts::Args),
    /// Merge a draft's changes and commits into the workspace
    Apply(apply::Args),
    /// Delete a draft
    Discard(discard::Args),
    /// Show what a start held back because an agent could have set it up, and allow it
    Trust(trust::Args),
    /// List, install or remove plugins
    Plugins(plugins::Args),
    /// Write a config to start from, or make one from another program's settings
    Init(init::Args),
    /// Check what works on this machine, and say how to fix the rest
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages to a folder
    Man(man::Args),
    /// Write the worker's program to a file, for an image that uses --worker-path
    Worker(worker::Args),
}

impl Cli {
    /// Parses the process's arguments. Exits after an error, or after printing the help.
    pub(crate) fn read() -> Self {
        let mut matches =
            examples::add(Self::command()).try_get_matches().unwrap_or_else(|mut error| {
                let after_draft = std::env::args_os().skip_while(|word| word != "--draft").nth(1);
                let name = after_draft
                    .and_then(|word| word.into_string().ok())
                    .filter(|word| !word.starts_with('-'));
                if name.is_some_and(|name| {
                    error.get(ContextKind::InvalidArg) == Some(&ContextValue::String(name))
                }) {
                    let tip = "a draft's name needs an equals sign, as in --draft=NAME";
                    error
                        .insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
                }
                error.exit()
            });
        Self::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit())
    }

    /// Runs the command, and prints its error if it fails.
    pub(crate) fn run(self) -> ExitCode {
        let (outcome, failure) = match self.command {
            Command::Serve(args) => (block_on(serve::main(args)), ExitCode::FAILURE),
            Command::Chat(args) => (block_on(chat::main(args)), ExitCode::FAILURE),
            Command::Run(args) => (block_on(run::main(args)), run::OWN_FAILURE.into()),
            Command::Launch(args) => (block_on(launch::main(args)), run::OWN_FAILURE.into()),
            Command::Mcp(args) => (block_on(mcp::main(args)), ExitCode::FAILURE),
            Command::Explain(args) => (block_on(explain::main(args)), ExitCode::FAILURE),
            Command::Approvals(args) => (block_on(approvals::main(args)), ExitCode::FAILURE),
            Command::Grant(args) => (block_on(grant::main(args)), ExitCode::FAILURE),
            Command::Log(args) => (log::main(&args), ExitCode::FAILURE),
            Command::Show(args) => (show::main(&args), ExitCode::FAILURE),
            Command::Diff(args) => (block_on(diff::main(args)), ExitCode::FAILURE),
            Command::Undo(args) => (block_on(undo::main(args)), ExitCode::FAILURE),
            Command::Drafts(args) => (block_on(drafts::main(args)), ExitCode::FAILURE),
            Command::Apply(args) => (block_on(apply::main(args)), ExitCode::FAILURE),
            Command::Discard(args) => (block_on(discard::main(args)), ExitCode::FAILURE),
            Command::Trust(args) => (block_on(trust::main(args)), ExitCode::FAILURE),
            Command::Plugins(args) => (plugins::main(args), ExitCode::FAILURE),
            Command::Init(args) => (init::main(args), ExitCode::FAILURE),
            Command::Doctor(args) => (block_on(doctor::main(args)), ExitCode::FAILURE),
            Command::Completions(args) => (completions::main(&args), ExitCode::FAILURE),
            Command::Man(args) => (man::main(&args), ExitCode::FAILURE),
            Command::Worker(args) => (worker::main(&args), ExitCode::FAILURE),
        };
        outcome.unwrap_or_else(|error| {
            // A closed stdout, as in `toolgate log | head`, is not a failure.
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
                return ExitCode::SUCCESS;
            }
            report::error(&error);
            failure
        })
    }
}

/// Uses one thread. The gateway mostly moves bytes, and handing them between threads costs more than it
/// saves.
fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A thread may be blocked reading stdin, which must not keep us from exiting.
    runtime.shutdown_background();
    outcome
}
