//! Makes read-only the files that a program on the host obeys: those in `model::frozen`, and those that
//! the repository's own settings name. `--unfreeze` takes paths out.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Mask, MaskRule, Placeholder, Restriction, Select, WORKSPACE_ALIAS};

use super::Warning;
use super::builder::PlanBuilder;
use crate::base::paths::without_dots;
use crate::hostfs::untrusted::Route;
use crate::hostfs::{placeholder, workspace};
use crate::model::frozen::{IfMissing, PROJECT};
use crate::model::settings::Settings;

/// What a plan freezes, by the paths of the host.
#[derive(Default)]
pub(crate) struct Freeze {
    pub(super) paths: Vec<PathBuf>,
    /// Writable paths inside frozen folders.
    pub(super) exceptions: Vec<PathBuf>,
    /// A folder comes before what lies in it.
    pub(crate) placeholders: Vec<Placeholder>,
}

impl Freeze {
    /// The frozen paths that will be mere placeholders, with nothing in them.
    pub(super) fn empty(&self) -> impl Iterator<Item = &Placeholder> {
        self.placeholders.iter().filter(|one| {
            self.paths.contains(&one.path)
                && self.placeholders.iter().all(|other| other.path.parent() != Some(&one.path))
                && (!workspace::has(&one.path) || placeholder::is_in_place(one))
        })
    }

    /// The exceptions in which git can create and delete files. A single file can only be overwritten.
    pub(super) fn open_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.exceptions.iter().filter(|&path| {
            let will_be_folder = |one: &Placeholder| one.path == *path && one.content.is_none();
            workspace::is_folder(path)
                || (!workspace::has(path) && self.placeholders.iter().any(will_be_folder))
        })
    }
}

/// `of_git` holds the repository's own paths, and `git_folder` is where `.git` leads.
pub(super) fn add(
    builder: &mut PlanBuilder,
    settings: &Settings,
    of_git: Vec<(PathBuf, IfMissing)>,
    git_folder: Option<&Path>,
) {
    let Some(root) =
        builder.workspace.clone().filter(|_| settings.restriction == Restriction::None)
    else {
        return;
    };
    let is_inside = |path: &PathBuf| path.starts_with(&root) && *path != root;
    // An undo runs no command, and must be able to take back a change to any project file.
    let is_undo = settings.is_for_undo();
    let mut outer_folders: Vec<_> =
        of_git.iter().flat_map(|(path, _)| missing_folders_around(path, git_folder)).collect();
    let (mut frozen, mut freeze) = (of_git, Freeze::default());
    for entry in PROJECT.iter().filter(|_| !is_undo) {
        let path = root.join(entry.path);
        let instructions = entry.instructions.iter().map(|part| path.join(part));
        freeze.exceptions.extend(instructions.filter(|part| workspace::has(part)));
        let links = workspace::links(&path)
            .filter(|(name, _)| entry.instructions.iter().all(|part| name != part));
        let targets = links.map(|(_, target)| target).filter(is_inside);
        frozen.extend(targets.map(|target| (target, IfMissing::Unprotected)));
        let target = Route::once_created(&path).map(|route| route.end);
        let target = target.ok().filter(|target| *target != path && is_inside(target));
        frozen.extend(target.map(|target| (target, entry.if_missing)));
        frozen.push((path, entry.if_missing));
    }

    let mut within_frozen = Vec::new();
    for (named, path) in settings.unfreeze.iter().zip(unfrozen(settings, &root, git_folder)) {
        if !root.starts_with(&path)
            && frozen.extract_if(.., |(other, _)| other.starts_with(&path)).count() > 0
        {
            continue;
        }
        match frozen.iter().find(|(folder, _)| path.starts_with(folder)) {
            Some((folder, _)) => {
                within_frozen.extend(placeholders_down_to(&path, folder));
                freeze.exceptions.push(path);
            }
            None => builder.warnings.push(Warning::urgent(format!(
                "--unfreeze {}: nothing there is frozen",
                named.display()
            ))),
        }
    }

    if !is_undo && !settings.commands_cannot_write {
        let placeholder = |(path, if_missing): &(PathBuf, IfMissing)| match if_missing {
            IfMissing::Folder => Some(Placeholder { path: path.clone(), content: None }),
            IfMissing::File(text) => {
                Some(Placeholder { path: path.clone(), content: Some((*text).into()) })
            }
            IfMissing::Unprotected => None,
        };
        outer_folders
            .retain(|folder| frozen.iter().any(|(path, _)| path.starts_with(&folder.path)));
        let own = frozen.iter().filter_map(placeholder);
        freeze.placeholders = outer_folders.into_iter().chain(own).chain(within_frozen).collect();
    }
    freeze.paths = frozen.into_iter().map(|(path, _)| path).collect();

    // The paths are relative to a mount point, so that each folder on the way, `.git` included, is pinned.
    let outside = git_folder.filter(|folder| !folder.starts_with(&root));
    for folder in [root.as_path()].into_iter().chain(outside) {
        let inside = freeze.paths.iter().filter_map(|path| path.strip_prefix(folder).ok());
        let select = Select::Paths(inside.map(OsString::from).collect::<BTreeSet<_>>());
        builder.mask_rules.push(MaskRule { folder: folder.into(), select, mask: Mask::ReadOnly });
    }
    builder.freeze = freeze;
}

/// The host's path for each of the `--unfreeze` paths.
pub(super) fn unfrozen(
    settings: &Settings,
    root: &Path,
    git_folder: Option<&Path>,
) -> Vec<PathBuf> {
    let resolve = |named: &PathBuf| {
        let relative =
            named.strip_prefix(root).or(named.strip_prefix(WORKSPACE_ALIAS)).unwrap_or(named);
        let path = without_dots(&root.join(relative));
        match (path.strip_prefix(root.join(".git")), git_folder) {
            (Ok(rest), Some(git_folder)) => git_folder.iter().chain(rest).collect(),
            _ => path,
        }
    };
    settings.unfreeze.iter().map(resolve).collect()
}

/// A placeholder needs a folder to be in. `git_folder` is never made for one, since git would then take the
/// workspace for a broken repository.
fn missing_folders_around(path: &Path, git_folder: Option<&Path>) -> Vec<Placeholder> {
    let missing = path.ancestors().skip(1).take_while(|folder| !workspace::has(folder));
    let mut missing: Vec<_> = missing.collect();
    missing.reverse();
    if missing.iter().any(|&folder| Some(folder) == git_folder || folder.ends_with(".git")) {
        return Vec::new();
    }
    missing.into_iter().map(|path| Placeholder { path: path.into(), content: None }).collect()
}

/// Nothing can be created in a frozen `folder`, so a writable `path` in it must exist beforehand. A name
/// with an extension is taken for a file, and so is a hook.
fn placeholders_down_to(path: &Path, folder: &Path) -> Vec<Placeholder> {
    let content = match path.extension() {
        Some(kind) if kind == "json" => Some("{}\n".into()),
        Some(_) => Some(String::new()),
        None => path.parent().is_some_and(|folder| folder.ends_with("hooks")).then(String::new),
    };
    let folders = path.ancestors().skip(1).take_while(|&ancestor| ancestor != folder);
    let mut all = vec![Placeholder { path: path.into(), content }];
    all.extend(folders.map(|path| Placeholder { path: path.into(), content: None }));
    all.reverse();
    all
}
