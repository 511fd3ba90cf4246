//! Generates git's configuration inside: who the user is, which filters apply, and what git must not
//! touch because it cannot see it.
//!
//! The generated file stands in for the system's config, which is the lowest layer. So the repository's
//! own settings still win.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::WORKSPACE_ALIAS;

use super::query::HostConfig;
use crate::hostfs::git::Repository;
use crate::hostfs::untrusted;
use crate::model::settings::Settings;
use crate::plan::builder::PlanBuilder;
use crate::plan::hiding::ENV_FILES;

/// The user's settings that shape a commit, a pull or a push. Credential helpers, signing and URLs stay outside.
const CARRIED: [&str; 9] = [
    "core.autocrlf",
    "core.eol",
    "init.defaultbranch",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "user.email",
    "user.name",
];

/// The user's other worktrees are read-only inside, and `git gc` would fail on them if it tried to expire
/// anything of theirs.
const NO_EXPIRY: [&str; 3] =
    ["gc.worktreePruneExpire", "gc.reflogExpire", "gc.reflogExpireUnreachable"];

/// A draft's files have new inodes and change times, for which git would read every file again.
const IN_A_COPY: [(&str, &str); 2] = [("core.checkStat", "minimal"), ("core.trustctime", "false")];

/// A blank mask is an empty file with the sticky bit. If git comes to track a hidden file while toolgate
/// runs, this filter gives git the content that it has already, so that the file is never committed empty.
const KEEP_HIDDEN: &str = "if [ -k ./%f ] && [ ! -s ./%f ]; then git cat-file blob :0:%f 2>/dev/null \
    || { echo toolgate: %f is hidden, so it cannot be added >&2; exit 1; }; else cat; fi";

pub(super) fn add(
    builder: &mut PlanBuilder,
    host: &HostConfig,
    repository: Option<&Repository>,
    settings: &Settings,
) {
    let mut config = entry("include.path", "/etc/gitconfig");
    let carried =
        host.0.iter().filter(|setting| setting.is_users && CARRIED.contains(&&*setting.key));
    config.extend(carried.map(|setting| entry(&setting.key, &setting.value)));
    config.extend(NO_EXPIRY.map(|key| entry(key, "never")));
    config.extend(
        IN_A_COPY.iter().filter(|_| settings.draft.is_some()).map(|(key, value)| entry(key, value)),
    );
    config += &filters(host);

    let attributes = users_file(builder, host, "core.attributesfile", "git/attributes");
    config += &add_file(builder, "core.attributesFile", "gitattributes", attributes.clone());
    if let Some((repository, workspace)) = repository.zip(builder.workspace.clone()) {
        let own = repository_config(builder, host, repository, &workspace, settings, attributes);
        let path = builder.own_folder.join("gitconfig-repository");
        builder.add_text(&path, own);
        for git_dir in [&escape(&repository.git_dir), &format!("{WORKSPACE_ALIAS}/.git")] {
            config += &entry(&format!("includeIf.gitdir:{git_dir}.path"), &path.to_string_lossy());
        }
    }
    let path = builder.own_folder.join("gitconfig");
    builder.add_text(&path, config);
    builder.set("GIT_CONFIG_SYSTEM", path);
}

/// The same settings as variables, for a place where toolgate can put no file.
pub(in crate::plan) fn variables_for_remote_draft(host: &HostConfig) -> BTreeMap<String, OsString> {
    let carried = host.0.iter().filter(|setting| CARRIED.contains(&&*setting.key));
    // A pod's workspace belongs to root, whoever works in it.
    let all: Vec<_> = (carried.map(|setting| (&*setting.key, &*setting.value)))
        .chain(IN_A_COPY)
        .chain([("safe.directory", WORKSPACE_ALIAS)])
        .collect();
    let numbered = all.iter().enumerate().flat_map(|(index, (key, value))| {
        [
            (format!("GIT_CONFIG_KEY_{index}"), key.into()),
            (format!("GIT_CONFIG_VALUE_{index}"), value.into()),
        ]
    });
    numbered.chain([("GIT_CONFIG_COUNT".into(), all.len().to_string().into())]).collect()
}

/// Carries the user's filters in, such as that of LFS, and makes every filter required. Git skips a filter
/// that is unknown or that fails, and would then commit the file's raw bytes.
fn filters(host: &HostConfig) -> String {
    let (mut drivers, mut carried) = (BTreeSet::new(), String::new());
    for setting in &host.0 {
        if let ("filter", Some(driver), "clean" | "smudge" | "process") = setting.parts() {
            drivers.insert(driver);
            carried.extend(setting.is_users.then(|| entry(&setting.key, &setting.value)));
        }
    }
    drivers.into_iter().map(required_filter).chain([carried]).collect()
}

