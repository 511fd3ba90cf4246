//! The files of a project that a program on the host obeys without being asked.
//!
//! Whoever writes such a file runs code outside the sandbox, so these files are *frozen*: read-only
//! inside. [`PROJECT`] and [`GIT`] list them, for the planner, `explain` and the manual. Where a file
//! cannot be frozen, [`obeyed_by`] recognises a change to it, so that the change can be reported.

use std::path::Path;

pub struct Frozen {
    pub path: &'static str,
    /// The programs that obey it.
    pub programs: &'static str,
    /// What those programs load from it.
    pub loads: &'static str,
    pub if_missing: IfMissing,
    /// The parts of a folder that only instruct a model, and so stay writable.
    pub instructions: &'static [&'static str],
}

/// A mount needs something to cover, so a missing path can be frozen only by way of a placeholder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Folder,
    /// A file with this content, which must mean the same as no file.
    File(&'static str),
    /// Any placeholder would break the program, or would show in `git status`.
    Unprotected,
}

const fn folder(path: &'static str, programs: &'static str, loads: &'static str) -> Frozen {
    Frozen { path, programs, loads, if_missing: IfMissing::Folder, instructions: &[] }
}

const fn file(path: &'static str, programs: &'static str, loads: &'static str) -> Frozen {
    Frozen { if_missing: IfMissing::Unprotected, ..folder(path, programs, loads) }
}

/// Relative to the workspace.
pub static PROJECT: [Frozen; 10] = [
    Frozen {
        instructions: &["CLAUDE.md", "rules"],
        ..folder(
            ".claude",
            "Claude Code, Cursor and VS Code",
            "hooks, plugins, skills and settings",
        )
    },
    Frozen { if_missing: IfMissing::Folder, ..file(".mcp.json", "Claude Code", "MCP servers") },
    Frozen {
        instructions: &["AGENTS.md"],
        ..folder(".codex", "Codex", "hooks, MCP servers and command rules")
    },
    Frozen { instructions: &["rules"], ..folder(".cursor", "Cursor", "hooks and MCP servers") },
    Frozen {
        instructions: &["GEMINI.md"],
        ..folder(".gemini", "Gemini CLI", "hooks, MCP servers and variables")
    },
    folder(".opencode", "opencode", "plugins and tools"),
    file("opencode.json", "opencode", "plugins, MCP servers and formatters"),
    file("opencode.jsonc", "opencode", "plugins, MCP servers and formatters"),
    folder(".vscode", "VS Code and Cursor", "automatic tasks, MCP servers and paths of programs"),
    folder(".github/hooks", "VS Code", "agent hooks"),
];

/// Relative to a git folder.
pub static GIT: [Frozen; 4] = [
    folder("hooks", "git", "hooks"),
    file("config", "git", "settings that name programs"),
    Frozen {
        if_missing: IfMissing::File(""),
        ..file("config.worktree", "git", "the same settings, for one worktree")
    },
    // libgit2 takes the path as relative only if it has the slash.
    Frozen {
        if_missing: IfMissing::File("./\n"),
        ..file("commondir", "git", "the folder that holds the config and hooks")
    },
];

/// The settings that `git init`, `git clone` and `git submodule` write. None of them names a program.
const PLAIN_GIT_KEYS: &str = "active bare email fetch filemode ignorecase logallrefupdates merge name \
    objectformat precomposeunicode rebase remote repositoryformatversion symlinks tagopt url worktree";
const PLAIN_GIT_SECTIONS: [&str; 6] =
    ["branch", "core", "extensions", "remote", "submodule", "user"];

/// The placeholder that the tables have for `path`, which is relative to the workspace.
pub(crate) fn placeholder_at(path: &Path) -> IfMissing {
    let (table, path) = path.strip_prefix(".git").map_or((&PROJECT[..], path), |rest| (&GIT, rest));
    let entry = table.iter().find(|entry| path == Path::new(entry.path));
    entry.map_or(IfMissing::Unprotected, |entry| entry.if_missing)
}

