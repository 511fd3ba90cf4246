//! What the user has downloaded is there, and the agent cannot change it.

use crate::harness::{Server, Site, eventually};

#[test]
fn a_cache_is_shown_and_the_agents_changes_stay_its_own() {
    let site = Site::new();
    site.put("~/.npm/_cacache/package", "users\n");
    site.put("~/.npm/_logs/log", "private");
    site.put("~/.npmrc", "private");
    let script = "cd ~/.npm/_cacache; cat package; echo agents > package; find ~ -type f | xargs grep -l private || true";
    assert_eq!(site.serve(&[]).sh(script), "users\n");
    assert_eq!(site.get("~/.npm/_cacache/package"), "users\n");

    let first = site.serve(&[]);
    assert_eq!(first.sh(script), "agents\n");
    assert_eq!(
        site.serve(&[]).sh(script),
        "users\n",
        "a second sandbox at the same time has changes of its own"
    );
    site.sh("mkdir ~/other");
    assert_eq!(site.at("~/other").serve(&[]).sh(script), "users\n");
    assert_contains!(
        site.serve(&["--hide=~/.npm"]).sh_fails("cat ~/.npm/_cacache/package"),
        "No such file"
    );
    drop(first);
    site.sh("rm -rf ~/.local/state/toolgate/workspaces/*/caches");
}

#[test]
fn a_cache_is_shown_where_the_state_folder_cannot_hold_an_overlays_changes() {
    let site = Site::new();
    site.put("~/.cache/pip/package", "users\n");
    let set_up = "mkdir -p ~/.local ~/l ~/u ~/w; mount -t overlay -o userxattr,lowerdir=$HOME/l,upperdir=$HOME/u,workdir=$HOME/w none ~/.local";
    let server = site.serve_unshared("-Urm", set_up, "--no-undo").unwrap();
    assert_eq!(server.sh("cd ~/.cache/pip; cat package; echo agents > package"), "users\n");
    assert_eq!(site.get("~/.cache/pip/package"), "users\n");
}

#[test]
fn a_variable_cannot_make_the_home_a_cache() {
    let site = Site::new();
    site.put("~/elsewhere/file", "shown\n");
    let read = |folder: &str| {
        let mut command = site.serve_command(&[]);
        command.env("UV_CACHE_DIR", site.path(folder));
        Server::start(&site, command)
            .exec(&format!("cat {}", site.path("~/elsewhere/file").display()))
    };
    assert_contains!(read("~/elsewhere"), "shown");
    assert_contains!(read("~/"), "No such file");
}

#[test]
fn a_file_that_is_linked_to_a_cache_is_copied_before_the_agent_can_write_it() {
    for runtime in ["sandbox", "landlock"] {
        let site = Site::new();
        let install =
            |folder: &str| site.sh(&format!("mkdir -p {folder}; ln ~/stored {folder}/file"));
        site.sh("echo users > ~/stored; echo 'node_modules\n.venv' > .gitignore; git init -q");
        site.sh("mkdir -p .venv api/.venv; touch .venv/pyvenv.cfg api/.venv/pyvenv.cfg");
        install("node_modules/.pnpm/one");
        let server = site.serve_on(runtime, &[]);
        assert_eq!(
            server
                .sh("cat node_modules/.pnpm/one/file; echo agents >> node_modules/.pnpm/one/file"),
            "users\n"
        );
        install(".venv/lib/python3/site-packages/two");
        server.write(".venv/lib/python3/site-packages/two/file", "agents\n");
        drop(server);
        install("node_modules/.pnpm/three");
        install("api/.venv/lib/python3/site-packages/four");
        install("api/.venv/bin");
        site.serve_on(runtime, &[])
            .sh("echo agents | tee -a node_modules/.pnpm/three/file api/.venv/bin/file");
        assert_eq!(
            (&*site.get("~/stored"), &*site.get("node_modules/.pnpm/one/file")),
            ("users\n", "users\nagents\n")
        );
    }
}

