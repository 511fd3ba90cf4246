//! Saves harmless changes to the repository's config, which the agent cannot write: the host's git
//! reads that file too, and many of its settings name programs to run.

use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::super::{PluginCall, PluginHost};
use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::base::process::BlockingProcess;
use crate::hostfs::untrusted;
use crate::services::plugins::host;

const MAX_SIZE: u64 = 1 << 20;
const MAX_CHANGES: usize = 32;
const PARSE_LIMIT: Duration = Duration::from_secs(60);

/// The keys for which any value is safe. `*` is the name of a branch, remote or submodule.
const HARMLESS: [&str; 13] = [
    "branch.*.description",
    "branch.*.gh-merge-base",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "remote.*.prune",
    "remote.*.tagopt",
    "submodule.*.active",
    "user.email",
    "user.name",
];

type Entries = Vec<(String, String)>;

fn read(file: &Path) -> Option<Vec<u8>> {
    untrusted::read(file, MAX_SIZE)
}

/// Has git parse `text` as a config, outside any repository and without following includes.
fn entries(git: &Path, text: &[u8]) -> Option<Entries> {
    let mut file = tempfile::tempfile().ok()?;
    file.write_all(text).and(file.rewind()).ok()?;
    let mut list = Command::new(git);
    list.args(["config", "--file=-", "--no-includes", "--list", "--null"])
        .env_clear()
        .current_dir("/");
    let listed = BlockingProcess::spawn(&mut list, file.into()).ok()?.stdout_within(PARSE_LIMIT)?;
    let listed = String::from_utf8_lossy(&listed);
    let entry = |entry: &str| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        (key.into(), value.into())
    };
    Some(listed.split_terminator('\0').map(entry).collect())
}

fn is_url(key: &str) -> bool {
    ["remote.*.url", "remote.*.pushurl", "submodule.*.url"].contains(&&*shape(key))
}

/// `branch.main.merge` gives `branch.*.merge`.
fn shape(key: &str) -> String {
    match key.split_once('.').and_then(|(section, rest)| Some((section, rest.rsplit_once('.')?.1)))
    {
        Some((section, name)) => format!("{section}.*.{name}"),
        None => key.into(),
    }
}

fn values<'a>(entries: &'a Entries, key: &str) -> Vec<&'a str> {
    entries.iter().filter(|(own, _)| own == key).map(|(_, value)| &**value).collect()
}

/// Whether `name` is a remote with a URL and a safe name. Git treats a remote with no URL as a folder,
/// which the agent could fill. Git also ignores a remote that starts with `/`, and `fetch --all` passes
/// one that starts with `-` as an option.
fn is_remote(name: &str, config: &Entries) -> bool {
    name.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && !values(config, &format!("remote.{name}.url")).is_empty()
}

fn remote_names(config: &Entries) -> impl Iterator<Item = &str> {
    config.iter().filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"))
}

fn names_a_remote(key: &str) -> bool {
    ["branch.*.remote", "branch.*.pushremote", "remote.pushdefault"].contains(&&*shape(key))
}

/// The remotes that a change removes or renames.
///
/// Git takes the name of a remote that is gone for a folder, which the agent could fill with hooks. So each of the
/// user's remotes gets a *guard* while it is gone: a setting that makes the user's `git push NAME` fail.
struct Removal {
    names: Vec<String>,
    /// The keys of the guards that are added or dropped.
    guards: Vec<String>,
}

impl Removal {
    /// Makes `new` safe. `None` if a guard would also catch a URL, since it applies to all that starts with its name.
    fn complete(old: &Entries, new: &mut Entries, users: &[String]) -> Option<Self> {
        let only_in = |one, other| {
            Vec::from_iter(
                remote_names(one).filter(|name| !is_remote(name, other)).map(String::from),
            )
        };
        let (names, added) = (only_in(old, new), only_in(new, old));
        new.retain_mut(|(key, value)| {
            !(names_a_remote(key) && names.contains(value))
                || added.first().map(|renamed| value.clone_from(renamed)).is_some()
        });
        let key_of = |name: &String| format!("url./dev/null/removed-remote/{name}.insteadof");
        let back = added.iter().filter(|name| is_remote(name, new));
        let guarded = Vec::from_iter(names.iter().filter(|name| users.contains(name)));
        let guards = Vec::from_iter(back.chain(guarded.iter().copied()).map(key_of));
        new.retain(|(key, _)| !guards.contains(key));
        for name in guarded {
            let urls = new.iter().filter(|(key, _)| is_url(key)).map(|(_, url)| &**url);
            if urls
                .chain(["https://", "http://", "ssh://", "git://", "git@", "file://"])
                .any(|url| url.starts_with(name))
            {
                return None;
            }
            new.push((key_of(name), name.clone()));
        }
        Some(Self { names, guards })
    }

