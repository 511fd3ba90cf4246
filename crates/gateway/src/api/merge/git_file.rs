//! Says what a path in a `.git` folder is to git, and which objects the file's content names.

use std::collections::BTreeSet;

use toolgate_protocol::git::object_id;
use toolgate_protocol::relative::Relative;

use crate::hostfs::git::index::{self, Objects};

/// A submodule's name may have slashes, so its git folder ends where one of these begins.
const SUBFOLDERS: [&[u8]; 9] = [
    b"hooks",
    b"info",
    b"lfs",
    b"logs",
    b"modules",
    b"objects",
    b"refs",
    b"reftable",
    b"worktrees",
];

pub(crate) struct GitFile {
    /// The `.git` folder.
    pub(crate) top: Relative,
    /// The git folder with the objects and refs: `top`, or a submodule's folder in it.
    pub(crate) common: Relative,
    /// The git folder with HEAD and the index: `common`, or a linked worktree's folder in it.
    pub(crate) folder: Relative,
    /// The path in `folder`.
    pub(crate) name: Relative,
    pub(crate) role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Head,
    Index,
    Ref,
    PackedRefs,
    Reftable,
    Reflog,
    /// One of git's objects, or the content of a file that LFS or git-annex keeps.
    Object,
    /// The list of the commits whose parents were never fetched.
    Shallow,
    /// Config or a hook, which depends on no other file.
    Setting,
    Lock,
    Other,
}

impl GitFile {
    /// `None` unless `path` is a `.git` folder or lies in one.
    pub(crate) fn of(path: &Relative) -> Option<Self> {
        let parts: Vec<_> = path.parts().collect();
        let top = parts.iter().position(|&part| part == b".git")? + 1;
        let mut common = top;
        while let [b"modules", _, rest @ ..] = &parts[common..]
            && !rest.is_empty()
        {
            let name_size = rest.iter().position(|part| SUBFOLDERS.contains(part));
            common += 2 + name_size.unwrap_or(rest.len() - 1);
        }
        let is_in_worktree = matches!(parts[common..], [b"worktrees", _, _, ..]);
        let folder = if is_in_worktree { common + 2 } else { common };
        let role = match parts[folder..] {
            [b"config" | b"config.worktree" | b"hooks", ..] => Role::Setting,
            _ if path.0.ends_with(b".lock") => Role::Lock,
            [b"HEAD"] => Role::Head,
            [b"index"] => Role::Index,
            [b"packed-refs"] => Role::PackedRefs,
            [b"refs", ..] => Role::Ref,
            [b"reftable", ..] => Role::Reftable,
            [b"logs", ..] => Role::Reflog,
            [b"objects", ..] | [b"lfs" | b"annex", b"objects", ..] => Role::Object,
            [b"shallow"] => Role::Shallow,
            _ => Role::Other,
        };
        let [top, common, folder, name] =
            [&parts[..top], &parts[..common], &parts[..folder], &parts[folder..]]
                .map(|parts| Relative(parts.join(&b'/')));
        Some(Self { top, common, folder, name, role })
    }
}

impl Role {
    /// Whether such a file names objects.
    pub(crate) fn is_pointer(self) -> bool {
        !matches!(self, Self::Object | Self::Shallow | Self::Setting | Self::Lock | Self::Other)
    }

    /// Whether a merge of lines gives a valid file. A merged list of reftables could name a deleted table.
    pub(crate) fn can_be_merged(self) -> bool {
        !matches!(self, Self::Head | Self::Index | Self::Ref | Self::Reftable)
    }

    pub(crate) fn objects_in(self, content: &[u8]) -> BTreeSet<String> {
        let ids_per_line = match self {
            Self::Index => return objects_in_index(content),
            Self::Head | Self::Ref | Self::PackedRefs => 1,
            Self::Reflog => 2,
            _ => 0,
        };
        content
            .split(|&byte| byte == b'\n')
            .flat_map(|line| line.split(|&byte| byte == b' ').take(ids_per_line))
            .filter_map(object_id)
            .collect()
    }
}

/// The staged files, the cached trees, and the versions that are kept of resolved conflicts.
fn objects_in_index(content: &[u8]) -> BTreeSet<String> {
    let Objects { mut hashes, mut extensions } = index::objects(content).unwrap_or_default();
    let Some(hash_size) = hashes.first().map(|hash| hash.len()) else { return BTreeSet::new() };
    while let Some((name, mut body)) = take_extension(&mut extensions) {
        let take_record = match name {
            b"TREE" => take_cached_tree,
            b"REUC" => take_resolved_conflict,
            _ => continue,
        };
        while let Some(found) = take_record(&mut body, hash_size) {
            hashes.extend(found);
        }
    }
    let hex = |hash: &[u8]| hash.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    hashes.into_iter().filter_map(|hash| object_id(hex(hash).as_bytes())).collect()
}

fn take_extension<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let name = rest.split_off(..4)?;
    let size = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
    Some((name, rest.split_off(..size as usize)?))
}

/// A path, a line of counts, and a hash. A negative count marks a stale tree, which has no hash.
fn take_cached_tree<'a>(rest: &mut &'a [u8], hash_size: usize) -> Option<Vec<&'a [u8]>> {
    take_until(rest, 0)?;
    match take_until(rest, b'\n')? {
        [b'-', ..] => Some(Vec::new()),
        _ => Some(vec![rest.split_off(..hash_size)?]),
    }
}

/// A path, three modes in octal, and a hash for each mode that is not zero.
fn take_resolved_conflict<'a>(rest: &mut &'a [u8], hash_size: usize) -> Option<Vec<&'a [u8]>> {
    take_until(rest, 0)?;
    let modes = [take_until(rest, 0)?, take_until(rest, 0)?, take_until(rest, 0)?];
    let mut hashes = Vec::new();
    for mode in modes.into_iter().filter(|&mode| mode != b"0") {
        let (hash, is_submodule) = (rest.split_off(..hash_size)?, mode == b"160000");
        hashes.extend((!is_submodule).then_some(hash));
    }
    Some(hashes)
}

fn take_until<'a>(rest: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let size = rest.iter().position(|&byte| byte == end)?;
    Some(&rest.split_off(..=size)?[..size])
}
