//! Undoing some calls, some files or some hunks.

use crate::harness::Site;

#[test]
fn several_ids_are_undone_as_one() {
    let site = Site::new();
    let [first, _, third] = ["a", "b", "c"].map(|name| {
        site.says(&["run", "touch", name]);
        site.last_call()["id"].as_str().unwrap().to_owned()
    });
    site.says(&["undo", &third, &first]);
    assert_eq!(site.sh("ls"), "b\n");
    site.says(&["undo", site.last_call()["id"].as_str().unwrap()]);
    assert_eq!(site.sh("ls"), "a\nb\nc\n");
}

#[test]
fn globs_choose_the_files_to_undo_and_to_keep() {
    let site = Site::new();
    site.says(&[
        "run",
        "sh",
        "-c",
        "mkdir -p src/deep docs; touch src/a.rs src/deep/b.rs src/c.txt docs/d.md e.md",
    ]);
    let files = || site.sh("find . -type f | sort | tr '\\n' ' '");
    site.says(&["undo", "--path=src/**/*.rs", "--keep=src/a.rs"]);
    assert_eq!(files(), "./docs/d.md ./e.md ./src/a.rs ./src/c.txt ");
    assert_eq!(site.says(&["diff", "--name-only"]), "docs/d.md\ne.md\nsrc/a.rs\nsrc/c.txt\n");
    assert_contains!(site.complains(&["undo", "--keep=doc"]), "--keep doc matches none");
    site.says(&["undo", "--keep=docs"]);
    assert_eq!(files(), "./docs/d.md ");
    assert_contains!(site.complains(&["undo", "--path=*.py"]), "nothing to undo");
}

#[test]
fn hunks_are_undone_one_by_one() {
    let site = Site::new();
    site.sh("seq 40 > list");
    site.says(&["run", "sed", "-i", "s/^2$/two/; s/^20$/twenty/; s/^39$/last/", "list"]);
    let words = || site.sh("grep '[a-z]' list | tr '\\n' ' '");
    site.sh("! printf 'n\\nq\\n' | $TOOLGATE undo -p");
    assert_eq!(words(), "two twenty last ");
    site.sh("printf 'n\\ny\\nn\\n' | $TOOLGATE undo -p");
    assert_eq!(words(), "two last ");
    site.says(&["undo"]);
    assert_eq!(site.get("list"), site.sh("seq 40"));
}

#[test]
fn a_path_that_names_a_changed_file_is_no_glob() {
    let site = Site::new();
    site.says(&["run", "touch", "[id]", "i"]);
    site.says(&["undo", "--path=[id]"]);
    assert_eq!(site.sh("ls"), "i\n");
}
