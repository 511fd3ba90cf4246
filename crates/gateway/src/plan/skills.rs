//! Decides where a runtime shows the copies of its agent's skills.
//!
//! A runtime on this machine gets the gateway's own folder of copies, read-only. Any other runtime's worker is sent
//! the files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolgate_protocol::plan::{Access, Isolation, Mount, Plan, Purpose, Source};
use toolgate_protocol::skills::{SKILLS_FOLDER, SKILLS_VARIABLE};

use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use crate::model::skill::SkillCopies;

/// Where a pod's worker writes the copies. The pod mounts that folder again at [`SKILLS_FOLDER`], read-only.
pub(crate) const POD_SKILLS: &str = "/.toolgate/skills";
/// For a runtime in which the user has put something else at [`SKILLS_FOLDER`].
const SPARE_FOLDER: &str = "/.toolgate-skills";

pub(crate) struct SkillsPlan {
    pub(crate) copies: Arc<SkillCopies>,
    /// Where tools find them. `None` if the worker chooses a temporary folder.
    pub(crate) shown_at: Option<PathBuf>,
    pub(crate) delivery: Delivery,
}

pub(crate) enum Delivery {
    /// The runtime sees the gateway's folder.
    Shared,
    /// The worker writes its own copies to this folder, or else to a temporary one.
    Sent(Option<PathBuf>),
}

pub(super) fn add(
    plan: &mut Plan,
    runtime: &RuntimeSpec,
    settings: &Settings,
) -> Option<SkillsPlan> {
    let copies = settings.skill_copies.clone()?;
    let mut mounts = plan.view().into_iter().flat_map(|view| &view.mounts);
    let is_taken = mounts.any(|mount| mount.at.starts_with(SKILLS_FOLDER));
    let usual = PathBuf::from(if is_taken { SPARE_FOLDER } else { SKILLS_FOLDER });
    let shared = Mount::host(copies.folder(), Access::Read, Purpose::Skills);

    let (shown_at, delivery) = match &mut plan.isolation {
        // Such a container may outlast the gateway's folder, or be on another machine.
        Isolation::Container(view) if settings.child.sandbox.is_some() => {
            let (at, source, access) = (usual.clone(), Source::Scratch, Access::Write);
            view.mounts.insert(0, Mount { at, source, access, ..shared });
            (Some(usual.clone()), Delivery::Sent(Some(usual)))
        }
        Isolation::Sandbox(view) | Isolation::Container(view) => {
            view.mounts.insert(0, Mount { at: usual.clone(), ..shared });
            (Some(usual), Delivery::Shared)
        }
        Isolation::Landlock(view) => {
            view.mounts.push(shared);
            (Some(copies.folder()), Delivery::Shared)
        }
        Isolation::None => match runtime {
            RuntimeSpec::Host => (Some(copies.folder()), Delivery::Shared),
            RuntimeSpec::Pod { .. } => (Some(usual), Delivery::Sent(Some(POD_SKILLS.into()))),
            _ => (None, Delivery::Sent(None)),
        },
    };
    plan.env.extend(shown_at.as_deref().map(|at: &Path| (SKILLS_VARIABLE.into(), at.into())));
    Some(SkillsPlan { copies, shown_at, delivery })
}
