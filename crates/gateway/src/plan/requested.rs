//! Checks the mounts that the user names with `--mount`, and decides where each appears inside.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, Mask, MaskRule, Mount, Purpose, Select, WORKSPACE_ALIAS};

use super::builder::PlanBuilder;
use crate::base::error::StartError;
use crate::base::paths::is_in_system_folder;
use crate::hostfs::untrusted::Route;
use crate::model::settings::MountSpec;

/// Also notes in `builder` which folders the agent can write.
pub(super) fn resolve(
    specs: &[MountSpec],
    builder: &mut PlanBuilder,
) -> Result<Vec<Mount>, StartError> {
    let route = |spec: &MountSpec| {
        builder
            .machine
            .absolute(&spec.source)
            .and_then(|path| Ok((Route::of(&path)?, path)))
            .map_err(StartError::cannot("mount", &spec.source))
    };
    let routes = specs.iter().map(route).collect::<Result<Vec<_>, _>>()?;
    let writable = specs.iter().zip(&routes).filter(|(spec, _)| spec.access == Access::Write);
    builder.writable.extend(writable.map(|(_, (route, _))| route.end.clone()));

    let mut mounts = Vec::new();
    for (spec, (route, typed)) in specs.iter().zip(routes) {
        let refuse =
            |why: String| StartError::new(format!("cannot mount {}: {why}", typed.display()));
        if let Some(link) = builder.untrusted_link(&route) {
            let why = format!("{} is a link that the agent can change", link.display());
            return Err(refuse(why).hint(format!("if you mean it, mount {}", route.end.display())));
        }
        if builder.workspace.as_deref().is_some_and(|workspace| protects(spec, &route, workspace)) {
            builder.protecting_mounts.push(spec.clone());
        }
        for at in places(spec, &typed, &route, builder) {
            if at == Path::new("/") || at.starts_with("/proc") || at.starts_with("/sys") {
                return Err(refuse(format!("the sandbox needs {} for itself", at.display()))
                    .hint("name another place: --mount PATH:DEST"));
            }
            mounts.push(Mount { at, ..Mount::host(&route.end, spec.access, Purpose::Requested) });
        }
    }
    Ok(mounts)
}

/// Whether the mount makes a part of the workspace read-only.
fn protects(spec: &MountSpec, route: &Route, workspace: &Path) -> bool {
    let is_inside = match &spec.destination {
        Some(at) => at.starts_with(workspace) || at.starts_with(WORKSPACE_ALIAS),
        None => route.end.starts_with(workspace),
    };
    is_inside && spec.access == Access::Read
}

/// Pins the folders above each read-only mount in the workspace. Otherwise the agent could rename such
/// a folder, and put its own files at the mount's path.
pub(super) fn pins(mounts: &[Mount], workspace: &Path) -> Option<MaskRule> {
    let read_only = mounts.iter().filter(|mount| mount.access == Access::Read);
    let inside = read_only.filter_map(|mount| mount.at.strip_prefix(workspace).ok());
    let nested: BTreeSet<_> = inside.filter(|at| at.iter().count() > 1).map(Into::into).collect();
    let rule = |paths| MaskRule {
        folder: workspace.into(),
        select: Select::Paths(paths),
        mask: Mask::ReadOnly,
    };
    Some(nested).filter(|paths| !paths.is_empty()).map(rule)
}

fn places(spec: &MountSpec, typed: &Path, route: &Route, builder: &PlanBuilder) -> Vec<PathBuf> {
    if let Some(destination) = &spec.destination {
        let in_workspace =
            builder.workspace.as_ref().zip(destination.strip_prefix(WORKSPACE_ALIAS).ok());
        let place = match (destination.strip_prefix("~"), in_workspace) {
            (Ok(rest), _) => builder.private_home.join(rest),
            (_, Some((workspace, rest))) => workspace.join(rest),
            _ => destination.clone(),
        };
        return vec![place.components().collect()];
    }
    let mut places = vec![route.end.clone()];
    let typed: PathBuf = typed.components().collect();
    if typed != route.end && !typed.iter().any(|part| part == "..") && !under_system_link(route) {
        places.push(typed.clone());
    }
    // Programs look for `~/.m2` or `~/.npmrc` in the home that they are given.
    let in_home = builder.machine.home.as_ref().and_then(|home| typed.strip_prefix(home).ok());
    let is_dotfile = |rest: &&Path| rest.as_os_str().as_encoded_bytes().starts_with(b".");
    places.extend(in_home.filter(is_dotfile).map(|rest| builder.private_home.join(rest)));
    places
}

/// A link in a system folder exists in the sandbox too, and has the same target there.
fn under_system_link(route: &Route) -> bool {
    route.links.iter().any(|(link, _)| is_in_system_folder(link))
}