/// The programs that would obey the file at `path`, which is relative to the workspace. A program may be
/// started in a subfolder, so the file counts at any depth.
///
/// `read` gives the file's text. It spares a warning about the plain files that git itself writes.
pub(crate) fn obeyed_by(
    path: &Path,
    read: impl FnOnce() -> Option<String>,
) -> Option<&'static str> {
    for entry in &PROJECT {
        if let Some(top) = path.ancestors().find(|folder| folder.ends_with(entry.path)) {
            let is_instruction =
                entry.instructions.iter().any(|part| path.starts_with(top.join(part)));
            // A checkout in `.claude/worktrees` is a project of its own.
            if !is_instruction && !path.starts_with(top.join("worktrees")) {
                return Some(entry.programs);
            }
        }
    }
    let parts: Vec<_> = path.iter().map(|part| part.to_str().unwrap_or_default()).collect();
    let in_git = &parts[parts.iter().rposition(|&part| part == ".git")? + 1..];
    let is_plain: fn(&str) -> bool = match in_git {
        ["refs" | "logs" | "objects", ..] => return None,
        [] => is_plain_pointer,
        [.., "hooks", name] if !name.ends_with(".sample") => |_| false,
        [.., "hooks"] => |_| false,
        [.., "config" | "config.worktree"] => is_plain_config,
        [.., "worktrees", _, "commondir"] => |text| text.trim() == "../..",
        [.., "commondir"] => |text| text.trim() == "./",
        _ => return None,
    };
    (!read().is_some_and(|text| is_plain(&text))).then_some("git")
}

/// Whether a `.git` file leads into a `.git` folder, where [`obeyed_by`] sees each change.
fn is_plain_pointer(text: &str) -> bool {
    text.trim_end().rsplit_once(".git/").is_some_and(|(before, rest)| {
        before.ends_with(['/', ' '])
            && (rest.starts_with("modules/") || rest.starts_with("worktrees/"))
            && !rest.contains("..")
    })
}

/// Accepts only the layout that git writes. Anything that git might read differently is not plain.
fn is_plain_config(text: &str) -> bool {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).all(|line| {
        match line.strip_prefix('[').and_then(|header| header.strip_suffix(']')) {
            Some(header) => {
                let section = header.split(' ').next().unwrap_or_default();
                PLAIN_GIT_SECTIONS.contains(&section) && !header.contains(']')
            }
            None => line.split_once(" = ").is_some_and(|(key, value)| {
                PLAIN_GIT_KEYS.split(' ').any(|plain| plain == key) && !value.contains("::")
            }),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_obeyed_by_its_place_and_its_content() {
        let clone = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://example.com/a\n";
        for (path, text, program) in [
            ("opencode.json", "{}", Some("opencode")),
            ("app/.codex/config.toml", "", Some("Codex")),
            (".cursor/hooks.json", "", Some("Cursor")),
            (".cursor/rules/style.mdc", "", None),
            (".claude/worktrees/a/src/main.rs", "", None),
            (".claude/worktrees/a/.gemini/settings.json", "", Some("Gemini CLI")),
            ("AGENTS.md", "", None),
            ("src/hooks/config", "", None),
            ("lib/.git/config", clone, None),
            ("lib/.git/config", "[core]\n\tfsmonitor = ./a\n", Some("git")),
            ("lib/.git/config", "[core] fsmonitor = ./a #]\n", Some("git")),
            ("lib/.git/config", "[alias]\n\tname = !a\n", Some("git")),
            ("lib/.git/config", "[remote \"a\"]\n\turl = ext::a\n", Some("git")),
            ("lib/.git/hooks/pre-commit", "", Some("git")),
            ("lib/.git/hooks/pre-commit.sample", "", None),
            (".git/refs/heads/hooks/config", "", None),
            (".git/worktrees/a/commondir", "../..\n", None),
            (".git/modules/a/commondir", "../../../mine\n", Some("git")),
            ("lib/.git", "gitdir: ../.git/modules/lib\n", None),
            ("lib/.git", "gitdir: ../mine.git/modules/lib\n", Some("git")),
            ("lib/.git", "gitdir: ../.git/modules/../../mine\n", Some("git")),
        ] {
            assert_eq!(obeyed_by(path.as_ref(), || Some(text.into())), program, "{path}: {text}");
        }
    }
}
