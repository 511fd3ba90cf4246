//! Resolves [`Settings`] against this machine, into the [`Plan`] that a worker carries out.
//!
//! An earlier agent may have written anything in the workspace. What is read from there may narrow
//! the plan, but widens it only where something outside the agent's reach agrees.

mod container;
mod draft;
mod git;
mod hide_flag;
mod hiding;
mod landlock;
mod requested;
mod sandbox;
mod system;
mod toolchains;
mod tools_folder;
pub(crate) mod untrusted;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolgate_protocol::plan::{Limits, Plan, Restriction, WORKSPACE_ALIAS};

use crate::changes::Tracking;
use crate::error::StartError;
use crate::lease::Lease;
use crate::network::Network;
use crate::protections;
use crate::runtime::{POD_FOLDER, RuntimeSpec};
use crate::settings::{EnvSpec, Settings, WorkspaceSpec};
use crate::state::{self, State};
use draft::Draft;
pub(crate) use git::index::{hash as blob_hash, same_staging};
pub(crate) use hide_flag::matters_without_workspace;

/// Where a container finds its own cgroups, in version 2 and in version 1.
const CONTAINER_CGROUPS: [&str; 4] =
    ["/sys/fs/cgroup", "/sys/fs/cgroup/memory", "/sys/fs/cgroup/cpu", "/sys/fs/cgroup/pids"];

#[derive(Default)]
pub(crate) struct Planned {
    pub(crate) plan: Plan,
    pub(crate) warnings: Vec<String>,
    /// Whether this is a weaker runtime than the default that was wanted.
    pub(crate) is_fallback: bool,
    /// The folders of this machine that the agent can write.
    pub(crate) writable: Vec<PathBuf>,
    /// The workspace, and the git folders of its repository and submodules, where those are on this machine.
    pub(crate) workspace: Option<PathBuf>,
    pub(crate) git_folders: Vec<PathBuf>,
    /// Present where the gateway is the way out.
    pub(crate) network: Option<Arc<Network>>,
}

/// Whether the runtime has anything on this machine or in a cluster that must go when it does.
pub(crate) fn needs_lease(runtime: &RuntimeSpec, settings: &Settings) -> bool {
    match runtime {
        RuntimeSpec::Sandbox => {
            settings.workspace == WorkspaceSpec::Disposable || settings.limits != Limits::default()
        }
        RuntimeSpec::Host => false,
        other => !other.is_attached(),
    }
}

pub(crate) fn make(
    runtime: &RuntimeSpec,
    settings: &Settings,
    state: &State,
    lease: Option<&Lease>,
) -> Result<Planned, StartError> {
    protections::check(runtime, settings)?;
    let draft = || Draft::new(workspace(&settings.workspace)?, state);
    let mut planned = match (runtime, lease) {
        (RuntimeSpec::Sandbox, _) => {
            let disposable = lease.filter(|_| settings.workspace == WorkspaceSpec::Disposable);
            sandbox::plan(draft()?, settings, state, disposable)?
        }
        (RuntimeSpec::Landlock, Some(lease)) => landlock::plan(draft()?, settings, state, lease)?,
        (RuntimeSpec::Container { .. }, Some(lease)) => {
            container::plan(draft()?, settings, state, lease)?
        }
        _ => Planned {
            writable: settings.inherited.writable.clone(),
            ..as_found(runtime, &settings.workspace)?
        },
    };
    tools_folder::add(&mut planned.plan, runtime, settings, state, lease)?;
    let plan = &mut planned.plan;
    (plan.restriction, plan.limits) = (settings.restriction, settings.limits);
    plan.makes_cwd = runtime.is_attached() && matches!(settings.tracking, Tracking::Resume(_));
    plan.cgroups = match lease {
        Some(lease) if runtime.is_local() => crate::runtime::cgroup::create(&plan.limits, lease)?,
        Some(_) => CONTAINER_CGROUPS.map(PathBuf::from).into(),
        None => Vec::new(),
    };
    for variable in &settings.env {
        plan.env.insert(variable.name.clone(), value_of(variable)?);
    }
    if protections::takes_flag(runtime, "--allow-net") && settings.restriction == Restriction::None
    {
        planned.network = Some(Network::new(&settings.network, plan)?.into());
    }
    Ok(planned)
}

/// For a runtime whose files are its own: there is only a folder to start in.
fn as_found(runtime: &RuntimeSpec, spec: &WorkspaceSpec) -> Result<Planned, StartError> {
    let mut planned = Planned::default();
    let refuse =
        |why| Err(StartError::new(format!("the runtime {runtime} {why}")).hint("drop --workspace"));
    planned.plan.cwd = match (runtime, spec) {
        (RuntimeSpec::Pod { .. }, WorkspaceSpec::Folder(_)) => {
            return refuse("has an empty workspace of its own");
        }
        (RuntimeSpec::Pod { .. }, _) => {
            planned.plan.spare_home = Some(POD_FOLDER.into());
            Some(WORKSPACE_ALIAS.into())
        }
        (_, WorkspaceSpec::None | WorkspaceSpec::Disposable) => {
            return refuse("cannot be without its files");
        }
        (RuntimeSpec::Host, _) => {
            planned
                .warnings
                .push("tools run on this machine with all your rights, files and keys".into());
            planned.workspace = workspace(spec)?;
            planned
                .git_folders
                .extend(planned.workspace.as_ref().map(|folder| folder.join(".git")));
            planned.workspace.clone()
        }
        (_, WorkspaceSpec::Folder(there)) => Some(there.clone()),
        (_, WorkspaceSpec::CurrentFolder) => None,
    };
    Ok(planned)
}

fn workspace(spec: &WorkspaceSpec) -> Result<Option<PathBuf>, StartError> {
    let named = match spec {
        WorkspaceSpec::None | WorkspaceSpec::Disposable => return Ok(None),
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

fn value_of(variable @ EnvSpec { name, .. }: &EnvSpec) -> Result<OsString, StartError> {
    variable.resolve().ok_or_else(|| {
        StartError::new(format!("--env {name}: it is not set here"))
            .hint(format!("export it, or pass --env {name}=VALUE"))
    })
}

/// Expands a leading `~`, which a shell leaves alone after `=` or in a variable.
pub(crate) fn in_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), state::home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}
