//! The native sandbox's plan.

use toolgate_protocol::plan::{
    Access, Isolation, Mount, Purpose, Restriction, Source, View, WORKSPACE_ALIAS,
};

use super::draft::Draft;
use super::{Planned, hiding, system, toolchains};
use crate::error::StartError;
use crate::lease::Lease;
use crate::settings::Settings;
use crate::state::State;

/// With `disposable`, the home and an empty workspace lie in that lease, and go when it does.
pub(super) fn plan(
    mut draft: Draft,
    settings: &Settings,
    state: &State,
    disposable: Option<&Lease>,
) -> Result<Planned, StartError> {
    let git = draft.survey(settings)?;
    let (home, empty) = match disposable {
        Some(lease) => {
            (Source::Host(lease.folder("home")?), Source::Host(lease.folder("workspace")?))
        }
        None if settings.has_fresh_home => (Source::Scratch, Source::Scratch),
        None => (Source::Host(draft.lasting_home("home", settings, state)?), Source::Scratch),
    };
    draft.set("HOME", draft.private_home.clone());
    if settings.restriction < Restriction::ConfinedReads {
        let identity = git.ask_for_identity(&draft);
        system::add_shared(&mut draft);
        system::add_private(&mut draft, home);
        toolchains::add(&mut draft, &settings.network);
        system::pass_trust(&mut draft, &settings.network);
        git.add(&mut draft, identity, settings);
        git.add_rest_of_work_tree(&mut draft);
    }
    for folder in &settings.plugin_files {
        if !draft.shows(folder) {
            draft.mounts.push(Mount::host(folder, Access::Read, Purpose::Toolchain));
        }
    }
    draft.add_chosen(empty);
    hiding::add(&mut draft, settings, &git, state)?;

    // A workspace at or under the alias's own path needs that path for itself.
    let is_taken = draft.mounts.iter().any(|mount| mount.at.starts_with(WORKSPACE_ALIAS));
    let aliased = (!is_taken).then(|| draft.cwd.clone());
    Ok(draft.finish(settings, |view| Isolation::Sandbox(View { aliased, ..view })))
}
