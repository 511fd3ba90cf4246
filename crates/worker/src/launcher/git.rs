//! The part of the git plugin that runs inside the runtime.
//!
//! The runtime's own git does the work, with no credentials. Only two things go to the gateway:
//! git's transport, which [`negotiate_helper`] sets up, and the saving of git's config, which
//! [`run`] intercepts.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::Signals;
use toolgate_jail::renames;
use toolgate_protocol::launcher::{FromLauncher, GIT_CALL_VARIABLE, ToLauncher};
use toolgate_protocol::plan::DEFAULT_PATH;

use super::connection::Connection;
use super::signals::PASSED_ON;

const MAX_LINE_SIZE: usize = 256;

/// The first git on `PATH` that is not this program.
pub(super) fn find() -> Option<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let (own, path) =
        (identity("/proc/self/exe".as_ref()), env::var_os("PATH").unwrap_or_default());
    let folders = env::split_paths(&path).chain(env::split_paths(DEFAULT_PATH));
    folders.map(|folder| folder.join("git")).find(|git| git.is_file() && identity(git) != own)
}

/// Speaks git's protocol for remote helpers, up to `connect`. Returns the arguments for the
/// gateway, or `None` if git wants nothing.
pub(super) fn negotiate_helper(
    stdin: &mut File,
    args: &[OsString],
) -> io::Result<Option<Vec<OsString>>> {
    loop {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while line.len() < MAX_LINE_SIZE && stdin.read(&mut byte)? == 1 && byte != *b"\n" {
            line.extend(byte);
        }
        let line = String::from_utf8_lossy(&line);
        match line.strip_prefix("connect ") {
            Some(service) => {
                let url = args.last().cloned().unwrap_or_default();
                return Ok(Some(vec![
                    service.into(),
                    url,
                    env::var_os(GIT_CALL_VARIABLE).unwrap_or_default(),
                ]));
            }
            None if line == "capabilities" => println!("connect\n"),
            None => return Ok(None),
        }
    }
}

pub(super) fn command(
    git: &Path,
    args: &[OsString],
    call: &str,
    settings: Vec<(String, String)>,
) -> Command {
    let mut command = Command::new(git);
    let earlier: usize =
        env::var("GIT_CONFIG_COUNT").ok().and_then(|n| n.parse().ok()).unwrap_or(0);
    command.args(args).env(GIT_CALL_VARIABLE, call);
    command.env("GIT_CONFIG_COUNT", (earlier + settings.len()).to_string());
    for (number, (key, value)) in (earlier..).zip(settings) {
        command
            .env(format!("GIT_CONFIG_KEY_{number}"), key)
            .env(format!("GIT_CONFIG_VALUE_{number}"), value);
    }
    command
}

pub(super) fn run(
    mut git: Command,
    relays_saves: bool,
    mut connection: Connection,
) -> io::Result<i32> {
    let mut signals = Signals::new(PASSED_ON)?;
    let (mut child, renames) =
        if relays_saves { renames::spawn_watched(&mut git)? } else { (git.spawn()?, None) };
    let pid = Pid::from_child(&child);
    std::thread::spawn(move || {
        signals
            .forever()
            .filter_map(Signal::from_named_raw)
            .try_for_each(|signal| kill_process(pid, signal))
    });

    let (outbox, (replies, next_reply)) = (connection.outbox.clone(), mpsc::channel());
    if let Some(renames) = renames {
        let save = move |lock_file: &Path, path: &Path| {
            if !(path.is_absolute()
                && path.ends_with("config")
                && toolgate_jail::is_mount_point(path))
            {
                return None;
            }
            let (path, content) =
                (path.canonicalize().ok()?.to_str()?.into(), fs::read(lock_file).ok()?.into());
            outbox.send(&FromLauncher::Save { path, content }).ok()?;
            match next_reply.recv().ok()? {
                None => Some(fs::remove_file(lock_file).is_ok()),
                Some(why) => {
                    eprintln!("toolgate: {why}");
                    Some(false)
                }
            }
        };
        std::thread::spawn(|| renames.serve(save));
    }
    let outbox = connection.outbox.clone();
    let listener = std::thread::spawn(move || {
        while let Ok(ToLauncher::Saved(refusal)) = connection.receive() {
            let _ = replies.send(refusal);
        }
    });
    let status = child.wait()?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    // Wait for the gateway's final message, which confirms that the call is in the journal.
    if outbox.send(&FromLauncher::Exited(code)).is_ok() {
        let _ = listener.join();
    }
    Ok(code)
}
