//! Keeps masks on the files that the plan guards.
//!
//! Each guard's folder is scanned once. After that only the entries that inotify reports are looked
//! at, so a call in a large workspace costs no more than in an empty one. Without inotify, every call
//! scans again.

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
pub(crate) use watch::is_silent;

/// A folder deeper than this is hidden whole, since paths inside it may grow too long to mask.
const MAX_PATH_SIZE: usize = 3500;

pub(crate) struct Guards {
    rules: Vec<Rule>,
    monitor: Option<Monitor>,
    /// `None` while changes could go unnoticed.
    watch: Option<Watch>,
    orders: Vec<MaskMount>,
}

/// Why some file is not masked.
pub(crate) enum Breach {
    Failed(io::Error),
    /// With no keeper, only a new container can have these.
    Unmet(Vec<MaskMount>),
}

impl fmt::Display for Breach {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Failed(cause) => write!(out, "{cause}"),
            Self::Unmet(orders) => {
                let last = orders.last().map_or(Path::new(""), MaskMount::path);
                write!(out, "{} is not protected", last.display())
            }
        }
    }
}

impl Guards {
    pub(crate) fn post(mask_rules: &[MaskRule], monitor: Option<Monitor>) -> Result<Self, Breach> {
        let rules = mask_rules.iter().map(Rule::new).collect::<Result<_, _>>();
        let rules = rules.map_err(|why| Breach::Failed(io::Error::other(why)))?;
        let mut mask_rules = Self { rules, monitor, watch: None, orders: Vec::new() };
        mask_rules.restore()?;
        Ok(mask_rules)
    }

    /// When this succeeds, all that a guard selects is masked.
    pub(crate) fn restore(&mut self) -> Result<(), Breach> {
        let inspected = self.inspect().map_err(Breach::Failed);
        let mut orders = std::mem::take(&mut self.orders);
        let restored = inspected.and_then(|()| match &mut self.monitor {
            Some(monitor) if !orders.is_empty() => {
                monitor.mount_masks(&orders).map_err(Breach::Failed)
            }
            _ => {
                orders.retain(|order| !toolgate_jail::is_applied(order));
                if orders.is_empty() { Ok(()) } else { Err(Breach::Unmet(orders)) }
            }
        });
        if restored.is_err() {
            // The events are spent, so the next call must look at everything.
            self.watch = None;
        }
        restored
    }

    fn inspect(&mut self) -> io::Result<()> {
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
                io::Error::other(format!("cannot look through {}: {cause}", folder.display()))
            })?;
            unscanned += 1;
        }
        Ok(())
    }

    fn scan(&mut self, rule: usize, folder: &Path) -> io::Result<()> {
        if folder.as_os_str().len() > MAX_PATH_SIZE {
            return Err(Errno::NAMETOOLONG.into());
        }
        // Watched before it is listed, so that nothing slips in between.
        let modes_matter = self.rules[rule].looks_at_modes();
        let names = self.rules[rule].only_names_in(folder);
        match self.watch.as_mut().map(|watch| watch.add(rule, folder, modes_matter)) {
            // The listing fails too, and the folder is hidden whole.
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
                // The agent could lock a folder now and open it after the scan.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    self.orders.retain(|order| !order.path().starts_with(path));
                    self.mask(rule, path, Mask::Hidden);
                }
                _ => {}
            },
        }
        Ok(())
    }

    fn mask(&mut self, rule: usize, path: &Path, mask: Mask) {
        let rule = &self.rules[rule];
        self.orders.extend(rule.folders_to_pin(path).map(|folder| MaskMount::Pin(folder.into())));
        self.orders.push(MaskMount::Mask(path.into(), mask));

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

/// Or the locked folder on the way to it, which the agent could open later.
fn target_of(link: &Path) -> Option<PathBuf> {
    match link.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let named = link.parent()?.join(fs::read_link(link).ok()?);
            named.ancestors().find_map(|start| start.canonicalize().ok())
        }
        target => target.ok(),
    }
}
