//! The folders of drafts.
//!
//! ```text
//! workspaces/NAME-HASH/drafts/NAME/   locked while a toolgate works in the draft
//!   draft.json    the `DraftRecord`. It is written last and never changes, so a folder without it is no draft.
//!                 An apply keeps it locked
//!   files-ID/     the copy
//!   upper/, work/ for the overlays; see `DraftView`
//!   scanned       a tree whose stored snapshot is known to match the copy; see `Marker::reserve`
//!   remote        the tree of a pod or an ssh account, whose snapshot is newer than the copy
//! ```
//!
//! The store of copies has the snapshot that each draft started as.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode};
use serde::{Deserialize, Serialize};
use toolgate_protocol::draft::Overlaid;

use super::StoreConnections;
use super::copies::StoreError;
use crate::base::error::StartError;
use crate::base::lease;
use crate::base::state::{self, State};
use crate::hostfs::workspace;
use crate::model::draft::DraftView;
use crate::model::tree::Tree;

const FORMAT: u32 = 1;
const RECORD: &str = "draft.json";
/// A listing of drafts holds each lock for a moment, so a lock is tried this many times.
const LOCK_ATTEMPTS: usize = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DraftRecord {
    format: u32,
    /// Also the tree, in the store of copies, that the draft started as.
    pub(crate) id: i64,
    pub(crate) created_at: String,
    /// Whether the user chose its name.
    pub(crate) is_named: bool,
    /// The workspace, as it was seen when it was copied.
    pub(crate) source: Tree,
    pub(crate) overlays: Vec<PathBuf>,
    pub(crate) has_repository: bool,
    /// The workspace's HEAD, if it had one.
    pub(crate) commit: Option<String>,
    /// The workspace's branches, tags and stash, each with its object.
    pub(crate) refs: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) record: DraftRecord,
    pub(crate) view: DraftView,
}

/// The sole right to work in the draft of one name, to create that draft, or to remove it.
pub(crate) struct DraftLock {
    folder: PathBuf,
    _file: File,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Marker {
    Scanned,
    Remote,
}

impl DraftRecord {
    pub(crate) fn new(id: i64, is_named: bool, source: Tree) -> Self {
        let created_at = format!("{:.3}", jiff::Timestamp::now());
        let (overlays, has_repository, commit, refs) = Default::default();
        Self {
            format: FORMAT,
            id,
            created_at,
            is_named,
            source,
            overlays,
            has_repository,
            commit,
            refs,
        }
    }
}

impl Draft {
    /// The drafts of one workspace or of all, oldest first.
    pub(crate) fn all(state: &State, workspace: Option<&Path>) -> Result<Vec<Self>, StartError> {
        let inside = |folder: PathBuf| {
            Vec::from_iter(workspace::names(&folder).map(|name| folder.join(name)))
        };
        let homes = match workspace {
            Some(_) => vec![state::workspace_folder(&state.root, workspace)],
            None => inside(state.root.join("workspaces")),
        };
        let folders = homes.into_iter().flat_map(|home| inside(home.join("drafts")));
        let mut all = folders
            .filter_map(|folder| Self::read(&folder).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        all.sort_by(|a, b| a.record.created_at.cmp(&b.record.created_at));
        Ok(all)
    }

    fn read(folder: &Path) -> Result<Option<Self>, StartError> {
        let path = folder.join(RECORD);
        let text = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(StartError::cannot("read", &path))?,
        };
        let damaged = |cause: serde_json::Error| {
            StartError::cannot("read", &path)(cause.into())
                .hint("the draft's files are beside it; move its folder away")
        };
        let record: serde_json::Value = serde_json::from_slice(&text).map_err(damaged)?;
        if record["format"] != FORMAT {
            let why = format!(
                "{} has format {}; this toolgate knows {FORMAT}",
                path.display(),
                record["format"]
            );
            return Err(StartError::new(why).hint("upgrade toolgate"));
        }
        let record: DraftRecord = serde_json::from_value(record).map_err(damaged)?;
        let view =
            DraftView { files: files_in(folder, record.id), overlays: record.overlays.clone() };
        Ok(Some(Self { record, view }))
    }

