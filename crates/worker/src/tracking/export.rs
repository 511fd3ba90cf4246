//! Copies the tracked folder, to make a draft or to fork a separate sandbox.
//!
//! An [`Exporter`] walks the folder one level at a time, and copies the folders of a level in parallel. A file
//! that has not changed since the scan keeps its node, so the copy gets a snapshot without being read again.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::Errno;
use toolgate_protocol::draft::{DEPENDENCIES, Export, Exported, Overlaid};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Entry, Listing, Node, Omission, Stamp};

use super::beneath;
use super::examine::list;
use super::tree::Tree;
use crate::cancel::Cancel;
use crate::parallel::in_parallel;
use crate::stamp::stamp;
use crate::{paths, repository};

/// A folder with fewer entries is copied, since a copy has none of an overlay's quirks.
const OVERLAID_FROM: usize = 1000;
const MAX_OVERLAYS: usize = 64;
const MAX_UNREADABLE: usize = 8;
/// An untracked `.env*` file is copied only if its name ends in one of these.
const TEMPLATES: [&str; 4] = [".example", ".sample", ".template", ".dist"];
/// What a linked worktree shares with its repository, and what it has of its own.
const SHARED: [&str; 8] =
    ["config", "hooks", "info", "lfs", "objects", "packed-refs", "refs", "shallow"];
const OWN: [&str; 2] = ["HEAD", "index"];

pub(super) struct Exporter<'a> {
    pub(super) tree: &'a Tree,
    pub(super) to: &'a Path,
    pub(super) request: &'a Export,
    pub(super) bytes_copied: &'a AtomicU64,
    pub(super) cancel: &'a Cancel,
    pub(super) result: Mutex<Exported>,
}

/// One folder to copy. Its place in the copy exists already.
struct Job {
    from: PathBuf,
    path: Relative,
    /// If present, the folder's other entries are left out.
    only: Option<&'static [&'static str]>,
    /// The mode that the copy gets once it is filled.
    mode: Option<u32>,
}

/// One entry of a job's folder.
struct Item<'a> {
    source: &'a OwnedFd,
    target: &'a OwnedFd,
    name: &'a [u8],
    path: Relative,
    stat: Stat,
    known: Option<&'a Entry>,
}

