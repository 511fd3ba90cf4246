//! The `toolgate` command line: one file a command, under `commands`.

mod apparmor;
mod commands;
mod flags;
mod report;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use commands::{completions, doctor, run, serve, worker};

/// Tools for LLM agents, run inside a sandbox.
#[derive(Parser)]
#[command(name = "toolgate", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve tools over HTTP
    Serve(serve::Args),
    /// Run one command, or a shell, in a fresh runtime
    Run(run::Args),
    /// Check what works on this machine, and say how to fix the rest
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the worker's program to a file, for an image that uses --worker-path
    Worker(worker::Args),
}

fn main() -> ExitCode {
    let (outcome, failure) = match Cli::parse().command {
        Command::Serve(args) => (block_on(serve::main(args)), ExitCode::FAILURE),
        Command::Run(args) => (block_on(run::main(args)), run::OWN_FAILURE.into()),
        Command::Doctor(args) => (block_on(doctor::main(args)), ExitCode::FAILURE),
        Command::Completions(args) => (completions::main(&args), ExitCode::FAILURE),
        Command::Worker(args) => (worker::main(&args), ExitCode::FAILURE),
    };
    outcome.unwrap_or_else(|error| {
        report::error(&error);
        failure
    })
}

/// One thread: the gateway only moves bytes, and handing them between threads costs more than that.
fn block_on(command: impl Future<Output = commands::Outcome>) -> commands::Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A thread may be blocked reading stdin, which must not keep us from exiting.
    runtime.shutdown_background();
    outcome
}
