//! Works out what a runtime will be: [`make`] turns [`Settings`] and a [`Machine`] into a [`Planned`].
//!
//! Planning reads the machine, but changes nothing. What must exist before the worker starts is returned as a
//! list of [`Preparation`]s, which the runtime layer carries out. The `Plan` inside is sent to the worker as it
//! is, and [`reach`] and [`advice`] describe that same value to the user and the model.
//!
//! An earlier agent may have written anything in the workspace. So a fact from there may narrow the plan, but
//! widens it only if something outside the agent's reach confirms the fact.

pub(crate) mod advice;
mod builder;
mod caches;
mod container;
mod draft;
mod frozen;
mod git;
mod hide_flag;
mod hiding;
mod landlock;
mod machine;
pub(crate) mod names;
pub(crate) mod network;
pub(crate) mod reach;
mod requested;
mod sandbox;
mod separate;
pub(crate) mod skills;
mod system;
#[cfg(test)]
mod tests;
mod toolchains;
mod tools_folder;
mod tracking;
mod trust;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Limits, Placeholder, Plan, Restriction, WORKSPACE_ALIAS};

use crate::base::error::StartError;
use crate::model::draft::DraftView;
use crate::model::protections;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{EnvSpec, HostAccess, Settings, WorkspaceSpec};
use crate::model::signing::Signing;

use builder::PlanBuilder;
pub(crate) use container::CONTAINER_WORKER;
pub(crate) use machine::Machine;
use network::{LiveNetwork, NetworkPlan};
pub(crate) use tracking::tracked_tree;

/// A writable folder for the worker, in every pod that toolgate creates.
pub(crate) const POD_FOLDER: &str = "/.toolgate";
/// Where a pod that replicas share keeps its baseline.
pub(crate) const POD_BASELINE_FOLDER: &str = "/.toolgate-baseline";
/// Where a container finds its own cgroups, in version 2 and in version 1.
const CONTAINER_CGROUPS: [&str; 4] =
    ["/sys/fs/cgroup", "/sys/fs/cgroup/memory", "/sys/fs/cgroup/cpu", "/sys/fs/cgroup/pids"];

/// The worker's plan, and what the gateway must know besides.
#[derive(Default)]
pub(crate) struct Planned {
    pub(crate) plan: Plan,
    pub(crate) preparations: Vec<Preparation>,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) host: HostAccess,
    /// Present if the runtime shows a draft, or is sent one, in the place of the workspace.
    pub(crate) draft: Option<DraftView>,
    /// The git folders of the workspace's repository and submodules, if those are on this machine.
    pub(crate) git_folders: Vec<PathBuf>,
    /// The repository's remotes that no agent added.
    pub(crate) remotes: Vec<String>,
    pub(crate) signing: Signing,
    /// The user's folders and files that this runtime can write. Its activity is recorded under these.
    pub(crate) written: Vec<PathBuf>,
    /// The plan's placeholders, by their paths on the host.
    pub(crate) placeholders: Vec<Placeholder>,
    /// The frozen paths that the user lets the agent write, relative to the workspace.
    pub(crate) unfrozen: Vec<PathBuf>,
    /// The paths that stay frozen, also relative to the workspace.
    pub(crate) frozen: Vec<PathBuf>,
    /// Present if the runtime reaches the network only through the gateway's proxy.
    pub(crate) network: Option<LiveNetwork>,
    /// Present if the agent may have skills.
    pub(crate) skills: Option<skills::SkillsPlan>,
}

/// Something that the user might expect, and does not get.
pub(crate) struct Warning {
    pub(crate) text: String,
    /// Whether the user did not choose this, and can put it right.
    pub(crate) is_urgent: bool,
}

impl Warning {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_urgent: false }
    }

    pub(crate) fn urgent(text: String) -> Self {
        Self { text, is_urgent: true }
    }
}

/// Something that must exist on the host before the worker gets its plan.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Preparation {
    /// A folder that only the user can open.
    PrivateFolder(PathBuf),
    /// A folder that any user can write, since a container may run as any user. The state folder around
    /// it keeps the machine's other users out.
    OpenFolder(PathBuf),
    /// toolgate's config folder. A failure to create it is no error, since the agent would fail too.
    ConfigFolder(PathBuf),
    File {
        path: PathBuf,
        content: Vec<u8>,
        mode: u32,
    },
}

/// Whether the runtime creates anything, on this machine or in a cluster, that must be removed with it.
pub(crate) fn needs_lease(runtime: &RuntimeSpec, settings: &Settings) -> bool {
    match runtime {
        RuntimeSpec::Sandbox | RuntimeSpec::Namespaces => settings.limits != Limits::default(),
        RuntimeSpec::Host => false,
        other => !other.is_attached(),
    }
}