    pub(crate) fn name(&self) -> String {
        self.view.name()
    }

    pub(crate) fn workspace(&self) -> &str {
        &self.record.source.place
    }

    pub(crate) fn is_in_use(&self) -> bool {
        File::open(self.view.folder()).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    /// Keeps other applies, and a discard, out for as long as the file is open.
    pub(crate) fn lock_for_apply(&self) -> Result<File, StartError> {
        let path = self.view.folder().join(RECORD);
        let file = File::open(&path).map_err(StartError::cannot("read", &path))?;
        let busy = |_| StartError::new(format!("the draft {} is being applied", self.name()));
        file.try_lock().map_err(busy).map(|()| file)
    }

    /// The disk space that its folder takes. Blocks that a file shares with the user's count too.
    pub(crate) fn size(&self) -> u64 {
        workspace::walk(self.view.folder()).map(|(_, found)| found.blocks() * 512).sum()
    }

    /// In nanoseconds since 1970, by the clock of its files.
    pub(crate) fn made_at(&self) -> i64 {
        workspace::changed_at(&self.view.folder().join(RECORD)).unwrap_or_default()
    }

    /// The overlaid folders in which something has changed since the draft was made.
    pub(crate) fn changed_overlays(&self) -> impl Iterator<Item = &PathBuf> {
        let made = self.made_at();
        // The kernel changes a folder's attributes when it first looks the folder up.
        let is_changed = move |found: fs::Metadata| match found.is_dir() {
            true => found.mtime() * 1_000_000_000 + found.mtime_nsec() > made,
            false => found.ctime() * 1_000_000_000 + found.ctime_nsec() > made,
        };
        self.view.overlays.iter().enumerate().filter_map(move |(index, path)| {
            let mut upper = workspace::walk(&self.view.upper(index));
            upper.any(|(_, found)| is_changed(found)).then_some(path)
        })
    }
}

impl Marker {
    pub(crate) fn get(self, draft: &DraftView) -> Option<i64> {
        fs::read_to_string(self.path(draft)).ok()?.parse().ok()
    }

    pub(crate) fn set(self, draft: &DraftView, tree: i64) -> Result<(), StartError> {
        let (path, text) = (self.path(draft), tree.to_string());
        match self {
            // Losing this one only costs a scan, so it is not worth a sync.
            Self::Scanned => fs::write(&path, text).map_err(StartError::cannot("write", &path)),
            Self::Remote => state::put(&path, text.as_bytes(), 0o600),
        }
    }

    /// Empties the marker before an agent starts. Whoever else writes to the draft meanwhile clears the marker,
    /// and then [`Self::fill`] does nothing, because the agent's snapshot can lack that write.
    pub(crate) fn reserve(self, draft: &DraftView) -> Result<(), StartError> {
        fs::write(self.path(draft), "").map_err(StartError::cannot("write", &self.path(draft)))
    }

    pub(crate) fn fill(self, draft: &DraftView, tree: i64) {
        let reserved = File::options().write(true).open(self.path(draft));
        let _ = reserved.and_then(|mut file| file.write_all(tree.to_string().as_bytes()));
    }

    pub(crate) fn clear(self, draft: &DraftView) -> Result<(), StartError> {
        match fs::remove_file(self.path(draft)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(StartError::cannot("remove", &self.path(draft))(cause))
            }
            _ => Ok(()),
        }
    }

    fn path(self, draft: &DraftView) -> PathBuf {
        draft.folder().join(<&str>::from(self))
    }
}

impl DraftLock {
    /// `None` if another toolgate has it.
    pub(crate) async fn take(
        state: &State,
        workspace: &Path,
        name: &str,
    ) -> Result<Option<Self>, StartError> {
        let folder =
            state::workspace_folder(&state.root, Some(workspace)).join("drafts").join(name);
        for _ in 0..LOCK_ATTEMPTS {
            state::create_private(&folder).map_err(StartError::cannot("create", &folder))?;
            if let Some(lock) = Self::try_take(&folder) {
                return Ok(Some(lock));
            }
            tokio::time::sleep(LOCK_PAUSE).await;
        }
        Ok(None)
    }

