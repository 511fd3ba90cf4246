//! Targets of another architecture than this machine's, under qemu-user. They need a binary that has both workers.

use serde_json::json;

use crate::harness::Site;

const IMAGE: &str = "localhost/busybox:arm64";
/// The host's own worker would run in that image too, so `uname` shows nothing. This prints what runs the worker.
const WORKER: &str = "cat /proc/$PPID/cmdline";

#[test]
#[ignore = "needs .ci/long"]
fn an_images_architecture_chooses_the_worker() {
    let site = Site::with_backends();
    let server = site.serve_on(&format!("docker:{IMAGE}"), &[]);
    server.write("file", "kept\n");
    assert_contains!(server.sh(&format!("{WORKER}; rm file")), "qemu-aarch64");
    site.says(&["undo"]);
    assert_eq!(server.read("file"), "kept\n");

    let sandbox = server.separate(json!({}));
    assert_contains!(sandbox.sh(&format!("{WORKER} | tee made")), "qemu-aarch64");
    assert_eq!(sandbox.changed(""), "made");
}

#[test]
#[ignore = "needs .ci/long"]
fn an_attached_targets_uname_chooses_the_worker() {
    let site = Site::with_backends();
    let id = site.sh(&format!("docker run --detach --rm --network=none --stop-timeout=0 {IMAGE}"));
    let runtime = format!("--tools-runtime=docker-container:{}", id.trim());
    let output =
        site.toolgate(&["run", &runtime, "--workspace=/tmp", "sh", "-c", WORKER]).output().unwrap();
    site.sh(&format!("docker stop {id}"));
    assert!(crate::harness::stdout(&output).contains("qemu-aarch64"), "{output:?}");
}
