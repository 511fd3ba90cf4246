//! Generates git's configuration inside the runtime: the user's identity, and the files to ignore.
//!
//! The generated file replaces the system config, which is git's lowest layer, so the repository's own
//! settings still win.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::base::process::BlockingProcess;
use crate::hostfs::git::Repository;
use crate::hostfs::untrusted;
use crate::model::settings::Settings;
use crate::plan::builder::PlanBuilder;
use crate::plan::hiding::ENV_FILES;

/// The user's settings that shape a commit. Credential helpers, signing and URLs stay outside.
const CARRIED: &str =
    r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|excludesfile))$";
/// A repository's config can include a FIFO, which git would wait on for ever.
const TIME_LIMIT: Duration = Duration::from_secs(2);

pub(super) fn add(
    builder: &mut PlanBuilder,
    query: Query,
    repository: Option<&Repository>,
    settings: &Settings,
) {
    let [path, repository_path, excludes_path] = ["gitconfig", "gitconfig-repository", "gitignore"]
        .map(|name| builder.own_folder.join(name));
    let as_value = |path: &Path| quote(&path.to_string_lossy());
    let mut config = "[include]\n\tpath = /etc/gitconfig\n".to_owned();
    let xdg = builder
        .machine
        .variable("XDG_CONFIG_HOME")
        .map_or_else(|| "~/.config".into(), PathBuf::from);
    let mut own_excludes = xdg.join("git/ignore");
    for (key, value) in query.settings() {
        match key.split_once('.') {
            Some(("core", "excludesfile")) => own_excludes = value.into(),
            Some((section, name)) => {
                config += &format!("[{section}]\n\t{name} = {}\n", quote(&value));
            }
            None => {}
        }
    }

    if let Some((repository, workspace)) = repository.zip(builder.workspace.clone()) {
        let own =
            untrusted::Route::outside(&builder.machine.in_home(&own_excludes), &builder.writable);
        let own = own.and_then(|route| untrusted::read_text(&route.end)).unwrap_or_default();
        let keys = settings.key_files.iter().filter_map(|file| {
            builder.machine.folder.join(file).canonicalize().ok()?.to_str().map(Into::into)
        });
        let hidden: Vec<String> = settings.hide.iter().cloned().chain(keys).collect();
        builder.add_text(
            &excludes_path,
            own + "\n" + &excludes(&repository.work_tree, &workspace, &hidden),
        );
        builder.add_text(
            &repository_path,
            format!("[core]\n\texcludesFile = {}\n", as_value(&excludes_path)),
        );
        for git_dir in [&escape(&repository.git_dir), "/workspace/.git"] {
            let condition = quote(&format!("gitdir:{git_dir}"));
            let _ = writeln!(
                config,
                "[includeIf {condition}]\n\tpath = {}",
                as_value(&repository_path)
            );
        }
    }
    builder.add_text(&path, config);
    builder.set("GIT_CONFIG_SYSTEM", path);
}

/// Ignore rules for the hidden files, since `git add -A` fails on a file that is hidden but not
/// ignored.
fn excludes(work_tree: &Path, workspace: &Path, hidden: &[String]) -> String {
    let (mut text, mut prefix) = (String::new(), String::new());
    for step in workspace.strip_prefix(work_tree).into_iter().flatten() {
        let _ = writeln!(text, "{prefix}/*");
        prefix += &format!("/{}", escape(step.as_ref()));
        let _ = writeln!(text, "!{prefix}");
    }
    for glob in ENV_FILES.into_iter().chain(hidden.iter().map(String::as_str)) {
        let in_workspace = [workspace, Path::new("/workspace")]
            .iter()
            .find_map(|root| Path::new(glob).strip_prefix(root).ok()?.to_str());
        let _ = match in_workspace.or(glob.strip_prefix("./")).or(glob.strip_prefix('/')) {
            Some(anchored) => writeln!(text, "{prefix}/{anchored}"),
            None => writeln!(text, "{prefix}/**/{glob}"),
        };
    }
    text
}

/// A running `git config` on the host, which reads the user's settings while the rest of the plan is
/// made.
pub(crate) struct Query(Option<BlockingProcess>);

impl Query {
    /// Runs git from outside the workspace. That is safe, since `git config` runs no hook, filter or
    /// monitor.
    pub(super) fn start(builder: &PlanBuilder, repository: Option<&Repository>) -> Self {
        let path = builder.machine.variable("PATH");
        let git = path.and_then(|path| untrusted::find_program_on(&path, "git", &builder.writable));
        Self(git.and_then(|git| {
            let mut git = Command::new(git);
            git.env_clear().envs(&builder.machine.variables);
            git.current_dir("/").args([
                "config",
                "--null",
                "--show-scope",
                "--get-regexp",
                CARRIED,
            ]);
            // Only so that `includeIf "gitdir:…"` picks the user's identity for this project.
            git.envs(repository.map(|repository| ("GIT_DIR", &repository.git_dir)));
            BlockingProcess::spawn(&mut git, Stdio::null()).ok()
        }))
    }

    fn settings(self) -> Vec<(String, String)> {
        let output = self.0.and_then(|git| git.stdout_within(TIME_LIMIT));
        let output = output.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let fields: Vec<_> = output.split('\0').collect();
        let own = fields.chunks_exact(2).filter(|pair| pair[0] == "global");
        own.filter_map(|pair| pair[1].split_once('\n')).map(|(k, v)| (k.into(), v.into())).collect()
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
