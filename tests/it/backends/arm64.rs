//! Targets of another architecture than this machine's, under qemu-user. They need a binary that has both workers.

use serde_json::json;

use crate::harness::Site;

const IMAGE: &str = "localhost/busybox:arm64";

#[test]
#[ignore = "needs .ci/long"]
fn an_images_architecture_chooses_the_worker() {
    let site = Site::with_backends();
    let server = site.serve_on(&format!("docker:{IMAGE}"), &[]);
    server.write("file", "kept\n");
    assert_eq!(server.sh("uname -m; rm file"), "aarch64\n");
    site.says(&["undo"]);
    assert_eq!(server.read("file"), "kept\n");

    let sandbox = server.separate(json!({}));
    assert_eq!(sandbox.sh("uname -m | tee made"), "aarch64\n");
    assert_eq!(sandbox.changed(""), "made");
}

#[test]
#[ignore = "needs .ci/long"]
fn an_attached_targets_uname_chooses_the_worker() {
    let site = Site::with_backends();
    let id = site.sh(&format!("docker run --detach --rm --network=none --stop-timeout=0 {IMAGE}"));
    let runtime = format!("--tools-runtime=docker-container:{}", id.trim());
    let output =
        site.toolgate(&["run", &runtime, "--workspace=/tmp", "uname", "-m"]).output().unwrap();
    site.sh(&format!("docker stop {id}"));
    assert_eq!(crate::harness::stdout(&output), "aarch64\n", "{output:?}");
}
