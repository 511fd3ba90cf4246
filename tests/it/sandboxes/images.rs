//! Real images: root, other users, the image's own folder, and what becomes of the container.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Server, Site, eventually};

const BUSYBOX: &str = "localhost/busybox:1";

/// With the user `app` as its default, and a repository of that user's in its `WORKDIR`.
fn with_testbed(site: &Site, engine: &str) -> String {
    let (image, container) = (
        format!("localhost/testbed:{}", fastrand::u32(..)),
        format!("testbed-{}", fastrand::u32(..)),
    );
    let set_up = "echo root:x:0:0::/root:/bin/sh > /etc/passwd; echo app:x:1000:1000::/home/app:/bin/sh >> /etc/passwd
        mkdir -p /home/app; chown app /home/app
        mkdir /testbed /workspace; echo 1 > /testbed/a; touch /workspace/old; chown -R app /testbed";
    site.sh(&format!(
        "{engine} run --name={container} --network=none {BUSYBOX} sh -ec '{set_up}'
        {engine} commit -c 'USER app' -c 'WORKDIR /testbed' {container} {image}; {engine} rm {container}"
    ));
    image
}

fn root_works(server: &Server, runtime: &str) {
    let work = "mkdir -p /home/other; echo other:x:1000:1000::/home/other:/bin/sh >> /etc/passwd; chmod 644 /etc/passwd; chown other /home/other; su other -c 'id -un'";
    let plain = server.separate(json!({"runtime": runtime}));
    assert_ne!(plain.exec(json!({"command": format!("set -e; {work}")}))["exit_code"], 0);
    let sandbox = server.separate(json!({"runtime": runtime, "root": true}));
    assert_eq!(sandbox.sh(work), "other\n");

    let as_other = sandbox.exec(json!({"command": "id -un; echo $HOME; grep CapEff /proc/self/status; echo e > /dev/stderr", "user": "other"}));
    assert_has!(as_other, {"stdout": "other\n/home/other\nCapEff:\t0000000000000000\n", "stderr": "e\n"});
    assert_eq!(
        sandbox.try_exec(json!({"argv": ["true"], "user": "nobody-here"})).kind(),
        (400, "unknown_user".into())
    );
    sandbox.ok("PUT", "/file?path=~/own&user=other", "1");
    sandbox
        .sh("echo root > private; chmod 600 private; test $(stat -c %U /home/other/own) = other");
    for method in ["GET", "PUT"] {
        assert_eq!(
            sandbox.send(method, "/file?path=private&user=other", "").kind(),
            (403, "permission_denied".into())
        );
    }
    assert_eq!(sandbox.ok("GET", "/file?path=private", "").body, "root\n");
    let plant = json!({"command": "touch /tmp/own && touch /tools/planted", "user": "other"});
    assert_contains!(sandbox.exec(plant)["stderr"].to_string(), "/tools/planted: ");
    assert_eq!(server.separate(json!({"from": sandbox.id})).sh("stat -c %u /tmp/own"), "1000\n");
    let explained =
        server.send("POST", "/tools/explain", &[("x-sandbox", &sandbox.id)], r#"{"tool": "exec"}"#);
    assert_contains!(explained.body, "no capabilities");
}

#[test]
#[ignore = "needs .ci/backends"]
fn root_needs_the_grant_and_can_then_act_as_any_user() {
    let site = Site::with_backends();
    let server = site.serve(&["--allow-runtime=*", "--allow-root"]);
    for engine in ["docker", "podman", "k8s"] {
        root_works(&server, &format!("{engine}:{BUSYBOX}"));
    }
    let root = json!({"runtime": format!("docker:{BUSYBOX}"), "root": true});
    assert_contains!(server.try_separate(json!({"root": true})).error(400), "has no root");
    assert_contains!(
        site.serve(&["--allow-runtime=*"]).try_separate(root.clone()).error(403),
        "--allow-root"
    );
    site.sh("mkdir ~/data");
    let mounting = site.serve(&["--allow-runtime=*", "--allow-root", "--mount=~/data:/data:rw"]);
    assert_contains!(mounting.try_separate(root).error(500), "with root, cannot enforce --mount");
}

fn uses_the_images_folder_and_user(engine: &str) {
    let site = Site::with_backends();
    let (server, image) =
        (site.serve(&["--allow-runtime=*", "--allow-root"]), with_testbed(&site, engine));
    let runtime = format!("{engine}:{image}");
    assert_eq!(server.separate(json!({"runtime": runtime})).sh("pwd; ls"), "/workspace\n");
    let plain = server.separate(json!({"runtime": runtime, "workdir": "/testbed"}));
    assert_eq!((&*plain.sh("id -un; touch b"), &*plain.changed("")), ("app\n", "b"));

    let parent = server.separate(json!({"runtime": runtime, "workdir": "image", "root": true}));
    assert_eq!(parent.sh("pwd; id -un; echo 2 >> a"), "/testbed\napp\n");
    parent.exec(json!({"command": "echo installed > /bin/tool", "user": "root"}));
    let tool = |name, params| server.post(name, params, &[("x-sandbox", &parent.id)]).body;
    assert_contains!(tool("exec", json!({"command": "id -un"})), "app");
    assert_contains!(
        tool("write_file", json!({"path": "/bin/other", "content": ""})),
        "Permission denied"
    );
    assert_contains!(tool("write_file", json!({"path": "new", "content": ""})), "successfully");

    let snapshot = parent.snapshot();
    let child = server.separate(json!({"from": snapshot}));
    assert_eq!(
        (&*child.sh("cat /bin/tool; id -un; stat -c %U new"), &*child.changed("")),
        ("installed\napp\napp\n", "a new")
    );
    server.send("DELETE", &format!("/snapshots/{snapshot}"), &[], "");
    server.separate(json!({"runtime": runtime, "workdir": "/new", "root": true})).sh("touch f");
    server.stop(Signal::TERM);
    assert_eq!(site.sh(&format!("{engine} ps -aq --filter ancestor={image}")), "");
    assert_lacks!(site.sh(&format!("{engine} images")), &snapshot);
    site.sh(&format!("{engine} rmi {image}"));
}

#[test]
#[ignore = "needs .ci/backends"]
fn the_images_folder_and_user_on_docker() {
    uses_the_images_folder_and_user("docker");
}

#[test]
#[ignore = "needs .ci/backends"]
fn the_images_folder_and_user_on_podman() {
    uses_the_images_folder_and_user("podman");
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_lost_container_or_pod_is_an_error_and_never_a_fresh_one() {
    let site = Site::with_backends();
    let server = site.serve(&["--allow-runtime=*"]);
    for (engine, remove) in
        [("docker", "docker kill"), ("podman", "podman kill"), ("k8s", "kubectl delete pod --now")]
    {
        let sandbox = server.separate(json!({"runtime": format!("{engine}:{BUSYBOX}")}));
        site.sh(&format!("{remove} {}", sandbox.sh("hostname")));
        for _ in 0..2 {
            assert_eq!(
                sandbox.try_exec(json!({"argv": ["true"]})).kind(),
                (410, "sandbox_lost".into()),
                "{engine}"
            );
        }
        assert_eq!(
            server.post("exec", json!({"command": "true"}), &[("x-sandbox", &sandbox.id)]).json()["kind"],
            "sandbox_lost"
        );
        for route in ["/diff", "/file?path=a"] {
            assert_eq!(sandbox.send("GET", route, "").kind(), (410, "sandbox_lost".into()));
        }
        sandbox.ok("DELETE", "", "");
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn an_images_volume_is_copied_or_refused_and_never_lost() {
    let site = Site::with_backends();
    let server = site.serve(&["--allow-runtime=*"]);
    let create = |engine: &str, workdir: &str| {
        let name = format!("volume-{}", fastrand::u32(..));
        site.sh(&format!(
            "{engine} run --name={name} --network=none {BUSYBOX} mkdir -p /app/data
            {engine} commit -c 'VOLUME /app/data' {name} localhost/{name}:1; {engine} rm {name}"
        ));
        json!({"runtime": format!("{engine}:localhost/{name}:1"), "workdir": workdir})
    };
    let fork = |id: &str| json!({"from": id});
    let parent = server.separate(create("podman", "/app"));
    parent.sh("touch data/f");
    assert_eq!(server.separate(fork(&parent.id)).changed(""), "data/f");

    assert_contains!(server.try_separate(create("docker", "/app")).error(500), "VOLUME /app/data");
    let parent = server.separate(create("docker", "/app/data"));
    parent.sh("touch f");
    assert_eq!(parent.changed(""), "f");
    assert_contains!(server.try_separate(fork(&parent.id)).body, "VOLUME /app/data");
}

#[test]
#[ignore = "needs .ci/backends"]
fn docker_can_be_podmans_script() {
    let site = Site::with_backends();
    site.put(
        "~/bin/docker",
        "#!/bin/sh\necho 'Emulate Docker CLI using podman.' >&2\nexec podman \"$@\"\n",
    );
    let mut command = site.serve_command(&["--tools-runtime", &format!("docker:{BUSYBOX}")]);
    command.env("PATH", site.sh("chmod +x ~/bin/docker; printf %s ~/bin:$PATH"));
    let server = Server::start(&site, command);
    assert_contains!(server.sh("cat /run/.containerenv; echo $container"), "podman");
    assert_eq!(server.separate(json!({})).sh("echo $container"), "podman\n");
}

/// To the daemon, toolgate's state folder is as absent as it would be on another machine.
#[test]
#[ignore = "needs .ci/backends, and root"]
fn the_engine_need_not_see_toolgates_files() {
    let site = Site::with_backends();
    let set_up = "mkdir -p ~/.local; mount -t tmpfs none ~/.local";
    let server = site.serve_unshared("-m", set_up, "--allow-runtime=docker:*").unwrap();
    let sandbox = server.separate(json!({"runtime": format!("docker:{BUSYBOX}")}));
    assert_eq!(sandbox.sh("echo 1 > f; cat /etc/resolv.conf | grep -c 127.0.0.1"), "1\n");
    assert_eq!(server.separate(json!({"from": sandbox.id})).changed(""), "f");
    assert_eq!(site.sh("ls ~/.local"), "");
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_disk_limit_is_the_engines_or_the_kubelets_or_is_refused() {
    let site = Site::with_backends();
    let server = site.serve(&["--allow-runtime=*"]);
    let limited = |engine: &str| json!({"runtime": format!("{engine}:{BUSYBOX}"), "disk": "20m"});
    // The tests' engines keep their files on a file system with no project quotas.
    assert_contains!(server.try_separate(limited("docker")).error(500), "--storage-opt");
    let pod = server.separate(limited("k8s"));
    let name = pod.sh("hostname; head -c 40000000 /dev/zero > large");
    let limit = format!(
        "kubectl get pod {} -o jsonpath={{.spec.containers[0].resources.limits.ephemeral-storage}}",
        name.trim()
    );
    assert_eq!(site.sh(&limit), "20971520");
    eventually("the pod is evicted", || pod.try_exec(json!({"argv": ["true"]})).status == 410);
}
