//! No ignore rule that an agent writes makes undo track less.

use rustix::process::Signal;
use serde_json::json;

use super::changes;
use crate::harness::{Server, Site};

/// Flags that give the workspace another stored snapshot.
const OTHER_FLAGS: &str = "--hide=*.other";

fn run(site: &Site, flags: &[&str], script: &str) {
    site.says(&[&["run"], flags, &["--", "sh", "-c", script]].concat());
}

/// Whether the next start sees an agent delete `path`. The user then puts the file back.
#[track_caller]
fn is_tracked(site: &Site, flags: &[&str], path: &str) -> bool {
    run(site, flags, &format!("rm {path}"));
    site.put(path, "1");
    changes(&site.last_call()).contains(&format!("deleted {path}"))
}

fn project() -> Site {
    let site = Site::with_repository();
    site.put(".gitignore", "out/\ngen*/\n!general/\n");
    for folder in ["src", "src/deep", "general", "target", "out"] {
        site.put(&format!("{folder}/a"), "1");
    }
    site
}

#[test]
fn an_agents_rule_untracks_nothing_at_the_next_start_whatever_its_flags() {
    for (script, path) in [
        ("echo src/ >> .gitignore", "src/a"),
        ("echo deep > src/.gitignore", "src/deep/a"),
        ("echo src >> .git/info/exclude", "src/a"),
        ("sed -i '/^!/d' .gitignore", "general/a"),
        ("sort -o .gitignore .gitignore", "general/a"),
        ("rm .gitignore .git/info/exclude", "target/a"),
        ("mkdir -p out/x; ln .gitignore out/x/link; echo src >> out/x/link", "src/a"),
    ] {
        let site = project();
        run(&site, &[], &format!("export LC_ALL=C; {script}"));
        assert!(is_tracked(&site, &[OTHER_FLAGS], path), "{script}");
        assert!(is_tracked(&site, &[], path), "{script}");
    }
}

#[test]
fn the_users_own_rules_count_beside_an_agents() {
    let site = project();
    run(&site, &[OTHER_FLAGS], "true");
    run(&site, &[], "echo src/ >> .gitignore");
    assert!(is_tracked(&site, &[], "target/a") && !is_tracked(&site, &[], "out/a"));

    // The agent's line comes and goes, as when the user switches branches.
    site.sh("cp .gitignore ~/rules; sed -i /src/d .gitignore");
    run(&site, &[], "true");
    site.sh("cp ~/rules .gitignore; echo target >> .gitignore");
    for flags in [&[OTHER_FLAGS][..], &[]] {
        assert!(is_tracked(&site, flags, "src/a") && !is_tracked(&site, flags, "target/a"));
    }
    site.sh("echo /src/ >> .git/info/exclude");
    assert!(!is_tracked(&site, &[], "src/a"));
}

#[test]
fn an_agents_rule_holds_only_for_a_folder_that_a_call_makes_anew() {
    let site = project();
    let server = site.serve(&[]);
    server.sh("printf 'src/\\ndist/\\nnotes/\\n' >> .gitignore; mkdir dist; touch dist/a");
    assert_eq!(changes(&site.last_call()), ["modified .gitignore", "created dist/"]);

    site.put("notes/a", "the user's");
    server.sh("mv src moved");
    server.sh("mv moved src");
    server.sh("rm -r src/a notes dist/a");
    assert_eq!(changes(&site.last_call()), ["deleted notes/a", "deleted src/a"]);
    site.says(&["undo"]);
    assert!(is_tracked(&site, &[], "notes/a"));
}

#[test]
fn a_rule_from_a_call_that_is_running_or_was_cut_off_is_not_the_users() {
    for is_killed in [false, true] {
        let site = project();
        let server = site.serve(&[]);
        let command = "echo src/ >> .gitignore; echo up; sleep 300";
        let mut running =
            server.begin(json!({"tool": "exec", "params": {"command": command}, "stream": true}));
        Server::read_until(&mut running, "up");
        if is_killed {
            server.stop(Signal::KILL);
        }
        assert!(is_tracked(&site, &[OTHER_FLAGS], "src/a"));
    }
}

