//! Parses the names and hashes in git's index, versions 2 to 4.
//!
//! `git ls-files` is not used, because it would run the repository's `core.fsmonitor` program on the
//! host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// Times, device, inode, mode, owner and size come before an entry's hash.
const STAT_SIZE: usize = 40;
const MODE: std::ops::Range<usize> = 24..28;
/// SHA-1 and SHA-256. The index does not say which it holds, but only one of them parses.
const HASH_SIZES: [usize; 2] = [20, 32];
const EXTENDED: usize = 0x4000;
const NAME_SIZE: usize = 0x0FFF;
const MAX_NAME_SIZE: usize = 4096;
/// Bounds the memory used. Version 4 compresses names, so an entry of 64 bytes can expand to 4,096.
const MAX_SIZE_OF_NAMES: usize = 128 << 20;

/// The hash of each tracked file and link. Submodules are left out.
#[derive(Default)]
pub(super) struct Index(BTreeMap<OsString, Vec<u8>>);

impl Index {
    /// An index that cannot be parsed counts as empty.
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let is_kept = |Staged { name, mode, .. }: &Staged| {
            let is_plain =
                name.split(|&byte| byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."));
            is_plain && matches!(mode >> 12, 0o10 | 0o12)
        };
        let kept = staged(bytes).into_iter().flatten().filter(is_kept);
        Self(
            kept.map(|Staged { name, hash, .. }| (OsString::from_vec(name), hash.to_vec()))
                .collect(),
        )
    }

    pub(super) fn get(&self, path: &Path) -> Option<&[u8]> {
        self.0.get(path.as_os_str()).map(Vec::as_slice)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(Path::new)
    }
}

/// The SHA-1 that git would give a file with this content.
pub(crate) fn blob_hash(content: &[u8]) -> [u8; 20] {
    let mut hasher = sha1_smol::Sha1::from(format!("blob {}\0", content.len()));
    hasher.update(content);
    hasher.digest().bytes()
}

/// Whether two indexes differ only in their cached `stat` data.
pub(crate) fn same_staging(one: &[u8], other: &[u8]) -> bool {
    staged(one).is_some_and(|one| Some(one) == staged(other))
}

#[derive(Default)]
pub(crate) struct Objects<'a> {
    /// Of the entries. A submodule's commit is left out, because it is in another repository.
    pub(crate) hashes: Vec<&'a [u8]>,
    /// All that follows the entries.
    pub(crate) extensions: &'a [u8],
}

pub(crate) fn objects(bytes: &[u8]) -> Option<Objects<'_>> {
    HASH_SIZES.into_iter().find_map(|size| {
        let mut reader = Reader(bytes);
        let own = entries(&mut reader, size)?.into_iter().filter(|entry| entry.mode >> 12 != 0o16);
        Some(Objects { hashes: own.map(|entry| entry.hash).collect(), extensions: reader.0 })
    })
}

#[derive(PartialEq, Eq)]
struct Staged<'a> {
    name: Vec<u8>,
    mode: usize,
    hash: &'a [u8],
    flags: (usize, &'a [u8]),
}

fn staged(bytes: &[u8]) -> Option<Vec<Staged<'_>>> {
    HASH_SIZES.into_iter().find_map(|size| entries(&mut Reader(bytes), size))
}

