//! Each limit is met and then passed, by a toolgate with a cap on its memory and its CPU time. The page that
//! lists them is made from these tables, so none is listed without its test.

mod files;
mod serving;
mod starting;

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
                (TABLE.iter().find(|bound| bound.what == $what).unwrap().probe)(&Site::new());
            }
        )*
    };
}
use bounds;

fn capped(site: &Site, args: &[&str]) -> Command {
    let mut command = site.program("prlimit");
    command.args(CAPS).arg(site.toolgate(&[]).get_program()).args(args);
    command
}

fn try_serve(site: &Site, flags: &[&str]) -> Result<Server, String> {
    Server::try_start(
        site,
        capped(site, &[&["serve", "--port=0", "--tools=all,exec"], flags].concat()),
    )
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
        ("The server, the network and chat", serving::TABLE),
        ("Config, plugins, the log and undo", starting::TABLE),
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