impl Exporter<'_> {
    /// Also returns the snapshot of the copy.
    pub(super) fn run(self) -> io::Result<(Exported, Vec<(Relative, Listing)>)> {
        let root =
            Job { from: self.tree.root.clone(), path: Relative::default(), only: None, mode: None };
        let (mut level, mut listings, mut modes) = (vec![root], Vec::new(), Vec::new());
        if !self.request.is_exact {
            level.extend(self.outer_git_folders()?);
        }
        while !level.is_empty() {
            let mut next = Vec::new();
            for (job, (listing, inner)) in in_parallel(&level, |job| self.copy_folder(job))? {
                let is_tracked = job.only.is_none() && self.tree.folders.contains_key(&job.path);
                listings.extend(is_tracked.then(|| (job.path.clone(), listing)));
                modes.extend(job.mode.map(|mode| (job.path.clone(), mode)));
                next.extend(inner);
            }
            level = next;
        }
        // Deepest first, because a folder's mode may forbid entering it.
        for (path, mode) in modes.into_iter().rev() {
            std::fs::set_permissions(self.target(&path), Permissions::from_mode(mode))?;
        }
        let (config, mut result) = (self.to.join(".git/config"), self.result.into_inner());
        result.has_repository = config.is_file();
        if result.has_repository && self.tree.root.join(".git").is_file() {
            let own = "\n[core]\n\tbare = false\n\tworktree = ..\n";
            io::Write::write_all(&mut File::options().append(true).open(config)?, own.as_bytes())?;
        }
        Ok((result, listings))
    }

    /// A linked worktree or a submodule has its git folder elsewhere. The copy gets one of its own.
    fn outer_git_folders(&self) -> io::Result<Vec<Job>> {
        let Some((own, common)) = repository::outer_git_folders(&self.tree.root) else {
            return Ok(Vec::new());
        };
        if common.join("reftable").exists() {
            return Ok(Vec::new());
        }
        let path = Relative(b".git".into());
        std::fs::create_dir(self.target(&path))?;
        self.result.lock().needs_scan = true;
        let job = |from, only| Job { from, path: path.clone(), only: Some(only), mode: None };
        Ok(vec![job(common, &SHARED), job(own, &OWN)])
    }

    fn target(&self, path: &Relative) -> PathBuf {
        self.to.join(path.as_path())
    }

    /// Returns the listing of the copy, and the jobs for its subfolders.
    fn copy_folder(&self, job: &Job) -> io::Result<(Listing, Vec<Job>)> {
        let (mut listing, mut jobs) = (Listing::new(), Vec::new());
        let source = beneath::open(&job.from, &Relative::default(), beneath::PATH_ONLY);
        let Ok(source) = source.and_then(beneath::readable) else {
            self.note_unreadable(&job.path);
            return Ok((listing, jobs));
        };
        let target = beneath::open(self.to, &job.path, beneath::PATH_ONLY)?;
        let known =
            self.tree.folders.get(&job.path).filter(|_| job.from.starts_with(&self.tree.root));
        for name in list(&source) {
            if self.cancel.is_set() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let Ok(stat) = fs::statat(&source, &name[..], AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let (path, known_entry) =
                (job.path.join(&name), known.and_then(|known| known.get(&name)));
            let item = Item {
                source: &source,
                target: &target,
                name: &name,
                path,
                stat,
                known: known_entry,
            };
            let is_wanted =
                job.only.is_none_or(|only| only.iter().any(|own| own.as_bytes() == item.name));
            if !is_wanted || self.is_left_out(&item) {
                continue;
            }
            let entry = self.copy_entry(&item, job, &mut jobs).map_err(|cause| {
                io::Error::other(format!("{}: {}", item.path, paths::plainly(&cause)))
            })?;
            // A sandbox's snapshot is never scanned again, so it keeps the node that was last seen.
            let last_seen = item.known.filter(|_| self.request.is_exact);
            match entry
                .or_else(|| Some(Entry { node: last_seen?.node.clone(), stamp: Stamp::default() }))
            {
                Some(entry) => drop(listing.insert(name, entry)),
                None if known.is_some() => self.result.lock().needs_scan = true,
                None => {}
            }
        }
        Ok((listing, jobs))
    }

    fn is_left_out(&self, item: &Item) -> bool {
        let is_folder = item.kind() == FileType::Directory;
        match &item.path.0[..] {
            _ if self.request.is_exact => item.is_special(),
            b".git" => !is_folder,
            // The copy has none of the user's other worktrees, and none of the user's git is running in it.
            b".git/worktrees" => true,
            path if path.ends_with(b".lock") && item.path.is_in_git() => true,
            _ if item.name.starts_with(b".env") && !is_folder => {
                let is_template = TEMPLATES.iter().any(|end| item.name.ends_with(end.as_bytes()));
                let ignores = &self.tree.ignores;
                let is_untracked_work =
                    || is_template && item.known.is_some() && !ignores.ignores_file(&item.path);
                !ignores.is_tracked_by_git(&item.path) && !is_untracked_work()
            }
            _ => item.is_special() && !self.is_hidden(item),
        }
    }

    fn is_hidden(&self, item: &Item) -> bool {
        if let Some(known) = item.known {
            return known.node.omission() == Some(Omission::Hidden);
        }
        let path = self.tree.root.join(item.path.as_path());
        let may_be_mask = item.stat.st_mode & 0o222 == 0;
        self.tree.hidden.iter().any(|rule| rule.names(&path))
            || (may_be_mask && toolgate_jail::is_hidden(&path))
    }

    /// Returns the entry for the copy's snapshot, or `None` if only a scan of the copy can tell.
    fn copy_entry(
        &self,
        item: &Item,
        parent: &Job,
        jobs: &mut Vec<Job>,
    ) -> io::Result<Option<Entry>> {
        let (mode, node) = (item.stat.st_mode & 0o7777, item.known.map(|known| known.node.clone()));
        let omission = node.as_ref().and_then(Node::omission);
        // A hidden entry is copied empty. It is then masked in the copy too, and git does not miss it.
        let is_hidden = self.is_hidden(item);
        if item.kind() == FileType::Directory {
            fs::mkdirat(item.target, item.name, Mode::RWXU)?;
            let from = parent.from.join(OsStr::from_bytes(item.name));
            if is_hidden || self.tree.skipped.contains(&from) {
                return Ok(node
                    .filter(|_| is_hidden)
                    .map(|node| Entry { node, stamp: Stamp::default() }));
            }
            if omission != Some(Omission::Ignored) || !self.overlay(item, &from) {
                jobs.push(Job { from, path: item.path.clone(), only: None, mode: Some(mode) });
            }
            let is_same =
                |node: &Node| *node == Node::Folder { mode } || omission == Some(Omission::Ignored);
            return Ok(node.filter(is_same).map(|node| Entry { node, stamp: Stamp::default() }));
        }

        let copied = match item.kind() {
            _ if is_hidden => Some(fs::fstat(item.create()?)?),
            FileType::Symlink => item.copy_link()?,
            _ => self.copy_file(item)?,
        };
        // A stamp has no status if the file changed too shortly before the scan for its node to be trusted.
        let is_current =
            |known: &&Entry| is_hidden || known.stamp == stamp(&item.stat, Duration::ZERO);
        let Some((known, copied)) = item.known.filter(is_current).zip(copied) else {
            return Ok(None);
        };
        let stamp = stamp(&copied, Duration::ZERO);
        Ok(Some(match known.node {
            Node::LeftOut { why, version: 1.. } => {
                Entry { node: Node::LeftOut { why, version: stamp.content }, stamp }
            }
            _ => Entry { node: known.node.clone(), stamp },
        }))
    }

    /// Returns the copy's `stat`, unless the file could not be read or changed meanwhile.
    fn copy_file(&self, item: &Item) -> io::Result<Option<Stat>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut source = match fs::openat(item.source, item.name, flags, Mode::empty()) {
            Ok(source) => File::from(source),
            Err(Errno::NOENT) => return Ok(None),
            Err(_) => {
                self.note_unreadable(&item.path);
                return Ok(None);
            }
        };
        let mut target = item.create()?;
        // The kernel shares the blocks instead of copying them, where the file system can.
        self.bytes_copied.fetch_add(io::copy(&mut source, &mut target)?, Relaxed);
        fs::fchmod(&target, Mode::from_raw_mode(item.stat.st_mode))?;
        // Build tools go by the times, and would otherwise build everything again.
        fs::futimens(&target, &item.times())?;
        let is_unchanged =
            stamp(&fs::fstat(source)?, Duration::ZERO) == stamp(&item.stat, Duration::ZERO);
        Ok(is_unchanged.then(|| fs::fstat(target)).transpose()?)
    }

    /// Returns whether the folder is to be overlaid, and so stays empty.
    fn overlay(&self, item: &Item, folder: &Path) -> bool {
        let has_room = self.result.lock().overlaid.len() < MAX_OVERLAYS;
        let is_text = str::from_utf8(&item.path.0).is_ok();
        let is_dependency = DEPENDENCIES.iter().any(|name| folder.ends_with(name));
        if !(self.request.may_overlay && is_dependency && has_room && is_text) {
            return false;
        }
        let Ok((OVERLAID_FROM.., env_files)) = survey(folder) else { return false };
        self.result.lock().overlaid.push(Overlaid { folder: item.path.clone(), env_files });
        true
    }

    fn note_unreadable(&self, path: &Relative) {
        let unreadable = &mut self.result.lock().unreadable;
        unreadable.extend((unreadable.len() < MAX_UNREADABLE).then(|| path.clone()));
    }
}