    pub(crate) fn try_take(folder: &Path) -> Option<Self> {
        let file = File::open(folder).ok().filter(|file| file.try_lock().is_ok())?;
        // Whoever had the lock before may have removed the folder.
        (file.metadata().ok()?.nlink() > 0).then(|| Self { folder: folder.into(), _file: file })
    }

    /// The locks of the folders beside this one that a killed toolgate left half made or half removed.
    pub(crate) fn abandoned_siblings(&self) -> Vec<Self> {
        let around = self.folder.parent().unwrap_or(&self.folder);
        let folders = workspace::names(around).map(|name| around.join(name));
        // An empty folder may be one that another toolgate is about to lock.
        let is_half = |folder: &Path| {
            !folder.join(RECORD).exists() && workspace::names(folder).next().is_some()
        };
        let locks =
            folders.filter(|folder| is_half(folder)).filter_map(|folder| Self::try_take(&folder));
        locks.filter(|lock| is_half(&lock.folder)).collect()
    }

    pub(crate) fn draft(&self) -> Result<Option<Draft>, StartError> {
        Draft::read(&self.folder)
    }

    /// Creates the empty folder for the files of a new draft.
    pub(crate) fn begin(&self, id: i64) -> Result<DraftView, StartError> {
        let files = files_in(&self.folder, id);
        fs::create_dir(&files).map_err(StartError::cannot("create", &files))?;
        Ok(DraftView { files, overlays: Vec::new() })
    }

    /// Creates an overlay's upper folder, with a whiteout for each `.env*` file.
    pub(crate) fn add_overlay(&self, view: &mut DraftView, overlaid: &Overlaid) -> io::Result<()> {
        let upper = view.upper(view.overlays.len());
        fs::create_dir_all(&upper)?;
        for file in &overlaid.env_files {
            if !file.is_plain() {
                return Err(io::ErrorKind::InvalidData.into());
            }
            fs::create_dir_all(upper.join(file.split().0.as_path()))?;
            rustix::fs::mknodat(
                CWD,
                upper.join(file.as_path()),
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?;
        }
        view.overlays.push(overlaid.folder.as_path().into());
        Ok(())
    }

    /// From here on the draft exists.
    pub(crate) fn complete(
        &self,
        record: DraftRecord,
        view: DraftView,
    ) -> Result<Draft, StartError> {
        let text = serde_json::to_vec_pretty(&record)
            .map_err(|cause| StartError::new(cause.to_string()))?;
        state::put(&self.folder.join(RECORD), &text, 0o600).map(|()| Draft { record, view })
    }

    /// Removes all that is in the folder, and all that the stores keep for it.
    pub(crate) fn clear(&self, stores: &StoreConnections) -> Result<(), StoreError> {
        let _ = fs::remove_file(self.folder.join(RECORD));
        for name in Vec::from_iter(workspace::names(&self.folder)) {
            let path = self.folder.join(&name);
            let id = name
                .to_str()
                .and_then(|name| u64::from_str_radix(name.strip_prefix("files-")?, 16).ok());
            if let Some(id) = id {
                // On a full disk the stores cannot be written until the files are gone. The empty folder
                // stays meanwhile, so that the next clean-up knows the id.
                workspace::names(&path).for_each(|name| lease::remove_tree(&path.join(name)));
                let place = path.to_string_lossy();
                for tree in stores.change_log.end_trees_at(&place)? {
                    stores.copies.forget(tree)?;
                }
                stores.copies.forget_draft(id.cast_signed(), &place)?;
            }
            lease::remove_tree(&path);
        }
        Ok(())
    }

    pub(crate) fn remove(self, stores: &StoreConnections) -> Result<(), StoreError> {
        self.clear(stores)?;
        Ok(fs::remove_dir(&self.folder).map_err(StartError::cannot("remove", &self.folder))?)
    }
}

/// The id keeps a later draft of the same name from being taken for an earlier one.
fn files_in(folder: &Path, id: i64) -> PathBuf {
    folder.join(format!("files-{id:016x}"))
}