#[test]
fn rules_above_the_workspace_count_only_as_the_user_left_them() {
    let site = project();
    site.put("src/out/a", "1");
    site.sh("git add .gitignore");
    run(&site, &[], "echo deep >> .gitignore");
    let inner = site.at("src");
    assert!(is_tracked(&inner, &[], "deep/a") && !is_tracked(&inner, &[], "out/a"));

    // Without its own `.git`, a workspace is a subfolder of whatever repository lies around it.
    let site = project();
    site.sh("cd ~; git init -q; echo '*' > .gitignore");
    run(&site, &["--unsecure"], "rm -rf .git .gitignore");
    site.put("new/a", "1");
    assert!(
        is_tracked(&site, &["--unsecure"], "src/a") && is_tracked(&site, &["--unsecure"], "new/a")
    );
}

#[test]
fn what_git_tracks_in_an_ignored_folder_is_kept() {
    let site = project();
    for path in ["out/kept/a", "out/cache/a", "gen/a"] {
        site.put(path, "1");
    }
    site.sh("git add -f out/kept/a");
    let server = site.serve(&[]);
    server.sh("true");
    site.sh("git add -f gen/a");
    server.sh("git rm -qr --cached out");
    server.sh("rm out/kept/a out/cache/a gen/a");
    assert_eq!(changes(&site.last_call()), ["deleted gen/a", "deleted out/kept/a"]);
    site.says(&["undo"]);
    assert_eq!(site.get("out/kept/a") + &site.get("gen/a"), "11");
}

#[test]
fn a_start_with_other_flags_tracks_the_folders_that_the_last_start_did() {
    let site = project();
    site.sh("git add -f out/a");
    run(&site, &[], "git rm -q --cached out/a; chmod 0 src");
    run(&site, &["--tools-runtime=landlock"], "chmod 755 src; rm src/a out/a");
    assert_eq!(changes(&site.last_call()), ["deleted out/a", "mode src/", "deleted src/a"]);

    site.sh("echo target >> .gitignore");
    assert!(!is_tracked(&site, &["--hide=*.third"], "target/a"));
}

#[test]
fn after_any_script_the_next_start_tracks_nothing_less() {
    let files = [".gitignore", "src/.gitignore", ".git/info/exclude"];
    let rules = ["*", "src", "/src/", "deep/", "**/deep", "gen*", "general", "target", "!out"];
    let kept = ["general/a", "src/a", "src/deep/a", "target/a"];
    for seed in 0..6 {
        let (site, mut random) = (project(), fastrand::Rng::with_seed(seed));
        let mut script = String::new();
        let mut flags = || [&[][..], &[OTHER_FLAGS], &["--unsecure"]][random.usize(..3)];
        let starts = [(); 5].map(|()| flags());
        for flags in &starts[1..] {
            let (file, rule) = (random.choice(files).unwrap(), random.choice(rules).unwrap());
            let step = match random.u8(..7) {
                0 => format!("rm -f {file}"),
                1 => format!("tac {file} > new; mv new {file}"),
                2 => format!("echo '{rule}' > {file}"),
                3 => format!("echo '{rule}' > rules; ln -sf \"$PWD/rules\" {file}"),
                4 => format!("echo '{rule}' >> {file}; cp -r src new; rm -r src; mv new src"),
                _ => format!("echo '{rule}' >> {file}"),
            };
            run(&site, flags, &step);
            script += &format!("{flags:?} {step}\n");
            // The user's edit to the same file does not vouch for the agent's lines.
            if random.bool() {
                site.sh(&format!("echo '*.log' >> {file}"));
            }
        }
        run(&site, starts[0], &format!("rm {}", kept.join(" ")));
        assert_eq!(
            changes(&site.last_call()),
            kept.map(|path| format!("deleted {path}")),
            "{script}"
        );
    }
}

#[test]
fn a_rule_that_there_is_no_room_to_record_is_not_the_users() {
    let site = project();
    site.configure("{undo: {maxStoreSize: '16m'}}");
    let rules = "{ echo deep; echo target; yes '#' | head -c 600000; }";
    run(&site, &[], &format!("{rules} | tee -a .gitignore > src/.gitignore"));
    for flags in [&[OTHER_FLAGS][..], &[]] {
        assert!(is_tracked(&site, flags, "src/deep/a") && is_tracked(&site, flags, "target/a"));
        assert!(!is_tracked(&site, flags, "out/a"));
    }
}
