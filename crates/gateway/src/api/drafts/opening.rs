//! Makes or finds the draft that an agent is to work in, and holds it for as long as the gateway runs.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::json;
use toolgate_protocol::draft::{Export, Exported};
use toolgate_protocol::plan::Access;

use super::{Drafts, commits, in_use, pending};
use crate::admission::call::AdmittedCall;
use crate::api::agent::Agent;
use crate::base::error::{StartError, ToolError};
use crate::base::lease;
use crate::model::draft::{DraftName, DraftView};
use crate::model::gateway_config::GatewayConfig;
use crate::model::policy::Verdict;
use crate::model::protections;
use crate::model::record::{DRAFT, Ending};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{HostAccess, Role, Settings};
use crate::model::tree::Tracking;
use crate::plan;
use crate::runtime::git::Git;
use crate::runtime::{Runtime, transfer};
use crate::store::drafts::{Draft, DraftLock, DraftRecord, Marker};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct OpenDraft {
    draft: Draft,
    warnings: Vec<String>,
    _lock: DraftLock,
}

/// An [`OpenDraft`], as a frontend tells the user of it.
#[derive(Clone)]
pub struct DraftInUse {
    pub name: String,
    pub workspace: String,
    /// Whether the user chose the name.
    pub is_named: bool,
    /// What the user might expect in the copy, and does not get.
    pub warnings: Vec<String>,
}

/// What a new draft is made from.
struct Source<'a> {
    settings: &'a Settings,
    workspace: &'a Path,
    report_progress: fn(&str),
}

impl Drafts {
    /// Returns each agent's settings, with its draft filled in. Agents that ask for the same draft of the same
    /// workspace share it.
    pub(in crate::api) async fn open_all(
        &self,
        config: &GatewayConfig,
    ) -> Result<(Vec<Settings>, Vec<OpenDraft>), StartError> {
        let (mut agents, mut opened) =
            (Vec::from_iter(config.agents().cloned()), Vec::<OpenDraft>::new());
        let generated = format!("{:06x}", fastrand::u32(..1 << 24));
        for settings in &mut agents {
            let name = match settings.draft_name.clone() {
                Some(DraftName::Given(name)) => name,
                Some(DraftName::Generated) => generated.clone(),
                None => continue,
            };
            protections::check(
                settings.runtime.as_ref().unwrap_or(&RuntimeSpec::Sandbox),
                settings,
            )?;
            if !matches!(settings.tracking, Tracking::On(_)) {
                return Err(StartError::new(
                    "a draft needs the copies of files that --no-undo turns off",
                ));
            }
            let workspace = plan::workspace(&settings.workspace, &self.factory.machine())?;
            let workspace =
                workspace.ok_or_else(|| StartError::new("a draft needs a workspace to copy"))?;
            let is_same = |open: &OpenDraft| {
                open.draft.name() == name && workspace == Path::new(open.draft.workspace())
            };
            if !opened.iter().any(is_same) {
                let source = Source {
                    settings,
                    workspace: &workspace,
                    report_progress: config.report_progress,
                };
                opened.push(self.open(&source, &name).await?);
            } else if is_remote(settings) {
                return Err(StartError::new(
                    "only one agent can work in a draft that is sent elsewhere",
                ));
            }
            let draft = &opened.iter().find(|open| is_same(open)).expect("it is open").draft;
            if let Some(folder) = draft.view.overlays.first().filter(|_| !can_overlay(settings)) {
                let why = format!(
                    "the draft {name} shows {} through an overlay, which only the sandbox can",
                    folder.display()
                );
                return Err(StartError::new(why).hint("use the sandbox, or make a new draft"));
            }
            // What was hidden is an empty file in the copy, and must never pass for the real one.
            let hidden =
                draft.record.source.hide.iter().filter(|glob| !settings.hide.contains(glob));
            settings.hide.extend(Vec::from_iter(hidden.cloned()));
            settings.draft = Some(draft.view.clone());
        }
        Ok((agents, opened))
    }

    /// Readies an agent's runtime for its first call.
    pub(in crate::api) async fn enter(
        &self,
        open: &OpenDraft,
        runtime: &Arc<Runtime>,
    ) -> Result<(), StartError> {
        if runtime.has_remote_draft() {
            return self
                .send(&open.draft, runtime)
                .await
                .map_err(failure("send", &open.draft.name()));
        }
        let Some(tree) = runtime.tree_id() else { return Ok(()) };
        let from = open.draft.record.id;
        let seeded = self.admission.store.with(move |stores| stores.copies.seed(tree, from)).await;
        seeded.map_err(|cause| StartError::new(cause.to_string()))
    }

