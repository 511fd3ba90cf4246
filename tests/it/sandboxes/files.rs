//! One file's bytes, and what the diff counts.

use std::io::Write;

use serde_json::json;

use crate::harness::{Server, Site, eventually};

in_every_sandbox!(a_file_moves_as_its_exact_bytes, the_diff_is_what_git_would_stage);

fn a_file_moves_as_its_exact_bytes(server: &Server) {
    let sandbox = server.separate(json!({}));
    let bytes = Vec::from_iter((0..=255).cycle().take(3 << 20));
    // The tools for models would keep this file's encoding.
    sandbox.ok("PUT", "/file?path=a/b%20c", b"\xFF\xFEa\0");
    for content in [&b"plain"[..], &bytes, b""] {
        sandbox.ok("PUT", "/file?path=a/b%20c", content);
        assert!(sandbox.ok("GET", "/file?path=a/b%20c", "").bytes == content);
    }
    sandbox.sh("echo kept > fixed; chmod 444 fixed; touch shut; chmod 0 shut; mkfifo fifo");
    for (method, path, status, kind) in [
        ("GET", "gone", 404, "not_found"),
        ("GET", "a", 400, "is_a_directory"),
        ("PUT", "a", 400, "is_a_directory"),
        ("PUT", "fixed/b", 400, "not_a_directory"),
        ("PUT", "fixed", 403, "permission_denied"),
        ("GET", "shut", 403, "permission_denied"),
        ("GET", "fifo", 500, "failed"),
        ("GET", "", 400, "invalid_request"),
    ] {
        assert_eq!(
            sandbox.send(method, &format!("/file?path={path}"), "new").kind(),
            (status, kind.into()),
            "{path}"
        );
    }
    assert_eq!(sandbox.sh("cat fixed"), "kept\n");
}

fn the_diff_is_what_git_would_stage(server: &Server) {
    let sandbox = server.separate(json!({}));
    sandbox.upload(
        "",
        r"printf 'build/\n*.log\n' > .gitignore; mkdir build; echo 1 | tee a build/seeded old.log",
    );
    sandbox.sh("rm -r build; echo 2 >> a");
    sandbox.sh("mkdir build; echo 2 | tee build/seeded build/new run.log old.log new");
    assert_eq!(sandbox.changed(""), "a build/seeded new old.log");
    assert_lacks!(sandbox.ok("GET", "/diff", "").body, "deleted file");

    sandbox.upload("?path=~/tests", "touch test");
    sandbox.upload("?baseline=keep", "touch kept");
    sandbox.ok("PUT", "/file?path=one", "1");
    assert_eq!(sandbox.changed(""), "a build/seeded kept new old.log one");
    sandbox.upload("?path=more", "touch seeded");
    assert_eq!(sandbox.changed(""), "");

    // Only the rules count, and as they are now.
    sandbox.upload("", "echo out > .gitignore; mkdir node_modules; touch node_modules/old");
    sandbox.sh("mkdir -p out src/target; echo 1 | tee node_modules/old node_modules/new out/a src/target/a");
    assert_eq!(sandbox.changed(""), "node_modules/new node_modules/old src/target/a");
    sandbox.sh("rm -r node_modules/new src run.log build/new; echo > .gitignore");
    assert_contains!(sandbox.changed(""), "node_modules/old out/a");
}

#[test]
fn with_a_repository_gits_index_says_what_is_tracked() {
    let server = Site::new().serve(&[]);
    let sandbox = server.separate(json!({"workdir": "/testbed"}));
    sandbox.upload("", "git init -q; echo build > .gitignore; mkdir -p build a/build; touch build/added a/build/junk; git add -f .gitignore build");
    assert_eq!(
        sandbox.sh("pwd; echo 1 | tee -a build/added build/new a/build/junk a/new"),
        "/testbed\n1\n"
    );
    assert_eq!(sandbox.changed(""), "a/new build/added");
    assert_eq!(
        sandbox.sh("git add -A; git diff --cached --name-only"),
        ".gitignore\na/new\nbuild/added\n"
    );
    assert_contains!(
        server.try_separate(json!({"workdir": "/usr/app"})).error(500),
        "/usr is in use"
    );
    assert_contains!(server.try_separate(json!({"workdir": "image"})).error(400), "has no image");
}

