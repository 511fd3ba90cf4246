//! Carries the agent's fetches and pushes.
//!
//! The agent's git talks to a [`Mirror`], a bare copy of the remote in toolgate's state folder. The
//! host's git updates the mirror first, and the mirror's `pre-receive` hook checks a push and sends it
//! on.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;
use toolgate_protocol::launcher::ToLauncher;

use super::super::link::Link;
use super::super::{PluginCall, PluginHost, as_text};
use super::failure;
use crate::admission::call::{AdmittedCall, PendingCall};
use crate::base::error::{StartError, ToolError};
use crate::base::paths::in_home;
use crate::base::scrubber::Scrubber;
use crate::base::state;
use crate::model::approval_mode::EffectScope;
use crate::model::policy::{Decision, Verdict};
use crate::model::record::Ending;
use crate::services::plugins::host;

const HOOK: &str = include_str!("pre-receive");
const CONFIG: &str = "[core]
	repositoryformatversion = 0
	bare = true
	hooksPath = hooks
[receive]
	fsckObjects = true
	autogc = false
	denyDeleteCurrent = ignore
[uploadpack]
	allowAnySHA1InWant = true
	allowFilter = true
[gc]
	autoDetach = false
";
const FETCHING: [&str; 6] = ["fetch", "pull", "clone", "ls-remote", "submodule", "remote"];
const CREDENTIAL_HELPER: &str = r#"!f() { printf 'username=%s\npassword=%s\n' "$TOOLGATE_GIT_USER" "$TOOLGATE_GIT_TOKEN"; }; f"#;

struct Mirror<'a> {
    plugins: &'a PluginHost,
    call: &'a AdmittedCall,
    git: PathBuf,
    folder: PathBuf,
    url: String,
}

/// The file in which the `pre-receive` hook says what it pushed or refused.
struct Report<'a> {
    file: tempfile::NamedTempFile,
    call: &'a AdmittedCall,
}

impl Report<'_> {
    fn read(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file.path()).unwrap_or_default()).into()
    }
}

/// A push may have landed although its caller has hung up, and the journal must still list its refs.
impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.call.set_partial_output(self.read());
    }
}

impl PluginHost {
    /// Serves the remote helper. Its arguments are the service, the URL, and the id of the `git` call
    /// that started it.
    pub(in crate::services::plugins) async fn serve_git_transport(
        &self,
        call: &PluginCall,
        mut pending: PendingCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let [service, url, git_call] = &as_text(&call.args)[..] else {
            return Err(ToolError::new("bad request"));
        };
        let (service, verb, verbs) = match &**service {
            "git-upload-pack" => ("upload-pack", "fetch", &FETCHING[..]),
            "git-receive-pack" => ("receive-pack", "push", &["push"][..]),
            _ => return Err(ToolError::new("only fetch and push can reach a remote")),
        };
        // An alias, a hook or /usr/bin/git gets here with no rule having seen it.
        let running = git_call.parse().ok().and_then(|id| {
            let mut live = self.git.live.lock();
            let running = live.get_mut(&id)?;
            pending.record.parent = Some(id);
            // One approval is for one push.
            Some(if verb == "push" { std::mem::take(running) } else { running.clone() })
        });
        let running = running.unwrap_or_default();
        if super::REMOTE_COMMANDS.contains(&&*running) && verbs.contains(&&*running) {
            pending.record.scope = EffectScope::SameAsParent;
        }
        let target = self.git.remotes.resolve(url);
        let verdict = match &target {
            None => {
                let listed = self.git.remotes.listed.join(", ");
                let reason = format!(
                    "{url:.500} is not in its allowedRemotes [{listed}], which the user can add to"
                );
                Verdict { decision: Decision::Deny, by: "allowedRemotes".into(), reason }
            }
            Some(_) if running == verb => {
                Verdict { by: "its parent".into(), ..Verdict::by_default() }
            }
            Some(_) => {
                call.tool.judge_transport(verb, verbs.contains(&&*running), &self.settings.policy)
            }
        };
        pending.record.params = json!({"transport": verb, "url": url});

        let signalled = link.signalled();
        let effect = |admitted| async move {
            let mut report = String::new();
            let outcome = async {
                let git = self.find_program(&call.tool, "git")?;
                let mirror = Mirror::open(self, &admitted, git, target.unwrap_or_default())?;
                mirror.sync_from_remote().await?;
                if verb == "fetch" {
                    mirror.follow_head().await?;
                }
                mirror.serve(service, link, &mut report).await
            };
            let outcome = outcome.await;
            let ending = match report.strip_prefix("refused: ") {
                Some(why) => Ending::denied("the plugin's config", why.trim()),
                None => Ending { output: Some(report), ..Ending::of(&outcome) },
            };
            (outcome, ending)
        };
        pending.execute_unless(async { Ok(Ok(signalled.await)) }, verdict, effect).await?
    }
}

