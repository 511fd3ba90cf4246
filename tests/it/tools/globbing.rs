use serde_json::{Value, json};

use crate::harness::{Server, Site};

on_every_runtime!(
    a_listing_is_sorted_and_counts_all,
    globs_match_at_any_depth_unless_anchored,
    brackets_and_braces_in_folder_names_match_themselves,
    a_repository_follows_gitignore_and_keeps_git_shut,
    bulk_folders_are_shown_but_not_entered,
    every_path_returned_can_be_read_back,
    a_link_loop_ends,
    bad_arguments_are_named,
);

/// A repository as far as searching goes, which needs no git in the runtime.
const REPOSITORY: &str = "mkdir -p .git/.ci && touch .git/HEAD .git/x.c .git/.ci/x.yml";

fn paths(tools: &Server, mut params: Value) -> Vec<String> {
    params.as_object_mut().unwrap().entry("path").or_insert(".".into());
    let text = tools.text("file_glob_search", params);
    text.lines().take_while(|line| !line.is_empty()).map(Into::into).collect()
}

fn a_listing_is_sorted_and_counts_all(tools: &Server) {
    tools.sh("mkdir -p d/e && touch z d/a d/e/b");
    let base = tools.call("get_info", json!({}))["cwd"].clone();
    assert_eq!(
        tools.call("file_glob_search", json!({"path": ".", "type": "all", "limit": 2})),
        json!({
            "plain_text_response": "d/\nd/a\n\n---\nTotal matches: 5\n",
            "entries": [{"path": "d", "type": "dir"}, {"path": "d/a", "type": "file"}],
            "base": base,
        })
    );
    assert_eq!(paths(tools, json!({"type": "dir"})), ["d/", "d/e/"]);
    assert_eq!(paths(tools, json!({"path": "d", "max_depth": 1})), ["a"]);

    tools.sh("cd d/e && touch $(seq 1000 1200)");
    let many = paths(tools, json!({"path": "d/e", "limit": 500}));
    assert_eq!(many, (1000..1100).map(|n| n.to_string()).collect::<Vec<_>>());
}

fn globs_match_at_any_depth_unless_anchored(tools: &Server) {
    tools.sh("mkdir -p src/deep lib/src && touch a.c src/b.h src/deep/c.c lib/src/d.c e.rs");
    assert_eq!(
        paths(tools, json!({"include": "*.{c,h}"})),
        ["a.c", "lib/src/d.c", "src/b.h", "src/deep/c.c"]
    );
    assert_eq!(paths(tools, json!({"include": "src/*"})), ["lib/src/d.c", "src/b.h"]);
    assert_eq!(paths(tools, json!({"include": "/src/**"})), ["src/b.h", "src/deep/c.c"]);
    assert_eq!(paths(tools, json!({"exclude": "src"})), ["a.c", "e.rs"]);
}

fn brackets_and_braces_in_folder_names_match_themselves(tools: &Server) {
    let files = [
        ("app/[lang]/(shop)/**", "app/[lang]/(shop)/cart/page.tsx"),
        ("app/[id]/*.tsx", "app/[id]/page.tsx"),
        ("app/[id]/*.[jt]s", "app/[id]/route.ts"),
        ("[user-id]/*", "app/[user-id]/page.tsx"),
        ("/app/[[...slug]]/*.{ts,tsx}", "app/[[...slug]]/page.tsx"),
        ("{{cookiecutter.name}}/*.py", "{{cookiecutter.name}}/setup.py"),
    ];
    files.iter().for_each(|(_, file)| tools.write(file, "hit\n"));
    for (glob, file) in files {
        assert_eq!(paths(tools, json!({"include": glob})), [file]);
        assert!(!paths(tools, json!({"exclude": glob})).contains(&file.into()), "{glob}");
        let found =
            tools.text("grep_search", json!({"path": ".", "pattern": "hit", "include": glob}));
        assert_eq!(found, format!("{file}:hit\n\n---\nTotal matches: 1\n"));
    }
}

fn a_repository_follows_gitignore_and_keeps_git_shut(tools: &Server) {
    tools.sh(REPOSITORY);
    tools.sh("mkdir -p .ci build/sub && touch .ci/a.yml build/b.c build/sub/no.c && echo no.c > .gitignore");
    assert_eq!(paths(tools, json!({"include": ".ci/*.yml"})), [".ci/a.yml"]);
    assert_eq!(paths(tools, json!({"include": "*.{c,h}"})), ["build/b.c"]);
    assert_eq!(paths(tools, json!({"path": "build"})), ["b.c"]);
    assert_eq!(paths(tools, json!({"type": "dir"})), [".ci/", ".git/", "build/"]);
}

