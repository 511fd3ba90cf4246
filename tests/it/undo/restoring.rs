//! Undo gives back the very tree.

use rustix::process::Signal;
use serde_json::json;

use super::{last_id, tree};
use crate::harness::{Server, Site};

fn survives_rm_rf(site: &Site, runtime: &str) {
    site.sh(r"git init -q; mkdir -p a/b empty locked; echo 1 > a/b/c; : > nothing; ln -s /etc/passwd link
        head -c 3000000 /dev/urandom > big; echo 2 > locked/in; echo 3 > $(printf 'not\377utf8'); chmod 700 a/b/c
        git add a; git commit -qm first; chmod 555 locked");
    let before = tree(&site.workspace);
    let server = site.serve_on(runtime, &[]);
    server.exec("chmod -R u+w .; rm -rf \"$PWD\" * .[a-z]*");
    assert!(!site.path("big").exists() && !site.path(".git/HEAD").exists());
    server.stop(Signal::TERM);
    site.at("~/").says(&["undo", &last_id(&site.at("~/"))]);
    assert!(tree(&site.workspace) == before, "{runtime}");
    site.sh("git fsck; chmod u+w locked");
}

#[test]
fn all_that_rm_rf_deletes_comes_back_after_a_restart() {
    for runtime in ["sandbox", "landlock", "host"] {
        survives_rm_rf(&Site::new(), runtime);
    }
}

mod backends {
    use super::*;

    #[test]
    #[ignore = "needs .ci/backends"]
    fn all_that_rm_rf_deletes_comes_back_in_docker_and_over_ssh() {
        for runtime in ["docker:localhost/busybox:1", "ssh:testbox"] {
            survives_rm_rf(&Site::with_backends(), runtime);
        }
    }

    #[test]
    #[ignore = "needs .ci/backends"]
    fn a_home_that_nobody_named_is_not_copied() {
        let site = Site::with_backends();
        site.says(&["run", "--tools-runtime=docker-container:toolgate-test", "true"]);
        assert_has!(site.last_call(), {"changes": null});
    }
}

fn do_something(server: &Server, random: &mut fastrand::Rng) {
    let mut path = || {
        (0..random.usize(1..4))
            .map(|_| ["a", "b", "c d"][random.usize(..3)])
            .collect::<Vec<_>>()
            .join("/")
    };
    let (one, other, n) = (path(), path(), random.u8(..));
    let command = match random.u8(..12) {
        0 | 1 => {
            return drop(server.post(
                "write",
                json!({"path": one, "content": format!("x\n{n}\n")}),
                &[],
            ));
        }
        2 => {
            return drop(server.post(
                "patch",
                json!({"path": one, "oldText": "x", "newText": format!("x{n}")}),
                &[],
            ));
        }
        3 => format!("rm -rf '{one}'"),
        4 => format!("mv -T '{one}' '{other}'"),
        5 => format!("cp -a '{one}' '{other}.{n}'"),
        6 => format!("rm -rf '{one}'; mkdir -p '{one}/a'; echo {n} > '{one}/b'"),
        7 => format!("rm -rf '{one}'; ln -s 'nowhere/{other}' '{one}'"),
        8 => format!("chmod {} '{one}'", ["755", "700", "555", "770"][usize::from(n % 4)]),
        9 => format!("rm -rf '{one}'; head -c {n} /dev/urandom > '{one}'"),
        10 => format!("sed -i s/x/y/ '{one}'; echo {n} >> '{other}'"),
        _ => format!("mv -T '{one}' t && mv -T '{other}' '{one}'; mv -T t '{other}'"),
    };
    server.exec(&command);
}

#[test]
fn random_changes_undone_in_reverse_give_back_each_earlier_tree() {
    for seed in 0..4 {
        let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(seed));
        let server = site.serve(&[]);
        let first = tree(&site.workspace);
        let mut trees = vec![first.clone()];
        for _ in 0..100 {
            do_something(&server, &mut random);
            trees.push(tree(&site.workspace));
        }
        trees.dedup();
        assert!(trees.len() > 20);
        let undo = |selection| {
            let answer = server.operate("POST", "/api/undo", selection);
            assert_eq!(answer.status, 200, "seed {seed}: {}", answer.body);
            answer.json()
        };
        let all_at_once = undo(json!({"since": "1h"}));
        assert_eq!(tree(&site.workspace), trees[0], "seed {seed}");
        undo(json!({"id": all_at_once["id"]}));
        while let (Some(now), Some(_)) = (trees.pop(), trees.last()) {
            assert_eq!(tree(&site.workspace), now, "seed {seed}");
            undo(json!({}));
        }
        assert_eq!(tree(&site.workspace), first);

        assert_contains!(
            server.operate("POST", "/api/undo", json!({})).error(409),
            "nothing to undo"
        );
    }
}

#[test]
fn a_path_swapped_for_a_link_never_leads_outside() {
    let site = Site::new();
    site.put("~/outside/secret", "of the host");
    site.put("d/secret", "ours");
    site.put("file", "ours");
    let server = site.serve(&["--unsecure"]);
    server.sh("rm d/secret; echo changed > file");
    let first = last_id(&site);
    server.sh("rmdir d; ln -s ~/outside d; ln -sf ~/outside/secret file");
    let outside = tree(&site.path("~/outside"));
    let refusal = site.complains(&["undo", &first]);
    assert_contains!(refusal, "d/secret: its folder is no longer there");
    assert_contains!(refusal, "file: it has been changed since");

    site.says(&["undo", "--since", "1h"]);
    assert_eq!((site.get("d/secret"), site.get("file")), ("ours".into(), "ours".into()));
    assert_eq!(tree(&site.path("~/outside")), outside);
    assert_lacks!(
        site.sh("cat ~/.local/state/toolgate/copies/* | tr -cd '[:print:]'"),
        "of the host"
    );
}

#[test]
fn a_commit_is_undone_and_a_push_is_said_not_to_be() {
    let site = Site::with_repository();
    site.sh("git init -q --bare ~/remote; git remote add origin ~/remote");
    let server = site.serve(&["--tools=git"]);
    server.sh("echo two >> tracked.txt; git commit -qam second; git push -qu origin main");
    site.sh("touch tracked.txt; git status; git branch kept");
    let said = site.says(&["undo"]);
    assert_contains!(said, "cannot be taken back: git push");
    assert_contains!(said, ".git/config: it is read-only in the runtime");
    assert_eq!(
        site.sh("git fsck; git status -s; git log --format=%s main; git show kept:tracked.txt"),
        "first\none\ntwo\n"
    );
}
