//! Sandboxes that persist, their labels, and their time to live.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Separate, Site, descendants, eventually};

fn survives_a_kill(site: &Site, runtime: &str) {
    let first = site.serve_on(runtime, &[]);
    let id = {
        let sandbox = first.separate(
            json!({"persist": true, "labels": {"run": "7"}, "env": {"A": "1"}, "ttl_seconds": 600}),
        );
        first.separate(json!({"labels": {"run": "7"}}));
        sandbox.upload("", "echo build > .gitignore; mkdir build; echo 1 | tee a build/b");
        sandbox.sh("echo 2 | tee -a a ~/h ${TMPDIR:-/tmp}/t; sleep 600 >/dev/null 2>&1 &");
        sandbox.id
    };
    let listed = first.get("/sandboxes", &[]).json()[0].take();
    first.stop(Signal::KILL);

    for signal in [Signal::TERM, Signal::KILL] {
        let server = site.serve_on(runtime, &[]);
        assert_eq!(server.get("/sandboxes?label=run=7", &[]).json(), json!([listed]));
        assert_eq!(server.get("/sandboxes?label=run&label=other", &[]).json(), json!([]));
        assert_contains!(
            server.exec_in(("x-sandbox", &id), "echo $A $(cat a ~/h ${TMPDIR:-/tmp}/t)"),
            r"1 1 2 2 2\n"
        );
        let sandbox = Separate { server: &server, id: id.clone() };
        sandbox.sh("echo 3 >> build/b");
        assert_eq!(sandbox.changed(""), "a build/b");
        server.stop(signal);
    }
    let server = site.serve_on(runtime, &[]);
    Separate { server: &server, id }.ok("DELETE", "", "");
    server.stop(Signal::TERM);
    assert_eq!(site.sh("ls ~/.local/state/toolgate/sandboxes 2>/dev/null || true"), "");
    assert_eq!(site.serve_on(runtime, &[]).get("/sandboxes", &[]).body, "[]");
}

#[test]
fn it_survives_a_kill_on_this_machine() {
    survives_a_kill(&Site::new(), "sandbox");
    survives_a_kill(&Site::new(), "landlock");
}

#[test]
#[ignore = "needs .ci/backends"]
fn it_survives_a_kill_in_containers() {
    survives_a_kill(&Site::with_backends(), "docker:localhost/busybox:1");
    survives_a_kill(&Site::with_backends(), "podman:localhost/busybox:1");
}

#[test]
fn an_idle_one_holds_no_process_and_a_busy_one_keeps_its_own() {
    let server = Site::new().serve(&[]);
    let before = descendants(server.pid()).len();
    let [idle, busy] = [(); 2].map(|()| server.separate(json!({"persist": true})));
    idle.sh("echo 1 > f");
    busy.sh("sleep 600 >/dev/null 2>&1 &");
    // Its monitor, its worker, and the sleep.
    eventually("only the busy one has processes", || descendants(server.pid()).len() == before + 3);
    assert_eq!(idle.ok("GET", "", "").json()["usage"], Value::Null);
    assert_eq!(busy.ok("GET", "", "").json()["usage"]["processes"], 1);
    assert_eq!((&*idle.sh("cat f"), &*idle.changed("")), ("1\n", "f"));
}

#[test]
fn its_time_can_be_extended_and_its_end_is_named() {
    let server = Site::new().serve(&[]);
    let sandbox = server.separate(json!({"ttl_seconds": 2, "labels": {"a": "1"}}));
    assert_has!(sandbox.change(json!({"ttl_seconds": 600, "labels": {"b": "2"}})), {"labels": json!({"b": "2"})});
    sandbox.sh("sleep 2.5");
    std::thread::scope(|threads| {
        let program = threads.spawn(|| sandbox.try_exec(json!({"command": "touch a; sleep 600"})));
        let tool = threads.spawn(|| {
            server.post(
                "exec",
                json!({"command": "touch b; sleep 600"}),
                &[("x-sandbox", &sandbox.id)],
            )
        });
        eventually("both run", || sandbox.sh("ls") == "a\nb\n");
        sandbox.change(json!({"ttl_seconds": 1}));
        assert_eq!(program.join().unwrap().kind(), (404, "expired".into()));
        assert_eq!(tool.join().unwrap().json()["kind"], "expired");
    });
    assert_eq!(sandbox.send("GET", "", "").kind(), (404, "expired".into()));
    assert_eq!(server.get("/sandboxes/none", &[]).kind(), (404, "sandbox_not_found".into()));
}

#[test]
fn it_expires_while_no_server_runs_and_has_one_server_at_a_time() {
    let site = Site::new();
    let first = site.serve(&["--max-sandboxes=2"]);
    let [brief, kept] =
        [3, 600].map(|seconds| first.separate(json!({"persist": true, "ttl_seconds": seconds})).id);
    assert_eq!(first.try_separate(json!({})).kind(), (429, "too_many".into()));
    assert_eq!(
        site.serve(&[]).get(&format!("/sandboxes/{kept}"), &[]).kind(),
        (409, "conflict".into())
    );
    first.stop(Signal::KILL);

    std::thread::sleep(std::time::Duration::from_secs(2));
    let second = site.serve(&[]);
    eventually("it is removed", || site.sh("ls ~/.local/state/toolgate/sandboxes").trim() == kept);
    assert_eq!(second.get(&format!("/sandboxes/{brief}"), &[]).status, 404);
}

#[test]
fn a_later_server_grants_it_no_more_than_its_own_flags_do() {
    let site = Site::new();
    let id = site
        .serve(&["--allow-runtime=landlock"])
        .separate(json!({"persist": true, "runtime": "landlock"}))
        .id;
    assert_contains!(
        site.serve(&[]).post("exec", json!({"command": "true"}), &[("x-sandbox", &id)]).error(403),
        "--allow-runtime"
    );
    Separate { server: &site.serve(&["--allow-runtime=landlock"]), id: id.clone() }.sh("true");
    Separate { server: &site.serve(&[]), id }.ok("DELETE", "", "");
    assert_eq!(site.sh("ls ~/.local/state/toolgate/sandboxes"), "");
}

#[test]
fn a_record_of_format_1_opens() {
    let (site, id) = (Site::new(), "0123456789abcdef0123456789abcdef");
    site.put(
        &format!("~/.local/state/toolgate/sandboxes/{id}/record.json"),
        include_str!("record-1.json"),
    );
    site.put(&format!("~/.local/state/toolgate/sandboxes/{id}/workspace/f"), "kept\n");
    let server = site.serve(&[]);
    assert_has!(server.get("/sandboxes", &[]).json()[0], {"id": id, "labels": json!({"run": "7"}), "disk": 1 << 30});
    assert_eq!(
        Separate { server: &server, id: id.into() }.sh("echo $A $PWD; cat f"),
        "1 /testbed\nkept\n"
    );
}
