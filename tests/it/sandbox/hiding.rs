use serde_json::json;

use crate::harness::{Server, Site, eventually};

#[track_caller]
fn assert_hidden(sandbox: &Server, path: &str) {
    for path in [path.to_owned(), format!("/workspace/{path}")] {
        assert_contains!(sandbox.cannot_read(&path), "it is hidden");
        let printed = sandbox.exec(&format!("cat {path}"));
        assert!(
            printed == "\n[exit code: 0]" || printed.contains("Permission denied"),
            "{printed}"
        );
    }
}

#[test]
fn env_files_at_the_root_are_hidden() {
    let site = Site::new();
    let (hidden, shown) = ([".env", ".env.local", ".env.prod.local"], [".env.example", "sub/.env"]);
    hidden.iter().for_each(|name| drop(site.put(name, "SECRET\n")));
    shown.iter().for_each(|name| drop(site.put(name, "open\n")));
    assert_eq!(site.serve(&["--mount", ".env"]).read(".env"), "SECRET\n");

    let sandbox = site.serve(&[]);
    hidden.iter().for_each(|name| assert_hidden(&sandbox, name));
    shown.iter().for_each(|name| assert_eq!(sandbox.read(name), "open\n"));
    assert_contains!(sandbox.cannot_write(".env"), "--mount PATH");
    assert_contains!(
        sandbox.text("grep_search", json!({"path": ".", "pattern": "SECRET"})),
        "matches: 0"
    );
    assert_contains!(sandbox.sh_fails("mv .env moved"), "busy");
    assert_contains!(sandbox.sh_fails("ln .env linked"), "cross-device");
    assert_contains!(sandbox.sh_fails("echo changed > .env"), "the sandbox hides .env files");
    assert_eq!(site.get(".env"), "SECRET\n");
}

#[test]
fn a_file_that_the_host_creates_or_replaces_is_hidden_by_the_next_call() {
    let site = Site::new();
    site.put(".env", "SECRET\n");
    let sandbox = site.serve(&["--hide", "*.pem"]);
    site.sh("echo SECRET > draft && mv draft .env && mkdir -p new/deep && \
             echo SECRET | tee .env.local new/deep/key.pem new/deep/open.txt");
    assert_eq!(sandbox.read("new/deep/open.txt"), "SECRET\n");
    for name in [".env", ".env.local", "new/deep/key.pem"] {
        assert_hidden(&sandbox, name);
    }
}

#[test]
fn masks_come_back_without_inotify_too() {
    let site = Site::new();
    let forbid = "echo 0 > /proc/sys/user/max_inotify_instances";
    let sandbox = site.serve_unshared("-r", forbid, "--tools-runtime=sandbox").unwrap();
    site.sh("echo SECRET | tee .env open.txt");
    assert_eq!(sandbox.read("open.txt"), "SECRET\n");
    assert_hidden(&sandbox, ".env");
}

#[test]
fn hide_takes_names_paths_and_folders() {
    let site = Site::new();
    let names = ["a/b/key.pem", "secrets/token", "config/prod.json", "full.txt"];
    let paths = names.map(|name| site.put(name, "SECRET\n"));
    let open = site.serve(&[]);
    names.iter().for_each(|name| assert_eq!(open.read(name), "SECRET\n"));

    let flags =
        ["--hide=*.pem", "--hide=secrets/", "--hide=./config/prod.json", "--hide", &paths[3]];
    let sandbox = site.serve(&flags);
    names.iter().for_each(|name| assert_hidden(&sandbox, name));
    assert_contains!(site.refusal(&["--hide", "[a"]), "invalid glob [a");
}

