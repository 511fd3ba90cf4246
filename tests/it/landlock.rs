//! The tier for machines that forbid user namespaces.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::{Server, Site};

const FORBID: &str = "echo 0 > /proc/sys/user/max_user_namespaces";

#[test]
fn only_the_default_runtime_falls_back_and_it_says_what_it_lacks() {
    let site = Site::new();
    let start = |flag| site.serve_unshared("-r", FORBID, flag);
    let fallback = start("--server").unwrap();
    assert_contains!(fallback.banner, "runtime   landlock");
    assert_eq!(fallback.sh("echo a > f; cat f /etc/passwd | head -1"), "a\n");
    let (_, warning) = fallback.stop(Signal::TERM);
    for part in ["weaker landlock runtime", "read .env files", "toolgate doctor"] {
        assert_contains!(warning, part);
    }
    assert_contains!(start("--tools-runtime=sandbox").err().unwrap(), "cannot create namespaces");
    assert_contains!(start("--hide=x").err().unwrap(), "landlock cannot enforce --hide");
}

#[test]
fn files_sockets_processes_and_variables_of_the_host_are_out_of_reach() {
    let site = Site::new();
    let secret = site.put("~/secret", "SECRET\n");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let serve = |runtime| {
        let mut command = site.serve_command(&["--tools-runtime", runtime]);
        command.env("TOKEN", "SECRET");
        Server::start(&site, command)
    };
    let (host, confined) = (serve("host"), serve("landlock"));
    for (command, refusal) in [
        (format!("cat {secret}"), "--mount PATH"),
        (format!("ls {}", site.home.display()), "Permission denied"),
        (format!("echo SECRET > {secret}"), "Permission denied"),
        (
            format!("echo > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port()),
            "has no network",
        ),
        (format!("grep -a TOKEN /proc/{}/environ", host.pid()), "Permission denied"),
        (format!("kill -0 {}", host.pid()), "Operation not permitted"),
        ("echo ${TOKEN:?unset}".to_owned(), "unset"),
    ] {
        host.sh(&command);
        assert_contains!(confined.sh_fails(&command), refusal);
    }
    assert_contains!(confined.cannot_read(&secret), "--mount PATH");
    assert_eq!(site.serve_on("landlock", &["--mount", &secret]).read(&secret), "SECRET\n");
}

#[test]
#[ignore = "needs strace"]
fn a_kernel_that_cannot_stop_truncation_gets_only_the_sandbox() {
    let site = Site::new();
    let run = |version: u8, runtime: &str| {
        // A process's first such call asks for the version.
        let older = format!("--inject=landlock_create_ruleset:retval={version}:when=1");
        let run = format!("$TOOLGATE run --tools-runtime={runtime} echo ran");
        site.sh(&format!("strace -f -o /dev/null {older} {run} 2>&1 || true"))
    };
    assert_eq!([run(3, "landlock"), run(2, "sandbox")], ["ran\n"; 2]);
    assert_contains!(run(2, "landlock"), "before Linux 6.2 it lets a command empty");
}

#[test]
fn root_cannot_read_what_is_only_roots_in_etc() {
    let site = Site::new();
    site.sh("mkdir -p ~/etc/ssl && cd ~/etc/ssl && echo public > open && echo SECRET > key && chmod 600 key");
    let serve = |flag| site.serve_unshared("-rm", "mount --bind ~/etc /etc", flag).unwrap();
    assert_eq!(serve("--unsecure").read("/etc/ssl/key"), "SECRET\n");
    let confined = serve("--tools-runtime=landlock");
    assert_eq!(confined.read("/etc/ssl/open"), "public\n");
    assert_contains!(confined.cannot_read("/etc/ssl/key"), "Permission denied");
}

#[test]
fn ordinary_work_goes_on() {
    let site = Site::with_repository();
    let confined = site.serve_on("landlock", &[]);
    confined.sh("touch $(mktemp -d)/f ~/f && cargo init -q --name demo && cargo run -q");
    confined.sh("git add -A && git commit -qm second");
    assert_eq!(site.sh("git log -1 --format=%an"), "Test User\n");
}

#[test]
fn what_takes_a_mount_stops_start_up() {
    let site = Site::new();
    site.put("vendor/keys", "key\n");
    for (flag, why) in [
        ("--mount=/usr:/other", "at another place"),
        ("--mount=vendor", "read-only inside a writable folder"),
        ("--api-key-file=vendor/keys", "cannot hide"),
        ("--workspace=~", "cannot hide"),
    ] {
        assert_contains!(site.refusal(&["--tools-runtime=landlock", flag]), why);
    }
}
