//! `cargo bench`: toolgate beside its peers and floors. Needs `rg`, `bwrap` and `curl` on PATH.
//!
//! Name groups to run only those: `cargo bench -- search start`. The groups `plugins-docker`, `docker`, `ssh` and
//! `pods` need `.ci/backends`.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/it/harness/mod.rs"]
mod harness;
mod journal;
mod mcp;
mod plugins;
mod proxy;
mod race;
mod runtimes;
mod tree;
mod undo;

use serde_json::json;

use harness::Site;
use race::{race, succeed};

const GROUPS: [(&str, fn()); 13] = [
    ("calls", calls),
    ("search", search),
    ("start", start),
    ("journal", journal::journal),
    ("undo", undo::undo),
    ("mcp", mcp::read),
    ("proxy", proxy::proxy),
    ("plugins", plugins::native),
    ("plugins-docker", plugins::in_docker),
    ("docker", runtimes::docker),
    ("ssh", runtimes::ssh),
    ("crowd", runtimes::crowd),
    ("pods", runtimes::pods),
];

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    race::print_heading();
    for (name, group) in GROUPS {
        if named.is_empty() || named.iter().any(|wanted| wanted == name) {
            group();
        }
    }
}

fn calls() {
    let site = Site::with_repository();
    let server = site.serve(&[]);
    let mut shell = site.program("/bin/sh");
    shell.args(["-c", "true"]);
    race("`exec true`", 2000, || drop(server.sh("true")))
        .against("`sh -c true`", 2.5, || succeed(&mut shell));

    let mut bash = site.program("/bin/bash");
    bash.args(["-c", "true"]);
    race("`exec true;`, which needs bash", 2000, || drop(server.sh("true;"))).against(
        "`bash -c true`",
        1.5,
        || succeed(&mut bash),
    );

    let crowded = Site::with_repository();
    tree::small_files(&crowded.workspace, 100_000);
    let crowded = crowded.serve(&["--hide", "*.pem"]);
    race("`exec true` among 100,000 files, with `--hide`", 2000, || drop(crowded.sh("true")))
        .against("the same among none", 1.2, || drop(server.sh("true")));
}

fn search() {
    let site = Site::with_repository();
    tree::source_code(&site.workspace);
    let server = site.serve(&[]);
    // Few matches, so that neither side can stop early.
    for (kind, pattern) in [("a word", tree::RARE_WORD), ("a regex", r"[a-z]+_\d{5}\(")] {
        let mut rg = site.program("rg");
        rg.args(["--line-number", pattern, "."]);
        let params = json!({"path": ".", "pattern": pattern, "return_line_numbers": true});
        let expected =
            format!("Total matches: {}\n", harness::stdout(&rg.output().unwrap()).lines().count());
        let grep = || assert!(server.text("grep_search", params.clone()).ends_with(&expected));
        race(&format!("Grep 200 MB for {kind}"), 60, grep)
            .against("`rg`", 1.0, || succeed(&mut rg));
    }
}

fn start() {
    let site = Site::with_repository();
    let mut run = site.toolgate(&["run", "--", "true"]);
    let mut bubblewrap = site.program("bwrap");
    bubblewrap.args("--unshare-all --die-with-parent --new-session --ro-bind / /".split(' '));
    bubblewrap.args("--dev /dev --proc /proc --tmpfs /tmp --bind".split(' '));
    bubblewrap.args([&site.workspace, &site.workspace]).arg("true");
    race("`toolgate run -- true`", 300, || succeed(&mut run)).against(
        "`bwrap … true`",
        2.0,
        || succeed(&mut bubblewrap),
    );
}
