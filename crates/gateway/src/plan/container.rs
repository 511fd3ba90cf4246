//! Plans a container that toolgate starts. The image supplies the system, and the plan adds the
//! workspace.

use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Isolation, Purpose, Source, WORKSPACE_ALIAS};

use super::builder::PlanBuilder;
use super::git::Layout;
use super::{Planned, hiding, names, system};
use crate::base::error::StartError;
use crate::hostfs;
use crate::model::settings::Settings;

/// The path of the worker's program inside a container.
pub(crate) const CONTAINER_WORKER: &str = "/.toolgate/worker";

pub(super) fn plan(
    mut builder: PlanBuilder,
    settings: &Settings,
    lease: &Path,
) -> Result<Planned, StartError> {
    let git = builder.find_writable(settings)?;
    let spare_home = builder.private_home.clone();
    // A separate sandbox keeps all its files in the container, which can then be committed, and can be on another machine.
    let is_separate = settings.child.sandbox.is_some();
    let own_folder = |builder: &mut PlanBuilder, name| match is_separate {
        true => Source::Scratch,
        false => Source::Host(builder.leased_folder(lease, name)),
    };
    // A lasting home keeps caches warm, but works only if the same user owns all its files.
    let home = match &settings.user {
        None if !is_separate => Source::Host(builder.persistent_home("container-home", settings)),
        _ => own_folder(&mut builder, "home"),
    };
    builder.add_private(spare_home.clone(), home);
    builder
        .env
        .extend(builder.machine.variable("TERM").map(|terminal| ("TERM".to_owned(), terminal)));
    names::add_to_container(&mut builder);
    system::keep_path_in_bash(&mut builder);
    builder.add_mirror_files(&settings.network);
    let query = git.query(&builder);
    git.add(&mut builder, query, settings, Layout::Relocated);
    let empty = own_folder(&mut builder, "workspace");
    builder.add_workspace_and_mounts(empty);
    hiding::add(&mut builder, settings, &git)?;

    let workspace = std::mem::replace(&mut builder.cwd, WORKSPACE_ALIAS.into());
    let requested = builder.mounts.iter().filter(|mount| mount.purpose == Purpose::Requested);
    let mut inside =
        requested.filter(|mount| builder.workspace.is_some() && mount.at.starts_with(&workspace));
    if let Some(mount) = inside.find(|mount| !hostfs::workspace::has(&mount.at)) {
        let why = "it does not exist, and would have to be created in the workspace";
        return Err(StartError::new(format!("cannot mount {}: {why}", mount.at.display())));
    }
    let relocate = |path: &mut PathBuf| {
        if let Ok(rest) = path.strip_prefix(&workspace) {
            *path = Path::new(WORKSPACE_ALIAS).iter().chain(rest).collect();
        }
    };
    builder.mounts.iter_mut().for_each(|mount| relocate(&mut mount.at));
    builder.mask_rules.iter_mut().for_each(|rule| relocate(&mut rule.folder));
    builder.freeze.exceptions.iter_mut().for_each(relocate);
    // Git prunes a linked worktree whose `.git` is not at the path that the repository has for it.
    if settings.draft.is_none()
        && git.is_linked_worktree(&workspace)
        && !workspace.starts_with(WORKSPACE_ALIAS)
    {
        builder.add_text(workspace.join(".git"), String::new());
    }
    if !is_separate {
        builder.write_texts(lease);
    }
    let mut planned = builder.finish(settings, |mut view| {
        view.placeholders.iter_mut().for_each(|placeholder| relocate(&mut placeholder.path));
        Isolation::Container(view)
    });
    planned.plan.spare_home = Some(spare_home);
    Ok(planned)
}
