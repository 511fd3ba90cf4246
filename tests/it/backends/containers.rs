use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::json;

use super::{lease, start_error};
use crate::harness::{Server, Site, descendants, eventually, is_alive, stderr};

const ENGINES: [&str; 2] = ["docker", "podman"];
const ROOTFS: &str = "$BACKENDS_DIR/busybox.tar";

fn busybox(engine: &str) -> String {
    format!("{engine}:localhost/busybox:1")
}

fn unique(name: &str) -> String {
    format!("{name}-{:x}", fastrand::u64(..))
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_container_is_reused_restarted_and_removed() {
    for (engine, signal) in ENGINES.into_iter().flat_map(|e| [(e, Signal::TERM), (e, Signal::KILL)])
    {
        let site = Site::with_backends();
        let server = site.serve_on(&busybox(engine), &[]);
        let list = format!("{engine} ps -aq --filter label=toolgate.lease={}", lease(&site));
        server.sh("echo kept > /tmp/f; echo shared > f");
        assert_eq!(server.sh("cat /tmp/f; pwd"), "kept\n/workspace\n");
        let log =
            site.sh(&format!("{engine} inspect -f '{{{{.HostConfig.LogConfig.Type}}}}' $({list})"));
        assert_eq!(log, "none\n");

        assert_contains!(
            server.failure("exec", json!({"command": "kill -9 $PPID; sleep 300"})),
            "worker died"
        );
        assert_eq!(server.sh("cat f; test ! -e /tmp/f; sleep 300 &"), "shared\n");
        let family = descendants(server.pid());
        server.stop(signal);
        let is_gone = || site.sh(&list).is_empty() && !family.iter().any(|&pid| is_alive(pid));
        match signal {
            Signal::KILL => eventually("the container goes", is_gone),
            _ => assert!(is_gone()),
        }
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_container_has_no_network_capabilities_or_secrets() {
    for engine in ENGINES {
        let site = Site::with_backends().at("~/a,b=c \"d");
        site.put(".env", "SECRET\n");
        site.sh("git init -q && mkdir -p .git/hooks keys && echo SECRET > keys/a.pem");
        let open = site.serve_on(&busybox(engine), &["--mount=.env", "--allow-git-config"]);
        assert_eq!(open.sh("cat .env keys/a.pem; echo >> .git/config"), "SECRET\nSECRET\n");

        let server = site.serve_on(&busybox(engine), &["--hide=*.pem"]);
        assert_eq!(
            server.sh("ls /sys/class/net; grep CapEff /proc/self/status"),
            "lo\nCapEff:\t0000000000000000\n"
        );
        for on_the_host in ["", "echo SECRET > new && mv new .env && git config a.b c"] {
            if !on_the_host.is_empty() {
                site.sh(on_the_host);
                assert_contains!(server.cannot_read(".env"), "Send the call again");
            }
            assert_contains!(server.cannot_read(".env"), "it is hidden");
            assert_eq!(server.sh("cat keys/a.pem .env"), "");
            assert_contains!(server.cannot_write(".git/config"), "Read-only file system");
            assert_contains!(server.sh_fails("mv .git old"), "busy");
        }

        let read_only = site.serve_on(&busybox(engine), &["--confine-reads"]);
        assert_eq!(read_only.read("keys/a.pem"), "SECRET\n");
        open.read("/proc/cpuinfo");
        assert_contains!(read_only.cannot_read("/proc/cpuinfo"), "Permission denied");
        open.stop(Signal::TERM);
        server.stop(Signal::TERM);
        assert_eq!(site.sh("ls -A"), ".env\n.git\nkeys\n");
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_name_that_the_engine_would_alter_is_not_mounted() {
    for (engine, odd) in ENGINES.into_iter().flat_map(|e| [(e, r"caf\351"), (e, r"a\r\nb")]) {
        let site = Site::with_backends();
        let flags = [&*format!("--tools-runtime={}", busybox(engine)), "--hide=**/key"];
        site.sh("mkdir café; echo SECRET > café/key");
        assert_contains!(site.serve(&flags).cannot_read("café/key"), "it is hidden");

        site.sh(&format!(r#"mv café "$(printf '{odd}')""#));
        assert_contains!(start_error(&site, &flags), "the engine would read that name as another");
        assert_eq!(site.sh("find . -mindepth 1 -printf x"), "xx");
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn new_files_are_the_host_users_unless_another_is_named() {
    for engine in ENGINES {
        let (site, image) = (Site::with_backends(), unique("localhost/other-user"));
        let runtime = format!("{engine}:{image}");
        site.sh(&format!("chmod 777 . && {engine} import -c 'USER 4321' {ROOTFS} {image}"));
        site.serve_on(&runtime, &[]).sh("touch own");
        assert_eq!(site.sh("stat -c %u own"), site.sh("id -u"));
        // Asked inside, since a rootless engine gives that user another number outside.
        let named = site.serve_on(&runtime, &["--user=1234:5"]).sh("touch f; stat -c %u:%g f");
        assert_eq!(named, "1234:5\n");
        site.sh(&format!("{engine} rmi {image}"));
    }
}

/// Root can delete anything, so it is the run on rootless engines that puts this to the test.
#[test]
#[ignore = "needs .ci/backends"]
fn what_a_named_user_leaves_is_removed_even_after_a_kill() {
    for engine in ENGINES {
        let site = Site::with_backends();
        let count =
            |name| site.sh(&format!("find ~/.local/state -name {name} 2>/dev/null | wc -l"));
        let serve_and_leave = |name| {
            let server = site.serve_on(&busybox(engine), &["--user=1234", "--no-undo"]);
            let leave = format!("mkdir -m 700 own; mkdir -m 1777 all; touch own/f all/{name}");
            server.sh(&format!("cd; {leave}"));
            server.exec_in(("x-sandbox", &server.new_sandbox(json!({}))), &leave);
            server
        };
        let neighbour = serve_and_leave("neighbours");
        serve_and_leave("killed").stop(Signal::KILL);
        assert_eq!(count("killed"), "1\n");
        serve_and_leave("ended").stop(Signal::TERM);
        assert_eq!(["killed", "ended", "neighbours"].map(count), ["0\n", "0\n", "1\n"]);
        neighbour.stop(Signal::TERM);
        assert_eq!(site.sh("ls -A ~/.local/state/toolgate/leases"), "");
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn an_image_may_be_debian_or_empty() {
    let (site, empty) = (Site::with_backends(), unique("localhost/empty"));
    let debian = site.serve_on("docker:localhost/debian:12", &[]);
    assert_eq!(
        debian.sh("[[ -n $BASH_VERSION ]] && test -e /etc/debian_version && echo ok"),
        "ok\n"
    );
    for engine in ENGINES {
        site.sh(&format!(
            "tar -cf ~/empty.tar -T /dev/null && {engine} import ~/empty.tar {empty}"
        ));
        let server = site.serve_on(&format!("{engine}:{empty}"), &[]);
        server.write("f", "old\n");
        server.edit("f", "old", "new");
        assert_contains!(
            server.text("grep_search", json!({"path": ".", "pattern": "new"})),
            "f:new"
        );
        assert_contains!(server.failure("exec", json!({"command": "true"})), "has no shell");
        drop(server);
        site.sh(&format!("{engine} rmi {empty}"));
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn an_attached_container_is_chosen_by_header_and_left_as_found() {
    for engine in ENGINES {
        let (site, name) = (Site::with_backends(), unique("attached"));
        let spec = format!("{engine}-container:{name}");
        site.sh(&format!("{engine} run -d --network=none --stop-timeout=0 -e WHERE=inside --name {name} localhost/busybox:1"));
        let look =
            format!("{engine} exec {name} sh -c 'ls -A / /tmp /dev/shm /root; exec ps -o comm'");
        let before = site.sh(&look);
        for flag in ["--unsecure", "--allow-runtime=*-container:attached-*"] {
            let server = site.serve(&[flag]);
            assert_contains!(
                server.exec_in(("x-tool-runtime", &spec), "sleep 300 & echo $WHERE"),
                "inside"
            );
            assert_eq!(server.sh("echo $WHERE"), "\n");
        }
        assert_eq!(site.sh(&look), before);
        let other = site.serve(&["--allow-runtime=*-container:other"]);
        assert_contains!(other.exec_in(("x-tool-runtime", &spec), "true"), "is not allowed");

        site.sh(&format!("\"$TOOLGATE\" worker ~/worker && {engine} cp ~/worker {name}:/worker && {engine} exec {name} rm /bin/sh"));
        assert_contains!(start_error(&site, &["--tools-runtime", &spec]), "--worker-path");
        site.serve(&["--tools-runtime", &spec, "--worker-path=/worker"]).read("/proc/cpuinfo");
        site.sh(&format!("{engine} stop {name}"));
        assert_contains!(start_error(&site, &["--tools-runtime", &spec]), "running");
        site.sh(&format!("{engine} rm {name}"));
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_foreign_architecture_is_named() {
    let (site, name) = (Site::with_backends(), unique("foreign"));
    site.sh(&format!("podman import --arch riscv64 {ROOTFS} localhost/{name}"));
    assert_contains!(
        start_error(&site, &[&format!("--tools-runtime=podman:localhost/{name}")]),
        "is for riscv64"
    );

    // The personality of a 32-bit machine, for what `docker exec` starts.
    site.sh(&format!(r#"podman rmi localhost/{name}; docker run -d --rm --network=none --stop-timeout=0 --name {name} localhost/debian:12 sleep 600
        docker exec {name} sh -c 'mv /bin/uname /real; echo "setarch linux32 /real -m" > /bin/uname; chmod +x /bin/uname'"#));
    assert_contains!(
        start_error(&site, &[&format!("--tools-runtime=docker-container:{name}")]),
        "foreign architecture"
    );
    site.sh(&format!("docker stop {name}"));
}

/// A registry with one image, `found`, whose parts lie in `folder` under their digests.
fn serve_registry(folder: std::path::PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let mut reader = BufReader::new(connection.try_clone().unwrap());
            // The engine tries TLS first.
            let is_http = reader
                .fill_buf()
                .is_ok_and(|start| start.first().is_some_and(u8::is_ascii_uppercase));
            let lines = reader.lines().take(if is_http { 99 } else { 0 }).map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let file = match path.strip_prefix("/v2/found/") {
                Some(rest) if rest.starts_with("manifests/") => "manifest",
                Some(rest) => rest.rsplit(':').next().unwrap(),
                None => "",
            };
            let body = std::fs::read(folder.join(file)).unwrap_or_default();
            let status = if body.is_empty() && path != "/v2/" { "404 Not Found" } else { "200 OK" };
            let kind = "application/vnd.docker.distribution.manifest.v2+json";
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = connection.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    address
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_missing_image_is_pulled_with_progress_or_named() {
    let site = Site::with_backends();
    let digest = |file: &str| {
        site.sh(&format!(
            "cd ~/registry; sum=$(sha256sum {file} | cut -c-64); cp {file} $sum; printf sha256:$sum"
        ))
    };
    let part = |kind: &str, file: &str| {
        let size = site.path(&format!("~/registry/{file}")).metadata().unwrap().len();
        json!({"mediaType": format!("application/vnd.docker.{kind}"), "size": size, "digest": digest(file)})
    };
    site.sh(&format!("mkdir ~/registry; cd ~/registry; cp {ROOTFS} layer; echo $$ > pid; tar -rf layer pid; gzip -1k layer"));
    let config =
        json!({"os": "linux", "rootfs": {"type": "layers", "diff_ids": [digest("layer")]}});
    site.put("~/registry/config", config.to_string());
    let manifest = json!({
        "schemaVersion": 2, "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": part("container.image.v1+json", "config"), "layers": [part("image.rootfs.diff.tar.gzip", "layer.gz")],
    });
    site.put("~/registry/manifest", manifest.to_string());
    let registry = serve_registry(site.path("~/registry"));

    let run = site
        .toolgate(&["run", &format!("--tools-runtime=docker:{registry}/found"), "true"])
        .output()
        .unwrap();
    assert!(run.status.success(), "{}", stderr(&run));
    assert_contains!(stderr(&run), "Pull complete");
    site.sh(&format!("docker rmi {registry}/found"));
    let missing = start_error(&site, &[&format!("--tools-runtime=docker:{registry}/missing")]);
    assert_contains!(missing, format!("cannot pull {registry}/missing"));
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_sandbox_can_be_a_container() {
    let server = Site::with_backends().serve(&["--allow-runtime=*:localhost/*"]);
    for engine in ENGINES {
        crate::sandboxes::use_one(&server, json!({"runtime": busybox(engine), "memory": "64m"}));
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn files_are_frozen_in_a_container_too() {
    for engine in ENGINES {
        let site = Site::with_backends();
        site.sh("git init -q");
        let before = site.sh("ls -A . .git");
        let server = site.serve_on(&busybox(engine), &["--unfreeze=.vscode/tasks.json"]);
        for path in [".claude/settings.json", ".vscode/settings.json", ".git/commondir"] {
            assert_contains!(server.sh_fails(&format!("echo x > {path}")), "Read-only file system");
        }
        assert_eq!(
            server
                .sh("cat .vscode/tasks.json; echo {} > .vscode/tasks.json; command -v git || true"),
            "{}\n"
        );
        assert_contains!(server.sh("touch opencode.json; rm -f a"), "WARNING: opencode.json");
        server.stop(Signal::TERM);
        assert_eq!(site.sh("rm opencode.json; ls -A . .git"), before);
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn the_proxies_in_dockers_client_config_stay_outside() {
    let (site, url) = (Site::with_backends(), "http://user:PASSWORD@proxy.invalid");
    let proxies = json!({"httpProxy": url, "httpsProxy": url, "ftpProxy": url, "allProxy": url, "noProxy": "PASSWORD"});
    site.put("~/.docker/config.json", json!({"proxies": {"default": proxies}}).to_string());
    assert_contains!(site.sh("docker run --rm --network=none localhost/busybox:1 env"), url);

    let mut command = site.serve_command(&["--tools-runtime", &busybox("docker")]);
    command.env("HTTPS_PROXY", url);
    let server = Server::start(&site, command);
    assert_lacks!(server.sh("env; cat /proc/1/environ || true"), "PASSWORD");
    let container = format!("$(docker ps -q --filter label=toolgate.lease={})", lease(&site));
    assert_lacks!(site.sh(&format!("docker inspect {container}")), "PASSWORD");
}

#[test]
#[ignore = "needs .ci/backends"]
fn git_in_a_container_prunes_none_of_the_users_worktrees() {
    let main = Site::with_backends();
    main.sh("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../linked; git worktree add -q inner
        for tree in ../linked inner; do touch $tree/staged; git -C $tree add staged; done");
    for site in [&main, &main.at("~/linked")] {
        let server = site.serve_on("docker:localhost/debian:12", &[]);
        assert_eq!(server.sh("command -v git; git gc -q --prune=now"), "/sandbox/bin/git\n");
        server.exec("git worktree prune");
        assert_eq!(
            main.sh("git -C ../linked status -s; git -C inner status -s"),
            "A  staged\n".repeat(2)
        );
    }
}
