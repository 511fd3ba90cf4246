//! Plans the folder that holds the plugins' launchers and pages. The worker fills it.

use std::path::{Path, PathBuf};

use toolgate_protocol::launcher::{GIT_HELPERS, TOOLS_FOLDER, TOOLS_VARIABLE, ToolsFolder};
use toolgate_protocol::plan::{Access, Isolation, Mount, Purpose, Restriction, Source};

use super::container::CONTAINER_WORKER;
use super::machine::Machine;
use super::{Planned, Preparation};
use crate::base::error::StartError;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;

const SANDBOX_WORKER: &str = "/sandbox/launcher";

pub(super) fn add(
    planned: &mut Planned,
    runtime: &RuntimeSpec,
    settings: &Settings,
    machine: &Machine,
    lease: Option<&Path>,
) -> Result<(), StartError> {
    let Planned { plan, preparations, .. } = planned;
    plan.env.insert(TOOLS_VARIABLE.into(), TOOLS_FOLDER.into());
    if (settings.plugins.is_empty() && settings.mcp.is_empty())
        || settings.restriction != Restriction::None
    {
        return Ok(());
    }
    let private = |at: PathBuf, source| Mount {
        at,
        source,
        access: Access::Write,
        purpose: Purpose::Private,
    };
    let mut leased_folder = |lease: &Path| {
        preparations.push(Preparation::OpenFolder(lease.join("tools")));
        lease.join("tools")
    };
    let worker = Mount::host(&machine.worker, Access::Read, Purpose::System);
    let (folder, program) = match (&mut plan.isolation, lease) {
        (Isolation::Sandbox(view), _) => {
            view.mounts.insert(0, private(TOOLS_FOLDER.into(), Source::Scratch));
            view.mounts.push(Mount { at: SANDBOX_WORKER.into(), ..worker });
            (Some(TOOLS_FOLDER.into()), Some(SANDBOX_WORKER.into()))
        }
        (Isolation::Landlock(view), Some(lease)) => {
            let (folder, program) = (leased_folder(lease), worker.at.clone());
            view.mounts.extend([private(folder.clone(), Source::Host(folder.clone())), worker]);
            (Some(folder), Some(program))
        }
        (Isolation::Container(view), Some(lease)) => {
            let source = if settings.child.sandbox.is_some() {
                Source::Scratch
            } else {
                Source::Host(leased_folder(lease))
            };
            view.mounts.insert(0, private(TOOLS_FOLDER.into(), source));
            (Some(TOOLS_FOLDER.into()), Some(CONTAINER_WORKER.into()))
        }
        _ => match runtime {
            // Each replica's worker needs a folder of its own.
            _ if settings.sandbox_spec().is_some_and(|spec| spec.is_shared_pod()) => (None, None),
            RuntimeSpec::Pod { .. } => (Some(TOOLS_FOLDER.into()), None),
            RuntimeSpec::Host => (None, Some(worker.at)),
            _ => (None, None),
        },
    };
    // The worker empties the tools folder, so none of the user's files may be mounted in it.
    let mut mounts = plan.view().into_iter().flat_map(|view| &view.mounts);
    if let Some(mount) =
        mounts.find(|mount| mount.purpose != Purpose::Private && mount.at.starts_with(TOOLS_FOLDER))
    {
        let message = format!(
            "plugins need {TOOLS_FOLDER} inside, and {} is shown there",
            mount.at.display()
        );
        return Err(StartError::new(message).hint("move it, or mount it elsewhere"));
    }
    plan.tools_folder = Some(ToolsFolder { folder, program, ..contents(settings) });
    Ok(())
}

/// The launchers and the fixed pages. An MCP server's page is sent later, because it changes with the
/// server's tools.
fn contents(settings: &Settings) -> ToolsFolder {
    let mut folder = ToolsFolder::default();
    for tool in &settings.plugins {
        folder.launchers.push(tool.name.clone());
        folder.launchers.extend(GIT_HELPERS.into_iter().filter(|_| tool.is_git()).map(Into::into));
        for (path, text) in &tool.plugin.pages {
            folder.pages.push((format!("{}/{path}", tool.plugin.name), text.clone()));
        }
    }
    folder.launchers.extend(settings.mcp.iter().map(|server| server.spec.command.clone()));
    folder
}
