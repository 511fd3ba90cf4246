//! Describes what is pending in a draft: the change that an apply would make, and what would stay behind.

use toolgate_protocol::relative::Relative;

use super::held::Held;
use super::pending::{Pending, is_gits, token};
use super::{DraftChanges, Drafts};
use crate::api::review::{self, ChangeSet};
use crate::base::error::ToolError;
use crate::model::path_filter::PathFilter;
use crate::store::changes::{is_of_folder, select};
use crate::store::copies::Copies;
use crate::store::drafts::Draft;

impl Drafts {
    pub(super) async fn describe(
        &self,
        draft: &Draft,
        pending: Pending,
        paths: &PathFilter,
    ) -> Result<DraftChanges, ToolError> {
        let (version, frozen) =
            (token(&pending.version()), Held::of(draft, &self.factory.machine())?);
        let (untracked, notes) =
            (self.changed_ignored_folders(draft, &pending).await?, git_notes(&pending));
        let Pending { mut changes, commits, .. } = pending;
        let has_new_objects =
            changes.iter().any(|change| change.path.0.starts_with(b".git/objects/"));
        changes.retain(|change| !is_gits(&change.path));
        let changes = select(changes, paths);
        let held = changes.iter().filter(|change| frozen.holds(change) && !is_of_folder(change));
        let held = Vec::from_iter(held.map(|change| change.path.to_string()));

        let mut set = ChangeSet::new(changes, Copies::open(&self.state)?);
        set.add_untracked(untracked, paths);
        set.flags.extend(commits.surprises.iter().map(|surprise| surprise.flag()));
        (set.commits, set.notes) = (commits.subjects, notes);
        set.notes
            .extend(held.iter().map(|path| {
                format!("{path} is frozen, so it is applied only on its own, by name")
            }));
        let is_untouched = set.is_empty() && !has_new_objects;
        Ok(DraftChanges { name: draft.name(), version, set, held, is_untouched })
    }

    pub(super) async fn changed_ignored_folders(
        &self,
        draft: &Draft,
        pending: &Pending,
    ) -> Result<Vec<Relative>, ToolError> {
        let (draft, latest, store) =
            (draft.clone(), pending.latest, self.admission.store.with_own_connections());
        let finding = store.with(move |stores| {
            let (made, view) = (draft.made_at(), &draft.view);
            let mut changed = review::changed_ignored_folders(
                &stores.copies,
                latest,
                &view.files,
                true,
                |time| time > made,
            )?;
            changed
                .retain(|folder| view.overlays.iter().all(|overlay| overlay != folder.as_path()));
            changed.extend(draft.changed_overlays().map(|path| Relative::from(path.as_path())));
            Ok(changed)
        });
        Ok(finding.await?)
    }
}

/// Names the work in git that no apply brings back.
pub(super) fn git_notes(Pending { changes, commits, .. }: &Pending) -> Vec<String> {
    let mut notes =
        Vec::from_iter(commits.other_refs.iter().map(|name| format!("{name} stays in the draft")));
    if changes.iter().any(|it| it.before.is_none() && it.path.split().1 == b".git") {
        notes.push("a new repository's .git stays in the draft".into());
    }
    if changes
        .iter()
        .any(|it| it.path.0.starts_with(b".git/modules/") && it.path.0.ends_with(b"/logs/HEAD"))
    {
        notes.push("the commits of submodules stay in the draft".into());
    }
    notes
}