    async fn open(&self, source: &Source<'_>, name: &str) -> Result<OpenDraft, StartError> {
        let lock = DraftLock::take(&self.state, source.workspace, name)
            .await?
            .ok_or_else(|| in_use(name))?;
        let (draft, mut warnings, lock) = match lock.draft()? {
            Some(_) if source.settings.draft_name == Some(DraftName::Generated) => {
                return Err(in_use(name));
            }
            Some(draft) => {
                self.fetch(&draft, true).await.map_err(failure("open", name))?;
                lease::remove_tree(&draft.view.work());
                (draft, Vec::new(), lock)
            }
            None => self.create(source, name, lock).await.map_err(failure("make", name))?,
        };
        warnings.extend(live_mount_warning(source));
        Marker::Scanned.reserve(&draft.view)?;
        Ok(OpenDraft { draft, warnings, _lock: lock })
    }

    async fn create(
        &self,
        source: &Source<'_>,
        name: &str,
        lock: DraftLock,
    ) -> Result<(Draft, Vec<String>, DraftLock), ToolError> {
        let call = self.pending_call(
            &source.workspace.to_string_lossy(),
            DRAFT,
            json!({"action": "create", "draft": name}),
        );
        let (store, mut lock) = (&self.admission.store, lock);
        lock = store
            .with(|stores| {
                lock.abandoned_siblings().into_iter().try_for_each(|other| other.remove(stores))?;
                lock.clear(stores).map(|()| lock)
            })
            .await?;
        let effect = |admitted: AdmittedCall| async move {
            let mut made = self.copy(source, &admitted, &lock, can_overlay(source.settings)).await;
            // This machine or this file system cannot overlay, so everything is copied.
            if let Ok(None) = made {
                lock = match store.with(|stores| lock.clear(stores).map(|()| lock)).await {
                    Ok(lock) => lock,
                    Err(cause) => return Ending::paired_with(Err(cause.into())),
                };
                made = self.copy(source, &admitted, &lock, false).await;
            }
            Ending::paired_with(
                match made.and_then(|made| made.ok_or_else(ToolError::unexpected_reply)) {
                    Ok((draft, warnings)) => Ok((draft, warnings, lock)),
                    Err(error) => {
                        let _ = store.with(|stores| lock.remove(stores)).await;
                        Err(error)
                    }
                },
            )
        };
        call.execute(Verdict::by_default(), effect).await?
    }

    /// `None` if the copy has overlays that do not work here.
    async fn copy(
        &self,
        source: &Source<'_>,
        call: &AdmittedCall,
        lock: &DraftLock,
        may_overlay: bool,
    ) -> Result<Option<(Draft, Vec<String>)>, ToolError> {
        let id = fastrand::i64(..);
        let mut view = lock.begin(id)?;
        let access =
            HostAccess { workspace: Some(source.workspace.into()), ..HostAccess::default() };
        let settings = source.settings.child(&access, Role::Export { to: view.files.clone() });

        let exporting = self.within(settings, async |runtime| {
            let mut mounts = runtime.plan().view().into_iter().flat_map(|inside| &inside.mounts);
            let to = mounts
                .find(|mount| mount.host_path() == Some(&view.files))
                .map_or(&view.files, |mount| &mount.at);
            let request = Export { to: to.clone(), may_overlay, ..Export::default() };
            self.export(source, runtime, call, request, id).await
        });
        let (mut record, exported) = exporting.await?;

        for overlaid in &exported.overlaid {
            if !overlaid.folder.is_plain() || lock.add_overlay(&mut view, overlaid).is_err() {
                return Ok(None);
            }
        }
        record.overlays = view.overlays.clone();
        let draft = Draft { record, view };
        if !draft.view.overlays.is_empty() && !self.shows_overlays(&draft).await? {
            return Ok(None);
        }
        if exported.needs_scan {
            let reader = pending::reader_settings(&draft, id)?;
            self.within(reader, async |runtime| runtime.track(&self.admission).await).await?;
        }
        let mut warnings = warnings(&exported, &draft.view, source.workspace);
        let name = draft.name();
        for around in source.workspace.ancestors().skip(1).map(Path::to_string_lossy) {
            if self.names(&around).is_ok_and(|names| names.contains(&name)) {
                warnings.push(format!("this is a new draft. To resume the draft {name} of {around}, start in that folder"));
            }
        }
        Ok(Some((lock.complete(draft.record, draft.view)?, warnings)))
    }

