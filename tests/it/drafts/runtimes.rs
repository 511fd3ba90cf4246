//! The same round trip on each runtime that has drafts.

use rustix::process::Signal;

use super::{drafts, fingerprint, pending};
use crate::harness::Site;

fn round_trip(site: &Site, runtime: &str) {
    site.sh(
        "git init -q -b main; mkdir dir; seq 30 > dir/list; printf '.env*\\ndeps\\n' > .gitignore",
    );
    site.sh("git add .; git commit -qm first; mkdir deps; echo library > deps/lib; echo new > untracked");
    site.sh("echo KEY=1 | tee .env dir/.env.local deps/.env");
    let (before, flags) = (fingerprint(site), ["--tools-runtime", runtime, "--draft=one"]);

    let server = site.serve(&flags);
    assert_eq!(
        server.sh("cat untracked deps/lib; find . -name '.env*' -size +0"),
        "new\nlibrary\n"
    );
    server.sh("sed -i s/^2$/two/ dir/list; rm untracked; printf '\\0\\1' > blob; echo > tool; chmod +x tool");
    assert_has!(drafts(site)[0], {"name": "one", "in_use": true, "files_changed": 4});
    server.stop(Signal::KILL);

    let server = site.serve(&flags);
    assert_eq!(server.sh("sed -n 2p dir/list"), "two\n");
    server.write("later", "later\n");
    server.stop(Signal::TERM);
    assert_eq!(fingerprint(site), before);
    assert_eq!(pending(site, "one"), "blob\ndir/list\nlater\ntool\nuntracked\n");

    site.sh("sed -i s/^29$/mine/ dir/list");
    site.says(&["apply"]);
    assert_eq!(
        site.sh("grep '[a-z]' dir/list; cat blob later .env; test -x tool; test ! -e untracked"),
        "two\nmine\n\0\x01later\nKEY=1\n"
    );
    assert_has!(drafts(site)[0], {"in_use": false, "files_changed": 0});
}

#[test]
fn on_sandbox() {
    round_trip(&Site::new(), "sandbox");
}

#[test]
fn on_landlock() {
    round_trip(&Site::new(), "landlock");
}

#[test]
#[ignore = "needs .ci/backends"]
fn on_docker() {
    round_trip(&Site::with_backends(), "docker:localhost/busybox:1");
}

#[test]
#[ignore = "needs .ci/backends"]
fn on_podman() {
    round_trip(&Site::with_backends(), "podman:localhost/busybox:1");
}

#[test]
#[ignore = "needs .ci/backends"]
fn on_k8s() {
    round_trip(&Site::with_backends(), "k8s:localhost/busybox:1");
}

#[test]
#[ignore = "needs .ci/backends"]
fn over_ssh() {
    round_trip(&Site::with_backends(), "ssh:testbox");
}

#[test]
fn the_workspace_itself_is_out_of_reach() {
    for runtime in ["--tools-runtime=sandbox", "--tools-runtime=landlock"] {
        let site = Site::new();
        let (file, secret) = (site.put("file", "mine"), site.put(".env.local", "KEY"));
        site.serve(&[runtime]).sh(&format!("echo theirs > {file}; cat {secret}"));
        let server = site.serve(&[runtime, "--draft"]);
        server.exec(&format!("echo again > {file}"));
        server.sh_fails(&format!("cat {secret}"));
        assert_eq!(site.get("file"), "theirs\n");
    }
}

#[test]
fn a_runtime_that_cannot_keep_the_agent_in_the_copy_is_refused() {
    let site = Site::new();
    site.serve(&["--tools-runtime=host"]).sh("true");
    assert_contains!(site.refusal(&["--tools-runtime=host", "--draft"]), "--draft");
    assert_contains!(site.refusal(&["--no-undo", "--draft"]), "a draft needs the copies");
    assert_contains!(site.complains(&["run", "--draft=../up", "true"]), "../up");
    assert!(drafts(&site).is_empty());
}
