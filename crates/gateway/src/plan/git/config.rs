//! Git's configuration inside: who the user is, and which files are not to be added.
//!
//! It stands in for the system's, the lowest layer, so the repository's own settings still win.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::repository::Repository;
use crate::plan::draft::Draft;
use crate::plan::hiding::ENV_FILES;
use crate::plan::{in_home, untrusted};
use crate::settings::Settings;

/// The user's settings that shape a commit. Credential helpers, signing and URLs stay outside.
const CARRIED: &str =
    r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|excludesfile))$";
/// A repository's config can include a FIFO, which git would wait on for ever.
const TIME_LIMIT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

pub(super) fn add(
    draft: &mut Draft,
    query: Query,
    repository: Option<&Repository>,
    settings: &Settings,
) {
    let [path, repository_path, excludes_path] =
        ["gitconfig", "gitconfig-repository", "gitignore"].map(|name| draft.own_folder.join(name));
    let as_value = |path: &Path| quote(&path.to_string_lossy());
    let mut config = "[include]\n\tpath = /etc/gitconfig\n".to_owned();
    let xdg = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| "~/.config".into(), PathBuf::from);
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

    if let Some((repository, workspace)) = repository.zip(draft.workspace.clone()) {
        let own = untrusted::Route::outside(&in_home(&own_excludes), &draft.writable);
        let own = own.and_then(|route| untrusted::read_text(&route.end)).unwrap_or_default();
        let keys = settings
            .key_files
            .iter()
            .filter_map(|file| file.canonicalize().ok()?.to_str().map(Into::into));
        let hidden: Vec<String> = settings.hide.iter().cloned().chain(keys).collect();
        draft.add_text(
            &excludes_path,
            own + "\n" + &excludes(&repository.work_tree, &workspace, &hidden),
        );
        draft.add_text(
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
    draft.add_text(&path, config);
    draft.set("GIT_CONFIG_SYSTEM", path);
}

/// `git add -A` would stop at a file that is hidden but not ignored.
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

/// The host's git, being asked for the user's settings while the rest of the plan is made.
pub(crate) struct Query(Option<Child>);

impl Query {
    /// From outside the workspace. `git config` runs no hook, filter or monitor.
    pub(super) fn start(draft: &Draft, repository: Option<&Repository>) -> Self {
        Self(untrusted::find_program("git", &draft.writable).and_then(|git| {
            let mut git = Command::new(git);
            git.current_dir("/").args([
                "config",
                "--null",
                "--show-scope",
                "--get-regexp",
                CARRIED,
            ]);
            // Only so that `includeIf "gitdir:…"` picks the user's identity for this project.
            git.envs(repository.map(|repository| ("GIT_DIR", &repository.git_dir)));
            git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
        }))
    }

    fn settings(mut self) -> Vec<(String, String)> {
        let output = self.output().unwrap_or_default();
        let fields: Vec<_> = output.split('\0').collect();
        let own = fields.chunks_exact(2).filter(|pair| pair[0] == "global");
        own.filter_map(|pair| pair[1].split_once('\n')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    fn output(&mut self) -> Option<String> {
        let stdout = self.0.as_mut()?.stdout.take()?;
        // With no event asked for, this waits for git to close the pipe.
        poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&TIME_LIMIT))
            .ok()
            .filter(|&n| n > 0)?;
        std::io::read_to_string(stdout).ok()
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        if let Some(git) = &mut self.0 {
            let _ = git.kill();
            let _ = git.wait();
        }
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
