//! Reads a git repository's files, to tell undo where the repository is and which refs and objects it has.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use toolgate_protocol::call::Failure;
use toolgate_protocol::git::{
    FindMissingObject, LocateRepository, Location, PackedRefs, ReadRefs, Refs, pack_index_lists,
    parse_packed_refs, symbolic_target,
};
use toolgate_protocol::message;
use toolgate_protocol::relative::Relative;

use crate::cancel::Cancel;
use crate::files;
use crate::paths::{self, Folder};

/// Git follows alternates this many levels deep.
const MAX_ALTERNATE_DEPTH: usize = 5;

/// The git folders of a linked worktree.
pub(crate) struct Link {
    /// Holds the objects and refs that all worktrees share.
    pub(crate) common: PathBuf,
    /// Holds this worktree's HEAD and index. It is relative to `common`.
    pub(crate) own: Relative,
}

impl Link {
    /// `None` unless `root` is a linked worktree whose refs are plain files.
    pub(crate) fn of(root: &Path) -> Option<Self> {
        let (own, common) = outer_git_folders(root)?;
        let own = own.strip_prefix(&common).ok().filter(|own| own.starts_with("worktrees"))?.into();
        (!common.starts_with(root) && !common.join("reftable").exists())
            .then_some(Self { common, own })
    }
}

/// If `.git` in `root` is a file: the folder with HEAD and the index, and the folder with the objects.
pub(crate) fn outer_git_folders(root: &Path) -> Option<(PathBuf, PathBuf)> {
    let follow = |base: &Path, text: &[u8]| {
        base.join(OsStr::from_bytes(text.trim_ascii())).canonicalize().ok()
    };
    let own = follow(root, read(&root.join(".git")).ok()??.strip_prefix(b"gitdir:")?)?;
    let common = follow(&own, &read(&own.join("commondir")).ok()?.unwrap_or_default())?;
    Some((own, common))
}

pub(crate) fn locate(_: LocateRepository, root: &Folder, _: &Cancel) -> Result<Location, Failure> {
    let root = root.path();
    let nearest = root.ancestors().find(|folder| folder.join(".git").exists());
    Ok(match nearest {
        _ if Link::of(root).is_some() => Location::Linked,
        Some(top) if top != root || !top.join(".git").is_dir() => Location::Outside,
        _ => Location::Inside,
    })
}

pub(crate) fn read_refs(request: ReadRefs, root: &Folder, _: &Cancel) -> Result<Refs, Failure> {
    let (folder, own) = resolve(root, &request.folder);
    let read_all = || {
        let linked = entries(&folder.join("worktrees"))
            .map(|entry| Relative(b"worktrees".into()).join(entry.file_name().as_bytes()));
        let checked_out = linked
            .chain([Relative::default()])
            .filter(|worktree| Some(worktree) != own.as_ref())
            .filter_map(|worktree| {
                let head = read(&folder.join(worktree.as_path()).join("HEAD")).ok()??;
                let name = worktree.parts().fold(request.folder.clone(), |at, part| at.join(part));
                Some((name, symbolic_target(&head)?))
            })
            .collect();
        let loose_branches = loose_branches(&folder);
        let packed = packed_refs(&folder)?;
        let written = folder.join("packed-refs").metadata().and_then(|found| found.modified());
        let packed_age = written.ok().and_then(|time| time.elapsed().ok());
        let has_untracked_rebase = own.as_ref().is_some_and(|own| {
            let own = folder.join(own.as_path());
            ["rebase-merge", "rebase-apply"].iter().any(|name| own.join(name).exists())
        });
        Ok(Refs { packed, packed_age, loose_branches, checked_out, has_untracked_rebase })
    };
    read_all().map_err(|cause| Failure::new(paths::plainly(&cause)))
}

pub(crate) fn find_missing_object(
    FindMissingObject { folder, mut ids }: FindMissingObject,
    root: &Folder,
    _: &Cancel,
) -> Result<Option<String>, Failure> {
    for objects in object_folders(resolve(root, &folder).0.join("objects")) {
        let is_loose = |id: &str| {
            id.split_at_checked(2)
                .is_some_and(|(head, tail)| objects.join(head).join(tail).is_file())
        };
        ids.retain(|id| !is_loose(id));
        for index in pack_indexes(&objects) {
            ids.retain(|id| {
                !pack_index_lists(id, |buffer, at| index.read_exact_at(buffer, at).ok())
            });
        }
    }
    Ok(ids.pop())
}

/// The full names of the branches that have a file of their own.
pub(crate) fn loose_branches(git_folder: &Path) -> BTreeSet<Relative> {
    let (mut branches, mut folders) = (BTreeSet::new(), vec![Relative(b"refs/heads".into())]);
    while let Some(folder) = folders.pop() {
        for entry in entries(&git_folder.join(folder.as_path())) {
            let name = folder.join(entry.file_name().as_bytes());
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(name),
                _ if name.0.ends_with(b".lock") => {}
                _ => drop(branches.insert(name)),
            }
        }
    }
    branches
}

pub(crate) fn packed_refs(git_folder: &Path) -> io::Result<PackedRefs> {
    Ok(parse_packed_refs(&read(&git_folder.join("packed-refs"))?.unwrap_or_default()))
}

/// Reads a whole file of at most `limit` bytes. `None` if there is no such file.
pub(crate) fn read_up_to(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let (file, size) = match files::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    if size > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::new();
    file.take(size).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// What is read here goes into an answer, so it must fit in a message.
fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    read_up_to(path, message::MAX_SIZE as u64)
}

/// Returns the git folder that a request means, and the tracked folder's own part of it if that is a
/// linked worktree.
fn resolve(root: &Folder, folder: &Relative) -> (PathBuf, Option<Relative>) {
    match Link::of(root.path()).filter(|_| folder.0 == b".git") {
        Some(Link { common, own }) => (common, Some(own)),
        None => (root.path().join(folder.as_path()), None),
    }
}

/// `objects`, and the folders from which it borrows objects.
fn object_folders(objects: PathBuf) -> BTreeSet<PathBuf> {
    let (mut all, mut level) = (BTreeSet::from([objects.clone()]), vec![objects]);
    for _ in 0..MAX_ALTERNATE_DEPTH {
        for folder in std::mem::take(&mut level) {
            let lines = read(&folder.join("info/alternates")).ok().flatten().unwrap_or_default();
            let named = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
            let found = named.flat_map(|line| folder.join(OsStr::from_bytes(line)).canonicalize());
            level.extend(found.filter(|other| all.insert(other.clone())));
        }
    }
    all
}

fn pack_indexes(objects: &Path) -> impl Iterator<Item = File> {
    entries(&objects.join("pack"))
        .map(|entry| entry.path())
        .filter(|path| path.extension() == Some("idx".as_ref()))
        .filter(|index| index.with_extension("pack").is_file())
        .filter_map(|index| Some(files::open(&index).ok()?.0))
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