impl<'a> Mirror<'a> {
    /// Each agent and workspace has its own mirror of a remote, so that none waits for another.
    fn open(
        plugins: &'a PluginHost,
        call: &'a AdmittedCall,
        git: PathBuf,
        url: String,
    ) -> Result<Self, StartError> {
        let key =
            json!([plugins.settings.name, plugins.settings.logged_workspace(), url]).to_string();
        let folder = plugins
            .factory
            .state
            .folder(Path::new("mirrors").join(&blake3::hash(key.as_bytes()).to_hex()[..32]))?;
        for part in ["hooks", "objects", "refs"] {
            plugins.factory.state.folder(folder.join(part))?;
        }
        for (name, text, mode) in [("config", CONFIG, 0o600), ("hooks/pre-receive", HOOK, 0o700)] {
            if !fs::read_to_string(folder.join(name)).is_ok_and(|found| found == text) {
                state::put(&folder.join(name), text.as_bytes(), mode)?;
            }
        }
        if !folder.join("HEAD").exists() {
            state::put(&folder.join("HEAD"), b"ref: refs/heads/toolgate-unknown\n", 0o600)?;
        }
        Ok(Self { plugins, call, git, folder, url })
    }

    /// Connects the agent's git to `service` in the mirror. The hook's report is left in `reported`.
    async fn serve(
        &self,
        service: &str,
        link: &mut Link,
        reported: &mut String,
    ) -> Result<i32, ToolError> {
        let new_file = || {
            tempfile::NamedTempFile::new_in(&self.folder)
                .map_err(StartError::cannot("write to", &self.folder))
        };
        let (file, stderr_file) = (new_file()?, new_file()?);
        let mut git = self.git(&[service, "."]);
        git.env("TOOLGATE_REPORT", file.path()).env("TOOLGATE_STDERR", stderr_file.path());
        let job = host::start(self.call, &mut git);
        let job = job.map_err(StartError::cannot("run", &self.git))?;
        let report = Report { file, call: self.call };
        // An empty line tells git that it is connected.
        link.send(ToLauncher::Stdout(b"\n".to_vec().into())).await;
        let outcome = link.attach(job, [Scrubber::none(), self.plugins.scrubber.clone()]).await;
        *reported = report.read();
        // The hook leaves something here only if its push has failed.
        let stderr = self.scrub(&fs::read(stderr_file.path()).unwrap_or_default());
        if !stderr.is_empty() {
            let why = failure::describe(&stderr);
            let line = format!("toolgate: the host's git could not push{why}\n");
            link.send(ToLauncher::Stderr(line.into_bytes().into())).await;
        }
        outcome
    }

    async fn lock(&self) -> Result<File, StartError> {
        let lock = File::open(&self.folder).map_err(StartError::cannot("open", &self.folder))?;
        while lock.try_lock().is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(lock)
    }

    async fn sync_from_remote(&self) -> Result<(), ToolError> {
        // The lock covers only this fetch, since the agent's hooks may fetch in the middle of a push.
        let _lock = self.lock().await?;
        let fetch = [
            "fetch",
            "--quiet",
            "--prune",
            "--no-tags",
            "--no-write-fetch-head",
            "--",
            &self.url,
            "+refs/*:refs/*",
        ];
        self.run(&fetch).await.map(drop)
    }

