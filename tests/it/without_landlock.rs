//! The tier for kernels that have user namespaces and no Landlock.

use crate::harness::Site;

/// Runs toolgate where each of Landlock's calls fails with `errno`, and returns all that it printed.
fn on_kernel(site: &Site, errno: &str, args: &str) -> String {
    let strace = "strace -f --seccomp-bpf -o /dev/null --trace=/^landlock_";
    site.sh(&format!("{strace} --inject=/^landlock_:error={errno} $TOOLGATE {args} 2>&1 || true"))
}

#[test]
#[ignore = "needs strace"]
fn only_the_default_runtime_falls_back_and_it_says_what_it_lacks() {
    let site = Site::with_repository();
    let run = |args: &str| on_kernel(&site, "ENOSYS", args);
    let fallback = run("run -- sh -c 'echo new > tracked.txt; cat tracked.txt'");
    for part in ["this kernel lacks it", "weaker namespaces runtime", "\nnew\n"] {
        assert_contains!(fallback, part);
    }
    assert_contains!(run("undo"), "undid");
    assert_lacks!(site.get("tracked.txt"), "new");
    assert_contains!(run("run --tools=git -- git log -1 --format=%an"), "Test User");

    let named = run("run --tools-runtime=sandbox touch ran");
    assert_contains!(named, "cannot use Landlock");
    assert!(!site.path("ran").exists());
    assert_contains!(run("mcp --tools=all --read-only"), "namespaces cannot enforce --read-only");
}

#[test]
#[ignore = "needs strace"]
fn doctor_tells_a_kernel_that_has_it_off_from_one_that_lacks_it() {
    let site = Site::new();
    let lacking = on_kernel(&site, "ENOSYS", "doctor");
    for part in ["CONFIG_SECURITY_LANDLOCK", "works, and is the default here", "works inside"] {
        assert_contains!(lacking, part);
    }
    assert_lacks!(lacking, "lsm=");
    assert_contains!(on_kernel(&site, "EOPNOTSUPP", "doctor"), "add `landlock` to the lsm= list");
}

#[test]
fn the_mounts_alone_keep_the_host_out_of_reach() {
    let site = Site::with_repository();
    let secret = site.put("~/secret", "SECRET\n");
    site.put(".env", "SECRET\n");
    let (host, confined) = (site.serve_on("host", &[]), site.serve_on("namespaces", &[]));
    assert_contains!(confined.banner, "namespaces, seccomp");
    assert_eq!([&host, &confined].map(|server| server.sh("cat .env | wc -c")), ["7\n", "0\n"]);
    for (command, refusal) in [
        (format!("cat {secret}"), "No such file"),
        ("touch .git/hooks/pre-commit".into(), "Read-only file system"),
        ("echo 0 > /proc/self/oom_score_adj".into(), "Read-only file system"),
        (format!("kill -0 {}", host.pid()), "No such process"),
        ("readlink -v /proc/$PPID/root".into(), "Permission denied"),
    ] {
        host.sh(&command.replace("$PPID", "self"));
        assert_contains!(confined.sh_fails(&command), refusal);
    }
}

#[test]
fn a_draft_is_applied_there() {
    let site = Site::with_repository();
    site.sh(
        "$TOOLGATE run --tools-runtime=namespaces --draft=d -- sh -c 'echo new > tracked.txt' 2>&1",
    );
    assert_lacks!(site.get("tracked.txt"), "new");
    site.says(&["apply", "d"]);
    assert_eq!(site.get("tracked.txt"), "new\n");
}
