//! Turns a container's planned mounts and masks into the engine's flags for bind mounts.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, BLANK_MODE, Mask, MaskMount, MaskRule, Select, View};

use crate::base::error::StartError;
use crate::base::lease::Lease;
use crate::hostfs::untrusted::Route;

/// The first start finds the files to mask, and the second mounts the masks. More starts are needed
/// only if those files keep changing.
pub(super) const MAX_STARTS: usize = 4;

/// Maps a path inside the container to its source on the host and its access.
type Binds = BTreeMap<PathBuf, (PathBuf, Access)>;

pub(super) fn mount_flags(
    view: &View,
    masks: &[MaskMount],
    lease: &Lease,
) -> Result<Vec<String>, StartError> {
    binds(view, masks, lease)?
        .iter()
        .map(|(at, (source, access))| mount_flag(source, at, *access))
        .collect()
}

/// The mounts for the rules that list their paths. For other rules, the worker must first scan the folder.
pub(super) fn known_mask_mounts(view: &View) -> Vec<MaskMount> {
    view.mask_rules.iter().flat_map(listed_by).collect()
}

fn listed_by(rule: &MaskRule) -> Vec<MaskMount> {
    let Select::Paths(paths) = &rule.select else { return Vec::new() };
    let mut mask_mounts = Vec::new();
    for path in paths.iter().map(Path::new) {
        let folders = path.ancestors().skip(1).filter(|folder| folder.iter().next().is_some());
        mask_mounts.extend(folders.map(|folder| MaskMount::Pin(rule.folder.join(folder).into())));
        mask_mounts.push(MaskMount::Mask(rule.folder.join(path).into(), rule.mask));
    }
    mask_mounts
}

fn binds(view: &View, mask_mounts: &[MaskMount], lease: &Lease) -> Result<Binds, StartError> {
    let planned = view
        .mounts
        .iter()
        .filter_map(|m| Some((m.at.clone(), (m.host_path()?.to_owned(), m.access))));
    let planned: Binds = planned.collect();
    // The engine follows links with root's rights and creates missing sources, so a source must exist
    // and involve no link.
    let is_canonical = |path: &Path| {
        Route::of(path).is_ok_and(|route| route.links.is_empty() && route.end == path)
    };
    if let Some((source, _)) = planned.values().find(|(source, _)| !is_canonical(source)) {
        return Err(StartError::new(format!("{} is gone, or has become a link", source.display())));
    }

    let mut binds = planned.clone();
    let hidden: Vec<_> = mask_mounts.iter().filter(|mount| mount.hides()).collect();
    // A pin keeps the access that the planned mount gives, which is what an unmasked path needs.
    let is_in_read_only = |path: &&PathBuf| {
        mask_mounts.iter().any(
            |mount| matches!(mount, MaskMount::Mask(at, Mask::ReadOnly) if path.starts_with(at)),
        )
    };
    let unmasked: Vec<_> = view
        .unmasked
        .iter()
        .filter(is_in_read_only)
        .map(|path| MaskMount::Pin(path.into()))
        .collect();
    for mask_mount in mask_mounts.iter().chain(&unmasked) {
        let at = mask_mount.path();
        let around = at.ancestors().find_map(|folder| planned.get_key_value(folder));
        let Some((folder, (source, access))) = around else { continue };
        let source: PathBuf = source.iter().chain(at.strip_prefix(folder).unwrap_or(at)).collect();
        let is_covered =
            hidden.iter().any(|other| at.starts_with(other.path()) && mask_mount != *other);
        match mask_mount {
            _ if is_covered || !is_canonical(&source) => {}
            MaskMount::Pin(_) => drop(binds.entry(at.into()).or_insert((source, *access))),
            MaskMount::Mask(_, Mask::ReadOnly) => {
                drop(binds.insert(at.into(), (source, Access::Read)))
            }
            MaskMount::Mask(_, Mask::Hidden) | MaskMount::Blank(_) => {
                binds.insert(
                    at.into(),
                    (mask_source(lease, mask_mount, source.is_dir())?, Access::Read),
                );
            }
        }
    }
    Ok(binds)
}

/// An empty file or folder. Only a blank one can be opened without capabilities.
fn mask_source(lease: &Lease, mount: &MaskMount, is_folder: bool) -> Result<PathBuf, StartError> {
    let (name, mode) = match mount {
        _ if is_folder => ("shut-folder", 0),
        MaskMount::Blank(_) => ("blank-file", BLANK_MODE),
        _ => ("shut-file", 0),
    };
    let path = lease.path.join(name);
    if !path.exists() {
        if is_folder { fs::create_dir(&path) } else { fs::write(&path, "") }
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
            .map_err(StartError::cannot("create", &path))?;
    }
    Ok(path)
}

/// The value is one row of CSV, so a path with a comma must not be able to add a field.
pub(super) fn mount_flag(source: &Path, at: &Path, access: Access) -> Result<String, StartError> {
    let read_only = if access == Access::Read { ",readonly" } else { "" };
    let (source, at) = (mount_field("source", source)?, mount_field("target", at)?);
    Ok(format!("--mount=type=bind,{source},{at}{read_only}"))
}

/// Refuses a path that the engine would alter. The altered path has not been checked, and the agent
/// could have made it a link.
fn mount_field(key: &str, path: &Path) -> Result<String, StartError> {
    let arrives_whole = |text: &&str| !text.contains(char::is_control) && text.trim() == *text;
    let text = path.to_str().filter(arrives_whole).ok_or_else(|| {
        StartError::new(format!(
            "cannot mount {path:?}: the engine would read that name as another"
        ))
        .hint("rename it, in UTF-8, with no control character and no space at its end")
    })?;
    Ok(format!("\"{key}={}\"", text.replace('"', "\"\"")))
}
