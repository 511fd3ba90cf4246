//! Workers, gateways and disks that fail. These reach for processes from the host; `backends` has
//! the same for runtimes elsewhere.

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use crate::harness::{Server, Site, descendants, eventually, is_alive, kill};

const RUNTIMES: [&str; 3] =
    ["--tools-runtime=sandbox", "--tools-runtime=landlock", "--tools-runtime=host"];

fn worker_of(server: &Server) -> u32 {
    descendants(server.pid())[1]
}

#[test]
fn a_worker_killed_in_mid_call_fails_it_once_and_the_next_call_works() {
    for runtime in RUNTIMES {
        let server = Site::new().serve(&[runtime]);
        let params = json!({"command": "echo ran >> log; sleep 300"});
        std::thread::scope(|threads| {
            let call = threads.spawn(|| server.failure("exec", params));
            eventually("the command starts", || server.site.path("log").exists());
            let family = descendants(server.pid());
            kill(worker_of(&server), Signal::KILL);
            assert_contains!(call.join().unwrap(), "worker died or was cut off during this call");
            eventually("its processes end", || !family.iter().any(|&pid| is_alive(pid)));
        });
        assert_eq!(server.sh("cat log"), "ran\n");
    }
}

#[test]
fn nothing_outlives_the_gateway() {
    for runtime in RUNTIMES {
        for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
            let server = Site::new().serve(&[runtime]);
            server.sh("(setsid sleep 300 &); sleep 300 &");
            let family = descendants(server.pid());
            assert!(family.len() >= 4, "{family:?}");
            let (status, _) = server.stop(signal);
            let all_gone = || !family.iter().any(|&pid| is_alive(pid));
            match signal {
                Signal::KILL => eventually("its processes end", all_gone),
                _ => assert!(status.success() && all_gone()),
            }
        }
    }
}

#[test]
fn a_call_in_flight_at_shutdown_is_told_so() {
    let server = Site::new().serve(&[]);
    let params = json!({"command": "echo up; sleep 300"});
    let mut events = server.begin(json!({"tool": "exec", "params": params, "stream": true}));
    Server::read_until(&mut events, "up");
    assert!(server.stop(Signal::TERM).0.success());
    Server::read_until(&mut events, r#"{"done":true,"error":"the runtime is shutting down"}"#);
}

#[test]
fn a_write_that_is_cut_short_leaves_the_old_content_and_no_draft() {
    for runtime in RUNTIMES {
        let server = Site::new().serve(&[runtime]);
        server.write("f", &"old ".repeat(100_000));
        // Past this size the kernel kills the worker, or where it is PID 1 fails its write.
        let limit = |size| Rlimit { current: Some(size), maximum: Some(size) };
        let worker = Pid::from_raw(worker_of(&server) as i32);
        prlimit(worker, Resource::Core, limit(0)).unwrap();
        prlimit(worker, Resource::Fsize, limit(100_000)).unwrap();

        let error =
            server.failure("write_file", json!({"path": "f", "content": "new ".repeat(100_000)}));
        assert!(error.contains("worker died") || error.contains("File too large"), "{error}");
        assert!(server.site.get("f") == "old ".repeat(100_000));
        assert_eq!(server.sh("find . -type f -printf '%P\\n'"), "f\n");
    }
}

#[test]
fn a_full_disk_leaves_the_old_content_and_no_draft() {
    for runtime in RUNTIMES {
        let site = Site::new();
        let small_disk = "mount -t tmpfs -o size=1m small . && cd \"$PWD\"";
        let server = site.serve_unshared("-rm", small_disk, runtime).unwrap();

        let old = format!("first {}", "a".repeat(600_000));
        server.write("f", &old);
        let edits = json!([{"old_text": "first", "new_text": "second"}]);
        assert_contains!(
            server.failure("edit_file", json!({"path": "f", "edits": edits})),
            "No space left"
        );
        assert_contains!(
            server.failure("write_file", json!({"path": "f", "content": old})),
            "No space left"
        );
        assert!(server.bytes("f") == old.as_bytes());
        assert_eq!(server.sh("find . -type f -printf '%P\\n'"), "f\n");
    }
}
