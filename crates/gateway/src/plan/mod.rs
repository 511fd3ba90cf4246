//! Resolves [`Settings`] against this machine, into the [`Plan`] that a worker carries out.
//!
//! An earlier agent may have written anything in the workspace. What is read from there may narrow
//! the plan, but widens it only where something outside the agent's reach agrees.

mod git;
mod hiding;
mod requested;
mod sandbox;
mod system;
mod toolchains;
mod untrusted;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Isolation, Plan, Restriction};

use crate::error::StartError;
use crate::runtime::RuntimeSpec;
use crate::settings::{EnvSpec, Settings, WorkspaceSpec};
use crate::state::{self, State};

pub(crate) struct Planned {
    pub(crate) plan: Plan,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn make(
    runtime: &RuntimeSpec,
    settings: &Settings,
    state: &State,
) -> Result<Planned, StartError> {
    let workspace = workspace(&settings.workspace)?;
    let mut planned = match runtime {
        RuntimeSpec::Sandbox => sandbox::plan(settings, workspace, state)?,
        RuntimeSpec::Host => host(settings, workspace)?,
    };
    for variable in &settings.env {
        planned.plan.env.insert(variable.name.clone(), value_of(variable)?);
    }
    Ok(planned)
}

fn host(settings: &Settings, cwd: Option<PathBuf>) -> Result<Planned, StartError> {
    let asked = [
        (settings.restriction == Restriction::ReadOnly, "--read-only"),
        (settings.restriction == Restriction::ConfinedReads, "--confine-reads"),
        (!settings.mounts.is_empty(), "--mount"),
        (!settings.hide.is_empty(), "--hide"),
    ];
    if let Some((_, flag)) = asked.into_iter().find(|&(is_asked, _)| is_asked) {
        let message = format!("the host runtime has no isolation, so it cannot enforce {flag}");
        return Err(StartError::new(message).hint("use the sandbox runtime, or drop the flag"));
    }
    let (isolation, restriction) = (Isolation::None, Restriction::None);
    let warning = "tools run on this machine with all your rights, files and keys";
    Ok(Planned {
        plan: Plan { isolation, restriction, cwd, env: BTreeMap::new() },
        warnings: vec![warning.to_owned()],
    })
}

fn workspace(spec: &WorkspaceSpec) -> Result<Option<PathBuf>, StartError> {
    let named = match spec {
        WorkspaceSpec::None => return Ok(None),
        WorkspaceSpec::CurrentFolder => Path::new("."),
        WorkspaceSpec::Folder(folder) => folder,
    };
    let folder = in_home(named).join(".").canonicalize();
    let folder = folder.map_err(StartError::cannot("use the workspace", named))?;
    let holds_home =
        folder == Path::new("/") || state::home().is_some_and(|h| h.starts_with(&folder));
    if holds_home && *spec == WorkspaceSpec::CurrentFolder {
        let folder = folder.display();
        let message = format!("{folder} holds your home folder, so it is no default workspace");
        let hint = "go to a project's folder, or pass --workspace DIR or --workspace none";
        return Err(StartError::new(message).hint(hint));
    }
    if folder.to_str().is_none() {
        return Err(StartError::new(format!("the workspace's path is not UTF-8: {folder:?}")));
    }
    Ok(Some(folder))
}

fn value_of(EnvSpec { name, value }: &EnvSpec) -> Result<OsString, StartError> {
    value.as_ref().map(Into::into).or_else(|| std::env::var_os(name)).ok_or_else(|| {
        StartError::new(format!("--env {name}: it is not set here"))
            .hint(format!("export it, or pass --env {name}=VALUE"))
    })
}

/// Expands a leading `~`, which a shell leaves alone after `=` or in a variable.
fn in_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), state::home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}