#[test]
fn hide_takes_a_path_as_the_host_or_the_sandbox_has_it() {
    let site = Site::new();
    site.sh(
        "mkdir ~/data && ln -s project ~/link && echo SECRET | tee ~/data/d.pem a.pem 'x[1]' open",
    );
    let parent = format!("{}/**/*.pem", site.home.display());
    let mount = "--mount=../data:/data";
    assert_eq!(
        site.serve(&[mount, "--hide=\r\n"]).sh("cat a.pem /data/d.pem x*"),
        "SECRET\n".repeat(3)
    );
    for (glob, file) in [
        ("/workspace/*.pem", "a.pem"),
        ("~/link/*.pem", "a.pem"),
        (&parent, "a.pem"),
        (&parent, "/data/d.pem"),
        ("../data/d.pem", "/data/d.pem"),
        ("/data/d.pem", "/data/d.pem"),
        ("*.key,*.pem", "a.pem"),
        ("*.key\r\n*.pem\r\n", "a.pem"),
        ("x[1]", "x[1]"),
        ("/etc/grou*", "/etc/group"),
    ] {
        let sandbox = site.serve(&[mount, "--hide", glob]);
        assert_contains!(sandbox.cannot_read(file), "it is hidden");
        sandbox.read("open");
    }
    for flags in [["--hide=*.pem", "--mount=../data/d.pem"], ["--hide=/etc", mount]] {
        assert_contains!(site.refusal(&flags), "would hide all of");
    }
}

#[test]
fn the_agent_cannot_arrange_for_the_next_run_to_miss_a_hidden_file() {
    let site = Site::new();
    site.sh(
        "mkdir config keys && echo SECRET | tee config/prod.json keys/a.pem && touch config/open",
    );
    let flags = ["--hide=/config/prod.json", "--hide=*.pem"];
    let first = site.serve(&flags);
    assert_contains!(first.sh_fails("mv config elsewhere"), "busy");
    first.sh("mv config/open open && mv keys moved && chmod 0 moved");
    drop(first);

    let second = site.serve(&flags);
    second.sh_fails("chmod 755 moved");
    site.sh("chmod 755 moved");
    assert_hidden(&second, "moved/a.pem");
}

#[test]
fn a_hidden_link_hides_its_target() {
    let site = Site::with_repository();
    site.put("config/dev.env", "SECRET\n");
    assert_eq!(site.serve(&[]).read("config/dev.env"), "SECRET\n");
    site.sh("ln -s config/dev.env .env");
    let sandbox = site.serve(&[]);
    assert_hidden(&sandbox, ".env");
    assert_hidden(&sandbox, "config/dev.env");
    sandbox.sh("git update-index --add --cacheinfo 120000,$(git hash-object -w tracked.txt),.env");
    assert_hidden(&site.serve(&[]), "config/dev.env");
    site.sh("git add .env config");
    assert_eq!(site.serve(&[]).read(".env"), "SECRET\n");
}

#[test]
fn a_tracked_env_file_shows_but_not_on_the_agents_word() {
    let site = Site::with_repository();
    site.sh("echo open > .env && git add .env && git commit -qm env && echo changed >> .env");
    site.put(".env.local", "SECRET\n");
    let first = site.serve(&[]);
    assert_eq!(first.read(".env"), "open\nchanged\n");
    first.sh(
        "git update-index --add --cacheinfo 100644,$(git hash-object -w tracked.txt),.env.local",
    );
    drop(first);
    assert_hidden(&site.serve(&[]), ".env.local");

    site.sh("git add .env.local");
    assert_eq!(site.serve(&[]).read(".env.local"), "SECRET\n");
}

#[test]
fn toolgates_own_files_are_hidden_wherever_they_lie() {
    let site = Site::new().at("~/");
    site.put("keys.txt", "key\n");
    site.put("notes.txt", "open\n");
    let key = [("x-api-key", "key")];
    let sandbox = site.serve(&["--workspace", ".", "--api-key-file", "keys.txt"]);
    let read = |path| sandbox.post("read_file", json!({"path": path}), &key).body;
    assert_contains!(read("notes.txt"), "open");
    for path in ["keys.txt", ".local/state/toolgate/format", ".config/toolgate/config.json5"] {
        assert_contains!(read(path), "it is hidden");
    }
    assert_contains!(sandbox.post("exec", json!({"command": "mv .config x"}), &key).body, "busy");
    let inside_state = ["--workspace", ".local/state/toolgate/workers"];
    assert_contains!(site.refusal(&inside_state), "toolgate's own state");
}

#[test]
fn locking_the_folder_of_a_links_target_does_not_show_it() {
    let site = Site::new();
    site.sh("mkdir config; echo SECRET > config/dev.env; ln -s config/dev.env .env");
    site.serve(&[]).sh("chmod 0 config");
    let sandbox = site.serve(&[]);
    assert_contains!(sandbox.sh_fails("chmod 755 config; cat config/dev.env"), "Permission denied");
    site.sh("chmod 755 config");
}

