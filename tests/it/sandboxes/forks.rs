//! Snapshots and forks.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Server, Site, eventually};

in_every_sandbox!(a_child_has_its_parents_files_home_and_baseline);

fn a_child_has_its_parents_files_home_and_baseline(server: &Server) {
    let parent = server.separate(json!({"env": {"A": "1", "B": "1"}}));
    parent.upload("", "printf 'build\nnode_modules\n' > .gitignore; mkdir build; echo 1 | tee a gone build/seeded .env; ln -s a link");
    parent.sh("echo 2 >> a; rm gone; mkdir node_modules; echo own | tee node_modules/m ~/h ${TMPDIR:-/tmp}/t; chmod 750 a");
    let snapshot = parent.snapshot();
    parent.sh("touch later");

    let look = "cat .env link node_modules/m ~/h ${TMPDIR:-/tmp}/t; stat -c %a a; echo $A$B; ls";
    let (fork, started) = (
        server.separate(json!({"from": parent.id})),
        server.separate(json!({"from": snapshot, "env": {"B": "2"}})),
    );
    assert_eq!(
        fork.sh(look),
        "1\n1\n2\nown\nown\nown\n750\n11\na\nbuild\nlater\nlink\nnode_modules\n"
    );
    assert_eq!(started.sh(look), "1\n1\n2\nown\nown\nown\n750\n12\na\nbuild\nlink\nnode_modules\n");

    fork.sh("echo 2 >> build/seeded");
    assert_eq!(fork.changed(""), "a build/seeded gone later");
    assert_eq!(fork.changed(&format!("?since={snapshot}")), "build/seeded later");
    assert_eq!(parent.changed(""), "a gone later");

    parent.ok("DELETE", "", "");
    assert_eq!(server.send("DELETE", &format!("/snapshots/{snapshot}"), &[], "").status, 200);
    assert_eq!(
        server.try_separate(json!({"from": snapshot})).kind(),
        (404, "snapshot_not_found".into())
    );
    assert_eq!(server.separate(json!({"from": started.id})).changed(""), "a gone");
}

#[test]
fn a_snapshot_is_its_owners_alone_and_outlasts_the_server() {
    let site = Site::new();
    let server = site.serve(&["--api-key=maker,other"]);
    let post = |server: &Server, key, route: &str, body: serde_json::Value| {
        server.send("POST", route, &[("x-api-key", key)], body.to_string())
    };
    let id =
        post(&server, "maker", "/sandboxes", json!({})).json()["id"].as_str().unwrap().to_owned();
    post(&server, "maker", &format!("/sandboxes/{id}/exec"), json!({"command": "echo 1 > f"}));
    let made = post(
        &server,
        "maker",
        &format!("/sandboxes/{id}/snapshots"),
        json!({"labels": {"task": "a"}}),
    )
    .json();
    assert_eq!(post(&server, "other", "/sandboxes", json!({"from": id})).status, 404);
    server.stop(Signal::KILL);

    // A key's place in the list does not say who it is.
    let (server, route) = (
        site.serve(&["--api-key=other,maker"]),
        format!("/snapshots/{}", made["id"].as_str().unwrap()),
    );
    for (key, listed, status) in [("other", json!([]), 404), ("maker", json!([made]), 200)] {
        assert_eq!(server.get("/snapshots?label=task=a", &[("x-api-key", key)]).json(), listed);
        assert_eq!(post(&server, key, "/sandboxes", json!({"from": made["id"]})).status, status);
        assert_eq!(server.send("DELETE", &route, &[("x-api-key", key)], "").status, status);
    }
    eventually("its files go", || site.sh("ls ~/.local/state/toolgate/snapshots").is_empty());
}

#[test]
fn a_copy_is_whole_or_fails() {
    let server = Site::new().serve(&["--no-undo", "--allow-runtime=landlock"]);
    let parent = server.separate(json!({}));
    let secret = server.site.put("~/secret", "the host's");
    parent.sh(&format!(
        "echo 1 > f; ln -s {secret} link; ln -s {} folder",
        server.site.home.display()
    ));
    assert_eq!(
        server
            .separate(json!({"from": parent.id}))
            .sh("cat f; cat link folder/secret 2>/dev/null || true"),
        "1\n"
    );
    assert_contains!(
        server.try_separate(json!({"from": parent.id, "runtime": "landlock"})).error(400),
        "runtime cannot differ"
    );

    parent.sh("chmod 0 f");
    assert_contains!(
        parent.send("POST", "/snapshots", "").error(500),
        "f, in its workspace, home or /tmp, cannot be read"
    );
    assert_eq!(server.get("/snapshots", &[]).body, "[]");
    assert_eq!(server.try_separate(json!({"from": "../leases"})).status, 404);
}
