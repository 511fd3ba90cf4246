//! Runs the model's server for `-m`: `llama-server` or a llamafile, on a private port.
//!
//! [`Local`] finds the program and owns the supervisor task. In that task, [`Launch`] starts the
//! server, restarts it if it dies, and publishes its state as a [`Load`].

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use reqwest::Url;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use toolgate_gateway::process::{Cleanup, HostProcess};
use toolgate_gateway::{Gateway, StartError, keys, web};

const PROGRAMS: [&str; 2] = ["llama-server", "llamafile"];
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LINES_KEPT: usize = 8;
/// How many times in a row a server is restarted if it keeps dying within `STABLE_UPTIME`.
const MAX_RESTARTS: u32 = 3;
const STABLE_UPTIME: Duration = Duration::from_secs(60);

/// A shell script that runs the server, and kills it when toolgate's end of stdin closes. That happens
/// even if toolgate gets `kill -9`. The shell also starts a llamafile, which the kernel cannot execute.
const KILL_ON_STDIN_CLOSE: &str =
    r#"exec 3<&0; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;

/// Receives a line of progress for the user while a model loads.
pub(super) type OnStatus<'a> = dyn Fn(String) + Sync + 'a;

#[derive(Clone, PartialEq, Eq)]
pub enum Load {
    /// The server reports no progress, so `percent` compares its memory use with the file's size.
    Loading {
        percent: u64,
    },
    Ready {
        url: String,
    },
    Failed(String),
}

pub(super) struct Local {
    pub(super) name: String,
    /// Keeps other users of the machine, and web pages, off the port.
    pub(super) key: String,
    pub(super) warning: Option<String>,
    launch: Launch,
    load: watch::Sender<Load>,
    supervisor: JoinSet<()>,
}

#[derive(Clone)]
struct Launch {
    program: PathBuf,
    file: PathBuf,
    size: u64,
    args: Vec<OsString>,
}

impl Local {
    pub(super) fn new(
        file: &Path,
        server: Option<PathBuf>,
        args: Vec<OsString>,
    ) -> Result<Self, StartError> {
        let failed = |why: &dyn ToString| {
            StartError::new(format!("-m {}: {}", file.display(), why.to_string()))
        };
        let (size, head) = peek(file).map_err(|cause| failed(&cause))?;
        let file = std::path::absolute(file).map_err(|cause| failed(&cause))?;
        let program = match (&head[..], server) {
            (_, Some(server)) if server.components().count() == 1 && !server.exists() => {
                find(&[&server.to_string_lossy()])?
            }
            (_, Some(server)) => server.canonicalize().map_err(|cause| {
                StartError::new(format!("--model-server {}: {cause}", server.display()))
            })?,
            (b"GGUF", None) => find(&PROGRAMS)?,
            (b"MZqF", None) => file.clone(),
            _ => return Err(failed(&"it is neither a GGUF file nor a llamafile")),
        };
        Ok(Self {
            name: file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            key: keys::generate(),
            warning: None,
            launch: Launch { program, file, size, args },
            load: watch::Sender::new(Load::Loading { percent: 0 }),
            supervisor: JoinSet::new(),
        })
    }

    pub(super) fn start(&mut self, gateway: &Gateway) -> Result<(), StartError> {
        let Launch { program, file, .. } = &self.launch;
        if gateway.exposes(program) {
            let message =
                format!("the model's server is {}, which the agent can write", program.display());
            return Err(StartError::new(message).hint("move it out of the workspace"));
        }
        self.warning = gateway.exposes(file).then(|| {
            format!(
                "the agent can replace {}, which is read outside the sandbox; \
                 move it out of the workspace",
                file.display()
            )
        });
        self.supervisor.spawn(self.launch.clone().supervise(self.key.clone(), self.load.clone()));
        Ok(())
    }

    pub(super) fn load(&self) -> watch::Receiver<Load> {
        self.load.subscribe()
    }

    /// Waits until the model has loaded, and returns the server's address.
    pub(super) async fn ready(&self, on_status: &OnStatus<'_>) -> Result<String, StartError> {
        let mut load = self.load();
        loop {
            match load.borrow_and_update().clone() {
                Load::Loading { percent } => {
                    on_status(format!("Loading {}: {percent}%", self.name))
                }
                Load::Ready { url } => return Ok(url),
                Load::Failed(why) => return Err(StartError::new(why)),
            }
            let _ = load.changed().await;
        }
    }
}

