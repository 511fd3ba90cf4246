//! Starts commands, and supervises them until they end.
//!
//! [`Processes`] holds what all commands share: the environment, the [`Reaper`] that collects
//! exits, and the resource [`Limits`]. There are three kinds of command: `shell` runs a model's
//! command line, `run` connects a program's stdio to the caller, and `background` keeps a program
//! between calls. Each starts its program through [`Processes::launch`].

mod background;
mod backlog;
mod clip;
mod limits;
mod output;
mod plain;
mod reaper;
mod run;
mod shell;
mod stdio;

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::Access;
use rustix::process::Pid;
use toolgate_jail::spawn::{Command, Stdio};
use toolgate_jail::{Cgroup, Pty};
use toolgate_protocol::call::Failure;
use toolgate_protocol::network::CALL_VARIABLE;
use toolgate_protocol::plan::Plan;

use crate::disk::Disk;
use crate::paths::{self, Folder};
use crate::users::{Account, User};
use limits::Limits;
use reaper::{Child, Reaper};

/// Searched after `PATH`, which a container may lack.
const SYSTEM_PATH: &str = "/usr/bin:/bin";

pub(crate) struct Processes {
    env: BTreeMap<OsString, OsString>,
    /// `env` as it would be with no plugins.
    bare_env: BTreeMap<OsString, OsString>,
    /// The part of `env` that the plan set.
    planned: Vec<String>,
    pub(crate) offline_env: Mutex<BTreeMap<String, OsString>>,
    /// Variables that have been set since the start.
    added_env: Mutex<BTreeMap<String, OsString>>,
    reaper: Reaper,
    limits: Limits,
    pub(crate) disk: Arc<Disk>,
    spare_terminal: Mutex<Option<Pty>>,
    jobs: run::Jobs,
    background: background::Table,
}

/// One program to start.
struct Launch<'a> {
    program: &'a Path,
    argv: &'a [OsString],
    folder: &'a Folder,
    call: &'a str,
    /// As in [`Run`](toolgate_protocol::call::Run).
    bare: Option<&'a [String]>,
    /// Variables that override the inherited environment, but not the variables that the plan sets.
    defaults: &'a [(&'a str, &'a str)],
    /// Variables that override all others.
    env: &'a [(String, String)],
    stdio: [Stdio<'a>; 3],
}

impl Processes {
    pub(crate) fn new(
        plan: &Plan,
        variables: &BTreeMap<String, OsString>,
        for_tools: BTreeMap<OsString, OsString>,
        cgroup: Option<Cgroup>,
        disk: Arc<Disk>,
        terminal: Option<Pty>,
    ) -> Self {
        let set = variables.iter().map(|(name, value)| (name.into(), value.clone()));
        let bare_env: BTreeMap<_, _> = std::env::vars_os().chain(set).collect();
        Self {
            env: bare_env.clone().into_iter().chain(for_tools).collect(),
            bare_env,
            planned: plan.env.keys().cloned().collect(),
            offline_env: Mutex::default(),
            added_env: Mutex::default(),
            reaper: Reaper::default(),
            limits: Limits::new(cgroup),
            disk,
            spare_terminal: Mutex::new(terminal),
            jobs: run::Jobs::default(),
            background: background::Table::default(),
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub(crate) fn set_variable(&self, name: &str, value: OsString) {
        self.added_env.lock().insert(name.into(), value);
    }

    pub(crate) fn start_watching(&self) -> io::Result<()> {
        self.limits.start_polling();
        self.disk.start_polling();
        self.reaper.start()
    }

    /// Prefers bash to sh, because models write bash. Prefers the system's shell to one that comes
    /// earlier on `PATH`.
    fn default_shell(&self) -> Result<PathBuf, Failure> {
        let find = |name| find_in(SYSTEM_PATH.as_ref(), name).or_else(|| self.find_on_path(name));
        let shell = find("bash".as_ref()).or_else(|| find("sh".as_ref()));
        shell.ok_or_else(|| Failure::new("this runtime has no shell: neither bash nor sh is there"))
    }

    fn find_on_path(&self, name: &OsStr) -> Option<PathBuf> {
        find_in(self.variable("PATH").unwrap_or(SYSTEM_PATH.as_ref()), name)
    }

    fn launch(&self, launch: Launch) -> io::Result<Child> {
        let Launch { program, argv, folder, call, bare, defaults, env: own, stdio } = launch;
        let base = if bare.is_some() { &self.bare_env } else { &self.env };
        let mut changing = self.offline_env.lock().clone();
        changing.extend(self.added_env.lock().clone());
        let mut env: BTreeMap<&OsStr, &OsStr> =
            changing.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect();
        env.extend(base.iter().map(|(name, value)| (&**name, &**value)));
        env.retain(|name, _| !bare.unwrap_or_default().iter().any(|unset| **unset == **name));
        let of_account = folder.user().and_then(|user| user.account.as_ref()).into_iter().flat_map(
            |Account { name, home }| {
                [("HOME", home.as_os_str()), ("LOGNAME", name.as_ref()), ("USER", name.as_ref())]
            },
        );
        let defaults =
            defaults.iter().map(|&(name, value)| (name, value.as_ref())).chain(of_account);
        let unplanned = defaults.filter(|(name, _)| !self.planned.iter().any(|n| n == name));
        env.extend(unplanned.map(|(name, value)| (OsStr::new(name), value)));
        env.extend(own.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
        env.insert(CALL_VARIABLE.as_ref(), call.as_ref());
        env.insert("PWD".as_ref(), folder.path().as_ref());

        let assignment = |(name, value): (&OsStr, &OsStr)| {
            CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
        };
        let env = env.into_iter().map(assignment).collect::<Result<Vec<_>, _>>()?;
        let command = Command { program, argv, env: &env, cwd: folder.path(), stdio };
        let spawn =
            || folder.user().map_or_else(|| command.spawn(), |user| spawn_as(user, &command));
        self.disk
            .with_max_file_size(|| self.reaper.adopt(|| self.limits.with_high_oom_score(spawn)))
    }
}

/// The command gets to own its pipes or terminal, or it could not open `/dev/stderr`.
fn spawn_as(user: &User, command: &Command) -> io::Result<Pid> {
    for stdio in command.stdio {
        match stdio {
            Stdio::Descriptor(pipe) => rustix::fs::fchown(pipe, Some(user.id), Some(user.group))?,
            Stdio::Device(path) if path.to_bytes().starts_with(b"/dev/pts/") => {
                rustix::fs::chown(path, Some(user.id), None)?
            }
            Stdio::Device(_) => {}
        }
    }
    user.run(|| command.spawn())?
}

fn find_in(folders: &OsStr, name: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    std::env::split_paths(folders).map(|folder| folder.join(name)).find(runs)
}

fn cannot_run(cause: io::Error) -> Failure {
    Failure::new(match cause.kind() {
        io::ErrorKind::ArgumentListTooLong => {
            "the command is too long: the limit is 128 KiB. Write it to a file and run that".into()
        }
        _ => format!("cannot run the command: {}", paths::plainly(&cause)),
    })
}
