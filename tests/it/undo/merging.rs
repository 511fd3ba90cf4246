//! Undo and later work.

use serde_json::json;

use super::{last_id, tree};
use crate::harness::Site;

#[test]
fn later_work_is_kept_and_an_undo_can_be_undone() {
    let site = Site::new();
    site.put("text", b"1\r\n2\r\n\xfc\r\n4\r\n5");
    site.says(&["run", "sh", "-c", "sed -i s/1/agent/ text; mkdir new; touch new/agents"]);
    site.sh("sed -i s/5/user/ text; chmod 600 text; touch new/users");
    let before = tree(&site.workspace);
    assert_contains!(site.says(&["undo", "--dry-run"]), "would delete new/agents");
    assert_eq!((tree(&site.workspace), site.log(&[]).len()), (before.clone(), 1));

    assert_contains!(site.says(&["undo"]), "  deleted   new/agents\n  modified  text\n");
    assert_eq!(
        tree(&site.workspace)[std::path::Path::new("text")],
        (0o100600, b"1\r\n2\r\n\xfc\r\n4\r\nuser".into())
    );
    assert!(site.path("new/users").exists());
    assert_has!(site.log(&[])[0], {"undone_by": last_id(&site)});
    site.says(&["undo", &last_id(&site)]);
    assert_eq!(tree(&site.workspace), before);
    assert_has!(site.log(&[])[0], {"undone_by": null});
}

#[test]
fn a_conflict_changes_nothing_and_names_the_files() {
    let site = Site::new();
    site.sh("echo 1 | tee same deleted other; printf '\\0' > binary");
    let server = site.serve(&[]);
    server.sh("echo 2 | tee same deleted other created; echo 2 >> binary");
    site.sh("echo 3 | tee same created; echo 3 >> binary; rm deleted");
    let before = tree(&site.workspace);
    let refusal = site.complains(&["undo"]);
    for name in ["same", "deleted", "created", "binary"] {
        assert_contains!(refusal, format!("conflict  {name}: "));
    }
    assert_contains!(
        server.operate("POST", "/api/undo", json!({})).error(409),
        "same: it has been changed"
    );
    assert_eq!(tree(&site.workspace), before);

    site.says(&["undo", "--path", "other"]);
    assert_eq!((site.get("other"), site.get("same")), ("1\n".into(), "3\n".into()));
}

#[test]
fn filters_choose_the_calls() {
    let site = Site::new();
    site.configure("{agents: {helper: {}}}");
    let server = site.serve(&[]);
    let touch = |name: &str, header| server.exec_in(header, &format!("touch {name}"));
    touch("a", ("x-conversation", "talk"));
    touch("b", ("x-agent", "helper"));
    touch("c", ("x-conversation", "talk"));
    touch("d", ("x-conversation", "other"));
    site.says(&["undo", "--conversation", "talk"]);
    assert_eq!(site.sh("ls"), "b\nd\n");
    site.says(&["undo", "--as", "helper"]);
    assert_eq!(site.sh("ls"), "d\n");
    assert_contains!(site.complains(&["undo", "--until", "1h"]), "nothing to undo");
}

#[test]
fn the_api_serves_the_operator_alone_and_only_its_own_workspaces() {
    let site = Site::new();
    site.put("~/other/file", "");
    site.at("~/other").says(&["run", "rm", "file"]);
    let foreign = last_id(&site);
    let server = site.serve(&[]);
    server.write("a", "1\n");
    let calls = server.operate("GET", "/api/calls?path=a", json!(null)).json();
    assert_has!(calls[0], {"tool": "write_file", "summary": "a"});
    let shown =
        server.operate("GET", &format!("/api/calls/{}", last_id(&site)), json!(null)).json();
    assert_has!(shown, {"diffs": [{"path": "a", "note": null, "hunks": "@@ -0,0 +1 @@\n+1\n"}]});

    server.get("/api/calls", &[]).error(401);
    server.send("POST", "/api/undo", &[], "{}").error(401);
    assert_contains!(
        server.operate("POST", "/api/undo", json!({"id": foreign})).error(404),
        "another workspace"
    );
    assert_contains!(
        server.operate("POST", "/api/undo", json!({"dryrun": true})).error(400),
        "unknown field"
    );
    assert!(site.path("a").exists());
}

#[test]
fn a_path_takes_back_both_halves_of_a_rename() {
    let site = Site::new();
    site.sh("mkdir a; echo 1 > a/old");
    site.says(&["run", "sh", "-c", "mv a b; touch other"]);
    site.says(&["undo", "--path", "b/old"]);
    assert_eq!(site.sh("find . -mindepth 1 | sort"), "./a\n./a/old\n./other\n");
}

#[test]
fn a_folder_that_may_be_an_ignored_one_moved_is_left() {
    let site = Site::with_repository();
    site.sh("echo data/ > .gitignore; mkdir data; echo precious > data/db");
    site.says(&["run", "sh", "-c", "mv data backup; touch other"]);
    assert_contains!(site.says(&["undo"]), "left      backup: it may be data, moved");
    assert_eq!(site.get("backup/db"), "precious\n");
    assert!(!site.path("other").exists());
}

#[test]
fn a_branch_is_taken_back_unless_git_has_packed_it() {
    let site = Site::with_repository();
    site.says(&["run", "git", "branch", "objects/loose"]);
    site.says(&["undo"]);
    assert_eq!(site.sh("git branch"), "* main\n");

    site.says(&["run", "git", "branch", "packed"]);
    site.sh("git pack-refs --all");
    assert_contains!(site.complains(&["undo"]), "git has packed refs/heads/packed since");
}