impl Launch {
    async fn supervise(self, key: String, load: watch::Sender<Load>) {
        let mut restarts = 0;
        let why = loop {
            let began = Instant::now();
            let why = self.run(&key, &load).await.unwrap_or_else(|cause| cause.to_string());
            let why = format!("{} {why}", self.program.display());
            restarts = if began.elapsed() < STABLE_UPTIME { restarts + 1 } else { 1 };
            if !matches!(*load.borrow(), Load::Ready { .. }) || restarts > MAX_RESTARTS {
                break why;
            }
            tracing::warn!(why, "starting the model again");
            load.send_replace(Load::Loading { percent: 0 });
        };
        load.send_replace(Load::Failed(why));
    }

    /// Runs the server until it exits. Returns its exit status and the last lines of its stderr.
    async fn run(&self, key: &str, load: &watch::Sender<Load>) -> io::Result<String> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut child = HostProcess::spawn(&mut self.command(key, port), Cleanup::CloseStdin)?;
        let (_stdin, id) = (child.stdin.take(), child.pid().as_raw_pid());
        let mut lines = BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n');
        let mut stderr_tail = VecDeque::new();
        let listen = async {
            while let Ok(Some(line)) = lines.next_segment().await {
                stderr_tail.drain(..(stderr_tail.len() + 1).saturating_sub(LINES_KEPT));
                stderr_tail.push_back(format!("\n  {:.300}", String::from_utf8_lossy(&line)));
            }
        };
        tokio::select! {
            () = listen => {}
            Err(cause) = self.await_health(port, id, load) => return Err(cause),
        }
        Ok(format!("ended with {}{}", child.wait().await?, String::from_iter(stderr_tail)))
    }

    fn command(&self, key: &str, port: u16) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", KILL_ON_STDIN_CLOSE, "sh"]).arg(&self.program);
        let is_llamafile = peek(&self.program).is_ok_and(|(_, head)| head == b"MZqF")
            || self
                .program
                .file_name()
                .is_some_and(|name| name.to_string_lossy().contains("llamafile"));
        if is_llamafile {
            command.arg("--server");
        }
        if self.program != self.file {
            command.arg("-m").arg(&self.file);
        }
        // The host and port come last, so that they override the user's arguments.
        command.arg("--jinja").args(&self.args).args([
            "--host",
            "127.0.0.1",
            "--port",
            &port.to_string(),
        ]);
        command.env("LLAMA_API_KEY", key).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        command
    }

    async fn await_health(&self, port: u16, id: i32, load: &watch::Sender<Load>) -> io::Result<()> {
        let health =
            Url::parse(&format!("http://127.0.0.1:{port}/health")).map_err(io::Error::other)?;
        let client = web::client_for(&health).map_err(io::Error::other)?;
        let ask = || client.get(health.clone()).timeout(10 * POLL_INTERVAL).send();
        while !ask().await.is_ok_and(|answer| answer.status().is_success()) {
            let now =
                Load::Loading { percent: (resident_size(id) * 100 / self.size.max(1)).min(99) };
            load.send_if_modified(|known| std::mem::replace(known, now.clone()) != now);
            sleep(POLL_INTERVAL).await;
        }
        load.send_replace(Load::Ready { url: format!("http://127.0.0.1:{port}/v1") });
        Ok(())
    }
}

fn find(names: &[&str]) -> Result<PathBuf, StartError> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = names
        .iter()
        .flat_map(|name| std::env::split_paths(&path).map(move |folder| folder.join(name)));
    candidates.find(|file| file.is_absolute() && file.is_file()).ok_or_else(|| {
        StartError::new(format!("-m needs {} on PATH", names.join(" or ")))
            .hint("install llama.cpp, or name the program with --model-server")
    })
}

/// A file's size, and its first four bytes.
fn peek(path: &Path) -> io::Result<(u64, Vec<u8>)> {
    let (metadata, mut head) = (fs::metadata(path)?, Vec::new());
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    fs::File::open(path)?.take(4).read_to_end(&mut head)?;
    Ok((metadata.len(), head))
}

fn resident_size(process: i32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) << 10
}
