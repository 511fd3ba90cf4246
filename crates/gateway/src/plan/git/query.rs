//! Asks the host's git for its settings, as they apply to the workspace's repository.
//!
//! A [`Query`] runs while the rest of the plan is made, and gives a [`HostConfig`]. `git config` runs no
//! hook, filter or monitor, so it is safe on a repository that the agent has written.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::base::process::BlockingProcess;
use crate::hostfs::untrusted;
use crate::model::signing::Signing;
use crate::plan::machine::Machine;

/// A repository's config can include a FIFO, which git would wait on for ever.
const TIME_LIMIT: Duration = Duration::from_secs(2);

pub(in crate::plan) struct Query(Option<BlockingProcess>);

/// Every setting, in the order in which git reads them.
pub(in crate::plan) struct HostConfig(pub(super) Vec<Setting>);

pub(super) struct Setting {
    /// Whether it is the user's or the system's, and so not the repository's.
    pub(super) is_users: bool,
    pub(super) file: PathBuf,
    pub(super) key: String,
    pub(super) value: String,
}

impl Query {
    pub(in crate::plan) fn start(
        machine: &Machine,
        writable: &[PathBuf],
        git_dir: Option<&Path>,
    ) -> Self {
        let path = machine.variable("PATH");
        let git = path.and_then(|path| untrusted::find_program_on(&path, "git", writable));
        Self(git.and_then(|git| {
            let mut git = Command::new(git);
            git.env_clear()
                .envs(&machine.variables)
                .envs(git_dir.map(|folder| ("GIT_DIR", folder)));
            // In the workspace, an empty entry in `LD_LIBRARY_PATH` would have git load the agent's libraries.
            git.current_dir("/").args([
                "config",
                "--null",
                "--show-scope",
                "--show-origin",
                "--list",
            ]);
            BlockingProcess::spawn(&mut git, Stdio::null()).ok()
        }))
    }

    pub(in crate::plan) fn finish(self) -> HostConfig {
        let output = self.0.and_then(|git| git.stdout_within(TIME_LIMIT)).unwrap_or_default();
        let output = String::from_utf8_lossy(&output);
        let fields: Vec<_> = output.split('\0').collect();
        let setting = |&[scope, origin, entry]: &[&str; 3]| {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            let (is_users, file) =
                (["system", "global"].contains(&scope), origin.strip_prefix("file:")?);
            Some(Setting { is_users, file: file.into(), key: key.into(), value: value.into() })
        };
        HostConfig(fields.as_chunks().0.iter().filter_map(setting).collect())
    }
}

impl HostConfig {
    pub(in crate::plan) fn signing(&self) -> Signing {
        let last = |key: &str, only_users: bool| {
            self.0
                .iter()
                .rfind(|it| it.key == key && (it.is_users || !only_users))
                .map(|it| it.value.clone())
        };
        let is_on = |key, only_users| {
            last(key, only_users)
                .is_some_and(|value| ["true", "yes", "on", "1"].contains(&&*value.to_lowercase()))
        };
        let format = last("gpg.format", true).unwrap_or("openpgp".into());
        let (older_name, default) = match &*format {
            "ssh" => (None, "ssh-keygen"),
            "x509" => (None, "gpgsm"),
            _ => (last("gpg.program", true), "gpg"),
        };
        // GPG finds the key by the committer's address.
        let address = last("user.email", true).filter(|_| {
            format != "ssh" && (is_on("commit.gpgsign", true) || is_on("tag.gpgsign", true))
        });
        Signing {
            program: last(&format!("gpg.{format}.program"), true)
                .or(older_name)
                .unwrap_or(default.into()),
            key: last("user.signingkey", true).or(address.map(|address| format!("<{address}>"))),
            has_other_key: last("user.signingkey", false) != last("user.signingkey", true),
            signs_commits: is_on("commit.gpgsign", false),
            signs_tags: is_on("tag.gpgsign", false),
            format,
        }
    }
    /// The URLs of the repository's remotes and submodules.
    pub(in crate::plan) fn remotes(&self) -> impl Iterator<Item = &str> {
        let is_url = |setting: &&Setting| {
            matches!(
                setting.parts(),
                ("remote", Some(_), "url" | "pushurl") | ("submodule", Some(_), "url")
            )
        };
        self.0
            .iter()
            .filter(|setting| !setting.is_users)
            .filter(is_url)
            .map(|setting| &*setting.value)
    }
}

impl Setting {
    /// The key's section, subsection and name.
    pub(super) fn parts(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or_default();
        rest.rsplit_once('.')
            .map_or((section, None, rest), |(inner, name)| (section, Some(inner), name))
    }
}