    async fn follow_head(&self) -> Result<(), ToolError> {
        let listed = self.run(&["ls-remote", "--symref", "--", &self.url, "HEAD"]).await?;
        if let Some((branch, _)) =
            listed.strip_prefix("ref: ").and_then(|rest| rest.split_once('\t'))
        {
            let _lock = self.lock().await?;
            self.run(&["symbolic-ref", "--", "HEAD", branch]).await?;
        }
        Ok(())
    }

    async fn run(&self, args: &[&str]) -> Result<String, ToolError> {
        let printed = host::output(self.call, &mut self.git(args)).await.map_err(|stderr| {
            let stderr = self.scrub(stderr.as_bytes());
            let (why, said) = (failure::describe(&stderr), failure::remote_lines(&stderr));
            ToolError::new(format!("the host's git cannot reach the remote{why}{said}"))
        })?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }

    fn scrub(&self, printed: &[u8]) -> String {
        String::from_utf8_lossy(&self.plugins.scrubber.clone().pass(printed, false)).into_owned()
    }

    /// The host's git, with the user's own environment and config, so that their ssh-agent and
    /// credential helper apply.
    fn git(&self, args: &[&str]) -> Command {
        let (config, mut git) = (&self.plugins.git.config, Command::new(&self.git));
        for name in [
            "GIT_WORK_TREE",
            "GIT_COMMON_DIR",
            "GIT_INDEX_FILE",
            "GIT_OBJECT_DIRECTORY",
            "GIT_NAMESPACE",
        ] {
            git.env_remove(name);
        }
        git.args(args)
            .current_dir(&self.folder)
            .env("GIT_DIR", &self.folder)
            .env("PATH", &self.plugins.safe_path);
        // A replaced commit could pass a rewrite off as a fast-forward.
        git.env("GIT_NO_REPLACE_OBJECTS", "1");
        // Nobody can answer a prompt.
        git.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("SSH_ASKPASS_REQUIRE", "force"),
            ("SSH_ASKPASS", "false"),
        ]);
        git.env("TOOLGATE_URL", &self.url)
            .env("TOOLGATE_FORCE", config.allow_force_push.to_string());
        let protected =
            config.protected_branches.iter().map(|name| name.trim_start_matches("refs/heads/"));
        git.env("TOOLGATE_PROTECTED", protected.collect::<Vec<_>>().join(" "));

        let (auth, mut ssh) = (&config.auth, String::new());
        let quoted = |path: &Path| {
            format!("'{}'", in_home(path).display().to_string().replace('\'', r"'\''"))
        };
        ssh.extend(
            auth.ssh_key.as_deref().map(|key| format!(" -o IdentitiesOnly=yes -i {}", quoted(key))),
        );
        ssh.extend(
            auth.known_hosts
                .as_deref()
                .map(|file| format!(" -o UserKnownHostsFile={}", quoted(file))),
        );
        git.envs((!ssh.is_empty()).then(|| ("GIT_SSH_COMMAND", format!("ssh{ssh}"))));
        if !auth.token.is_empty() && self.url.starts_with("http") {
            // The token is for this origin alone, so that a redirect does not get it.
            let origin = self.url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
            git.envs([
                ("GIT_CONFIG_COUNT", "2"),
                ("GIT_CONFIG_KEY_0", "credential.helper"),
                ("GIT_CONFIG_VALUE_0", ""),
            ]);
            git.env("GIT_CONFIG_KEY_1", format!("credential.{origin}.helper"))
                .env("GIT_CONFIG_VALUE_1", CREDENTIAL_HELPER);
            git.env("TOOLGATE_GIT_USER", auth.username.as_deref().unwrap_or("x-access-token"));
            git.env("TOOLGATE_GIT_TOKEN", &auth.token);
        }
        git
    }
}
