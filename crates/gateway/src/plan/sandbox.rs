//! Puts the native sandbox's plan together from its parts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{
    Access, Guard, Isolation, Mount, Plan, Purpose, Restriction, Source, View, WORKSPACE_ALIAS,
};

use super::git::Git;
use super::{Planned, hiding, requested, system, toolchains};
use crate::error::StartError;
use crate::settings::Settings;
use crate::state::{self, State};

/// The private home has a path of its own, so that a workspace or toolchain under the user's home
/// never needs a mount point where the agent can write.
pub(super) const HOME: &str = "/sandbox/home";

/// A plan in the making.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) workspace: Option<PathBuf>,
    /// The user's home on the host.
    pub(super) home: Option<PathBuf>,
    /// The host's folders that the agent can write, or could in a run with other flags.
    pub(super) writable: Vec<PathBuf>,
    pub(super) mounts: Vec<Mount>,
    pub(super) guards: Vec<Guard>,
    pub(super) env: BTreeMap<String, OsString>,
    pub(super) warnings: Vec<String>,
}

pub(super) fn plan(
    settings: &Settings,
    workspace: Option<PathBuf>,
    state: &State,
) -> Result<Planned, StartError> {
    let own_state = state.for_workspace(workspace.as_deref())?;
    let writable = workspace.iter().cloned().collect();
    let mut draft = Draft { workspace, home: state::home(), writable, ..Draft::default() };
    let requested = requested::resolve(&settings.mounts, &mut draft)?;
    let git = Git::find(&draft, &own_state)?;
    draft.writable.extend(git.shared_folder().map(Into::into));

    draft.set("HOME", HOME);
    if settings.restriction < Restriction::ConfinedReads {
        let identity = git.ask_for_identity(&draft);
        system::add(&mut draft, &state.folder(own_state.join("home"))?);
        toolchains::add(&mut draft);
        git.add(&mut draft, identity, settings);
    }
    let cwd = add_workspace(&mut draft)?;
    draft.mounts.extend(requested);
    hiding::add(&mut draft, settings, &git, state)?;

    let Draft { mut mounts, guards, env, warnings, .. } = draft;
    // Stable, so that of two mounts at one place the later stays on top.
    mounts.sort_by_key(|mount| mount.at.iter().count());
    if settings.restriction >= Restriction::ReadOnly {
        mounts.iter_mut().for_each(|mount| mount.access = Access::Read);
    }
    // A workspace at or under the alias's own path needs that path for itself.
    let aliased = Some(cwd.clone()).filter(|_| !mounts.iter().any(takes_the_alias));
    let isolation = Isolation::Sandbox(View { mounts, aliased, guards });
    let plan = Plan { isolation, restriction: settings.restriction, cwd: Some(cwd), env };
    Ok(Planned { plan, warnings })
}

fn takes_the_alias(mount: &Mount) -> bool {
    mount.at.starts_with(WORKSPACE_ALIAS)
}

/// Returns where it is.
fn add_workspace(draft: &mut Draft) -> Result<PathBuf, StartError> {
    let mount = match &draft.workspace {
        Some(root) if root == Path::new("/") => {
            let error = StartError::new("a sandbox cannot have all of / as its workspace");
            return Err(error.hint("name folders with --workspace and --mount, or use --unsecure"));
        }
        Some(folder) => Mount::host(folder, Access::Write, Purpose::Workspace),
        None => Mount {
            at: WORKSPACE_ALIAS.into(),
            source: Source::Scratch,
            access: Access::Write,
            purpose: Purpose::Private,
        },
    };
    draft.mounts.push(mount.clone());
    Ok(mount.at)
}

impl Draft {
    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.to_owned(), value.into());
    }

    /// Adds a read-only file that exists only inside.
    pub(super) fn add_text(&mut self, at: &str, text: String) {
        let source = Source::Text(text);
        self.mounts.push(Mount {
            at: at.into(),
            source,
            access: Access::Read,
            purpose: Purpose::System,
        });
    }

    /// Whether `path` of the host is already seen inside under its own name.
    pub(super) fn shows(&self, path: &Path) -> bool {
        let around = self.mounts.iter().filter(|mount| path.starts_with(&mount.at));
        around.max_by_key(|mount| mount.at.iter().count()).is_some_and(|nearest| {
            matches!(&nearest.source, Source::Host(source) if *source == nearest.at)
                || matches!(nearest.source, Source::Link(_))
        })
    }

    /// Whether showing `folder` would show the user's whole home.
    pub(super) fn holds_home(&self, folder: &Path) -> bool {
        folder == Path::new("/") || self.home.as_ref().is_some_and(|home| home.starts_with(folder))
    }
}