fn bulk_folders_are_shown_but_not_entered(tools: &Server) {
    tools.sh("mkdir -p node_modules/x src && touch node_modules/x/i.js src/i.js && echo src > .gitignore");
    assert_eq!(
        paths(tools, json!({"type": "all"})),
        [".gitignore", "node_modules/", "src/", "src/i.js"]
    );
    assert_eq!(paths(tools, json!({"path": "node_modules"})), ["x/i.js"]);
}

fn every_path_returned_can_be_read_back(tools: &Server) {
    tools.sh(REPOSITORY);
    tools.sh(r#"mkdir größe && for name in größe/値.txt 'a"b.txt' ' -x' 'c\x41' "$(printf 'l\374\nn')"; do
        echo hit > "$name"; done"#);
    let listed = paths(tools, json!({}));
    assert_eq!(listed, [" -x", "a\"b.txt", r"c\x41", "größe/値.txt", r"l\xFC\x0An"]);
    let grepped = tools.text("grep_search", json!({"path": ".", "pattern": "hit"}));
    for path in listed {
        assert_eq!(tools.read(&path), "hit\n");
        assert_contains!(grepped, format!("{path}:hit\n"));
    }
}

fn a_link_loop_ends(tools: &Server) {
    tools.sh("mkdir d && echo hit > d/f && ln -s .. d/up && ln -s self self");
    assert_eq!(paths(tools, json!({"type": "all"})), ["d/", "d/f", "d/up/", "self"]);
    let found = tools.text("grep_search", json!({"path": ".", "pattern": "hit"}));
    assert_eq!(found, "d/f:hit\n\n---\nTotal matches: 1\n");
}

fn bad_arguments_are_named(tools: &Server) {
    let error = |params| tools.failure("file_glob_search", params);
    assert!(error(json!({"path": ".", "type": "link"})).starts_with("invalid type: link"));
    assert_contains!(error(json!({"path": ".", "include": "[a"})), "invalid glob [a");
    assert_contains!(error(json!({"path": "gone"})), "cannot search gone: No such file");
}

/// The worker keeps its listings, so each step checks that no search is out of date.
#[test]
fn after_each_change_a_search_lists_what_git_lists() {
    let site = Site::new();
    site.sh("git init -q && mkdir -p .git/info");
    let (tools, mut random) = (site.serve(&[]), fastrand::Rng::with_seed(3));
    for _ in 0..60 {
        let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
        let (folder, name) = (pick(&[".", "a", "a/b", "c"]), pick(&["x.c", "y.o", "z"]));
        let rule = pick(&["*.o", "!y.o", "/z", "b/", "a/*.c", "!*.c", "z"]);
        let step = pick(&[
            "touch $D/$N",
            "touch $D/$N",
            "rm -f $D/$N",
            "echo \"$R\" >> $D/.gitignore",
            "echo \"$R\" > $D/.gitignore",
            "rm -f $D/.gitignore",
            "echo \"$R\" > .git/info/exclude",
            "mv a swap && mv c a && mv swap c",
        ]);
        // A folder that has only just changed is not kept.
        site.sh(&format!("D={folder} N={name} R='{rule}'; mkdir -p a/b c; {step}; sleep 0.03"));
        for base in [".", "a"] {
            let by_git = site
                .sh(&format!("cd {base} && git ls-files -o --exclude-standard | LC_ALL=C sort"));
            let found = paths(&tools, json!({"path": base}));
            let found = found.iter().filter(|path| site.path(base).join(path).is_file());
            assert_eq!(Vec::from_iter(found), Vec::from_iter(by_git.lines()), "{step} in {folder}");
        }
    }
}

#[test]
fn a_folder_that_was_listed_is_not_listed_once_it_is_hidden_or_locked() {
    let site = Site::new();
    site.sh("mkdir open keys && touch open/a keys/b && sleep 0.03");
    let tools = site.serve(&["--hide=secret"]);
    assert_eq!(paths(&tools, json!({})), ["keys/b", "open/a"]);
    site.sh("mv keys secret && sleep 0.03");
    assert_eq!(paths(&tools, json!({})), ["open/a"]);
    site.sh("touch c && chmod 0 open && sleep 0.03");
    assert_eq!(paths(&tools, json!({})), ["c"]);
    site.sh("chmod 755 open");
}

#[test]
fn a_fifo_in_the_place_of_ignore_rules_stalls_no_search() {
    let site = Site::with_repository();
    site.sh("mkdir d && touch d/a && mkfifo d/.gitignore");
    assert_eq!(paths(&site.serve(&[]), json!({"include": "a"})), ["d/a"]);
}
