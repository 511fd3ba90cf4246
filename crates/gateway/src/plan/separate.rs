//! Plans what only a separate sandbox has: its `workdir`, `root` and `disk`, and the copying of its files.

use std::path::{Path, PathBuf};

use toolgate_protocol::launcher::TOOLS_FOLDER;
use toolgate_protocol::plan::{Access, Isolation, Mount, Plan, Purpose, View, WORKSPACE_ALIAS};

use super::{POD_BASELINE_FOLDER, POD_FOLDER, Planned, Preparation};
use crate::base::error::StartError;
use crate::model::runtime::RuntimeSpec;
use crate::model::sandbox::{FOLDERS, IMAGE_WORKDIR};
use crate::model::settings::Settings;

/// The kernel's folders, and toolgate's own.
const RESERVED: [&str; 6] = ["/proc", "/sys", "/dev", "/sandbox", "/tools", "/.toolgate"];

/// Does nothing for any other runtime. Call it once all mounts are planned.
pub(super) fn add(
    plan: &mut Plan,
    runtime: &RuntimeSpec,
    settings: &Settings,
) -> Result<(), StartError> {
    let Some(spec) = settings.sandbox_spec() else { return Ok(()) };
    let is_container = matches!(runtime, RuntimeSpec::Container { .. });
    if spec.root {
        // A container's back end replaces this with the image's user, unless `--user` has named one.
        plan.default_user = Some(settings.user.clone().unwrap_or("0".into()));
        plan.root_folders = [TOOLS_FOLDER, POD_FOLDER, POD_BASELINE_FOLDER].map(Into::into).into();
    }
    match (spec.workdir.as_deref(), &mut plan.isolation) {
        _ if spec.persist && is_container && !settings.mounts.is_empty() => {
            let why = "a container would keep the server's mounts after a restart without them";
            return Err(StartError::new(format!("this sandbox cannot persist: {why}")));
        }
        (None, _) => plan.empties_cwd = is_container && starts_empty(settings),
        (Some(workdir), Isolation::Sandbox(view)) => {
            move_workspace(view, workdir.as_ref())?;
            plan.cwd = Some(workdir.into());
        }
        (Some(_), _) if settings.commands_cannot_write => {
            return Err(StartError::new(
                "a rule denies writes, and an image's workdir cannot be made read-only",
            ));
        }
        (Some(IMAGE_WORKDIR), _) => plan.cwd = None,
        (Some(workdir), _) => (plan.cwd, plan.makes_cwd) = (Some(workdir.into()), true),
    }
    let temporary = plan.env.get("TMPDIR").map_or("/tmp".into(), PathBuf::from);
    plan.disk.folders =
        [temporary].into_iter().chain(plan.env.get("HOME").map(Into::into)).collect();
    plan.disk.limit = spec.disk.filter(|_| runtime.is_local());
    Ok(())
}

/// Whether the sandbox starts with no files: it is neither a copy, nor opened again after a restart.
fn starts_empty(settings: &Settings) -> bool {
    let sandbox = settings.child.sandbox.as_ref();
    sandbox.is_some_and(|it| it.start_limit.is_some() && it.record.from.is_none())
}

fn move_workspace(view: &mut View, to: &Path) -> Result<(), StartError> {
    let is_workspace = |mount: &Mount| mount.at == Path::new(WORKSPACE_ALIAS);
    let others = view.mounts.iter().filter(|mount| !is_workspace(mount));
    let is_in_the_way = |mount: &&Mount| {
        mount.at.starts_with(to) || (to.starts_with(&mount.at) && mount.purpose != Purpose::Private)
    };
    let reserved = RESERVED.iter().map(Path::new).filter(|folder| to.starts_with(folder));
    if let Some(taken) = others.filter(is_in_the_way).map(|mount| &*mount.at).chain(reserved).next()
    {
        let message = format!(
            "the workdir cannot be {}, because {} is in use",
            to.display(),
            taken.display()
        );
        return Err(StartError::new(message).hint("name a folder such as /testbed"));
    }
    view.mounts
        .iter_mut()
        .filter(|mount| is_workspace(mount))
        .for_each(|mount| mount.at = to.into());
    view.mounts.sort_by_key(|mount| mount.at.iter().count());
    Ok(())
}

/// A runtime that reads the folder of one sandbox or snapshot, and writes that of another.
pub(super) fn plan_copy(runtime: &RuntimeSpec, from: &Path, to: &Path) -> Planned {
    let shown = |folder: PathBuf, access| Mount::host(folder, access, Purpose::Requested);
    let sources = FOLDERS.map(|name| shown(from.join(name), Access::Read));
    let targets = FOLDERS.map(|name| shown(to.join(name), Access::Write));
    let view = View { mounts: [sources, targets].concat(), ..View::default() };
    let isolation = match runtime {
        RuntimeSpec::Landlock => Isolation::Landlock(view),
        _ => Isolation::Sandbox(view),
    };
    Planned {
        plan: Plan {
            isolation,
            skips_landlock: *runtime == RuntimeSpec::Namespaces,
            cwd: Some(from.join(FOLDERS[0])),
            ..Plan::default()
        },
        preparations: FOLDERS.map(|name| Preparation::OpenFolder(to.join(name))).into(),
        ..Planned::default()
    }
}
