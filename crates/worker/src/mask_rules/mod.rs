//! Keeps a mask on every file that the plan's mask rules select.
//!
//! Before each call, [`MaskEnforcer`] asks each [`Rule`] which paths need a mask, and has the
//! [`Monitor`] mount the masks. Each rule's folder is scanned once. After that, only the entries
//! that the inotify [`Watch`] reports are checked, so a call in a large workspace costs no more
//! than in an empty one. Without inotify, every call scans again.

mod rule;
mod watch;

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::io::Errno;
use toolgate_jail::Monitor;
use toolgate_protocol::plan::{Mask, MaskMount, MaskRule, Select};

pub(crate) use rule::Rule;
use rule::Selection;
use watch::Watch;
pub(crate) use watch::lacks_inotify_events;

/// A folder with a longer path is hidden whole, because paths inside it may be too long to mask.
const MAX_PATH_SIZE: usize = 3500;

pub(crate) struct MaskEnforcer {
    rules: Vec<Rule>,
    monitor: Option<Monitor>,
    /// `None` while changes could go unnoticed.
    watch: Option<Watch>,
    /// The mask mounts that the current scan has found to be needed.
    pending: Vec<MaskMount>,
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

impl MaskEnforcer {
    pub(crate) fn new(
        mask_rules: &[MaskRule],
        monitor: Option<Monitor>,
    ) -> Result<Self, MaskError> {
        let rules = mask_rules.iter().map(Rule::new).collect::<Result<_, _>>();
        let rules = rules.map_err(|why| MaskError::Failed(io::Error::other(why)))?;
        let mut enforcer = Self { rules, monitor, watch: None, pending: Vec::new() };
        enforcer.enforce()?;
        Ok(enforcer)
    }

    /// When this succeeds, every file that a mask rule selects is masked.
    pub(crate) fn enforce(&mut self) -> Result<(), MaskError> {
        let found = self.find_needed_masks().map_err(MaskError::Failed);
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
            self.watch = None;
        }
        enforced
    }

    fn find_needed_masks(&mut self) -> io::Result<()> {
        let known = self.rules.len();
        let mut unscanned = match self.watch.as_mut().and_then(Watch::changes) {
            Some(changes) => {
                for (rule, path) in changes {
                    self.examine(rule, &path, None)?;
                }
                known
            }
            None => {
                self.watch = if known > 0 { Watch::new() } else { None };
                0
            }
        };
        // Hiding a link adds a rule for its target.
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
        let modes_matter = self.rules[rule].depends_on_modes();
        let names = self.rules[rule].only_names_in(folder);
        match self.watch.as_mut().map(|watch| watch.add(rule, folder, modes_matter)) {
            // Listing this folder will fail too, and the folder is then hidden whole.
            Some(Err(Errno::ACCESS)) if names.is_none() => {}
            Some(Err(_)) => self.watch = None,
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
            Ok(Selection::Mask) => self.mask(rule, path, self.rules[rule].mask),
            Ok(Selection::Enter) => match self.scan(rule, path) {
                // Hide a folder that cannot be scanned. The agent could make a folder unreadable
                // now, and readable again after the scan.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    self.pending.retain(|mount| !mount.path().starts_with(path));
                    self.mask(rule, path, Mask::Hidden);
                }
                _ => {}
            },
        }
        Ok(())
    }

    fn mask(&mut self, rule: usize, path: &Path, mask: Mask) {
        let rule = &self.rules[rule];
        self.pending.extend(rule.folders_to_pin(path).map(|folder| MaskMount::Pin(folder.into())));
        self.pending.push(MaskMount::Mask(path.into(), mask));

        if rule.hides_link_targets()
            && path.is_symlink()
            && let Some(target) = target_of(path)
            && let Ok(relative) = target.strip_prefix(&rule.folder)
        {
            let folder = rule.folder.clone();
            let select = Select::Paths(BTreeSet::from([relative.into()]));
            self.rules.extend(Rule::new(&MaskRule { folder, select, mask }));
        }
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