    fn explains(&self, key: &str, old: &Entries, new: &Entries) -> bool {
        let Some((name, setting)) =
            key.strip_prefix("remote.").and_then(|rest| rest.rsplit_once('.'))
        else {
            return self.guards.iter().any(|guard| guard == key);
        };
        // A rename moves the user's own settings, whatever they are.
        let has_moved = |from: &String| {
            [setting, "url"].iter().all(|it| {
                values(old, &format!("remote.{from}.{it}"))
                    == values(new, &format!("remote.{name}.{it}"))
            })
        };
        match self.names.iter().any(|removed| removed == name) {
            true => values(new, key).is_empty(),
            false => {
                is_remote(name, new) && !is_remote(name, old) && self.names.iter().any(has_moved)
            }
        }
    }
}

impl PluginHost {
    /// `wanted` is the whole new file. Its bytes are never copied: the host's git applies each changed
    /// key instead.
    pub(super) async fn save_git_config(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
        path: &str,
        wanted: &[u8],
    ) -> Result<(), ToolError> {
        let refuse = |what: &str| {
            ToolError::new(format!(
                "the repository's config does not take {what:.200}. Use `git -c` or `git config --global`; \
                 or the user can allow it with --allow-git-config"
            ))
        };
        let path = self.path_on_host(path).unwrap_or(path.into());
        let file = self.git.frozen_configs.iter().find(|file| **file == Path::new(&path));
        let (file, git) = (
            file.ok_or_else(|| refuse("changes in that file"))?,
            self.find_program(&call.tool, "git")?,
        );
        let current = read(file).ok_or_else(|| refuse("changes now"))?;
        let (old, mut new) = entries(&git, &current)
            .zip(entries(&git, wanted))
            .ok_or_else(|| refuse("that text"))?;
        let users =
            self.git.users_remotes.get_or_init(|| remote_names(&old).map(Into::into).collect());
        let removal = Removal::complete(&old, &mut new, users)
            .ok_or_else(|| refuse("the removal of a remote whose name starts a URL"))?;

        let mut changed: Vec<_> = old.iter().chain(&new).map(|(key, _)| &**key).collect();
        changed.sort_unstable();
        changed.dedup();
        if changed.len() > old.len() + MAX_CHANGES {
            return Err(refuse("so many changes at once"));
        }
        changed.retain(|key| values(&old, key) != values(&new, key));
        if let Some(key) = changed
            .iter()
            .find(|key| !removal.explains(key, &old, &new) && !self.is_harmless(key, &new))
        {
            return Err(match is_url(key) {
                true => ToolError::new(format!(
                    "the repository's config does not take this change to {key:.200}. The user can add the URL to the git plugin's allowedRemotes. Name a folder by its absolute path"
                )),
                false => refuse(&format!("this change to {key}")),
            });
        }

        let failed = |cause: String| ToolError::new(format!("cannot save the config: {cause}"));
        let folder = tempfile::tempdir_in(&self.factory.state.root)
            .map_err(|cause| failed(cause.to_string()))?;
        let draft = folder.path().join("config");
        std::fs::write(&draft, &current).map_err(|cause| failed(cause.to_string()))?;
        for key in changed {
            let unset = (!values(&old, key).is_empty()).then(|| vec!["--unset-all", "--", key]);
            for step in unset
                .into_iter()
                .chain(values(&new, key).into_iter().map(|value| vec!["--add", "--", key, value]))
            {
                let mut config = tokio::process::Command::new(&git);
                config
                    .args(["config", "--file"])
                    .arg(&draft)
                    .args(step)
                    .env_clear()
                    .current_dir("/");
                host::output(admitted, &mut config).await.map_err(failed)?;
            }
        }
        // Write in place, since a new file would not be covered by the runtime's read-only mount.
        let write = || {
            let (text, file) = (std::fs::read(&draft)?, untrusted::open_to_overwrite(file)?);
            file.write_all_at(&text, 0).and_then(|()| file.set_len(text.len() as u64))
        };
        write().map_err(|cause| failed(cause.to_string()))
    }

    fn is_harmless(&self, key: &str, config: &Entries) -> bool {
        let (shape, new) = (shape(key), values(config, key));
        let is_allowed = |url: &&str| self.git.remotes.allows_as_written(url);
        let remote = key.strip_prefix("remote.").and_then(|rest| Some(rest.rsplit_once('.')?.0));
        match &*shape {
            _ if remote.is_some_and(|name| !is_remote(name, config)) => false,
            _ if is_url(key) => new.iter().all(is_allowed),
            _ if names_a_remote(key) => {
                new.iter().all(|name| *name == "." || is_remote(name, config) || is_allowed(name))
            }
            "remote.*.fetch" => new.iter().all(|spec| {
                spec.split_once(':').is_some_and(|(_, to)| to.starts_with("refs/remotes/"))
            }),
            other => HARMLESS.contains(&other),
        }
    }
}
