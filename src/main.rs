//! The `toolgate` command line. It parses flags, calls the crates, and prints what they return.
//!
//! The modules below are layers, the lowest first. Each imports only from the groups before it.

// toolgate's own process: its terminal, its signals and its exit.
mod process;

// What several commands print.
mod output;

// The flags that several commands share, and the gateway for those that start no agent.
mod flags;
mod workspace;

// The start of `serve` and `chat`, a program's stdio, the end of a run in a draft, and the chat in the terminal.
mod drafting;
mod relaying;
mod repl;
mod serving;

// One file for each command.
mod commands;

use std::process::ExitCode;

fn main() -> ExitCode {
    toolgate_jail::use_built_in_name_services();
    commands::Cli::read().run()
}
