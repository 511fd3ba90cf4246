//! Applies the [`Change`]s of an undo.
//!
//! The [`Restorer`] first removes what must go, deepest first, and then creates the rest. Each file
//! is replaced atomically. So after a crash or a full disk, every path is in either its old state
//! or its new state, and the same undo can be run again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use toolgate_protocol::pipe::Receiver;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Content, Node, Restore};

use super::beneath;
use super::tree::Tree;
use super::worktree::Worktree;
use crate::stamp::stamp;
use crate::{files, paths};

/// The permissions that a folder's owner needs to change its contents.
const OWNER_RWX: u32 = 0o700;

/// Held while one path is restored, during which a temporary file may exist.
static STEP: Mutex<()> = Mutex::const_new(());

struct Restorer<'a> {
    tree: &'a Tree,
    worktree: Option<&'a Worktree>,
    input: Receiver,
    /// The final mode of each folder that has been given extra permissions for now.
    final_modes: BTreeMap<Relative, u32>,
}

/// Waits for the path that is being restored, and keeps an undo from beginning another. Call this before
/// exiting, so that no temporary file or lock file stays behind.
pub(crate) async fn stop_restoring() {
    std::mem::forget(STEP.lock().await);
}

pub(super) fn restore(
    tree: &Tree,
    worktree: Option<&Worktree>,
    request: &Restore,
    input: Receiver,
) -> Result<(), String> {
    let mut restorer = Restorer { tree, worktree, input, final_modes: BTreeMap::new() };
    let changes =
        (0..request.count).map(|_| restorer.receive()).collect::<io::Result<Vec<Change>>>();
    let changes = changes.map_err(|cause| cause.to_string())?;
    let is_stale = |change: &&Change| {
        let now = match worktree.and_then(|worktree| worktree.inspect(&change.path)) {
            Some(seen) => seen.node,
            None => tree.entry(&change.path).map(|entry| entry.node.clone()),
        };
        !change.path.is_plain() || now != change.before
    };
    if let Some(change) = changes.iter().find(is_stale) {
        return Err(format!("{} has just changed again, so nothing was written", change.path));
    }

    let _ = std::fs::create_dir_all(&tree.root);
    let failed =
        |path: &Relative, cause| format!("cannot restore {path}: {}", paths::plainly(&cause));
    let made = (changes.iter().rev().try_for_each(|change| {
        restorer.clear(change).map_err(|cause| failed(&change.path, cause))
    }))
    .and_then(|()| {
        changes.iter().try_for_each(|change| {
            let _step = STEP.blocking_lock();
            restorer.make(change).map_err(|cause| failed(&change.path, cause))
        })
    });
    let closed = restorer.final_modes.iter().rev().try_for_each(|(path, &mode)| {
        let folder = beneath::open(&tree.root, path, beneath::PATH_ONLY);
        folder
            .and_then(|folder| set_mode(&folder, mode))
            .map_err(|cause| failed(path, cause.into()))
    });
    made.and(closed).map_err(|why| format!("{why}. Nothing is lost; running it again completes it"))
}

