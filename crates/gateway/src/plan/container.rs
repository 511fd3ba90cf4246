//! The plan for a container that we start: the image brings the system, and we bring the workspace.

use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Isolation, Purpose, Source, WORKSPACE_ALIAS};

use super::draft::Draft;
use super::{Planned, hiding};
use crate::error::StartError;
use crate::lease::Lease;
use crate::settings::{Settings, WorkspaceSpec};
use crate::state::State;

pub(super) fn plan(
    mut draft: Draft,
    settings: &Settings,
    state: &State,
    lease: &Lease,
) -> Result<Planned, StartError> {
    let git = draft.survey(settings)?;
    let spare_home = draft.private_home.clone();
    // A lasting one keeps caches warm, but its files must all be one user's.
    let home = match settings.user.is_none() && settings.workspace != WorkspaceSpec::Disposable {
        true => draft.lasting_home("container-home", settings, state)?,
        false => lease.folder("home")?,
    };
    draft.add_private(spare_home.clone(), Source::Host(home));
    draft.env.extend(std::env::var_os("TERM").map(|terminal| ("TERM".to_owned(), terminal)));
    // Above /workspace there is no room for the rest of a work tree.
    let git = git.unless_above(&draft);
    let identity = git.ask_for_identity(&draft);
    git.add(&mut draft, identity, settings);
    draft.add_chosen(Source::Host(lease.folder("workspace")?));
    hiding::add(&mut draft, settings, &git, state)?;
    draft.write_texts(lease)?;

    let workspace = std::mem::replace(&mut draft.cwd, WORKSPACE_ALIAS.into());
    let requested = draft.mounts.iter().filter(|mount| mount.purpose == Purpose::Requested);
    let mut inside =
        requested.filter(|mount| draft.workspace.is_some() && mount.at.starts_with(&workspace));
    if let Some(mount) = inside.find(|mount| !mount.at.exists()) {
        let why = "it does not exist, and would have to be created in the workspace";
        return Err(StartError::new(format!("cannot mount {}: {why}", mount.at.display())));
    }
    let relocate = |path: &mut PathBuf| {
        if let Ok(rest) = path.strip_prefix(&workspace) {
            *path = Path::new(WORKSPACE_ALIAS).iter().chain(rest).collect();
        }
    };
    draft.mounts.iter_mut().for_each(|mount| relocate(&mut mount.at));
    draft.mask_rules.iter_mut().for_each(|guard| relocate(&mut guard.folder));
    let mut planned = draft.finish(settings, Isolation::Container);
    planned.plan.spare_home = Some(spare_home);
    Ok(planned)
}
