//! Looks up the names and hashes in git's index.
//!
//! `git ls-files` is not used, because it would run the repository's `core.fsmonitor` program on the
//! host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use toolgate_protocol::git_index::{Staged, parse, staged};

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
    let (entries, extensions) = parse(bytes)?;
    let own = entries.into_iter().filter(|entry| entry.mode >> 12 != 0o16);
    Some(Objects { hashes: own.map(|entry| entry.hash).collect(), extensions })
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
