//! Makes room for the plugins' launchers. The worker fills it.

use std::path::PathBuf;

use toolgate_protocol::launcher::{TOOLS_FOLDER, TOOLS_VARIABLE, ToolsFolder};
use toolgate_protocol::plan::{Access, Isolation, Mount, Plan, Purpose, Restriction, Source};

use crate::error::StartError;
use crate::lease::Lease;
use crate::runtime::{CONTAINER_WORKER, RuntimeSpec, install_worker};
use crate::settings::Settings;
use crate::state::State;

const SANDBOX_WORKER: &str = "/sandbox/launcher";

pub(super) fn add(
    plan: &mut Plan,
    runtime: &RuntimeSpec,
    settings: &Settings,
    state: &State,
    lease: Option<&Lease>,
) -> Result<(), StartError> {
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
    let worker = Mount::host(install_worker(state)?, Access::Read, Purpose::System);
    let (folder, program) = match (&mut plan.isolation, lease) {
        (Isolation::Sandbox(view), _) => {
            view.mounts.insert(0, private(TOOLS_FOLDER.into(), Source::Scratch));
            view.mounts.push(Mount { at: SANDBOX_WORKER.into(), ..worker });
            (Some(TOOLS_FOLDER.into()), Some(SANDBOX_WORKER.into()))
        }
        (Isolation::Landlock(view), Some(lease)) => {
            let (folder, program) = (lease.folder("tools")?, worker.at.clone());
            view.mounts.extend([private(folder.clone(), Source::Host(folder.clone())), worker]);
            (Some(folder), Some(program))
        }
        (Isolation::Container(view), Some(lease)) => {
            view.mounts
                .insert(0, private(TOOLS_FOLDER.into(), Source::Host(lease.folder("tools")?)));
            (Some(TOOLS_FOLDER.into()), Some(CONTAINER_WORKER.into()))
        }
        _ => match runtime {
            RuntimeSpec::Pod { .. } => (Some(TOOLS_FOLDER.into()), None),
            RuntimeSpec::Host => (None, Some(worker.at)),
            _ => (None, None),
        },
    };
    // The worker empties that folder.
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
    plan.tools_folder = Some(ToolsFolder { folder, program, ..ToolsFolder::default() });
    Ok(())
}
