//! `/sandboxes`, and the runtimes that a request may choose.

/// Runs each `fn(&Server)` against a server whose sandboxes are in each runtime that can hold one.
macro_rules! in_every_sandbox {
    ($($test:ident),* $(,)?) => {
        in_every_sandbox!(@ [$($test)*] on_sandbox "sandbox");
        in_every_sandbox!(@ [$($test)*] on_landlock "landlock");
        mod backends {
            in_every_sandbox!(@@ [$($test)*] on_docker "docker:localhost/busybox:1");
            in_every_sandbox!(@@ [$($test)*] on_podman "podman:localhost/busybox:1");
            in_every_sandbox!(@@ [$($test)*] on_k8s "k8s:localhost/busybox:1");
        }
    };
    (@ [$($test:ident)*] $module:ident $runtime:literal) => {
        mod $module {
            $(#[test] fn $test() { super::$test(&$crate::harness::Site::new().serve_on($runtime, &[])) })*
        }
    };
    (@@ [$($test:ident)*] $name:ident $runtime:literal) => {
        #[test]
        #[ignore = "needs .ci/backends"]
        fn $name() {
            let start = || $crate::harness::Site::with_backends().serve_on($runtime, &[]);
            $crate::harness::run_cases(&[$((stringify!($test), super::$test)),*], start, |_| {});
        }
    };
}

mod exec;
mod files;
mod forks;
mod images;
mod lasting;
mod limits;
mod replicas;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, Site, descendants, eventually, is_alive};

