//! A [`Mirror`] is a bare repository in toolgate's state folder that stands between the agent and one remote.
//!
//! Only the host's git reaches the remote, and only from a mirror. For a push, the mirror's `pre-receive` hook
//! checks each ref and sends it on.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;
use toolgate_protocol::launcher::ToLauncher;

use super::super::PluginHost;
use super::super::link::Link;
use super::failure;
use crate::admission::call::AdmittedCall;
use crate::base::error::{StartError, ToolError};
use crate::base::paths::in_home;
use crate::base::scrubber::Scrubber;
use crate::base::state;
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
	advertisePushOptions = true
	hideRefs = refs/toolgate
[uploadpack]
	allowAnySHA1InWant = true
	allowFilter = true
[gc]
	autoDetach = false
";
/// The kinds of ref that the hook lets an agent push.
const PUSHABLE: [&str; 4] = ["heads", "tags", "notes", "remotes"];
const CREDENTIAL_HELPER: &str = r#"!f() { printf 'username=%s\npassword=%s\n' "$TOOLGATE_GIT_USER" "$TOOLGATE_GIT_TOKEN"; }; f"#;

pub(super) struct Mirror<'a> {
    pub(super) plugins: &'a PluginHost,
    pub(super) call: &'a AdmittedCall,
    git: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) url: String,
    /// Present if the mirror is deleted with this value.
    _temporary: Option<TempDir>,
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

impl<'a> Mirror<'a> {
    /// Each agent and workspace has its own mirror of a remote, so that none waits for another.
    pub(super) fn open(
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
        Self { plugins, call, git, folder, url, _temporary: None }.initialized()
    }

    /// An empty mirror of the same remote.
    pub(super) fn temporary(&self) -> Result<Self, StartError> {
        let lease = &self.call.admission().lease.path;
        let temporary = TempDir::new_in(lease).map_err(StartError::cannot("write to", lease))?;
        let (git, folder, url) = (self.git.clone(), temporary.path().into(), self.url.clone());
        Self { git, folder, url, _temporary: Some(temporary), ..*self }.initialized()
    }

    fn initialized(self) -> Result<Self, StartError> {
        for part in ["hooks", "objects", "refs"] {
            self.plugins.factory.state.folder(self.folder.join(part))?;
        }
        let head = "ref: refs/heads/toolgate-unknown\n";
        for (name, text, mode) in
            [("config", CONFIG, 0o600), ("hooks/pre-receive", HOOK, 0o700), ("HEAD", head, 0o600)]
        {
            if !fs::read_to_string(self.folder.join(name)).is_ok_and(|found| found == text) {
                state::put(&self.folder.join(name), text.as_bytes(), mode)?;
            }
        }
        Ok(self)
    }

    /// Connects the agent's git to the mirror, for a push. The hook's report is left in `reported`.
    pub(super) async fn receive(
        &self,
        link: &mut Link,
        reported: &mut String,
    ) -> Result<i32, ToolError> {
        self.sync_from_remote().await?;
        let new_file = || {
            tempfile::NamedTempFile::new_in(&self.folder)
                .map_err(StartError::cannot("write to", &self.folder))
        };
        let (file, stderr_file) = (new_file()?, new_file()?);
        let mut git = self.git(&["receive-pack", "."]);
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

    /// Copies all the refs that a push could change.
    pub(super) async fn sync_from_remote(&self) -> Result<(), ToolError> {
        let refspecs = PUSHABLE.map(|kind| format!("+refs/{kind}/*:refs/{kind}/*"));
        self.fetch(&["--prune", "--no-tags"], &refspecs).await
    }

    pub(super) async fn fetch(
        &self,
        options: &[&str],
        refspecs: &[String],
    ) -> Result<(), ToolError> {
        // The lock covers only this fetch, since the agent's hooks may fetch in the middle of a push.
        let _lock = self.lock().await?;
        let fetch = [
            &["fetch", "--quiet", "--no-write-fetch-head", "--stdin"],
            options,
            &["--", &self.url],
        ]
        .concat();
        self.run(&fetch, &(refspecs.join("\n") + "\n")).await.map(drop)
    }

    pub(super) async fn run(&self, args: &[&str], input: &str) -> Result<Vec<u8>, ToolError> {
        host::output_for(self.call, &mut self.git(args), input.as_bytes())
            .await
            .map_err(|stderr| self.failure(stderr.as_bytes()))
    }

    /// Whether a git command that does not reach the remote succeeds.
    pub(super) async fn succeeds(&self, args: &[&str], input: &str) -> bool {
        host::output_for(self.call, &mut self.git(args), input.as_bytes()).await.is_ok()
    }

    /// Sends what a git command prints to the launcher.
    pub(super) async fn pass_output(
        &self,
        git: &mut Command,
        input: &[u8],
        link: &Link,
    ) -> Result<(), ToolError> {
        let job = host::start(self.call, git).map_err(StartError::cannot("run", &self.git))?;
        link.pass_output(job, input).await?.map_err(|stderr| self.failure(&stderr))
    }

    fn failure(&self, stderr: &[u8]) -> ToolError {
        let stderr = self.scrub(stderr);
        let (why, said) = (failure::describe(&stderr), failure::remote_lines(&stderr));
        ToolError::new(format!("the host's git cannot reach the remote{why}{said}"))
    }

    fn scrub(&self, printed: &[u8]) -> String {
        String::from_utf8_lossy(&self.plugins.scrubber.clone().pass(printed, false)).into_owned()
    }

    /// The host's git, with the user's own environment and config, so that their ssh-agent and
    /// credential helper apply.
    pub(super) fn git(&self, args: &[&str]) -> Command {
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
        git.env("TOOLGATE_PUSH_OPTIONS", config.allowed_push_options.join(" "));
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
