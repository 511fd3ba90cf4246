//! What an empty result or a missing file says about the reason.

use serde_json::{Value, json};

use crate::harness::{Server, Site};

on_every_runtime!(
    a_missing_path_names_the_near_miss,
    every_tool_that_takes_a_path_names_the_near_miss,
    an_empty_search_names_the_matches_that_it_skipped,
    skipped_files_that_do_not_match_get_no_note,
    a_glob_that_matches_nothing_names_the_near_miss,
    an_error_cuts_a_huge_argument,
);

const EMPTY: &str = "\n---\nTotal matches: 0\n";

/// What follows the total of a search that must find nothing.
#[track_caller]
fn notes(tools: &Server, tool: &str, mut params: Value) -> String {
    params.as_object_mut().unwrap().entry("path").or_insert(".".into());
    let text = tools.text(tool, params);
    text.strip_prefix(EMPTY).expect(&text).to_owned()
}

fn a_missing_path_names_the_near_miss(tools: &Server) {
    for file in ["src/Button.tsx", "src/cafe\u{301}.md", "lib/util/parser.rs", "1\u{202F}PM.txt"] {
        tools.write(file, "");
    }
    tools.sh("ln -s gone link");
    for (path, advice) in [
        ("SRC/button.tsx", "A similar path exists: src/Button.tsx (the case differs)"),
        ("src/caf\u{E9}.md", "src/cafe\u{301}.md (the Unicode normalisation differs"),
        ("1 PM.txt", "1\u{202F}PM.txt (the Unicode normalisation differs"),
        ("src/Butotn.tsx", "src/Button.tsx (the spelling differs)"),
        ("lib/utils/parser.rs", "lib/util/parser.rs (the spelling differs)"),
        ("src/Button.js", "src/Button.tsx (the extension differs)"),
        ("src/parser.rs", "The same name exists in another folder: lib/util/parser.rs"),
        ("link/a", "link is a symlink to gone, which is missing"),
    ] {
        let error = tools.cannot_read(path);
        assert!(error.starts_with(&format!("cannot read {path}: No such file or directory. ")));
        assert_contains!(error, advice);
    }
    assert_eq!(tools.cannot_read("src/a.c"), "cannot read src/a.c: No such file or directory");
}

fn every_tool_that_takes_a_path_names_the_near_miss(tools: &Server) {
    tools.write("Docs/a", "a");
    let params = json!({"path": "docs/a", "oldText": "a", "newText": "b"});
    assert_contains!(tools.failure("patch", params), "exists: Docs/a (");
    let params = json!({"path": "docs", "pattern": "a"});
    assert_contains!(tools.failure("grep_search", params.clone()), "exists: Docs (");
    assert_contains!(tools.failure("file_glob_search", params), "exists: Docs (");
}

fn an_empty_search_names_the_matches_that_it_skipped(tools: &Server) {
    tools.sh("mkdir -p dist/js src/deep && echo one > dist/js/a.js && echo two > src/deep/b.c");
    tools.put_bytes("c.bin", b"\0three");
    let glob = |params| notes(tools, "file_glob_search", params);
    let grep = |params| notes(tools, "grep_search", params);
    let skipped = |why: &str, path: &str| format!("[matches, but was skipped ({why}): {path}");
    let generated = skipped("in a folder of generated files", "dist/js/a.js");
    assert_contains!(grep(json!({"pattern": "one"})), generated);

    tools.sh("mkdir .git && echo dist > .gitignore && ln -s ../dist/js src/link");
    let ignored = skipped("ignored by git", "dist/js/a.js");
    let advice = ". To search a skipped file or folder, pass it as path]\n";
    assert_eq!(glob(json!({"include": "js/*.js"})), ignored.clone() + advice);
    assert_contains!(grep(json!({"pattern": "one"})), ignored);
    let found = tools.text("grep_search", json!({"path": "dist", "pattern": "one"}));
    assert_eq!(found, "js/a.js:one\n\n---\nTotal matches: 1\n");

    let behind_link = skipped("behind a symlink", "link/a.js");
    assert_contains!(grep(json!({"path": "src", "pattern": "one"})), behind_link);
    assert_eq!(grep(json!({"pattern": "three"})), skipped("binary", "c.bin]\n"));
    let excluded = skipped("left out by exclude", "src/deep/b.c]\n");
    assert_eq!(grep(json!({"pattern": "two", "exclude": "deep"})), excluded);
    let too_deep = skipped("deeper than max_depth", "src/deep/b.c]\n");
    assert_eq!(glob(json!({"include": "*.c", "max_depth": 2})), too_deep);
}