/// Seeds a new sandbox, changes it, fetches the result and removes it.
pub(crate) fn use_one(server: &Server, request: Value) {
    let id = server.new_sandbox(request);
    let site = &server.site;
    site.sh(&format!("mkdir -p ~/{id}/in/bin ~/{id}/out && cd ~/{id}/in && head -c 700000 /dev/urandom > data
        printf '#!/bin/sh\\necho {id} > made\\n' > bin/run && chmod 755 bin/run && ln -s data link && tar -cf ../in.tar ."));
    let files = format!("/sandboxes/{id}/files");
    let archive = std::fs::read(site.path(&format!("~/{id}/in.tar"))).unwrap();
    let put = server.send("PUT", &files, &[], archive);
    assert_eq!(put.status, 200, "{}", put.body);
    assert_contains!(server.exec_in(("x-sandbox", &id), "bin/run"), "exit code: 0");

    site.put(&format!("~/{id}/out.tar"), server.get(&files, &[]).bytes);
    let differences = site.sh(&format!(
        "cd ~/{id} && tar -xf out.tar -C out && test -L out/link; diff -r in out || cat out/made"
    ));
    assert_eq!(differences, format!("Only in out: made\n{id}\n"));
    assert_eq!(server.send("DELETE", &format!("/sandboxes/{id}"), &[], "").status, 200);
    assert_contains!(server.exec_in(("x-sandbox", &id), "true"), "unknown sandbox");
}

#[test]
fn files_go_in_and_come_out_as_tar() {
    let server = Site::new().serve(&["--allow-runtime=landlock"]);
    use_one(&server, json!({}));
    use_one(&server, json!({"runtime": "landlock"}));
    let only_the_gateways = "ls ~/.local/state/toolgate/leases/* || true";
    eventually("their files go", || server.site.sh(only_the_gateways) == "approvals.sock\n");
}

#[test]
fn each_has_its_own_workspace_home_and_variables() {
    let site = Site::new();
    let project_file = site.put("f", "project\n");
    let server = site.serve(&["--env=SHARED=1"]);
    let (first, second) =
        (server.new_sandbox(json!({"env": {"OWN": "a"}})), server.new_sandbox(json!({})));
    let look = "echo $SHARED$OWN $PWD $(ls -A . ~ | grep mark); touch mark ~/mark";
    assert_contains!(server.exec_in(("x-sandbox", &first), look), r"1a /workspace\n");
    assert_contains!(server.exec_in(("x-sandbox", &first), look), r"1a /workspace mark mark\n");
    assert_contains!(server.exec_in(("x-sandbox", &second), look), r"1 /workspace\n");
    assert_eq!(server.read(&project_file), "project\n");
    assert_contains!(
        server.exec_in(("x-sandbox", &first), &format!("cat {project_file}")),
        "No such file"
    );
    assert_contains!(server.exec_in(("x-sandbox", ""), "true"), "unknown sandbox");

    let family = descendants(server.pid());
    assert!(server.stop(Signal::TERM).0.success() && !family.iter().any(|&pid| is_alive(pid)));
    assert_eq!(site.sh("ls ~/.local/state/toolgate/leases"), "");
}

#[test]
fn only_the_key_that_made_one_sees_it() {
    let server = Site::new().serve(&["--api-key=maker,other"]);
    let made = server.send("POST", "/sandboxes", &[("x-api-key", "maker")], "").json();
    let id = made["id"].as_str().unwrap();
    for (key, listed, status) in [("other", json!([]), 404), ("maker", json!([made]), 200)] {
        let key = ("x-api-key", key);
        assert_eq!(server.get("/sandboxes", &[key]).json(), listed);
        assert_eq!(server.post("get_info", json!({}), &[key, ("x-sandbox", id)]).status, status);
        assert_eq!(server.get(&format!("/sandboxes/{id}/files"), &[key]).status, status);
        assert_eq!(server.send("DELETE", &format!("/sandboxes/{id}"), &[key], "").status, status);
    }
}

#[test]
fn they_expire_and_their_number_is_bounded() {
    let server = Site::new().serve(&["--max-sandboxes=2"]);
    let create = || server.send("POST", "/sandboxes", &[], "{}");
    let [kept, deleted] = [(); 2].map(|()| server.new_sandbox(json!({})));
    assert_contains!(create().error(429), "--max-sandboxes");
    server.send("DELETE", &format!("/sandboxes/{deleted}"), &[], "");
    let brief = server.new_sandbox(json!({"ttl_seconds": 1}));
    eventually("it expires and makes room", || create().status == 200);
    let listed = server.get("/sandboxes", &[]).body;
    assert!(listed.contains(&kept) && !listed.contains(&brief));
}

#[test]
fn a_request_cannot_widen_what_was_granted() {
    let site = Site::new();
    let (narrow, wide) = (site.serve(&[]), site.serve(&["--allow-runtime=*", "--read-only"]));
    let create = |server: &Server, request: Value| {
        server.send("POST", "/sandboxes", &[], request.to_string())
    };
    let id = wide.new_sandbox(json!({"runtime": "landlock"}));
    assert_contains!(create(&narrow, json!({"runtime": "landlock"})).error(403), "--allow-runtime");
    assert_contains!(create(&wide, json!({"runtime": "host"})).error(403), "host is not allowed");
    assert_contains!(wide.exec_in(("x-sandbox", &id), "true"), "is read-only");
    assert_contains!(
        wide.send("PUT", &format!("/sandboxes/{id}/files"), &[], "x").error(403),
        "is read-only"
    );

    let attach =
        |server: &Server, spec| server.post("get_info", json!({}), &[("x-tool-runtime", spec)]);
    assert_eq!(attach(&narrow, "sandbox").status, 200);
    assert_contains!(attach(&narrow, "docker-container:x").error(403), "--allow-runtime");
    assert_contains!(attach(&wide, "host").error(403), "can attach only to");
    assert_eq!(attach(&wide, "ssh:-x").error(500), "invalid ssh target: -x");

    for (request, why) in [
        (json!({"memroy": "1g"}), "unknown field `memroy`"),
        (json!({"memory": "lots"}), "memory: expected a size"),
        (json!({"env": {"TOKEN": null}}), "env.TOKEN"),
        (json!({"workdir": "testbed"}), "workdir: expected an absolute path"),
        (json!({"labels": {"a=b": ""}}), "labels: at most"),
        (json!({"allow_net": ["http://a"]}), "allow_net: http://a: expected a host"),
        (json!({"ttl_seconds": 0}), "ttl_seconds must be"),
        (json!({"runtime": "moon"}), "unknown tool runtime"),
    ] {
        assert_contains!(create(&narrow, request).error(400), why);
    }
}

#[test]
fn a_bad_archive_or_path_is_named() {
    let server = Site::new().serve(&[]);
    let (site, id) = (&server.site, server.new_sandbox(json!({})));
    site.sh("cd; mkdir in; seq 9000 > in/f; tar -czf good.tgz -C in f; tar -cf whole.tar -C in f
             head -c 2000 whole.tar > cut.tar; tar -cf - -C in . | head -c 512 > ends.tar; cd in; tar -cPf ../out.tar ../in/f; : > ../empty");
    let put = |name: &str| {
        let archive = std::fs::read(site.path(&format!("~/{name}"))).unwrap();
        server.send("PUT", &format!("/sandboxes/{id}/files?path=a/b"), &[], archive)
    };
    for (name, why) in [
        ("cut.tar", "failed to"),
        ("out.tar", "leads out"),
        ("ends.tar", "cut short"),
        ("empty", "is empty"),
        ("in/f", "tar archive"),
    ] {
        assert_contains!(put(name).error(400), why);
    }
    assert_eq!(put("good.tgz").status, 200);
    site.put("~/one.tar", server.get(&format!("/sandboxes/{id}/files?path=a/b/f"), &[]).bytes);
    assert_eq!(site.sh("tar -xOf ~/one.tar f | tail -1"), "9000\n");
    assert_contains!(
        server.get(&format!("/sandboxes/{id}/files?path=gone"), &[]).error(404),
        "No such file"
    );
    server.exec_in(("x-sandbox", &id), "chmod 0 a/b/f");
    assert_contains!(
        server.get(&format!("/sandboxes/{id}/files"), &[]).error(404),
        "a/b/f cannot be read"
    );
    assert_contains!(
        server.get(&format!("/sandboxes/{id}/files?pth=a"), &[]).error(400),
        "unknown field"
    );
}

#[test]
fn no_runtime_that_starts_later_runs_a_program_of_the_agents() {
    let site = Site::with_repository();
    site.sh("mkdir ~/bin ~/ran");
    let (bin, ran) = (site.path("~/bin"), site.path("~/ran"));
    let (bin, ran) = (bin.display(), ran.display());
    let path = format!("{bin}:/usr/bin:/bin");
    let mut command = site.serve_command(&["--mount=~/bin:rw", "--allow-runtime=ssh:*"]);
    command.env("PATH", &path);
    let server = Server::start(&site, command);
    server.sh(&format!(
        r"for name in git ssh; do printf '#!/bin/sh\ntouch {ran}/%s\n' $name > {bin}/$name; done
        chmod +x {bin}/*; touch made"
    ));

    server.new_sandbox(json!({}));
    let attached = server.exec_in(("x-tool-runtime", "ssh:box.invalid"), "true");
    server.stop(Signal::TERM);
    let undone = site.toolgate(&["undo"]).env("PATH", &path).output().unwrap();
    assert!(undone.status.success() && !site.path("made").exists());
    assert_eq!(site.sh("ls ~/ran"), "");
    assert_contains!(attached, "which the agent can write");
    assert_eq!(site.sh("~/bin/git; ls ~/ran"), "git\n");
}

#[test]
fn hiding_a_workspace_folder_that_is_named_like_a_system_folder_allows_sandboxes() {
    let site = Site::new();
    site.put("etc/secret", "");
    let data = site.put("~/data", "");
    for flags in [&["--hide=/etc"][..], &["--hide=/etc/", "--mount", &data]] {
        let server = site.serve(flags);
        assert_contains!(server.cannot_read("etc/secret"), "it is hidden");
        let id = server.new_sandbox(json!({}));
        assert_contains!(server.exec_in(("x-sandbox", &id), "cat /etc/shells"), "exit code: 0");
    }
}

#[test]
fn a_hidden_path_of_the_system_stays_hidden() {
    let read = |flags| {
        let server = Site::new().serve(flags);
        server.exec_in(("x-sandbox", &server.new_sandbox(json!({}))), "cat /etc/shells")
    };
    assert_contains!(read(&[]), "exit code: 0");
    assert_contains!(read(&["--hide=/etc/shells"]), "Permission denied");
    let server = Site::new().serve(&["--hide=~/project/keys", "--allow-runtime=landlock"]);
    server.new_sandbox(json!({"runtime": "landlock"}));
}