/// A required filter must have both directions, so each starts as a plain copy.
fn required_filter(driver: &str) -> String {
    let settings = [("clean", "cat"), ("smudge", "cat"), ("required", "true")];
    settings.map(|(name, value)| entry(&format!("filter.{driver}.{name}"), value)).concat()
}

/// The settings that apply only to the workspace's own repository.
fn repository_config(
    builder: &mut PlanBuilder,
    host: &HostConfig,
    repository: &Repository,
    root: &Path,
    settings: &Settings,
    users_attributes: String,
) -> String {
    // In a subfolder, all else in the work tree is ignored, since its untracked files are hidden.
    let (mut ignored, mut prefix) =
        (users_file(builder, host, "core.excludesfile", "git/ignore"), String::new());
    for step in root.strip_prefix(&repository.work_tree).into_iter().flatten() {
        ignored += &format!("{prefix}/*\n");
        prefix += &format!("/{}", escape(step.as_ref()));
        ignored += &format!("!{prefix}\n");
    }

    let keys = settings.key_files.iter().filter_map(|file| {
        builder.machine.folder.join(file).canonicalize().ok()?.to_str().map(Into::into)
    });
    let globs =
        ENV_FILES.map(String::from).into_iter().chain(settings.hide.iter().cloned()).chain(keys);
    let mut attributes = String::new();
    for pattern in globs.map(|glob| format!("{prefix}/{}", anchored(&glob, root))) {
        // `git add -A` would stop at a file that is hidden but not ignored.
        ignored += &format!("{pattern}\n");
        attributes += &format!("{} filter=toolgate-hidden\n", quote(&pattern));
    }
    // `git clean` and `git stash -u` would fail on a placeholder, which they cannot remove.
    for empty in builder.freeze.empty() {
        if let Ok(path) = empty.path.strip_prefix(root) {
            let only_folder = if empty.content.is_none() { "/" } else { "" };
            ignored += &format!("{prefix}/{}{only_folder}\n", escape(path));
        }
    }

    required_filter("toolgate-hidden")
        + &entry("filter.toolgate-hidden.clean", KEEP_HIDDEN)
        + &add_file(builder, "core.excludesFile", "gitignore", ignored)
        + &add_file(
            builder,
            "core.attributesFile",
            "gitattributes-repository",
            attributes + &users_attributes,
        )
}

/// A `--hide` glob as a git pattern that starts at the workspace.
fn anchored(glob: &str, root: &Path) -> String {
    let in_workspace = [root, Path::new(WORKSPACE_ALIAS)]
        .iter()
        .find_map(|root| Path::new(glob).strip_prefix(root).ok()?.to_str());
    in_workspace
        .or(glob.strip_prefix("./"))
        .or(glob.strip_prefix('/'))
        .map_or_else(|| format!("**/{glob}"), Into::into)
}

/// The text of the user's own file that `key` names, or else of `default` in the user's config folder.
fn users_file(builder: &PlanBuilder, host: &HostConfig, key: &str, default: &str) -> String {
    let named = host.0.iter().rfind(|setting| setting.is_users && setting.key == key);
    let xdg = builder
        .machine
        .variable("XDG_CONFIG_HOME")
        .map_or_else(|| "~/.config".into(), PathBuf::from);
    let path = named.map_or_else(|| xdg.join(default), |setting| setting.value.clone().into());
    let route = untrusted::Route::outside(&builder.machine.in_home(&path), &builder.writable);
    route
        .and_then(|route| untrusted::read_text(&route.end))
        .map(|text| text + "\n")
        .unwrap_or_default()
}

/// Adds a generated file, and returns the setting that names it. An empty file needs neither.
fn add_file(builder: &mut PlanBuilder, key: &str, name: &str, text: String) -> String {
    if text.is_empty() {
        return text;
    }
    let path = builder.own_folder.join(name);
    builder.add_text(&path, text);
    entry(key, &path.to_string_lossy())
}

/// One setting, with a section of its own.
fn entry(key: &str, value: &str) -> String {
    let ((section, rest), value) = (key.split_once('.').unwrap_or_default(), quote(value));
    match rest.rsplit_once('.') {
        Some((subsection, name)) => {
            format!("[{section} {}]\n\t{name} = {value}\n", quote(subsection))
        }
        None => format!("[{section}]\n\t{rest} = {value}\n"),
    }
}

fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// A path as a glob that matches only itself.
fn escape(path: &Path) -> String {
    let mut glob = String::new();
    for character in path.to_string_lossy().chars() {
        match character {
            '\n' => glob.push('?'),
            '\\' | '*' | '?' | '[' | ' ' => glob.extend(['\\', character]),
            _ => glob.push(character),
        }
    }
    glob
}