#[test]
fn linked_packages_are_found_under_any_name_at_any_depth_and_while_toolgate_runs() {
    let site = Site::new();
    site.sh(
        "mkdir ~/store ~/sibling locked; chmod 311 locked; echo users > ~/store/stored; echo mine > ~/data; ln ~/data data",
    );
    let install = |top: &str, sign: &str, folder: &str| {
        let file = format!("{top}/{folder}/file");
        site.sh(&format!("mkdir -p {top}/{folder}; touch {top}/{sign}; ln ~/store/stored {file}"));
        format!("echo agents >> {}", site.path(&file).display())
    };
    let first = install("a/b/c/.tox/py3", "pyvenv.cfg", "lib/python3/site-packages/one");
    let server = site.serve(&["--no-undo", "--mount=~/sibling:rw"]);
    server.sh(&first);
    // An agent cannot hide a later install by making the folder around it look like one.
    server.sh("mkdir -p web/app; touch web/pyvenv.cfg");
    for (top, sign, folder) in [
        ("a/b/c/.tox/py3", "pyvenv.cfg", "lib/python3/site-packages/two"),
        ("web/app/node_modules", ".modules.yaml", "three"),
        ("new/layer", "none", "python/lib/python3/site-packages/four"),
        ("a/b/env", "pyvenv.cfg", "lib/pypy3/site-packages/five"),
        ("bun/app", "bun.lock", "node_modules/@scope/six"),
        ("bun/app", "other", "node_modules/@scope/seven"),
        (".pixi/envs/default/conda-meta", "history", "../lib"),
        ("locked", "none", "node_modules/eight"),
        ("../sibling", "none", "node_modules/nine"),
    ] {
        server.sh(&install(top, sign, folder));
        assert_eq!(site.get(&format!("{top}/{folder}/file")), "users\nagents\n");
    }
    site.sh("mkdir six-1.dist-info; echo 'six.py,sha256=a,6' > six-1.dist-info/RECORD; ln ~/store/stored six.py");
    server.sh("echo agents >> six.py");
    assert_eq!(site.get("~/store/stored"), "users\n");
    assert_eq!(site.sh("stat -c %h data"), "2\n", "the user's own links stay");
}

#[test]
fn an_install_during_a_long_command_is_copied_too() {
    let site = Site::new();
    site.put("~/stored", "users\n");
    let server = site.serve(&[]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the command runs", || site.path("started").exists());
            site.sh("mkdir -p node_modules/one; ln ~/stored node_modules/one/file");
        });
        server.sh("touch started; file=node_modules/one/file
            until [ \"$(stat -c %h $file)\" = 1 ]; do sleep 0.1; done; echo agents >> $file");
    });
    assert_eq!(site.sh("cat ~/stored node_modules/one/file"), "users\nusers\nagents\n");
}

#[test]
fn caches_that_share_an_overlay_show_nothing_else_of_the_home() {
    let site = Site::new();
    site.sh("mkdir -p ~/.cache/pip ~/.cache/uv ~/disk; echo users | tee ~/.cache/pip/a ~/.cache/uv/a ~/.cache/other");
    let server = site.serve(&[]);
    server.sh("echo agents | tee -a ~/.cache/pip/a $UV_CACHE_DIR/a");
    assert_eq!(
        server.sh(
            "grep ' overlay ' /proc/self/mountinfo | grep /.cache/ | cut -d' ' -f3 | uniq | wc -l"
        ),
        "1\n"
    );
    assert_contains!(
        server.sh_fails("cat $UV_CACHE_DIR/../other || cat ~/.cache/other"),
        "No such file"
    );
    assert_eq!(site.sh("cat ~/.cache/pip/a ~/.cache/uv/a"), "users\nusers\n");
    drop(server);

    // With a mount in the home, each cache gets an overlay of its own, and the same changes.
    let server = site.serve_unshared("-Urm", "mount -t tmpfs none ~/disk", "--no-undo").unwrap();
    assert_eq!(server.sh("cat ~/.cache/pip/a $UV_CACHE_DIR/a"), "users\nagents\n".repeat(2));
}

