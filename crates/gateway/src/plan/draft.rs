//! Puts a draft in the workspace's place.
//!
//! The rest of the plan is made for the user's own workspace. So what a draft's files claim, such as a Python
//! or a remote, never widens the plan.

use std::path::Path;

use toolgate_protocol::plan::{Access, Mount, Purpose, Source};

use super::builder::PlanBuilder;
use super::machine::Machine;
use super::{Planned, Preparation, git};
use crate::hostfs::workspace::is_plain_folder;
use crate::model::draft::DraftView;
use crate::model::runtime::RuntimeSpec;

pub(super) fn replace_workspace(builder: &mut PlanBuilder, draft: &DraftView) {
    let Some(mount) = builder.mounts.iter_mut().find(|mount| mount.purpose == Purpose::Workspace)
    else {
        return;
    };
    // Where nothing can be mounted, the working directory is the draft's own path.
    (mount.at, mount.source) = (builder.cwd.clone(), Source::Host(draft.files.clone()));
    let Some(workspace) = builder.workspace.clone() else { return };
    for (index, path) in draft.overlays.iter().enumerate() {
        // The agent has moved the folder around the mount point away.
        if !is_plain_folder(&draft.files.join(path)) {
            continue;
        }
        let own = draft.work().join(format!("{:016x}-{index}", builder.machine.nonce));
        let (work, empty) = (own.join("work"), own.join("empty"));
        let lower = Some(workspace.join(path)).filter(|folder| is_plain_folder(folder));
        let source = Source::Overlay {
            lower: lower.unwrap_or(empty.clone()),
            upper: draft.upper(index),
            work: work.clone(),
        };
        builder.preparations.extend([work, empty].map(Preparation::PrivateFolder));
        // It goes first, so that a mount which the user has named at the same path covers it.
        let at = builder.cwd.join(path);
        builder
            .mounts
            .insert(0, Mount { at, source, access: Access::Write, purpose: Purpose::Workspace });
    }
}

/// A pod or an ssh account gets the draft's files after its worker has started.
pub(super) fn add_remote(
    planned: &mut Planned,
    runtime: &RuntimeSpec,
    machine: &Machine,
    workspace: &Path,
) {
    let plan = &mut planned.plan;
    if runtime.is_attached() {
        plan.cwd = Some(format!(".cache/toolgate/drafts/{:016x}", machine.nonce).into());
        (plan.makes_cwd, plan.is_cwd_temporary) = (true, true);
    }
    let query = git::Query::start(machine, &[workspace.into()], Some(&workspace.join(".git")));
    plan.env.extend(git::variables_for_remote_draft(&query.finish()));
}
