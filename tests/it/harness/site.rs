//! A user of the test's own: a home folder with a project in it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use super::Server;

#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) home: PathBuf,
    pub(crate) workspace: PathBuf,
    /// The folder of `.ci/backends`, for a test that uses them.
    backends: Option<PathBuf>,
    _root: Arc<TempDir>,
}

impl Site {
    pub(crate) fn new() -> Self {
        let root = tempfile::Builder::new().prefix("toolgate-test-").tempdir().unwrap();
        let home = root.path().canonicalize().unwrap().join("home");
        let site =
            Self { workspace: home.join("project"), home, backends: None, _root: Arc::new(root) };
        fs::create_dir_all(&site.workspace).unwrap();
        site.put("~/.gitconfig", "[user]\nname = Test User\nemail = test@example.com\n");
        site
    }

    /// A workspace that is a repository with one commit.
    pub(crate) fn with_repository() -> Self {
        let site = Self::new();
        site.sh("git init -q -b main && mkdir -p .git/hooks && echo one > tracked.txt");
        site.sh("git add . && git commit -qm first");
        site
    }

    /// Clients are pointed at the back ends that `.ci/backends` started, never at the machine's own.
    pub(crate) fn with_backends() -> Self {
        let folder = std::env::var_os("BACKENDS_DIR").expect("start them: see .ci/backends");
        Self { backends: Some(folder.into()), ..Self::new() }
    }

    /// The same user, in another folder.
    pub(crate) fn at(&self, folder: &str) -> Self {
        Self { workspace: self.path(folder), ..self.clone() }
    }

    /// Relative to the workspace, or with `~/` to the home.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("~/").map_or_else(|| self.workspace.join(name), |n| self.home.join(n))
    }

    /// Writes a file from the host, and returns its full path.
    pub(crate) fn put(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    pub(crate) fn get(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.workspace).stdin(Stdio::null());
        command.env("HOME", &self.home).env("LANG", "C.UTF-8").env("TOOLGATE", binary());
        command.env("PATH", std::env::var_os("PATH").unwrap());
        for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            let default = std::env::home_dir().unwrap().join(default);
            command.env(name, std::env::var_os(name).unwrap_or(default.into()));
        }
        if let Some(folder) = &self.backends {
            command.env("BACKENDS_DIR", folder);
            if !rustix::process::geteuid().is_root() {
                command.env("XDG_RUNTIME_DIR", folder);
            }
            let folder = folder.display();
            command.env("PATH", format!("{folder}/bin:{}", std::env::var("PATH").unwrap()));
            command.env("DOCKER_HOST", format!("unix://{folder}/docker.sock"));
            command.env("CONTAINERS_CONF", format!("{folder}/containers.conf"));
            command.env("CONTAINERS_STORAGE_CONF", format!("{folder}/storage.conf"));
            command.env("KUBECONFIG", format!("{folder}/k8s/kubeconfig"));
        }
        command
    }

    pub(crate) fn toolgate(&self, args: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(args);
        command
    }

    /// Runs a script on the host, where `$TOOLGATE` is the binary. It must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let output = self.program("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}\n{}{}", stdout(&output), stderr(&output));
        stdout(&output)
    }

    /// What a command of toolgate's that must succeed prints.
    #[track_caller]
    pub(crate) fn says(&self, args: &[&str]) -> String {
        let output = self.toolgate(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", stderr(&output));
        stdout(&output)
    }

    /// The error of a command of toolgate's that must fail.
    #[track_caller]
    pub(crate) fn complains(&self, args: &[&str]) -> String {
        let output = self.toolgate(args).output().unwrap();
        assert!(!output.status.success(), "{args:?}: {}", stdout(&output));
        stderr(&output)
    }

    /// Writes the default config, and returns its path.
    pub(crate) fn configure(&self, config: impl AsRef<[u8]>) -> String {
        self.put("~/.config/toolgate/config.json5", config)
    }

    #[track_caller]
    pub(crate) fn log(&self, filters: &[&str]) -> Vec<Value> {
        let lines = self.says(&[&["log", "--json"], filters].concat());
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn last_call(&self) -> Value {
        self.log(&["--all", "-n", "1"]).remove(0)
    }

    /// With every tool on.
    #[track_caller]
    pub(crate) fn serve(&self, flags: &[&str]) -> Server {
        Server::start(self, self.serve_command(flags))
    }

    /// In an empty folder, also where the runtime is shared with other tests.
    #[track_caller]
    pub(crate) fn serve_on(&self, runtime: &str, flags: &[&str]) -> Server {
        let folder = self.workspace.to_str().unwrap();
        let enter = match runtime.split(':').next().unwrap() {
            "docker-container" => Some("docker exec toolgate-test"),
            "podman-container" => Some("podman exec toolgate-test"),
            "k8s-pod" => Some("kubectl exec toolgate-test --"),
            "ssh" => Some("ssh testbox"),
            _ => None,
        };
        let mut flags = [&["--tools-runtime", runtime], flags].concat();
        if let Some(enter) = enter {
            self.sh(&format!("{enter} mkdir -p {folder}"));
            flags.extend(["--workspace", folder]);
        }
        self.serve(&flags)
    }

    /// Runs toolgate as root of new namespaces, after `set_up` has changed what they hold.
    pub(crate) fn unshared(&self, namespaces: &str, set_up: &str, args: &[&str]) -> Command {
        let mut command = self.program("unshare");
        let script = format!("{set_up} && exec \"$TOOLGATE\" \"$@\"");
        command.args([namespaces, "sh", "-c", &script, "sh"]).args(args);
        command
    }

    pub(crate) fn serve_unshared(
        &self,
        namespaces: &str,
        set_up: &str,
        flag: &str,
    ) -> Result<Server, String> {
        let args = ["serve", "--port=0", "--tools=all", flag];
        Server::try_start(self, self.unshared(namespaces, set_up, &args))
    }

    pub(crate) fn serve_command(&self, flags: &[&str]) -> Command {
        let mut command =
            self.toolgate(&["serve", "--port=0", "--tools=all,read,write,patch,exec"]);
        command.args(flags);
        command
    }

    /// What start-up fails with.
    #[track_caller]
    pub(crate) fn refusal(&self, flags: &[&str]) -> String {
        Server::try_start(self, self.serve_command(flags)).err().expect("start-up should fail")
    }
}

/// Looked up at run time first, so that the built tests can be moved to another user.
fn binary() -> PathBuf {
    std::env::var_os("CARGO_BIN_EXE_toolgate")
        .unwrap_or(env!("CARGO_BIN_EXE_toolgate").into())
        .into()
}

pub(crate) fn source_root() -> PathBuf {
    let root = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&root).to_owned()
}

pub(crate) fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
