//! What the copies for undo cost, beside git doing the like.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::harness::Site;
use crate::race::Target::Times;
use crate::race::{race, succeed};
use crate::report::{row, verdict};
use crate::tree;

pub(crate) fn all() {
    let (large, many) = (Site::new(), Site::new());
    tree::source_code(&large.workspace);
    tree::small_files(&many.workspace, 100_000);
    for (site, what) in [(&large, "200 MB in 4,600 files"), (&many, "100,000 files")] {
        // Each round has a store and a repository of its own, so that no deleting is timed.
        let fresh = |kind: &str| site.path(&format!("~/{kind}-{}", fastrand::u64(..)));
        let git = |folder: &Path, args: &[&str]| {
            succeed(
                site.program("git")
                    .env("GIT_DIR", folder)
                    .env("GIT_WORK_TREE", &site.workspace)
                    .args(args),
            );
        };
        let (mut state, mut repository) = (PathBuf::new(), PathBuf::new());
        let run = |state: &Path| {
            succeed(
                site.toolgate(&["run", "true"]).env("XDG_STATE_HOME", state).stderr(Stdio::null()),
            )
        };
        race(&format!("First copy of {what}"), 3, || {
            state = fresh("state");
            run(&state);
        })
        .against("`git add -A`", Times(1.0), || {
            repository = fresh("git");
            git(&repository, &["init", "-q"]);
            git(&repository, &["add", "-A"]);
        })
        .run();
        git(&repository, &["-c", "gc.auto=0", "commit", "-qm", "all"]);
        race("A restart there", 20, || run(&state))
            .against("`git status`", Times(1.2), || git(&repository, &["status"]))
            .run();
    }
    let site = tree::real_repository();
    race("A restart in a real repository", 60, || {
        succeed(site.toolgate(&["run", "true"]).stderr(Stdio::null()))
    })
    .against("`git status`", Times(1.2), || succeed(site.program("git").arg("status")))
    .run();
    appending();
}

fn appending() {
    let site = Site::new();
    site.put("log", tree::page().repeat(244));
    let server = site.serve(&[]);
    let stored = || {
        let path = site.path("~/.local/state/toolgate/copies/copies.db");
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        rusqlite::Connection::open(path)
            .unwrap()
            .query_row(sql, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    server.sh("true");
    let before = stored();
    (0..10).for_each(|_| drop(server.sh("echo 12345678901234 >> log")));
    let growth = stored() - before;
    row([
        "The store's growth over ten appends to a 1 MB log",
        &format!("{growth} bytes"),
        "what was appended",
        "150 bytes",
        "",
        &verdict("≤ 2 pages of 4 KiB", growth <= 8192),
    ]);
}
