use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use crate::harness::{Server, Site};

#[test]
fn the_home_folder_is_out_of_reach() {
    let site = Site::new();
    let secret = site.put("~/.ssh/id", "SECRET\n");
    site.sh(&format!("ln -s {secret} link"));
    assert_eq!(site.serve(&["--unsecure"]).read("link"), "SECRET\n");

    let sandbox = site.serve(&[]);
    for path in [&secret, "../.ssh/id", "~/.ssh/id", "link", &format!("/proc/1/root{secret}")] {
        assert_contains!(sandbox.cannot_read(path), "No such file");
        assert_lacks!(sandbox.sh_fails(&format!("cat {path}")), "SECRET");
    }
    // The link's target is under /tmp here, so this lands in the sandbox's own /tmp.
    sandbox.post("write_file", serde_json::json!({"path": "link", "content": "changed"}), &[]);
    sandbox.exec("echo changed > link");
    assert_eq!(site.get("~/.ssh/id"), "SECRET\n");
}

#[test]
fn a_blocked_access_names_the_flag_that_allows_it() {
    let sandbox = Site::new().serve(&[]);
    sandbox.write("/tmp/f", "a");
    for reply in [
        sandbox.cannot_write("/usr/f"),
        sandbox.cannot_write("/new/f"),
        sandbox.sh_fails("touch /etc/f"),
        sandbox.exec("touch /etc/f; true"),
    ] {
        assert_contains!(reply, "Read-only file system");
        assert_contains!(reply, "--mount PATH:rw");
    }
    assert_contains!(sandbox.cannot_read("/srv/data"), "--mount PATH");
    assert_eq!(
        sandbox.sh("echo 'a read-only file system is one'"),
        "a read-only file system is one\n"
    );
}

#[test]
fn only_the_variables_named_go_in() {
    let site = Site::new();
    let env_with = |flags: &[&str]| {
        let mut command = site.serve_command(flags);
        command.env("API_SECRET", "hunter2").env("LC_TIME", "C").env("TOOLGATE_PORT", "0");
        Server::start(&site, command).exec("env; cat /proc/[0-9]*/environ")
    };
    let passed = env_with(&["--env", "API_SECRET", "--env", "A=b=c", "--env", "PAGER=less"]);
    for line in ["API_SECRET=hunter2\n", "A=b=c\n", "PAGER=less\n"] {
        assert_contains!(passed, line);
    }
    let plain = env_with(&[]);
    assert_contains!(plain, "LC_TIME=C\n");
    assert_lacks!(plain, "hunter2");
    assert_lacks!(plain, "TOOLGATE_PORT");
    assert_contains!(site.refusal(&["--env", "UNSET"]), "--env UNSET: it is not set");
}