impl<'a> Restorer<'a> {
    /// The linked worktree, if the path stands for one of its git files.
    fn worktree_of(&self, path: &Relative) -> Option<&'a Worktree> {
        self.worktree.filter(|_| Worktree::has(path))
    }

    /// Removes what is not wanted, or cannot be replaced in one step.
    fn clear(&mut self, Change { path, before, after }: &Change) -> io::Result<()> {
        if self.worktree_of(path).is_some() {
            return Ok(());
        }
        let Some(before) = before.as_ref().filter(|before| {
            after.as_ref().is_none_or(|after| after.is_folder() != before.is_folder())
        }) else {
            return Ok(());
        };
        let parent = self.open(&path.split().0)?;
        self.expect_unchanged(&parent, path)?;
        self.final_modes.remove(path);
        Ok(fs::unlinkat(
            parent,
            path.split().1,
            if before.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        )?)
    }

    fn make(&mut self, change: &Change) -> io::Result<()> {
        let (Change { path, before, after }, (folder, name)) = (change, change.path.split());
        if let Some(worktree) = self.worktree_of(path) {
            let mut content = Vec::new();
            for _ in change.new_content().iter().flat_map(|content| &content.pieces) {
                content.extend(self.receive::<ByteBuf>()?);
            }
            return worktree.put(path, after.as_ref().map(|_| &content[..]));
        }
        let Some(after) = after else { return Ok(()) };
        let parent = self.open(&folder)?;
        let is_there =
            before.as_ref().is_some_and(|before| before.is_folder() == after.is_folder());
        if is_there {
            self.expect_unchanged(&parent, path)?;
        }
        match (after, change.new_content()) {
            (&Node::Folder { mode }, _) => {
                if !is_there {
                    fs::mkdirat(&parent, name, Mode::from_raw_mode(OWNER_RWX))?;
                }
                set_mode(&self.open(path)?, mode | OWNER_RWX)?;
                self.final_modes.remove(path);
                self.final_modes
                    .extend((mode & OWNER_RWX != OWNER_RWX).then(|| (path.clone(), mode)));
            }
            (&Node::File { mode, .. }, Some(content)) => {
                self.write(&parent, path, mode, content, is_there)?
            }
            (&Node::File { mode, .. }, None) => {
                set_mode(
                    &fs::openat(
                        &parent,
                        name,
                        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                        Mode::empty(),
                    )?,
                    mode,
                )?;
            }
            (Node::Link { target }, _) if !is_there => fs::symlinkat(&target[..], &parent, name)?,
            (Node::Link { target }, _) => {
                let temporary = files::temporary_name();
                fs::symlinkat(&target[..], &parent, &temporary)?;
                fs::renameat(&parent, &temporary, &parent, name)?;
            }
            (Node::LeftOut { .. }, _) => return Err(io::Error::other("it has no copy")),
        }
        Ok(())
    }

    fn write(
        &mut self,
        parent: &OwnedFd,
        path: &Relative,
        mode: u32,
        content: &Content,
        is_there: bool,
    ) -> io::Result<()> {
        let name = path.split().1;
        let old = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        if old.is_some() && !is_there {
            return Err(io::Error::other("it has just been created again"));
        }
        let fill = |mut file: &File| {
            for _ in &content.pieces {
                file.write_all(&self.receive::<ByteBuf>()?)?;
            }
            let _ = old.map(|old| fchown(file, Some(old.st_uid), Some(old.st_gid)));
            fs::fchmod(file, Mode::from_raw_mode(mode))?;
            // Sync only when a file is replaced. Otherwise a power cut cannot lose any old content.
            if is_there { file.sync_data() } else { Ok(()) }
        };
        let folder = by_descriptor(parent);
        files::put_whole(&folder, &folder.join(Relative(name.into()).as_path()), 0o600, fill)
    }

    /// Checks the file again just before it is changed, because the last scan may be minutes old.
    fn expect_unchanged(&self, parent: &OwnedFd, path: &Relative) -> io::Result<()> {
        let now =
            stamp(&fs::statat(parent, path.split().1, AtFlags::SYMLINK_NOFOLLOW)?, Duration::ZERO);
        match self
            .tree
            .entry(path)
            .is_some_and(|seen| seen.node.is_folder() || seen.stamp.content == now.content)
        {
            true => Ok(()),
            false => Err(io::Error::other("it has just changed again")),
        }
    }

    /// Opens a folder. Each folder on the way gets its owner's full permissions until the undo
    /// ends.
    fn open(&mut self, path: &Relative) -> io::Result<OwnedFd> {
        // Walking down to each of a deep tree's folders would take quadratic time.
        if let Ok(folder) = beneath::open(&self.tree.root, path, beneath::PATH_ONLY)
            && fs::fstat(&folder)?.st_mode & OWNER_RWX == OWNER_RWX
        {
            return Ok(folder);
        }
        Ok(beneath::folder(&self.tree.root, path, |folder, depth| {
            let mode = fs::fstat(folder)?.st_mode & 0o7777;
            if mode & OWNER_RWX != OWNER_RWX && set_mode(folder, mode | OWNER_RWX).is_ok() {
                let locked = path
                    .parts()
                    .take(depth)
                    .fold(Relative::default(), |parent, name| parent.join(name));
                self.final_modes.insert(locked, mode);
            }
            Ok(())
        })?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Handle::current()
            .block_on(self.input.receive())?
            .ok_or_else(|| io::Error::other("it was given up"))
    }
}

/// `fchmod` fails on an `O_PATH` descriptor, so this goes through `/proc`.
pub(super) fn set_mode(handle: &OwnedFd, mode: u32) -> rustix::io::Result<()> {
    fs::chmod(by_descriptor(handle), Mode::from_raw_mode(mode))
}

pub(super) fn by_descriptor(handle: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}