#[test]
fn what_one_repository_tracked_is_not_shown_in_another() {
    let root = Site::with_repository();
    root.sh("echo open > .env; git add .env; mkdir app; echo SECRET > app/.env");
    assert_eq!(root.serve(&[]).read(".env"), "open\n");
    let app = root.at("app");
    app.serve(&[]).sh(
        "git init -q; git update-index --add --cacheinfo 100644,$(git hash-object -w --stdin </dev/null),.env",
    );
    assert_hidden(&app.serve(&[]), ".env");
}

#[test]
fn a_pod_template_in_the_workspace_is_hidden() {
    let site = Site::new();
    site.put("pod.json", r#"{"apiVersion": "v1", "kind": "Pod", "spec": {}}"#);
    assert_contains!(site.serve(&[]).read("pod.json"), "Pod");
    assert_hidden(&site.serve(&["--k8s-pod-template=pod.json"]), "pod.json");
    site.configure("{sandbox: {k8sPodTemplate: '~/project/pod.json'}}");
    assert_hidden(&site.serve(&[]), "pod.json");
}

#[test]
fn a_mask_is_an_empty_file_of_the_sandboxs_own() {
    let site = Site::with_repository();
    site.sh("echo SECRET | tee .env a.pem");
    let sandbox = site.serve(&["--hide=*.pem"]);
    assert_eq!(sandbox.sh("cp -r . /tmp/x && . ./.env && cat /tmp/x/.env /tmp/x/a.pem"), "");
    let identity = |path| sandbox.sh(&format!("stat -c %d:%i {path}"));
    assert_ne!(identity(".env"), identity("/dev/null"));
}

#[test]
fn a_hidden_file_that_git_tracks_is_never_committed_empty() {
    let site = Site::with_repository();
    site.sh("echo SECRET | tee early.pem late.pem .env; git add early.pem; git commit -qm early");
    let sandbox = site.serve(&["--hide=early.pem"]);
    assert_contains!(
        sandbox.sh_fails("echo 2 > tracked.txt; git commit -am a"),
        "cannot add a file that"
    );
    assert_contains!(sandbox.sh_fails("git add -f .env"), ".env is hidden, so it cannot be added");

    let sandbox = site.serve(&["--hide=late.pem"]);
    site.sh("git add late.pem .env; git commit -qm late");
    sandbox.sh("git commit -qam second");
    assert_eq!(site.sh("git show HEAD:early.pem HEAD:late.pem HEAD:.env"), "SECRET\n".repeat(3));
    assert_eq!(site.sh("git show HEAD:tracked.txt; git status -s"), "2\n");
}

#[test]
fn a_mask_that_the_host_replaces_comes_back_while_the_command_runs() {
    let site = Site::with_repository();
    site.put(".env", "SECRET\n");
    let sandbox = site.serve(&[]);
    std::thread::scope(|threads| {
        let masked_again = "touch begun; until [ -e replaced ]; do sleep 0.01; done
            until [ ! -s .env ] && [ ! -w .git/config ]; do sleep 0.01; done";
        let waiting = threads.spawn(|| sandbox.sh(masked_again));
        eventually("the command begins", || site.path("begun").exists());
        site.sh("echo NEW > draft; mv draft .env; git config a.b c; touch replaced");
        waiting.join().unwrap();
    });
    assert_eq!(site.get(".env"), "NEW\n");
    // The command's own new file stays readable until the next call.
    assert_eq!(sandbox.sh("echo own > .env.local; sleep 0.1; cat .env.local"), "own\n");
}

#[test]
fn a_venv_named_env_shows_only_while_it_is_a_folder() {
    let site = Site::new();
    site.put(".env/pyvenv.cfg", "home = /usr/bin\n");
    let sandbox = site.serve(&[]);
    assert_contains!(sandbox.read(".env/pyvenv.cfg"), "home");
    sandbox.sh("rm -r .env");
    site.put(".env", "SECRET\n");
    assert_hidden(&sandbox, ".env");
}