fn entries<'a>(reader: &mut Reader<'a>, hash_size: usize) -> Option<Vec<Staged<'a>>> {
    reader.take(4).filter(|magic| magic == b"DIRC")?;
    let version = reader.number(4).filter(|version| (2..=4).contains(version))?;
    let (mut index, mut name, mut room) = (Vec::new(), Vec::new(), MAX_SIZE_OF_NAMES);
    for _ in 0..reader.number(4)? {
        let start = reader.0.len();
        let mode = Reader(&reader.take(STAT_SIZE)?[MODE]).number(4)?;
        let hash = reader.take(hash_size)?;
        let flags = reader.number(2)?;
        let more_flags = reader.take(if flags & EXTENDED == 0 { 0 } else { 2 })?;

        // Version 4 says how much of the previous name to drop, and has no padding.
        let kept = if version == 4 { name.len().checked_sub(reader.varint()?)? } else { 0 };
        name.truncate(kept);
        name.extend(reader.take(reader.0.iter().position(|&byte| byte == 0)?)?);
        reader.take(if version == 4 { 1 } else { 8 - (start - reader.0.len()) % 8 })?;
        if name.is_empty()
            || name.len() > MAX_NAME_SIZE
            || name.len().min(NAME_SIZE) != flags & NAME_SIZE
        {
            return None;
        }
        room = room.checked_sub(name.len())?;
        index.push(Staged { name: name.clone(), mode, hash, flags: (flags, more_flags) });
    }
    Some(index)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    fn number(&mut self, size: usize) -> Option<usize> {
        Some(self.take(size)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Seven bits a byte, where each further byte also adds one.
    fn varint(&mut self) -> Option<usize> {
        let mut number = 0usize;
        loop {
            let byte = self.number(1)?;
            number = number.checked_mul(128)? | (byte & 0x7F);
            if byte & 0x80 == 0 {
                return Some(number);
            }
            number = number.checked_add(1)?;
        }
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "the tests compare with real git")]
mod tests {
    use std::fs;
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;

    fn names() -> Vec<String> {
        [".env", "a b", &format!("{}/deep", "d".repeat(200)), "größe", "z"].map(String::from).into()
    }

    fn written_by_git(version: &str, hash: &str) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        for name in names() {
            let path = folder.path().join(&name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, name).unwrap();
        }
        let script = format!(
            "git init -q --object-format={hash} && git add -f . && \
             git update-index --skip-worktree z && git update-index --index-version {version}"
        );
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        fs::read(folder.path().join(".git/index")).unwrap()
    }

    #[test]
    fn every_version_that_git_writes_is_read() {
        for (version, algorithm) in [("3", "sha1"), ("4", "sha1"), ("3", "sha256"), ("4", "sha256")]
        {
            let index = Index::parse(&written_by_git(version, algorithm));
            assert!(index.paths().eq(names().iter().map(Path::new)), "{version} {algorithm}");
            assert_eq!(
                index.get(".env".as_ref()).unwrap() == blob_hash(b".env"),
                algorithm == "sha1"
            );
        }
    }

    #[test]
    fn names_that_unfold_past_the_limit_are_not_read() {
        let index = |count: usize| {
            let head = [[0; STAT_SIZE + 20].as_slice(), &[0x0F, 0xFF, 0]].concat();
            let first = [&head[..], &[b'a'; MAX_NAME_SIZE], &[0]].concat();
            let repeats = [&head[..], &[0]].concat().repeat(count - 1);
            [&b"DIRC\0\0\0\x04"[..], &(count as u32).to_be_bytes(), &first, &repeats].concat()
        };
        let most = MAX_SIZE_OF_NAMES / MAX_NAME_SIZE;
        assert!(staged(&index(most)).is_some() && staged(&index(most + 1)).is_none());
    }

    #[test]
    fn a_damaged_index_names_nothing_outside_the_work_tree() {
        let whole = written_by_git("4", "sha1");
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() };
        let byte = prop_oneof![any::<u8>(), Just(b'/'), Just(b'.')];
        let damage = (prop::collection::vec((0..whole.len(), byte), 1..6), 0..2 * whole.len());
        let check = |(changes, size): (Vec<(usize, u8)>, usize)| {
            let mut bytes = whole.clone();
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            bytes.truncate(size);
            for path in Index::parse(&bytes).paths() {
                prop_assert!(path.is_relative() && path.iter().all(|part| part != ".."));
            }
            Ok(())
        };
        TestRunner::new(config).run(&damage, check).unwrap();
    }
}
