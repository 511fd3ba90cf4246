use serde_json::{Value, json};

use crate::harness::Server;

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
