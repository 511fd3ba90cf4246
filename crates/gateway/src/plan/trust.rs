//! Decides which of a workspace's [`Claim`]s take effect.
//!
//! One property holds: after anything that an agent does, the next plan grants nothing more. So a step of
//! the planner that would widen the plan on the workspace's word first asks [`Trust::allows`]. A claim that
//! was in effect at the last start stays so. A new claim takes effect if the [`PastActivity`] shows that no
//! agent can have made it. Any other claim is held back until the user runs `toolgate trust`.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::path::{Path, PathBuf};

use super::Preparation;
use super::machine::Machine;
use crate::base::error::StartError;
use crate::hostfs::untrusted::Route;
use crate::hostfs::workspace;
use crate::model::trust::Claim;
use crate::store::activity::PastActivity;
use crate::store::trust::TrustRecord;

pub(super) struct Trust {
    pub(super) activity: PastActivity,
    /// `None` before the first start in this workspace.
    earlier: Option<TrustRecord>,
    /// The claims that this plan has found.
    found: TrustRecord,
    /// The kinds of claim that this plan has looked for. Earlier claims of other kinds are kept.
    examined: HashSet<Discriminant<Claim>>,
}

impl Trust {
    pub(super) fn load(machine: &Machine, own_state: &Path) -> Result<Self, StartError> {
        let (earlier, mut found) = (TrustRecord::read(own_state)?, TrustRecord::empty(own_state));
        found.checked_at = earlier.as_ref().map_or(0, |record| record.checked_at);
        Ok(Self {
            activity: PastActivity::new(&machine.state_root),
            earlier,
            found,
            examined: HashSet::new(),
        })
    }

    pub(super) fn is_first_start(&self) -> bool {
        self.earlier.is_none()
    }

    /// Says that every claim like `example` is about to be judged, so that those which are gone lapse.
    pub(super) fn examine(&mut self, example: &Claim) {
        self.examined.insert(discriminant(example));
    }

    /// `is_suspect` says whether an agent could have made the claim.
    pub(super) fn allows(&mut self, claim: Claim, is_suspect: bool) -> bool {
        // The record is JSON, which cannot hold a path that is not UTF-8.
        if serde_json::to_value(&claim).is_err() {
            return !is_suspect;
        }
        let was = |state: fn(&TrustRecord, &Claim) -> bool| {
            self.earlier.as_ref().is_some_and(|record| state(record, &claim))
        };
        // A held claim stays held, because the user's own programs rewrite files with the agent's text in.
        let is_allowed = was(|record, claim| record.accepted.contains(claim))
            || !(is_suspect || was(|record, claim| record.held.contains(claim)));
        if is_allowed { &mut self.found.accepted } else { &mut self.found.held }.insert(claim);
        is_allowed
    }

    /// For a claim that has a proof of its own.
    pub(super) fn accept(&mut self, claim: Claim) {
        self.found.accepted.insert(claim);
    }

    /// Whether an agent could have left `path` as it is now.
    pub(super) fn is_agents(&self, path: &Path) -> bool {
        workspace::changed_at(path).is_some_and(|time| self.activity.could_write(path, time, time))
    }

    /// The first link on `route` that an agent could have made.
    pub(super) fn agents_link<'a>(&self, route: &'a Route) -> Option<&'a Path> {
        route.links.iter().map(|(link, _)| link.as_path()).find(|link| self.is_agents(link))
    }

    /// The git folder of the repository that the workspace belonged to at the last start.
    pub(super) fn earlier_repository(&self) -> Option<&Path> {
        self.earlier.iter().flat_map(|record| &record.accepted).find_map(|claim| match claim {
            Claim::Repository { git_folder } => Some(git_folder.as_path()),
            _ => None,
        })
    }

    pub(super) fn checked_at(&self) -> i64 {
        self.found.checked_at
    }

    pub(super) fn set_checked_at(&mut self, time: i64) {
        self.found.checked_at = time;
    }

    /// The folders on `PATH` in which an agent could have left a program or a link, in an earlier run or
    /// from another workspace. The planner treats those folders as it does the `writable` ones.
    pub(super) fn held_path_folders(
        &mut self,
        machine: &Machine,
        writable: &[PathBuf],
    ) -> Vec<PathBuf> {
        self.examine(&Claim::Programs { folder: PathBuf::new(), changed: 0 });
        let (path, mut held) = (machine.variable("PATH").unwrap_or_default(), Vec::new());
        for Route { end, links } in
            std::env::split_paths(&path).filter_map(|entry| Route::outside(&entry, writable))
        {
            let was_writable = self.activity.could_write(&end, 0, i64::MAX);
            let entries = was_writable.then(|| workspace::names(&end).map(|name| end.join(name)));
            let parts =
                entries.into_iter().flatten().chain(links.iter().map(|(link, _)| link.clone()));
            let agents = parts.filter(|part| self.is_agents(part));
            if let Some(changed) = agents.filter_map(|part| workspace::changed_at(&part)).max()
                && !self.allows(Claim::Programs { folder: end.clone(), changed }, true)
            {
                held.push(end);
            }
        }
        held
    }

    /// The claims that this plan holds back, and the step that stores the record if it has changed.
    pub(super) fn finish(self) -> (Vec<Claim>, Option<Preparation>) {
        let (held, mut record) = (self.found.held.iter().cloned().collect(), self.found);
        if let Some(earlier) = &self.earlier {
            let is_unexamined = |claim: &&Claim| !self.examined.contains(&discriminant(*claim));
            record.accepted.extend(earlier.accepted.iter().filter(is_unexamined).cloned());
            record.held.extend(earlier.held.iter().filter(is_unexamined).cloned());
        }
        let is_changed = self.earlier.as_ref() != Some(&record);
        (
            held,
            is_changed.then(|| Preparation::File {
                content: record.encode(),
                path: record.path,
                mode: 0o600,
            }),
        )
    }
}
