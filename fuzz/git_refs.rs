//! The hook is a script, so no coverage guides this one. A stand-in for git notes what would be pushed.
#![no_main]

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

const HOOK: &str = include_str!("../crates/gateway/src/services/plugins/git/pre-receive");
/// Commit 1 is the only ancestor of any other.
const GIT: &str = r#"#!/bin/sh
case $1 in
  merge-base) case $3 in *1) ;; *) false ;; esac ;;
  push) printf '%s\n' "$@" ;;
  *) exec /usr/bin/git "$@" ;;
esac
"#;
const HARMLESS: [&str; 12] = [
    "refs/heads/",
    "refs/tags/",
    "refs/",
    "main",
    "release/",
    "x",
    "/",
    "+",
    "-",
    "$(x)",
    "'\";",
    "é",
];
/// Git passes on whatever name the client sends, even one that makes a further line.
const MALFORMED: [&str; 4] =
    ["*", "\\", ":", "\n0000000000000000000000000000000000000000 --force refs/heads/x"];

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("git"), GIT).unwrap();
    fs::set_permissions(folder.path().join("git"), fs::Permissions::from_mode(0o755)).unwrap();
    folder
});

libfuzzer_sys::fuzz_target!(|updates: Vec<(u8, u8, [u8; 3])>| {
    let name = |parts: &[u8; 3]| {
        let known = [&HARMLESS[..], &MALFORMED].concat();
        let parts = parts.iter().take(2 + usize::from(parts[2] > 127));
        parts.map(|&part| known[usize::from(part) % known.len()]).collect::<String>()
    };
    let updates: Vec<_> =
        updates.iter().take(3).map(|(old, new, parts)| (old % 3, new % 3, name(parts))).collect();
    let mut hook = Command::new("/bin/sh");
    hook.args(["-c", HOOK]).env("PATH", format!("{}:/usr/bin:/bin", FOLDER.path().display()));
    hook.envs([
        ("TOOLGATE_PROTECTED", "main release/*"),
        ("TOOLGATE_FORCE", "false"),
        ("TOOLGATE_URL", "URL"),
        ("TOOLGATE_REPORT", "/dev/null"),
    ]);
    let mut hook =
        hook.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines: String =
        updates.iter().map(|(old, new, name)| format!("{old:040} {new:040} {name}\n")).collect();
    let _ = hook.stdin.take().unwrap().write_all(lines.as_bytes());

    let pushed = String::from_utf8(hook.wait_with_output().unwrap().stdout).unwrap();
    let is_fine = |(old, new, name): &(u8, u8, String)| {
        let is_protected = name == "refs/heads/main" || name.starts_with("refs/heads/release/");
        let (is_branch, is_tag) = (name.starts_with("refs/heads/"), name.starts_with("refs/tags/"));
        let is_malformed = name.ends_with('/')
            || name.contains("//")
            || MALFORMED.iter().any(|part| name.contains(part));
        !is_malformed
            && !is_protected
            && (*old == 0 && (is_branch || is_tag) || is_branch && *old == 1 && *new != 0)
    };
    assert_eq!(!pushed.is_empty(), updates.iter().all(is_fine), "{lines}");
    if !pushed.is_empty() {
        let names: Vec<_> = pushed
            .lines()
            .filter(|word| !word.starts_with("--"))
            .filter_map(|word| Some(word.split_once(':')?.1))
            .collect();
        assert_eq!(names, updates.iter().map(|(.., name)| name).collect::<Vec<_>>());
    }
});
