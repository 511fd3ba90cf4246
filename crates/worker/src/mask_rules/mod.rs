//! Keeps a mask on every file that the plan's mask rules select.
//!
//! Before each call, [`MaskEnforcer`] asks each [`Rule`] which paths need a mask, and has the
//! [`Monitor`] mount the masks. Each rule's folder is scanned once. After that, only the entries
//! that the inotify [`EntryWatch`] reports are checked, so a call in a large workspace costs no more
//! than in an empty one. Without inotify, every call scans again.
//!
//! The kernel drops a mask when the host replaces the file under it. [`keep_restoring`] puts such a mask
//! back at once. A file that is new waits for the next call, because a running command may have created
//! that file and may still need it.

mod rule;

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Notify;
use toolgate_jail::{Monitor, process_tree};
use toolgate_protocol::plan::{Mask, MaskMount, MaskRule, Placeholder, Select};

pub(crate) use rule::Rule;
use rule::Selection;

use crate::entry_watch::EntryWatch;

/// A folder with a longer path is hidden whole, because paths inside it may be too long to mask.
const MAX_PATH_SIZE: usize = 3500;
/// With more entries than this to check at the next call, that call scans everything instead.
const MAX_UNCHECKED: usize = 16_384;

pub(crate) struct MaskEnforcer {
    rules: Vec<Rule>,
    monitor: Option<Monitor>,
    /// `None` while changes could go unnoticed.
    watch: Option<EntryWatch>,
    /// The mask mounts that the current scan has found to be needed.
    pending: Vec<MaskMount>,
    placeholders: Vec<Placeholder>,
    /// Every path that has had a mask. The agent cannot replace these, so only the host can have.
    masked: BTreeSet<PathBuf>,
    /// The entries that the next call must check, each with the index of its rule. `None` if that call
    /// must scan everything.
    unchecked: Option<BTreeSet<(usize, PathBuf)>>,
    /// Tells [`keep_restoring`] that `watch` has been replaced.
    new_watch: Arc<Notify>,
}

/// Why some file is not masked.
pub(crate) enum MaskError {
    Failed(io::Error),
    /// These mask mounts are missing and there is no monitor to mount them, so only a new container
    /// can provide them.
    Unmet(Vec<MaskMount>),
}

impl fmt::Display for MaskError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Failed(cause) => write!(out, "{cause}"),
            Self::Unmet(mounts) => {
                let last = mounts.last().map_or(Path::new(""), MaskMount::path);
                write!(out, "{} is not protected", last.display())
            }
        }
    }
}

/// Restores masks as inotify reports changes, for as long as the worker runs. `is_idle` says whether no
/// call is running.
pub(crate) async fn keep_restoring(enforcer: &Mutex<MaskEnforcer>, is_idle: impl Fn() -> bool) {
    let new_watch = enforcer.lock().new_watch.clone();
    loop {
        let descriptor = enforcer.lock().watch.as_ref().and_then(EntryWatch::descriptor);
        // It is no pipe, but only its readiness is used.
        let events = descriptor.and_then(|fd| Receiver::from_owned_fd_unchecked(fd).ok());
        let restoring = async {
            let events = events.as_ref()?;
            while events.readable().await.is_ok() {
                // This clears the readiness, and `restore` reads the events.
                let _ = events.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                // A command must not go on beside a file that has lost its mask. The next call says why.
                if enforcer.lock().restore(is_idle()).is_err() {
                    process_tree::kill_descendants();
                }
            }
            None::<()>
        };
        tokio::select! {
            () = new_watch.notified() => {}
            Some(()) = restoring => {}
        }
    }
}

impl MaskEnforcer {
    pub(crate) fn new(
        mask_rules: &[MaskRule],
        placeholders: Vec<Placeholder>,
        monitor: Option<Monitor>,
    ) -> Result<Self, MaskError> {
        let rules = mask_rules.iter().map(Rule::new).collect::<Result<_, _>>();
        let rules = rules.map_err(|why| MaskError::Failed(io::Error::other(why)))?;
        let (watch, pending, masked, unchecked, new_watch) = Default::default();
        let mut enforcer =
            Self { rules, monitor, watch, pending, placeholders, masked, unchecked, new_watch };
        enforcer.enforce()?;
        Ok(enforcer)
    }

