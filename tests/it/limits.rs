//! `--memory`, `--cpus` and `--pids`.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Server, Site, descendants, eventually, is_alive};
use crate::plugins::with_probe;

const LIMITS: [&str; 3] = ["--memory=64m", "--cpus=0.5", "--pids=64"];

/// `tail` keeps a line in memory, and zeros have no line end.
fn holding(mebibytes: u32) -> String {
    format!("head -c {} /dev/zero | tail -n 1 > /dev/null", mebibytes << 20)
}

fn memory_is_limited(tools: &Server) {
    tools.sh("sleep 300 > /dev/null & echo $! > bystander");
    tools.sh(&holding(8));
    assert_contains!(tools.sh_fails(&holding(300)), "limit of 64 MiB of memory");
    assert_eq!(tools.exec("kill -0 $(cat bystander)"), "\n[exit code: 0]");
}

fn all_are_limited(tools: &Server) {
    memory_is_limited(tools);
    let starting = |count| format!("for n in $(seq {count}); do sleep $delay & done; wait");
    tools.sh(&format!("delay=0.1; {}", starting(20)));
    assert_contains!(
        tools.sh_fails(&format!("delay=300; {}", starting(200))),
        "limit of 64 processes"
    );
    eventually("there is room again", || {
        tools.exec("kill -0 $(cat bystander) && /bin/true") == "\n[exit code: 0]"
    });
}

#[test]
#[ignore = "needs cgroups that this user may create"]
fn a_wrappers_sandbox_has_the_same_limits() {
    let site = with_probe(Site::new(), "jail: true");
    let server = site.serve(&["--tools=probe", "--memory=64m"]);
    server.sh(&format!("probe '{}'", holding(8)));
    assert_contains!(server.sh_fails(&format!("probe '{}'", holding(300))), "exit code: 137");
}

#[test]
#[ignore = "needs cgroups that this user may create"]
fn a_local_command_that_passes_a_limit_is_killed_and_told_why() {
    all_are_limited(&Site::new().serve_on("sandbox", &LIMITS));
    let sandbox = Site::new().serve(&LIMITS);
    assert_contains!(sandbox.sh_fails("head -c 200000000 /dev/zero > /tmp/big"), "No space left");
    sandbox.sh("rm /tmp/big");
}

#[test]
#[ignore = "needs cgroups that this user may create"]
fn so_is_one_on_landlock() {
    all_are_limited(&Site::new().serve_on("landlock", &LIMITS));
}

#[test]
#[ignore = "needs .ci/backends"]
fn so_is_one_in_a_container() {
    for runtime in ["docker:localhost/busybox:1", "podman:localhost/busybox:1"] {
        all_are_limited(&Site::with_backends().serve_on(runtime, &LIMITS));
    }
    memory_is_limited(&Site::with_backends().serve_on("k8s:localhost/busybox:1", &LIMITS[..2]));
}

/// As a rootless engine does where it has no cgroups of its own.
#[test]
#[ignore = "needs .ci/backends"]
fn a_limit_that_the_engine_drops_stops_start_up() {
    let site = Site::with_backends();
    let script = r#"for a; do shift; case $a in $DROP*) ;; *) set -- "$@" "$a"; esac; done"#;
    let docker = site.sh("command -v docker");
    site.put("~/bin/docker", format!("#!/bin/sh\n{script}\nexec {} \"$@\"\n", docker.trim()));
    let run = |dropped: &str| {
        site.sh(&format!(
            r#"chmod +x ~/bin/docker; PATH=~/bin:$PATH DROP={dropped} "$TOOLGATE" run {} \
                --tools-runtime=docker:localhost/busybox:1 echo ran 2>&1 || true"#,
            LIMITS.join(" ")
        ))
    };
    assert_eq!(run("--nothing"), "ran\n");
    for flag in ["--memory", "--cpus", "--pids"] {
        let why = "the runtime did not set that limit. A rootless engine needs cgroups version 2, \
            with that controller delegated to you";
        assert_eq!(run(flag), format!("error: cannot enforce {flag}: {why}\n"));
    }
}

#[test]
#[ignore = "needs cgroups that this user may create"]
fn cpu_is_throttled_and_the_cgroups_go_even_after_a_kill() {
    let site = Site::new();
    let server = site.serve(&["--memory=64m", "--cpus=0.05"]);
    let cgroups = site.sh("cat ~/.local/state/toolgate/leases/*/cgroups");
    server.text("exec", json!({"command": "while :; do :; done", "timeout": 2}));
    let stat = |at| std::fs::read_to_string(format!("{at}/cpu.stat")).unwrap_or_default();
    let stat: String = cgroups.lines().map(stat).collect();
    assert_contains!(stat, "nr_throttled ");
    assert_lacks!(stat, "nr_throttled 0\n");

    let family = descendants(server.pid());
    server.stop(Signal::KILL);
    eventually("its processes end", || !family.iter().any(|&pid| is_alive(pid)));
    let next = site.serve(&LIMITS);
    let cgroups = cgroups + &site.sh("cat ~/.local/state/toolgate/leases/*/cgroups");
    next.stop(Signal::TERM);
    assert!(!cgroups.lines().any(|at| Path::new(at).exists()), "{cgroups}");
}

#[test]
fn a_limit_that_cannot_be_had_stops_start_up() {
    let site = Site::new();
    let without_cgroups =
        site.serve_unshared("-rm", "mount -t tmpfs none /sys/fs/cgroup", "--memory=1g");
    assert_contains!(without_cgroups.err().unwrap(), "cannot enforce --memory");
    assert_contains!(site.refusal(&["--memory=512"]), "at least 16m");
    assert_contains!(
        site.refusal(&["--tools-runtime=k8s:x", "--pids=99"]),
        "cannot enforce --pids"
    );
}

#[test]
#[ignore = "needs cgroups that this user may create"]
fn a_new_sandbox_can_only_tighten_the_servers_limits() {
    let server = Site::new().serve(&["--memory=256m"]);
    let (same, tighter) =
        (server.new_sandbox(json!({})), server.new_sandbox(json!({"memory": "32m"})));
    assert_contains!(server.exec_in(("x-sandbox", &same), &holding(64)), "exit code: 0");
    assert_contains!(server.exec_in(("x-sandbox", &same), &holding(600)), "limit of 256 MiB");
    assert_contains!(server.exec_in(("x-sandbox", &tighter), &holding(64)), "limit of 32 MiB");
    let looser = server.send("POST", "/sandboxes", &[], json!({"memory": "1g"}).to_string());
    assert_contains!(looser.error(403), "more than the server's");
}
