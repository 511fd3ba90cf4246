//! What a draft costs: to make, to review and to apply.

use std::process::Stdio;

use crate::harness::Site;
use crate::race::Target::Times;
use crate::race::{race, succeed};
use crate::tree;

pub(crate) fn all() {
    let (plain, with_dependencies, small) = (Site::new(), Site::new(), Site::new());
    for site in [&plain, &with_dependencies] {
        tree::source_code(&site.workspace);
    }
    tree::small_files(&with_dependencies.path("node_modules"), 60_000);
    tree::small_files(&small.workspace, 460);
    for site in [&plain, &with_dependencies, &small] {
        site.sh("git init -q; echo node_modules > .gitignore; git add -A; git -c gc.auto=0 commit -qm all; git gc -q");
        toolgate(site, &["run", "true"]);
    }

    // Each round has a name of its own, so that no deleting is timed.
    let start =
        |site: &Site| toolgate(site, &["run", &format!("--draft=d{}", fastrand::u64(..)), "true"]);
    race("A new draft of 200 MB in 4,600 files, and its `.git`", 5, || start(&plain))
        .against("`cp -a`", Times(1.0), || {
            succeed(
                plain
                    .program("cp")
                    .args(["-a", "."])
                    .arg(plain.path(&format!("~/{}", fastrand::u64(..)))),
            );
        })
        .run();
    race("The same with 60,000 files in `node_modules`", 5, || start(&with_dependencies))
        .against("without", Times(1.2), || start(&plain))
        .run();

    let edit = |site: &Site| {
        toolgate(site, &["run", "--draft=edited", "--", "sh", "-c", "echo line >> notes"])
    };
    let diff = |site: &Site| toolgate(site, &["diff", "--draft=edited"]);
    let edit_and_apply = |site: &Site| {
        edit(site);
        toolgate(site, &["apply", "edited"]);
    };
    [&plain, &small].into_iter().for_each(edit);
    race("`diff` of one file there", 20, || diff(&plain))
        .against("among 460 files", Times(1.5), || diff(&small))
        .run();
    race("Resume the draft, edit one file, and `apply`", 20, || edit_and_apply(&plain))
        .against("among 460 files", Times(2.0), || edit_and_apply(&small))
        .run();
}

fn toolgate(site: &Site, args: &[&str]) {
    succeed(site.toolgate(args).stderr(Stdio::null()));
}