    /// When this succeeds, every file that a mask rule selects is masked.
    pub(crate) fn enforce(&mut self) -> Result<(), MaskError> {
        let changes = self.watch.as_mut().and_then(EntryWatch::changes);
        let both = self.unchecked.replace(BTreeSet::new()).zip(changes);
        let changes: Option<BTreeSet<_>> =
            both.map(|(earlier, later)| earlier.into_iter().chain(later).collect());
        // Placeholders come back only here, before a call. An editor or git that replaces a file deletes it
        // first, and a placeholder that appeared at once would be in the way.
        for placeholder in &self.placeholders {
            let mut changed = changes.iter().flatten().map(|(_, path)| path);
            if changes.is_none()
                || changed
                    .any(|path| placeholder.path.starts_with(path) || path.ends_with("config"))
            {
                // It fails if the path exists, or if the agent cannot write its folder either.
                let _ = create(placeholder);
            }
        }
        self.check(changes)
    }

    /// Checks the changes that cannot wait for the next call.
    fn restore(&mut self, is_idle: bool) -> Result<(), MaskError> {
        let Some(watch) = &mut self.watch else { return Ok(()) };
        // After lost events, any masked path may have been replaced.
        let changes = watch.changes().unwrap_or_else(|| {
            self.unchecked = None;
            let is_of = |rule: usize, path: &PathBuf| path.starts_with(&self.rules[rule].folder);
            let pairs = (0..self.rules.len())
                .flat_map(|rule| self.masked.iter().map(move |path| (rule, path)));
            pairs
                .filter(|(rule, path)| is_of(*rule, path))
                .map(|(rule, path)| (rule, path.clone()))
                .collect()
        });
        // With no process, nothing can use a file before the next call.
        let has_processes = process_tree::has_descendants();
        let is_urgent = |(rule, path): &&(usize, PathBuf)| {
            let mut from_here = self.masked.range::<PathBuf, _>(path..);
            let had_mask = from_here.next().is_some_and(|masked| masked.starts_with(path));
            has_processes && (had_mask || (is_idle && self.rules[*rule].mask == Mask::Hidden))
        };
        let urgent = changes.iter().filter(is_urgent).cloned().collect();
        if let Some(unchecked) = &mut self.unchecked {
            unchecked.extend(changes);
        }
        self.unchecked.take_if(|unchecked| unchecked.len() > MAX_UNCHECKED);
        self.check(Some(urgent))
    }

    /// Masks what needs it among `changes`, or with `None`, everywhere.
    fn check(&mut self, changes: Option<BTreeSet<(usize, PathBuf)>>) -> Result<(), MaskError> {
        let found = self.find_needed_masks(changes).map_err(MaskError::Failed);
        let mut mounts = std::mem::take(&mut self.pending);
        let enforced = found.and_then(|()| match &mut self.monitor {
            Some(monitor) if !mounts.is_empty() => {
                monitor.mount_masks(&mounts).map_err(MaskError::Failed)
            }
            _ => {
                mounts.retain(|mount| !toolgate_jail::is_applied(mount));
                if mounts.is_empty() { Ok(()) } else { Err(MaskError::Unmet(mounts)) }
            }
        });
        if enforced.is_err() {
            // The inotify events have been consumed, so the next call must scan everything.
            self.unchecked = None;
        }
        enforced
    }

    fn find_needed_masks(&mut self, changes: Option<BTreeSet<(usize, PathBuf)>>) -> io::Result<()> {
        let known = self.rules.len();
        let mut unscanned = match changes {
            Some(changes) => {
                for (rule, path) in changes {
                    self.examine(rule, &path, None)?;
                }
                known
            }
            None => {
                self.watch = if known > 0 { EntryWatch::new() } else { None };
                self.new_watch.notify_one();
                0
            }
        };
        // Masking a link adds a rule for its target.
        while let Some(rule) = self.rules.get(unscanned) {
            let folder = rule.folder.clone();
            self.scan(unscanned, &folder).map_err(|cause| {
                io::Error::other(format!("cannot scan {}: {cause}", folder.display()))
            })?;
            unscanned += 1;
        }
        Ok(())
    }

