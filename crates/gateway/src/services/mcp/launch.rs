//! Checks that the agent cannot choose what a stdio server runs, and starts that server on this machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::process::Command;
use toolgate_protocol::network::TRUST_VARIABLES;

use crate::base::process::{Cleanup, HostProcess};
use crate::base::state::State;
use crate::hostfs::untrusted::{self, Route};
use crate::model::mcp::{EnvFile, Program, Spec};
use crate::model::settings::{HostAccess, Settings};
use crate::runtime::RuntimeFactory;
use crate::store::activity::PastActivity;

/// The variables that a server inherits, besides its own `env`: the user's identity and locale, and the
/// settings by which `npx` or `uvx` reach their registries.
const INHERITED: [&str; 8] = ["HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TZ", "TMPDIR"];
const INHERITED_PREFIXES: [&str; 5] = ["LC_", "XDG_", "NPM_CONFIG_", "PIP_", "UV_"];

/// The agent's runtime, as far as it bears on a server's start.
pub(crate) struct LaunchContext {
    pub(crate) settings: Arc<Settings>,
    pub(crate) access: HostAccess,
    /// Starts the server's own sandbox.
    pub(crate) factory: RuntimeFactory,
}

impl LaunchContext {
    pub(super) fn state(&self) -> &State {
        &self.factory.state
    }

    /// The folder that a server on the host starts in.
    fn folder_of(&self, spec: &Spec, program: &Program) -> PathBuf {
        program.cwd.clone().unwrap_or_else(|| self.state().root.join("mcp").join(&spec.name))
    }
}

/// Fails if the agent could change what runs with the user's rights.
pub(super) fn check_not_writable(spec: &Spec, context: &LaunchContext) -> Result<(), String> {
    match writable_code(spec, context).filter(|_| spec.sandbox().is_none()) {
        Some(path) => Err(format!(
            "{} would run from {}, which the agent can write",
            spec.title(),
            path.display()
        )),
        None => Ok(()),
    }
}

/// The server's program, its `cwd`, or a file among its arguments, if the agent can write that. A file there may be the
/// server's code, while a folder is assumed to be data.
fn writable_code(spec: &Spec, context: &LaunchContext) -> Option<PathBuf> {
    let (program, writable) = (spec.program()?, &context.access.writable);
    let is_exposed = |path: &PathBuf| {
        let existing = path.ancestors().find(|around| around.symlink_metadata().is_ok());
        existing.is_some_and(|existing| Route::outside(existing, writable).is_none())
    };
    let (folder, name) = (context.folder_of(spec, program), program.path.to_string_lossy());
    let files = program.args.iter().map(|arg| folder.join(arg)).filter(|path| path.is_file());
    let only_exposed = untrusted::find_program(&name, writable).is_none();
    let path = match program.path.is_absolute() {
        true => Some(program.path.clone()),
        false => untrusted::find_program(&name, &[]).filter(|_| only_exposed),
    };
    path.into_iter().chain(program.cwd.clone()).chain(files).find(is_exposed)
}

/// A warning if the agent may be able to act as the server. [`check_not_writable`] cannot refuse a folder among the
/// arguments, since that folder may hold either data or code.
pub(super) fn exposure_warning(spec: &Spec, context: &LaunchContext) -> Option<String> {
    let (Program { args, env, .. }, title) = (spec.program()?, spec.title());
    if spec.sandbox().is_some() {
        let path = writable_code(spec, context)?;
        return Some(format!(
            "{title} runs from {}, which the agent can write. So the agent can use all that its sandbox is granted",
            path.display()
        ));
    }
    let is_named = |folder: &&PathBuf| {
        args.iter().chain(env.values()).any(|word| word.contains(&*folder.to_string_lossy()))
    };
    context.access.writable.iter().find(is_named).map(|folder| {
        format!(
            "{title} is given {}. If it runs code from there, the agent can run anything as you",
            folder.display()
        )
    })
}

/// A variable such as `NODE_OPTIONS` can make a server run any code, so an agent must not have written the file.
pub(super) fn check_env_file(program: &Program, context: &LaunchContext) -> Result<(), String> {
    let Some(EnvFile { path, changed_at }) = &program.env_file else { return Ok(()) };
    let (activity, route) = (PastActivity::new(&context.state().root), Route::of(path));
    let Route { end, links } = route.map_err(|cause| format!("{}: {cause}", path.display()))?;
    let could_write = |path: &PathBuf, time| activity.could_write(path, time, time);
    let is_agents_link = |(link, _): &(PathBuf, _)| {
        crate::hostfs::workspace::changed_at(link).is_none_or(|time| could_write(link, time))
    };
    if could_write(&end, *changed_at) || links.iter().any(is_agents_link) {
        return Err(format!(
            "an agent could have written its envFile {}. The user can check that file, save it again while no agent runs, \
             and restart toolgate",
            path.display()
        ));
    }
    Ok(())
}

/// Dropping the result kills the server, and all that it has started.
pub(super) fn start(
    spec: &Spec,
    program: &Program,
    context: &LaunchContext,
) -> Result<HostProcess, String> {
    // Check again, since the agent may have created one of the named files since the start.
    check_not_writable(spec, context)?;
    let (folder, mut command) = (context.folder_of(spec, program), Command::new(&program.path));
    if program.cwd.is_none() {
        context.state().folder(&folder).map_err(|error| error.message)?;
    }
    command.args(&program.args).current_dir(&folder);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
    command.env("PATH", untrusted::safe_path(&context.access.writable)).envs(&program.env);
    HostProcess::spawn_piped(&mut command, Cleanup::Kill).map_err(|cause| {
        format!("{}: {cause}", if folder.is_dir() { &program.path } else { &folder }.display())
    })
}

fn is_inherited(name: &OsString) -> bool {
    let name = name.to_string_lossy().to_uppercase();
    INHERITED.iter().chain(&TRUST_VARIABLES).any(|known| *known == name)
        || INHERITED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("_PROXY")
}