#[test]
fn an_upload_that_is_broken_off_replaces_nothing() {
    let server = Site::new().serve(&[]);
    let sandbox = server.separate(json!({}));
    sandbox.sh("echo whole > old");
    for (path, count) in [("old", 1), ("new", 2)] {
        let mut connection = std::net::TcpStream::connect(server.address()).unwrap();
        let head = format!(
            "PUT /sandboxes/{}/file?path={path} HTTP/1.0\r\nContent-Length: 99\r\n\r\npart",
            sandbox.id
        );
        connection.write_all(head.as_bytes()).unwrap();
        eventually("it begins", || server.site.log(&["--tool=put_file"]).len() == count);
    }
    eventually("they end", || {
        server.site.log(&["--tool=put_file"]).iter().all(|call| call["status"] != "running")
    });
    eventually("the part goes", || sandbox.sh("ls; cat old") == "old\nwhole\n");
}

#[test]
fn a_large_seed_arrives_as_tar_unpacks_it_and_a_second_sandbox_can_diff_against_it() {
    let site = Site::new();
    site.sh("mkdir ~/up ~/ours; cd ~/up
        for d in $(seq 40); do mkdir d$d; for f in $(seq 30); do echo $d $f > d$d/f$f; done; done
        chmod 751 d1/f2; touch -d 2001-02-03 d1/f3; ln d2/f9 linked; ln -s d3 alias; tar -cf ../up.tar .
        echo later > d3/f1; tar -rf ../up.tar d3/f1; echo last > d3/f1; tar -rf ../up.tar alias/f1");
    let list = "find . -type f -printf '%p %m %n %Ts\\n' | sort; find . -type f | sort | xargs cat";
    let expected = site.sh(&format!("cd ~/ours; tar -xf ../up.tar; {list}"));
    let (server, archive) = (site.serve(&[]), std::fs::read(site.path("~/up.tar")).unwrap());
    for round in 0..2 {
        let sandbox = server.separate(json!({}));
        sandbox.ok("PUT", "/files", &archive);
        if round == 0 {
            assert_eq!(sandbox.sh(list), expected);
        }
        sandbox.sh("echo more >> linked; rm d7/f7");
        assert_eq!(sandbox.changed(""), "d2/f9 d7/f7 linked");
        assert_contains!(sandbox.ok("GET", "/diff", "").body, "-7 7\n");
    }
}

#[test]
fn a_sandbox_that_has_been_idle_still_sees_every_change() {
    let site = Site::new();
    let server = site.serve(&[]);
    let sandbox = server.separate(json!({}));
    sandbox.upload("", "for f in $(seq 600); do echo $f > f$f; done");
    sandbox.sh("echo early > f1");
    // It is suspended after ten seconds.
    std::thread::sleep(std::time::Duration::from_secs(11));
    sandbox.sh("echo late > f2; rm f3");
    assert_eq!(sandbox.changed(""), "f1 f2 f3");
    assert_contains!(sandbox.ok("GET", "/diff", "").body, "-3\n");
}

#[test]
fn an_archives_entries_replace_what_is_there_in_their_order() {
    let site = Site::new();
    let server = site.serve(&[]);
    let sandbox = server.separate(json!({}));
    let unpack = |script: &str| {
        site.sh(&format!("rm -rf ~/a ~/a.tar; mkdir ~/a; cd ~/a; {script}"));
        sandbox.send("PUT", "/files", std::fs::read(site.path("~/a.tar")).unwrap())
    };
    for text in ["1", "2"] {
        let script =
            format!("mkdir d; echo {text} > d/a; ln d/a b; ln -s d l; tar cf ../a.tar d d/a b l");
        assert!(unpack(&script).status < 300);
        assert_eq!(sandbox.sh("cat b; stat -c %h d/a"), format!("{text}\n2\n"));
    }
    let through_a_file =
        "touch l; tar cf ../a.tar l; rm l; mkdir -p l/sub; touch l/sub/x; tar rf ../a.tar l/sub/x";
    assert_contains!(unpack(through_a_file).error(400), "l/sub");
    assert_eq!(sandbox.sh("ls d"), "a\n");
}
