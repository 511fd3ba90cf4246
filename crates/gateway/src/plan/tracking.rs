//! Decides which folder of a planned runtime is tracked for undo.

use toolgate_protocol::plan::{Purpose, Restriction};

use super::Planned;
use super::machine::Machine;
use crate::model::protections;
use crate::model::runtime::RuntimeSpec;
use crate::model::sandbox::tree_of;
use crate::model::settings::Settings;
use crate::model::tree::{Tracking, Tree};

/// The error says why nothing is tracked.
pub(crate) fn tracked_tree(
    spec: &RuntimeSpec,
    settings: &Settings,
    planned: &Planned,
    machine: &Machine,
) -> Result<Tree, &'static str> {
    let bounds = match &settings.tracking {
        Tracking::Resume(tree) => return Ok(*tree.clone()),
        Tracking::On(bounds) if settings.child.export_to.is_some() => *bounds,
        _ if settings.restriction != Restriction::None || settings.commands_cannot_write => {
            return Err("nothing can be written");
        }
        Tracking::On(bounds) => *bounds,
        Tracking::Off => return Err("--no-undo keeps no copies"),
    };
    // The folder of a draft that is sent elsewhere ends with its runtime.
    let is_attached = spec.is_attached() && settings.draft.is_none();
    let folder = if is_attached { &planned.plan.cwd } else { &planned.host.workspace };
    let place = match folder {
        Some(folder) if !is_attached => {
            settings.draft.as_ref().map_or(folder, |draft| &draft.files).display().to_string()
        }
        _ if is_attached => {
            format!("{spec} {}", folder.clone().unwrap_or_default().display())
        }
        _ => format!("{spec} {:016x}", machine.nonce),
    };
    let mounts = planned.plan.view().into_iter().flat_map(|view| &view.mounts);
    let inside = mounts.filter(|mount| {
        mount.purpose == Purpose::Requested
            && planned.plan.cwd.as_ref().is_some_and(|cwd| mount.at.starts_with(cwd))
    });
    // Undo must hide what this runtime hides, and would refuse to start with a file that it cannot.
    let can_hide = protections::takes_flag(spec, "--hide");
    let spare_key_files = super::hiding::existing_spare_key_files(settings).filter(|_| can_hide);
    let tree = Tree {
        id: 0,
        place: place.trim_end().into(),
        is_lasting: is_attached || folder.is_some(),
        runtime: spec.to_string(),
        folder: folder.clone(),
        bounds,
        // Copying the store into itself would never end.
        skipped: inside.map(|mount| mount.at.clone()).chain([machine.state_root.clone()]).collect(),
        hide: settings.hide.clone(),
        key_files: settings.key_files.iter().cloned().chain(spare_key_files).collect(),
        allow_git_config: settings.allow_git_config,
        user: settings.user.clone(),
        worker_path: settings.worker_path.clone(),
        k8s_namespace: settings.k8s_namespace.clone(),
        writable: planned.host.writable.clone(),
    };
    Ok(match &settings.child.sandbox {
        Some(sandbox) => Tree {
            id: tree_of(&sandbox.folder),
            place: format!("{spec} {}", sandbox.name()),
            ..tree
        },
        None => tree.with_id(),
    })
}