fn skipped_files_that_do_not_match_get_no_note(tools: &Server) {
    tools.sh(
        "mkdir .git dist && echo dist > .gitignore && echo one > dist/a.js && echo two > .git/HEAD",
    );
    tools.put_bytes("c.bin", b"\0three");
    assert_eq!(notes(tools, "grep_search", json!({"pattern": "two"})), "");
    assert_eq!(notes(tools, "grep_search", json!({"pattern": "one", "include": "*.bin"})), "");
    assert_eq!(notes(tools, "file_glob_search", json!({"include": "*.py"})), "");
}

fn a_glob_that_matches_nothing_names_the_near_miss(tools: &Server) {
    tools.write("src/ui/Button.tsx", "hit\n");
    tools.write("cafe\u{301}/menu.md", "hit\n");
    for (glob, note) in [
        ("ui/button.*", "the case or Unicode normalisation differs): src/ui/Button.tsx]"),
        ("caf\u{E9}/*.md", "the case or Unicode normalisation differs): cafe\u{301}/menu.md]"),
        ("Buton.tsx", "the spelling differs): src/ui/Button.tsx]"),
        ("src/*.tsx", "matches in another folder: src/ui/Button.tsx"),
        ("ui", "matches only folders: src/ui/. Add /**"),
    ] {
        let params = json!({"include": glob, "pattern": "hit"});
        assert_contains!(notes(tools, "file_glob_search", params.clone()), note);
        assert_contains!(notes(tools, "grep_search", params), note);
    }
}

#[test]
fn an_empty_search_names_the_hidden_files() {
    let site = Site::new();
    site.put(".env", "TOKEN=1");
    site.put("keys/a", "TOKEN=2");
    let params = json!({"path": ".", "pattern": "TOKEN"});
    assert_contains!(site.serve(&["--unsecure"]).text("grep_search", params.clone()), "matches: 2");
    let tools = site.serve(&["--hide=keys"]);
    assert_eq!(notes(&tools, "grep_search", params), "[not searched (hidden): .env, keys/]\n");
    let unrelated = json!({"pattern": "absent"});
    assert_eq!(notes(&tools, "grep_search", unrelated), "[not searched (hidden): .env, keys/]\n");
}

fn an_error_cuts_a_huge_argument(tools: &Server) {
    let check = |tool, params: Value| {
        let error = tools.failure(tool, params);
        assert!(error.len() < 1000, "{tool}: {} bytes: {error:.300}", error.len());
        error
    };
    for path in ["é".repeat(2_500_000), "a/".repeat(2_500_000) + "end"] {
        let params =
            json!({"path": path, "content": "", "pattern": "a", "oldText": "a", "newText": "b"});
        for tool in ["read_file", "write_file", "patch", "grep_search", "file_glob_search"] {
            let error = check(tool, params.clone());
            assert!(error.contains("bytes cut") && error.ends_with("too long"), "{error}");
        }
    }
    for argument in ["include", "exclude", "type"] {
        check("file_glob_search", json!({"path": ".", argument: "[".repeat(5_000_000)}));
        check("file_glob_search", json!({"path": ".", argument: "[".repeat(5_000)}));
    }
}