    fn scan(&mut self, rule: usize, folder: &Path) -> io::Result<()> {
        if folder.as_os_str().len() > MAX_PATH_SIZE {
            return Err(Errno::NAMETOOLONG.into());
        }
        // Watch the folder before listing it, so that an entry created in between is not missed.
        let more_events = self.rules[rule].more_events();
        let names = self.rules[rule].only_names_in(folder);
        match self.watch.as_mut().map(|watch| watch.add(rule, folder, more_events)) {
            // Listing this folder will fail too, and the folder is then hidden whole.
            Some(Err(Errno::ACCESS)) if names.is_none() => {}
            Some(Err(_)) => {
                self.watch = None;
                self.new_watch.notify_one();
            }
            _ => {}
        }
        if let Some(names) = names {
            return names.iter().try_for_each(|name| self.examine(rule, &folder.join(name), None));
        }
        fs::read_dir(folder)?.try_for_each(|entry| {
            let entry = entry?;
            self.examine(rule, &entry.path(), Some(&entry))
        })
    }

    fn examine(&mut self, rule: usize, path: &Path, entry: Option<&DirEntry>) -> io::Result<()> {
        match self.rules[rule].judge(path, entry) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
            Ok(Selection::Pass) => {}
            Ok(Selection::Mask) => self.mask(rule, self.rules[rule].mount_for(path)),
            Ok(Selection::Enter) => match self.scan(rule, path) {
                // Hide a folder that cannot be scanned. The agent could make a folder unreadable
                // now, and readable again after the scan.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    self.pending.retain(|mount| !mount.path().starts_with(path));
                    self.mask(rule, MaskMount::Mask(path.into(), Mask::Hidden));
                }
                _ => {}
            },
        }
        Ok(())
    }

    fn mask(&mut self, rule: usize, mount: MaskMount) {
        let (rule, path) = (&self.rules[rule], mount.path().to_owned());
        let mask = if mount.hides() { Mask::Hidden } else { Mask::ReadOnly };
        self.pending.extend(rule.folders_to_pin(&path).map(|folder| MaskMount::Pin(folder.into())));
        self.pending.push(mount);

        if rule.masks_link_targets()
            && path.is_symlink()
            && let Some(target) = target_of(&path)
            && let Ok(relative) = target.strip_prefix(&rule.folder)
        {
            let folder = rule.folder.clone();
            let select = Select::Paths(BTreeSet::from([relative.into()]));
            self.rules.extend(Rule::new(&MaskRule { folder, select, mask }));
        }
        self.masked.insert(path);
    }
}

fn create(Placeholder { path, content }: &Placeholder) -> io::Result<()> {
    if let Some(git_folder) = path.parent().filter(|folder| folder.ends_with(".git")) {
        // A new mask costs a container a restart, so these wait for the config, which needs one anyway.
        let is_early = !git_folder.join("config").exists();
        // The planner leaves this one out too, but could not see a repository that is newer than the plan.
        let would_lock_refs = path.ends_with("commondir") && git_folder.join("reftable").exists();
        if is_early || would_lock_refs {
            return Ok(());
        }
    }
    match content {
        Some(text) => fs::File::create_new(path)?.write_all(text.as_bytes()),
        None => fs::create_dir(path),
    }
}

/// The file that `link` points to. If an inaccessible folder is on the way, returns that folder
/// instead, because the agent could make it accessible later.
fn target_of(link: &Path) -> Option<PathBuf> {
    match link.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let named = link.parent()?.join(fs::read_link(link).ok()?);
            named.ancestors().find_map(|start| start.canonicalize().ok())
        }
        target => target.ok(),
    }
}
