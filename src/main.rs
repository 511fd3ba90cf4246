//! The `toolgate` command line. It parses flags, calls the crates, and prints what they return.
//!
//! The modules below are layers, the lowest first. Each imports only from the groups before it.

// toolgate's own process: its terminal, its signals and its exit.
mod process;

// What several commands print.
mod output;

// The flags that several commands share.
mod flags;

// The start of `serve` and `chat`, and the chat in the terminal.
mod repl;
mod serving;

// One file for each command.
mod commands;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::Cli::parse().run()
}
