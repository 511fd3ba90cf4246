//! Starts a stdio server on this machine, out of the agent's reach.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tokio::process::Command;
use toolgate_protocol::network::TRUST_VARIABLES;

use crate::base::process::{Cleanup, HostProcess};
use crate::hostfs::untrusted::{self, Route};
use crate::model::mcp::{Spec, Transport};

/// The variables that a server inherits, besides its own `env`: the user's identity and locale, and the
/// settings by which `npx` or `uvx` reach their registries.
const INHERITED: [&str; 8] = ["HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TZ", "TMPDIR"];
const INHERITED_PREFIXES: [&str; 5] = ["LC_", "XDG_", "NPM_CONFIG_", "PIP_", "UV_"];

pub(crate) struct LaunchContext {
    /// The folders of this machine that the agent can write.
    pub(crate) writable: Vec<PathBuf>,
    /// The folder that a server starts in, unless it has a `cwd`.
    pub(crate) own_folder: PathBuf,
}

/// Fails if the agent can write the server's program, its `cwd`, or a file among its arguments, which
/// may be its code. A folder among the arguments is assumed to be data.
pub(super) fn check_not_writable(spec: &Spec, context: &LaunchContext) -> Result<(), String> {
    let Transport::Stdio { program, args, cwd, .. } = &spec.transport else { return Ok(()) };
    let is_exposed = |path: &PathBuf| {
        let existing = path.ancestors().find(|around| around.symlink_metadata().is_ok());
        existing.is_some_and(|existing| Route::outside(existing, &context.writable).is_none())
    };
    let folder = cwd.as_ref().unwrap_or(&context.own_folder);
    let files = args.iter().map(|arg| folder.join(arg)).filter(|path| path.is_file());
    let only_exposed =
        untrusted::find_program(&program.to_string_lossy(), &context.writable).is_none();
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

/// A warning if the server is given a folder that the agent can write. [`check_not_writable`] cannot
/// refuse that, since the folder may hold either data or code.
pub(super) fn writable_folder_warning(spec: &Spec, context: &LaunchContext) -> Option<String> {
    let Transport::Stdio { args, env, .. } = &spec.transport else { return None };
    let is_named = |folder: &&PathBuf| {
        args.iter().chain(env.values()).any(|word| word.contains(&*folder.to_string_lossy()))
    };
    context.writable.iter().find(is_named).map(|folder| {
        format!(
            "the MCP server {} is given {}. \
             If it runs code from there, the agent can run anything as you",
            spec.name,
            folder.display()
        )
    })
}

/// Dropping the result kills the server, and all that it has started.
pub(super) fn start(spec: &Spec, context: &LaunchContext) -> Result<HostProcess, String> {
    let Transport::Stdio { program, args, env, cwd } = &spec.transport else {
        unreachable!("it has a URL")
    };
    // Check again, since the agent may have created one of the named files since the start.
    check_not_writable(spec, context)?;
    let mut command = Command::new(program);
    command.args(args).current_dir(cwd.as_deref().unwrap_or(Path::new(&context.own_folder)));
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
    command.env("PATH", untrusted::safe_path(&context.writable)).envs(env);
    HostProcess::spawn_piped(&mut command, Cleanup::Kill).map_err(|cause| {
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