impl Item<'_> {
    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    fn is_special(&self) -> bool {
        !matches!(self.kind(), FileType::Directory | FileType::RegularFile | FileType::Symlink)
    }

    fn create(&self) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self.target, self.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    fn copy_link(&self) -> io::Result<Option<Stat>> {
        let Ok(text) = fs::readlinkat(self.source, self.name, Vec::new()) else { return Ok(None) };
        fs::symlinkat(&text, self.target, self.name)?;
        fs::utimensat(self.target, self.name, &self.times(), AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Some(fs::statat(self.target, self.name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    fn times(&self) -> Timestamps {
        let modified =
            Timespec { tv_sec: self.stat.st_mtime, tv_nsec: self.stat.st_mtime_nsec as _ };
        Timestamps { last_access: modified, last_modification: modified }
    }
}

/// Counts the entries beneath `folder`, and finds its `.env*` files. It takes no `stat`, and so is fast.
fn survey(folder: &Path) -> io::Result<(usize, Vec<Relative>)> {
    let read = |path: &Relative| {
        let entries = std::fs::read_dir(folder.join(path.as_path()))?;
        let (mut count, mut folders, mut env_files) = (0, Vec::new(), Vec::new());
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name();
            match entry.file_type()?.is_dir() {
                true => folders.push(path.join(name.as_bytes())),
                false if name.as_bytes().starts_with(b".env") => {
                    env_files.push(path.join(name.as_bytes()))
                }
                false => {}
            }
            count += 1;
        }
        Ok((count, folders, env_files))
    };
    let (mut level, mut total, mut all_env_files) = (vec![Relative::default()], 0, Vec::new());
    while !level.is_empty() {
        let mut next = Vec::new();
        for (_, (count, folders, env_files)) in in_parallel(&level, read)? {
            total += count;
            next.extend(folders);
            all_env_files.extend(env_files);
        }
        level = next;
    }
    Ok((total, all_env_files))
}
