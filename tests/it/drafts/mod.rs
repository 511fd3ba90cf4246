//! Drafts: what the copy has, how it lasts, and how its files and commits come back.

mod api;
mod applying;
mod commits;
mod copying;
mod lasting;
mod runtimes;

use serde_json::Value;

use crate::harness::Site;

/// Runs a script in the draft of that name.
#[track_caller]
fn work(site: &Site, draft: &str, script: &str) -> String {
    site.says(&["run", &format!("--draft={draft}"), "--", "sh", "-ec", script])
}

/// Every path in the workspace, with its mode, its time and its content.
fn fingerprint(site: &Site) -> String {
    site.sh("find . -printf '%p %m %T@ %l\\n' | sort; find . -type f -exec sha256sum {} + | sort")
}

fn drafts(site: &Site) -> Vec<Value> {
    serde_json::from_str(&site.says(&["drafts", "--json"])).unwrap()
}

fn pending(site: &Site, draft: &str) -> String {
    site.says(&["diff", "--draft", draft, "--name-only"])
}