    async fn export(
        &self,
        source: &Source<'_>,
        runtime: &Arc<Runtime>,
        call: &AdmittedCall,
        request: Export,
        id: i64,
    ) -> Result<(DraftRecord, Exported), ToolError> {
        let tracker = runtime.tracker().expect("an export is tracked");
        let is_named = source.settings.draft_name != Some(DraftName::Generated);
        let (mut record, bytes_copied) =
            (DraftRecord::new(id, is_named, tracker.tree.clone()), AtomicU64::default());
        // HEAD is read before the copy is made, so the copy is sure to have that commit.
        let head = async {
            let Some(git) = Git::new(runtime, None) else { return Ok(Default::default()) };
            tokio::try_join!(
                git.ask(&["rev-parse", "--quiet", "--verify", "HEAD"]),
                commits::refs(&git, &[])
            )
        };
        let mut copying = pin!(async {
            let (head, _) = tokio::try_join!(head, runtime.track(&self.admission))?;
            Ok::<_, ToolError>((
                head,
                transfer::export(runtime, call, request, &bytes_copied).await?,
            ))
        });
        let (head, (exported, listings)) = loop {
            if let Ok(copied) = tokio::time::timeout(PROGRESS_INTERVAL, &mut copying).await {
                break copied?;
            }
            let (verb, size) = match bytes_copied.load(Ordering::Relaxed) {
                0 => ("reading", tracker.progress().borrow().bytes_copied),
                size => ("copying", size),
            };
            let (workspace, size) = (source.workspace.display(), size / 1_000_000);
            (source.report_progress)(&format!("{verb} {workspace} for a draft: {size} MB so far"));
        };
        if exported.has_repository {
            (record.has_repository, (record.commit, record.refs)) = (true, head);
        }
        // The runtime still holds the workspace's own snapshot, so no content has been pruned since the scan.
        let storing = self.admission.store.with(move |stores| {
            stores.copies.pin(id, id)?;
            stores.copies.update_snapshot(id, &listings)
        });
        Ok(storing.await.map(|()| (record, exported))?)
    }

    async fn shows_overlays(&self, draft: &Draft) -> Result<bool, ToolError> {
        let reader = pending::reader_settings(draft, draft.record.id)?;
        let with_overlays = Settings { draft: Some(draft.view.clone()), ..reader };
        let is_sandbox = draft
            .record
            .source
            .runtime
            .parse()
            .is_ok_and(|it: RuntimeSpec| it.has_own_namespaces());
        Ok(is_sandbox && self.within(with_overlays, async |_| Ok(())).await.is_ok())
    }
}

impl OpenDraft {
    pub(crate) fn in_use(&self) -> DraftInUse {
        let (draft, warnings) = (&self.draft, self.warnings.clone());
        DraftInUse {
            name: draft.name(),
            workspace: draft.workspace().into(),
            is_named: draft.record.is_named,
            warnings,
        }
    }

    pub(crate) fn is_used_by(&self, runtime: &Runtime) -> bool {
        runtime.draft().is_some_and(|own| own.files == self.draft.view.files)
    }

    /// Call this once every runtime has ended. It spares the next diff a scan of the whole draft.
    pub(crate) fn close(self, agents: &[Agent]) {
        let users =
            Vec::from_iter(agents.iter().map(Agent::runtime).filter(|it| self.is_used_by(it)));
        // One runtime's snapshot can lack what another wrote last.
        if let [only] = &users[..]
            && let Some(tree) =
                only.tree_id().filter(|_| only.is_flushed() && !only.has_remote_draft())
        {
            Marker::Scanned.fill(&self.draft.view, tree);
        }
    }
}

fn can_overlay(settings: &Settings) -> bool {
    settings.runtime.as_ref().is_none_or(RuntimeSpec::has_own_namespaces)
}

fn is_remote(settings: &Settings) -> bool {
    matches!(settings.runtime, Some(RuntimeSpec::Pod { .. } | RuntimeSpec::Ssh { .. }))
}

fn warnings(exported: &Exported, view: &DraftView, workspace: &Path) -> Vec<String> {
    let (name, mut warnings) = (view.name(), Vec::new());
    if let unreadable @ [_, ..] = &exported.unreadable[..] {
        let paths = Vec::from_iter(unreadable.iter().map(|path| format!("{path:.200}"))).join(", ");
        warnings
            .push(format!("the draft {name} lacks files that could not be read, such as {paths}"));
    }
    if !exported.has_repository && workspace.ancestors().any(|folder| folder.join(".git").exists())
    {
        warnings.push(format!(
            "the draft {name} has no git repository; for one, start in the repository's top folder"
        ));
    }
    warnings
}

fn live_mount_warning(Source { settings, workspace, .. }: &Source<'_>) -> Option<String> {
    let writable = settings.mounts.iter().filter(|mount| mount.access == Access::Write);
    let mut folders = writable.filter_map(|mount| mount.source.canonicalize().ok());
    let folder =
        folders.find(|folder| folder.starts_with(workspace) || workspace.starts_with(folder))?;
    Some(format!(
        "the mount of {} is writable, so the agent can change your real files there",
        folder.display()
    ))
}

fn failure(verb: &str, name: &str) -> impl FnOnce(ToolError) -> StartError + use<> {
    let what = format!("cannot {verb} the draft {name}");
    move |cause| StartError::new(format!("{what}: {cause}"))
}
