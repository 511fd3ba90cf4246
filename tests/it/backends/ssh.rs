use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Site, descendants, eventually, is_alive, kill, stderr};

#[test]
#[ignore = "needs .ci/backends"]
fn a_dropped_connection_fails_the_call_and_the_next_one_reconnects() {
    let site = Site::with_backends();
    let server = site.serve_on("ssh:testbox", &[]);
    assert_contains!(server.sh("echo $SSH_CONNECTION"), "127.0.0.1");
    let params =
        json!({"command": "echo ran >> log; echo $$ > draft; mv draft pid; exec sleep 300"});
    std::thread::scope(|threads| {
        let call = threads.spawn(|| server.failure("exec", params));
        eventually("the command starts", || site.path("pid").exists());
        kill(descendants(server.pid())[0], Signal::KILL);
        assert_contains!(call.join().unwrap(), "cut off during this call");
    });
    eventually("the command ends", || !is_alive(site.get("pid").trim().parse().unwrap()));
    assert_eq!(server.sh("cat log"), "ran\n");

    let left: u32 = server.sh("sleep 300 & echo $!").trim().parse().unwrap();
    server.stop(Signal::KILL);
    eventually("nothing outlives the gateway", || !is_alive(left));
}

#[test]
#[ignore = "needs .ci/backends"]
fn an_unknown_host_key_is_refused_whatever_the_users_config_says() {
    let site = Site::with_backends();
    let run = |known_hosts: &str| {
        site.sh(&format!(r#"mkdir -p ~/bin; cd
            {{ echo StrictHostKeyChecking no; echo UserKnownHostsFile {known_hosts}; cat $BACKENDS_DIR/ssh_config; }} > config
            printf '#!/bin/sh\nexec /usr/bin/ssh -F ~/config "$@"' > bin/ssh; chmod +x bin/ssh"#));
        let mut run = site.toolgate(&[
            "run",
            "--tools-runtime=ssh:testbox",
            "--workspace",
            site.workspace.to_str().unwrap(),
            "true",
        ]);
        run.env("PATH", site.path("~/bin")).output().unwrap()
    };
    assert!(run("$BACKENDS_DIR/known_hosts").status.success());
    let refused = run("/dev/null");
    assert_contains!(stderr(&refused), "Host key verification failed");
    assert_eq!(refused.status.code(), Some(125));
}