#[test]
fn the_hosts_loopback_is_out_of_reach() {
    let site = Site::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connect = format!("echo hi > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    site.serve(&["--unsecure"]).sh(&connect);
    listener.accept().unwrap();

    let sandbox = site.serve(&[]);
    let reply = sandbox.sh_fails(&connect);
    assert_contains!(reply, "Connection refused");
    assert_contains!(reply, "[note: the sandbox's localhost is its own");
    assert_contains!(reply, "--host-port");
    assert!(listener.accept().is_err());
    assert_eq!(sandbox.sh("grep -c . /proc/net/route"), "1\n", "a heading, and no route");
}

#[test]
fn host_processes_and_the_worker_are_out_of_reach() {
    let site = Site::new();
    let probe = format!("kill -0 {}", std::process::id());
    site.serve(&["--unsecure"]).sh(&probe);

    let sandbox = site.serve(&[]);
    assert_contains!(sandbox.sh_fails(&probe), "No such process");
    sandbox.sh("sleep 300 & echo $! > pid; readlink /proc/$!/fd/0");
    assert_contains!(sandbox.sh_fails("cat /proc/1/fd/0"), "Permission denied");
    sandbox.sh("kill -9 1; kill -0 $(cat pid)");
}

#[test]
fn a_descriptor_left_open_by_the_users_shell_does_not_get_in() {
    let site = Site::new();
    site.put("~/secret", "SECRET\n");
    assert_eq!(site.sh("sh -c 'cat <&7' 7< ~/secret"), "SECRET\n");
    let inside = site.sh("! \"$TOOLGATE\" run -- sh -c 'cat <&7' 7< ~/secret 2>&1");
    assert_contains!(inside, "Bad file descriptor");
}

#[test]
fn no_capability_is_left_and_the_kernel_cannot_be_tuned() {
    let sandbox = Site::new().serve(&[]);
    let status =
        sandbox.sh("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | sort -u");
    assert_eq!(status, "0000000000000000\n1\n2\n");
    // These change only the sandbox's own namespaces, or nothing at all, should they get through.
    sandbox.sh("cat /proc/sys/kernel/domainname; echo a > /dev/null");
    assert_contains!(
        sandbox.sh_fails("echo a > /proc/sys/kernel/domainname"),
        "Read-only file system"
    );
    assert_contains!(sandbox.sh_fails("chmod 666 /dev/null"), "Read-only file system");
}

/// Root's own `/etc` is stood in for by one that the test makes, so this runs as any user.
#[test]
fn what_only_root_may_read_in_etc_stays_unreadable() {
    let site = Site::new();
    site.sh("mkdir -p ~/etc/private && cd ~/etc && echo public > open && \
             echo SECRET | tee shadow private/key && chmod 600 shadow && chmod 700 private");
    // The machine's real root gets an id-mapped mount, and any other root gets masks.
    let real_root = rustix::process::geteuid().is_root().then_some("--mount");
    for namespaces in real_root.into_iter().chain(["-rm"]) {
        let serve =
            |flag| site.serve_unshared(namespaces, "mount --bind ~/etc /etc", flag).unwrap();
        assert_eq!(serve("--unsecure").read("/etc/shadow"), "SECRET\n");

        let sandbox = serve("--tools-runtime=sandbox");
        assert_eq!(sandbox.read("/etc/open"), "public\n");
        for change in ["true", "cp -p shadow new && mv new shadow"] {
            site.at("~/etc").sh(change);
            assert_lacks!(sandbox.cannot_read("/etc/shadow"), "No such file");
            assert_contains!(sandbox.sh_fails("cat /etc/shadow"), "Permission denied");
            assert_contains!(sandbox.sh_fails("cat /etc/private/key"), "Permission denied");
        }
    }
}

#[test]
fn the_workspace_is_at_both_paths_and_gets_no_stray_files() {
    let site = Site::with_repository();
    site.put(".env", "SECRET");
    let list = || site.sh("find . | sort");
    let before = list();

    let sandbox = site.serve(&["--hide", "absent.key"]);
    let params = serde_json::json!({"command": "echo up; sleep 300"});
    let mut running =
        sandbox.begin(serde_json::json!({"tool": "exec", "params": params, "stream": true}));
    Server::read_until(&mut running, "up");
    assert_eq!(site.sh("git status -s"), "?? .env\n");
    sandbox.stop(rustix::process::Signal::TERM);
    assert_eq!(list(), before);

    let sandbox = site.serve(&[]);
    assert_eq!(
        sandbox.sh("pwd; echo new > /workspace/f"),
        format!("{}\n", site.workspace.display())
    );
    assert_eq!(site.get("f"), "new\n");
    assert_eq!(site.path("f").metadata().unwrap().uid(), rustix::process::geteuid().as_raw());
}

#[test]
fn tmp_lasts_for_a_run_and_the_home_for_a_workspace() {
    let site = Site::new();
    let sandbox = site.serve(&[]);
    sandbox.sh("echo a > ~/kept; echo b > $(mktemp -d)/f; echo c > /dev/shm/f; echo d > /tmp/f");
    assert_eq!(
        sandbox.sh("cat ~/kept /dev/shm/f /tmp/f; head -c 5 /dev/urandom | wc -c"),
        "a\nc\nd\n5\n"
    );
    assert!(!site.path("~/kept").exists());
    drop(sandbox);

    assert_eq!(site.serve(&[]).sh("cat ~/kept; ls /dev/shm; test ! -e /tmp/f"), "a\n");
    site.put("~/other/f", "");
    assert_contains!(site.at("~/other").serve(&[]).cannot_read("~/kept"), "No such file");
}
