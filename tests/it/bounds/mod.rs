//! Each limit is kept to and then passed, by a toolgate with a cap on its memory and its CPU time. The page that
//! lists them is made from these tables, so none is listed without its test.

mod chatting;
mod clock;
mod evaluating;
mod extending;
mod files;
mod history;
mod launching;
mod memory;
mod serving;
mod starting;
mod waiting;

use std::process::Command;

use crate::harness::{Server, Site};

/// For each of toolgate's processes. Threads' stacks count as data.
const CAPS: [&str; 2] = ["--data=1073741824", "--cpu=120"];

struct Bound {
    what: &'static str,
    limit: &'static str,
    past_it: &'static str,
    probe: fn(&Site),
}

/// Makes a test of each row, and the table of them all.
macro_rules! bounds {
    ($($(#[$attribute:meta])* $name:ident: $what:literal, $limit:literal, $past_it:literal, $probe:expr;)*) => {
        pub(super) const TABLE: &[super::Bound] = &[$(super::Bound { what: $what, limit: $limit, past_it: $past_it, probe: $probe }),*];
        $(
            #[test]
            $(#[$attribute])*
            fn $name() {
                (TABLE.iter().find(|bound| bound.what == $what).unwrap().probe)(&$crate::harness::Site::new());
            }
        )*
    };
}
use bounds;

fn capped(site: &Site, args: &[&str]) -> Command {
    let mut command = site.program("prlimit");
    command.args(CAPS).arg(site.toolgate(&[]).get_program()).args(args);
    command.env(
        "PATH",
        format!("{}:{}", site.path("~/bin").display(), std::env::var("PATH").unwrap()),
    );
    command
}

fn try_serve(site: &Site, flags: &[&str]) -> Result<Server, String> {
    Server::try_start(site, serve_command(site, flags))
}

fn serve_command(site: &Site, flags: &[&str]) -> Command {
    capped(site, &[&["serve", "--port=0", "--tools=all,exec"], flags].concat())
}

/// Puts a script in the place of a program that toolgate runs, for faults that the real one cannot have.
fn stand_in(site: &Site, program: &str, script: &str) {
    let path = site.put(&format!("~/bin/{program}"), format!("#!/bin/sh\n{script}\n"));
    site.sh(&format!("chmod +x {path}"));
}

#[track_caller]
fn serve(site: &Site, flags: &[&str]) -> Server {
    try_serve(site, flags).unwrap_or_else(|errors| panic!("{errors}"))
}

#[test]
fn the_manuals_page_of_limits_is_current() {
    let mut page = String::new();
    for (heading, table) in [
        ("Tools", files::TABLE),
        ("The server, runtimes and the network", serving::TABLE),
        ("Separate sandboxes", evaluating::TABLE),
        ("Memory, and slow clients", memory::TABLE),
        ("Config, plugins and MCP servers", starting::TABLE),
        ("Skills and Beige plugins", extending::TABLE),
        ("The log and undo", history::TABLE),
        ("Chat", chatting::TABLE),
        ("Launching a client", launching::TABLE),
        ("Time", waiting::TABLE),
    ] {
        page += &format!("\n## {heading}\n\n| What | Limit | Past it |\n|---|---|---|\n");
        page.extend(
            table
                .iter()
                .map(|bound| format!("| {} | {} | {} |\n", bound.what, bound.limit, bound.past_it)),
        );
    }
    crate::manual::assert_current("limits.md", &page);
}
