//! Plans the native sandbox, which is built from namespaces and mounts.

use toolgate_protocol::plan::{
    Access, Isolation, Mount, Purpose, Restriction, Source, View, WORKSPACE_ALIAS,
};

use super::builder::PlanBuilder;
use super::git::Layout;
use super::{Planned, caches, hiding, names, system, toolchains};
use crate::base::error::StartError;
use crate::hostfs::untrusted::Route;
use crate::model::settings::{Settings, WorkspaceSpec};

pub(super) fn plan(mut builder: PlanBuilder, settings: &Settings) -> Result<Planned, StartError> {
    let git = builder.find_writable(settings)?;
    let separate =
        settings.child.sandbox.as_ref().map(|it| builder.sandbox_folders(it).map(Source::Host));
    let (home, empty) = match (separate.clone(), &settings.child.server_home) {
        (Some([workspace, home, _]), _) => (home, workspace),
        _ if settings.child.has_fresh_home => (Source::Scratch, Source::Scratch),
        (_, Some(name)) => (Source::Host(builder.persistent_home(name, settings)), Source::Scratch),
        _ => (Source::Host(builder.persistent_home("home", settings)), Source::Scratch),
    };
    builder.set("HOME", builder.private_home.clone());
    if settings.restriction < Restriction::ConfinedReads {
        let query = git.query(&builder);
        system::add_shared(&mut builder);
        system::add_private(&mut builder, home);
        // It is on the disk, so that a fork has it, and so does a sandbox whose worker was stopped.
        if let Some([.., temporary]) = &separate {
            builder.add_private("/tmp".into(), temporary.clone());
        }
        names::add_to_sandbox(&mut builder);
        builder.add_mirror_files(&settings.network);
        toolchains::add(&mut builder);
        settings.client.iter().for_each(|program| toolchains::add_client(&mut builder, program));
        settings
            .child
            .server_code
            .iter()
            .for_each(|path| toolchains::add_server_code(&mut builder, path));
        system::keep_path_in_profile(&mut builder);
        system::pass_trust(&mut builder, &settings.network);
        git.add(&mut builder, query, settings, Layout::Mounted);
        git.add_rest_of_work_tree(&mut builder, settings);
    }
    for folder in &settings.child.plugin_files {
        if !builder.shows(folder) {
            builder.mounts.push(Mount::host(folder, Access::Read, Purpose::Toolchain));
        }
    }
    builder.add_workspace_and_mounts(empty);
    add_links_to_workspace(&mut builder, settings);
    match settings.restriction {
        // The user's caches may hold private packages, which a stranger's server has no need of.
        _ if settings.child.server_home.is_some() => {}
        Restriction::None if separate.is_none() && !settings.child.has_fresh_home => {
            caches::add_writable(&mut builder, settings)
        }
        Restriction::None => caches::add_read_only(&mut builder, settings),
        _ => {}
    }
    hiding::add(&mut builder, settings, &git)?;

    // A workspace at or under the alias's own path needs that path for itself.
    let is_taken = builder.mounts.iter().any(|mount| mount.at.starts_with(WORKSPACE_ALIAS));
    let aliased = (!is_taken).then(|| builder.cwd.clone());
    Ok(builder.finish(settings, |view| Isolation::Sandbox(View { aliased, ..view })))
}

/// The user may know the workspace by a path that has a symlink in it, and so may the agent's client.
fn add_links_to_workspace(builder: &mut PlanBuilder, settings: &Settings) {
    let Some(workspace) = builder.workspace.clone() else { return };
    let shells_folder =
        builder.machine.variable("PWD").map_or(builder.machine.folder.clone(), Into::into);
    let named = match &settings.workspace {
        WorkspaceSpec::Folder(named) => shells_folder.join(builder.machine.in_home(named)),
        _ => shells_folder,
    };
    if named != workspace
        && named.is_absolute()
        && let Some(route) = Route::of(&named).ok().filter(|route| route.end == workspace)
    {
        toolchains::add_links(builder, route);
    }
}
