//! Starts a stdio server on this machine, out of the agent's reach.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use toolgate_protocol::network::TRUST_VARIABLES;

use super::spec::{Spec, Transport};
use crate::plan::untrusted::{self, Route};

/// Besides its own `env`: who the user is, and how `npx` or `uvx` reach their registries.
const INHERITED: [&str; 8] = ["HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TZ", "TMPDIR"];
const INHERITED_PREFIXES: [&str; 5] = ["LC_", "XDG_", "NPM_CONFIG_", "PIP_", "UV_"];

pub(crate) struct Site {
    /// The folders of this machine that the agent can write.
    pub(crate) writable: Vec<PathBuf>,
    /// Where it starts, unless it has a `cwd`.
    pub(crate) own_folder: PathBuf,
}

/// Dropping it kills the server, and all that it has started.
pub(super) struct Process(pub(super) Child);

/// A folder among its arguments is data, but a file may well be its code.
pub(super) fn vet(spec: &Spec, site: &Site) -> Result<(), String> {
    let Transport::Stdio { program, args, cwd, .. } = &spec.transport else { return Ok(()) };
    let is_exposed = |path: &PathBuf| {
        let existing = path.ancestors().find(|around| around.symlink_metadata().is_ok());
        existing.is_some_and(|existing| Route::outside(existing, &site.writable).is_none())
    };
    let folder = cwd.as_ref().unwrap_or(&site.own_folder);
    let files = args.iter().map(|arg| folder.join(arg)).filter(|path| path.is_file());
    let only_exposed =
        untrusted::find_program(&program.to_string_lossy(), &site.writable).is_none();
    let program = match program.is_absolute() {
        true => Some(program.clone()),
        false => untrusted::find_program(&program.to_string_lossy(), &[]).filter(|_| only_exposed),
    };
    match program.into_iter().chain(cwd.clone()).chain(files).find(is_exposed) {
        Some(path) => Err(format!(
            "the MCP server {} would run from {}, which the agent can write",
            spec.name,
            path.display()
        )),
        None => Ok(()),
    }
}

/// What [`vet`] cannot judge: a folder may be its data, or where its code is.
pub(super) fn exposure(spec: &Spec, site: &Site) -> Option<String> {
    let Transport::Stdio { args, env, .. } = &spec.transport else { return None };
    let is_named = |folder: &&PathBuf| {
        args.iter().chain(env.values()).any(|word| word.contains(&*folder.to_string_lossy()))
    };
    site.writable.iter().find(is_named).map(|folder| {
        format!(
            "the MCP server {} is given {}. \
             If it runs code from there, the agent can run anything as you",
            spec.name,
            folder.display()
        )
    })
}

pub(super) fn start(spec: &Spec, site: &Site) -> Result<Process, String> {
    let Transport::Stdio { program, args, env, cwd } = &spec.transport else {
        unreachable!("it has a URL")
    };
    // Again, since the agent may have made such a file by now.
    vet(spec, site)?;
    let mut command = Command::new(program);
    command.args(args).current_dir(cwd.as_deref().unwrap_or(Path::new(&site.own_folder)));
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
    command.env("PATH", untrusted::safe_path(&site.writable)).envs(env);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    command.spawn().map(Process).map_err(|cause| {
        let missing = cwd.as_ref().filter(|folder| !folder.is_dir()).unwrap_or(program);
        format!("{}: {cause}", missing.display())
    })
}

fn is_inherited(name: &OsString) -> bool {
    let name = name.to_string_lossy().to_uppercase();
    INHERITED.iter().chain(&TRUST_VARIABLES).any(|known| *known == name)
        || INHERITED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("_PROXY")
}

impl Drop for Process {
    fn drop(&mut self) {
        // It has an id only until it is reaped, so this is never another's group.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
