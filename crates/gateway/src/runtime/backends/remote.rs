//! Starts a worker in a place that can only be asked to run a command: a running container, an ssh
//! account, a pod.

use toolgate_protocol::launcher::AS_WORKER;
use toolgate_protocol::plan::Plan;

use super::cli::Cli;
use crate::base::error::StartError;
use crate::runtime::binary::{WORKER, WorkerProgram};
use crate::runtime::worker::{LaunchFailure, Starting, Worker};

/// The folders to upload the worker to. The first that is writable and allows programs to run is used.
const FOLDERS: &str = r#"/.toolgate "${TMPDIR:-/tmp}" /var/tmp /dev/shm "$HOME" ."#;
const CACHE: &str = r#""${XDG_CACHE_HOME:-$HOME/.cache}/toolgate""#;
const NOT_CACHED: i32 = 97;
/// Login scripts may print too, so the path of the upload is marked.
const UPLOADED: &str = "toolgate-uploaded:";
/// Marks the target's architecture, where the worker that was sent is for another.
const FOREIGN: &str = "toolgate-foreign:";

const SSH_OPTIONS: [&str; 10] = [
    // Nobody can answer a prompt, and an unknown host may be an impostor.
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    // The agent runs on the other side, and must not get the user's keys or ports.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    // A control master would outlive toolgate.
    "ControlMaster=no",
    "RemoteCommand=none",
    "ConnectTimeout=20",
    // A dead link fails its calls within half a minute.
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
];

pub(in crate::runtime) struct Remote {
    /// The command that runs its further arguments on the target.
    exec: Cli,
    /// True for ssh, which passes its arguments through a shell. The worker is cached in an ssh
    /// account, but a container is left unchanged.
    is_account: bool,
    /// The path of a worker that the target already has.
    worker_path: Option<String>,
}

impl Remote {
    pub(super) fn exec(exec: Cli, worker_path: Option<String>) -> Self {
        Self { exec, is_account: false, worker_path }
    }

    pub(super) fn ssh(ssh: &Cli, target: &str, worker_path: Option<String>) -> Self {
        let options = SSH_OPTIONS.into_iter().flat_map(|option| ["-o", option]);
        Self { exec: ssh.with(options).with(["-T", "--", target]), is_account: true, worker_path }
    }

    pub(super) async fn launch(&self, plan: &Plan) -> Result<Worker, StartError> {
        if let Some(path) = &self.worker_path {
            return Ok(self.start(&[path, AS_WORKER], plan).await?);
        }
        if self.is_account {
            let choices: String = WorkerProgram::all()
                .map(|it| format!("{}) f={};; ", it.architecture, it.hash))
                .collect();
            let script = format!(
                "case $(uname -m 2>/dev/null) in {choices}*) f={};; esac; f={CACHE}/$f; \
                 [ -x \"$f\" ] || exit {NOT_CACHED}; exec \"$f\" {AS_WORKER}",
                WORKER.hash
            );
            match self.start(&["sh", "-c", &script], plan).await {
                Err(LaunchFailure { exit_code: Some(NOT_CACHED), .. }) => {}
                started => return Ok(started?),
            }
        }
        // Most targets have this machine's architecture, so none is asked first.
        let mut worker = &WORKER;
        let mut output = self.upload(worker).await?;
        if let Some(architecture) = marked(&output, FOREIGN) {
            worker = WorkerProgram::of("the target", architecture)?;
            output = self.upload(worker).await?;
        }
        let path = marked(&output, UPLOADED)
            .ok_or_else(|| StartError::new("the worker's upload gave no answer"))?;
        let words = if path.ends_with(worker.hash) {
            &[path, AS_WORKER][..]
        } else {
            &[path, AS_WORKER, "vanish"]
        };
        Ok(self.start(words, plan).await?)
    }

    /// The upload is a separate command, since `sh` may read past the program if the worker's pipe shares its stdin.
    async fn upload(&self, worker: &WorkerProgram) -> Result<String, StartError> {
        let upload = self.command(&["sh", "-c", &self.upload_script(worker)]);
        upload.run("deliver the worker", worker.bytes).await.map_err(|error| {
            error.hint("the target must be running, with sh, cat and chmod; or pass --worker-path")
        })
    }

    async fn start(&self, words: &[&str], plan: &Plan) -> Result<Worker, LaunchFailure> {
        Starting::spawn(self.command(words).command())?.handshake(plan).await
    }

    fn command(&self, words: &[&str]) -> Cli {
        if !self.is_account {
            return self.exec.with(words);
        }
        let quoted = words.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''")));
        self.exec.with([format!("exec{}", quoted.collect::<String>())])
    }

    /// The script is one line with no single quote or backslash, so that every kind of login shell
    /// passes it on intact.
    fn upload_script(&self, worker: &WorkerProgram) -> String {
        let WorkerProgram { architecture, bytes, hash } = worker;
        let (size, unique) = (bytes.len(), fastrand::u64(..));
        let cache = if self.is_account { CACHE } else { "" };
        let script = format!(
            r#"m=$(uname -m 2>/dev/null); case $m in ""|{architecture}) ;;
            *) cat >/dev/null; echo "{FOREIGN}$m"; exit;; esac;
            umask 077; set -C; c={cache}; [ -z "$c" ] || mkdir -p "$c" 2>/dev/null;
            for d in "$c" {FOLDERS}; do [ -n "$d" ] || continue; f=$d/.toolgate-{unique:x};
            if {{ true >"$f" && chmod 700 "$f" && "$f"; }} </dev/null 2>/dev/null;
            then t=$f; [ "$d" = "$c" ] && t=$c/{hash};
            cat >>"$f" && "$f" {AS_WORKER} settle {size} "$t" && echo "{UPLOADED}$t" && exit; rm -f "$f"; exit 1;
            fi; rm -f "$f" 2>/dev/null; done;
            echo "no folder there can be written and allows programs to run" >&2; exit 1"#
        );
        script.lines().map(str::trim).collect::<Vec<_>>().join(" ")
    }
}

fn marked<'a>(output: &'a str, mark: &str) -> Option<&'a str> {
    output.lines().find_map(|line| Some(line.split_once(mark)?.1))
}
