//! Runtimes elsewhere: how they start, what they keep out, and what they leave behind.

mod arm64;
mod containers;
mod kubernetes;
mod ssh;

use crate::harness::{Site, stderr};

/// The error of a runtime that must not start. Had it run its command anywhere here, that would show.
#[track_caller]
fn start_error(site: &Site, flags: &[&str]) -> String {
    let marker = site.path("ran");
    let output = site.toolgate(&["run"]).args(flags).arg("touch").arg(&marker).output().unwrap();
    assert!(output.status.code() == Some(125) && !marker.exists(), "{}", stderr(&output));
    stderr(&output)
}

/// The lease of this site's one runtime, which names its container or pod.
fn lease(site: &Site) -> String {
    site.sh("cd ~/.local/state/toolgate/leases; for id in *; do test -e $id/approvals.sock || echo $id; done").trim().to_owned()
}