/// `lease` is the folder of the runtime's lease, if [`needs_lease`] says that it has one.
pub(crate) fn make(
    runtime: &RuntimeSpec,
    settings: &Settings,
    machine: &Machine,
    lease: Option<&Path>,
) -> Result<Planned, StartError> {
    if let Some((from, to)) = settings.child.copy_from.as_ref().zip(settings.child.sandbox.as_ref())
    {
        return Ok(separate::plan_copy(runtime, from, &to.folder));
    }
    protections::check(runtime, settings)?;
    let builder = || PlanBuilder::new(workspace(&settings.workspace, machine)?, machine);
    let mut planned = match (runtime, lease) {
        (RuntimeSpec::Sandbox | RuntimeSpec::Namespaces, _) => sandbox::plan(builder()?, settings)?,
        (RuntimeSpec::Landlock, Some(lease)) => landlock::plan(builder()?, settings, lease)?,
        (RuntimeSpec::Container { .. }, Some(lease)) => {
            container::plan(builder()?, settings, lease)?
        }
        _ if settings.draft_name.is_some() => {
            let there = Settings { workspace: WorkspaceSpec::CurrentFolder, ..settings.clone() };
            let mut planned = as_found(runtime, &there, machine)?;
            planned.host.writable.push(settings.workspace.folder());
            draft::add_remote(&mut planned, runtime, machine, &settings.workspace.folder());
            planned
        }
        _ => as_found(runtime, settings, machine)?,
    };
    planned.draft = settings.draft.clone();
    if settings.draft_name.is_some() && settings.draft.is_none() {
        let why = "no draft is opened to explain a run. With --draft, the workspace here is a private copy";
        planned.warnings.push(Warning::new(why));
    }
    tools_folder::add(&mut planned, runtime, settings, machine, lease)?;
    planned.skills = skills::add(&mut planned.plan, runtime, settings);
    separate::add(&mut planned.plan, runtime, settings)?;

    if let Some(root) = &planned.host.workspace {
        let named = frozen::unfrozen(settings, root, None);
        planned.unfrozen =
            named.iter().flat_map(|path| path.strip_prefix(root).map(Into::into)).collect();
        planned.unfrozen.retain(|path| path.iter().next().is_some());
        planned
            .unfrozen
            .extend((settings.allow_git_config == Some(true)).then(|| ".git/config".into()));
    }

    let plan = &mut planned.plan;
    (plan.restriction, plan.limits) = (settings.restriction, settings.limits);
    plan.skips_landlock = *runtime == RuntimeSpec::Namespaces;
    plan.makes_cwd |= runtime.is_attached() && settings.is_for_undo();
    // A local runtime's cgroups are known only once they have been created.
    if lease.is_some() && !runtime.is_local() {
        plan.cgroups = CONTAINER_CGROUPS.map(PathBuf::from).into();
    }
    for variable in &settings.env {
        plan.env.insert(variable.name.clone(), value_of(variable, machine)?);
    }
    if protections::takes_flag(runtime, "--allow-net") && settings.restriction == Restriction::None
    {
        planned.network = Some(LiveNetwork::new(NetworkPlan::add(plan, &settings.network)?));
    }
    Ok(planned)
}

/// Plans the host, a pod or an attached runtime. These get no mounts, only a folder to start in.
fn as_found(
    runtime: &RuntimeSpec,
    settings: &Settings,
    machine: &Machine,
) -> Result<Planned, StartError> {
    let (mut planned, spec) = (Planned::default(), &settings.workspace);
    planned.host.writable = settings.writable_elsewhere();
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
            planned.warnings.push(Warning::new(
                "tools run on this machine with all your rights, files and keys",
            ));
            planned.host.workspace = workspace(spec, machine)?;
            planned
                .git_folders
                .extend(planned.host.workspace.as_ref().map(|folder| folder.join(".git")));
            if settings.plugins.iter().any(|plugin| plugin.is_git()) {
                let query = git::Query::start(
                    machine,
                    &[],
                    planned.git_folders.first().map(|folder| &**folder),
                );
                planned.remotes = query.finish().remotes().map(Into::into).collect();
            }
            planned.host.workspace.clone()
        }
        (_, WorkspaceSpec::Folder(there)) => Some(there.clone()),
        (_, WorkspaceSpec::CurrentFolder) => None,
    };
    // On the host, git signs by itself.
    if *runtime != RuntimeSpec::Host && settings.plugins.iter().any(|plugin| plugin.is_git()) {
        let writable = [&planned.host.writable[..], std::slice::from_ref(&machine.folder)].concat();
        planned.signing = git::Query::start(machine, &writable, None).finish().signing();
    }
    Ok(planned)
}

pub(crate) fn workspace(
    spec: &WorkspaceSpec,
    machine: &Machine,
) -> Result<Option<PathBuf>, StartError> {
    let named = match spec {
        WorkspaceSpec::None | WorkspaceSpec::Disposable => return Ok(None),
        WorkspaceSpec::CurrentFolder => Path::new("."),
        WorkspaceSpec::Folder(folder) => folder,
    };
    let folder = machine.folder.join(machine.in_home(named)).join(".").canonicalize();
    let folder = folder.map_err(StartError::cannot("use the workspace", named))?;
    if machine.holds_home(&folder) && *spec == WorkspaceSpec::CurrentFolder {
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

fn value_of(EnvSpec { name, value }: &EnvSpec, machine: &Machine) -> Result<OsString, StartError> {
    value.as_ref().map(Into::into).or_else(|| machine.variable(name)).ok_or_else(|| {
        StartError::new(format!("--env {name}: it is not set here"))
            .hint(format!("export it, or pass --env {name}=VALUE"))
    })
}