#[test]
fn a_cache_is_found_by_the_toolchains_own_settings_and_in_a_mount() {
    let site = Site::new();
    site.put("~/modules/module", "users\n");
    site.put("~/.config/go/env", format!("GOMODCACHE={}", site.path("~/modules").display()));
    for flags in [&[][..], &["--mount=~/modules"], &["--mount=~/modules:rw"]] {
        assert_eq!(site.serve(flags).sh("cat $GOMODCACHE/module"), "users\n");
    }
}

#[test]
fn npms_cache_stays_outside_if_it_would_hold_a_password() {
    let site = Site::new();
    site.put("~/.npm/_cacache/index", "");
    site.put("~/.npmrc", "registry=http://mirror.test/@all/");
    site.serve(&[]).sh("ls ~/.npm/_cacache/index");
    site.put("~/.npmrc", "registry=http://me:password@mirror.test/");
    let server = site.serve(&[]);
    assert_contains!(server.sh_fails("ls ~/.npm/_cacache/index"), "No such file");
    assert_contains!(server.stop(rustix::process::Signal::TERM).1, "npm's cache is not shown");
}

#[test]
fn the_agents_downloads_outlast_the_grant_of_a_mount() {
    let site = Site::new();
    site.sh("mkdir -p ~/.cache/pip ~/data");
    let server = site.serve(&[]);
    server.sh("touch ~/.cache/pip/wheel");
    site.says(&["grant", "--mount=~/data"]);
    server.sh("ls ~/.cache/pip/wheel");
}

#[test]
fn a_login_shell_keeps_the_path() {
    let site = Site::new();
    site.put("~/tools/own-tool", "#!/bin/sh\necho found");
    site.sh("chmod +x ~/tools/own-tool");
    for (runtime, shells) in [("sandbox", "bash sh"), ("landlock", "bash")] {
        let mut command = site.serve_command(&["--tools-runtime", runtime]);
        command.env("PATH", format!("{}:/usr/bin:/bin", site.path("~/tools").display()));
        let found = Server::start(&site, command)
            .sh(&format!("for shell in {shells}; do $shell -lc own-tool; done"));
        assert_eq!(found, "found\n".repeat(shells.split(' ').count()));
    }
}

#[test]
fn a_project_that_is_opened_through_a_link_answers_to_both_paths() {
    let site = Site::new();
    site.sh("mkdir ~/links; ln -s ../project ~/links/app; cd ~/links/app; $TOOLGATE run sh -c \"echo one > $PWD/by-folder\"");
    let link = site.path("~/links/app").display().to_string();
    site.serve(&["--workspace", &link]).write(&format!("{link}/by-flag"), "two\n");
    assert_eq!(site.sh("cat by-folder by-flag"), "one\ntwo\n");
}

#[test]
fn a_wheels_data_and_a_venv_in_cargos_folder_are_copied_too() {
    let (site, packages) = (Site::new(), "target/prefix/lib/python3/site-packages");
    site.put("target/.rustc_info.json", "");
    site.put(&format!("{packages}/a-1.dist-info/RECORD"), "../../../man/a.1,sha256=a,6\n");
    site.sh("echo users > ~/stored; mkdir target/prefix/man; ln ~/stored target/prefix/man/a.1");
    site.says(&["run", "--", "sh", "-c", "echo agents >> target/prefix/man/a.1"]);
    assert_eq!(
        (&*site.get("~/stored"), &*site.get("target/prefix/man/a.1")),
        ("users\n", "users\nagents\n")
    );
}

#[test]
fn a_busy_command_neither_puts_the_copies_off_nor_loses_its_own_writes() {
    let site = Site::new();
    site.put("~/stored", "users\n");
    let server = site.serve(&[]);
    let busy = "mkdir node_modules; exec 4>node_modules/log; ln node_modules/log own; touch started
        until test -e go; do touch node_modules/a; rm node_modules/a; sleep 0.2; done; echo kept >&4";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the command runs", || site.path("started").exists());
            site.sh("ln ~/stored node_modules/file");
            eventually("it is copied", || site.sh("stat -c %h ~/stored") == "1\n");
            site.put("go", "");
        });
        server.sh(busy);
    });
    assert_eq!(site.get("node_modules/log"), "kept\n");
}
