//! Reads a draft's commits and refs, and finds what the commits hold that the diff of the files does not show.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolgate_protocol::git::object_id;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Node;

use super::pending::{Files, Pending};
use crate::api::review::Flag;
use crate::base::error::ToolError;
use crate::hostfs::git::index::blob_hash;
use crate::runtime::Runtime;
use crate::runtime::git::Git;
use crate::store::Store;
use crate::store::copies::{Copies, StoreError};
use crate::store::drafts::DraftRecord;

/// A larger file in a commit is not compared with the draft's.
const MAX_COMPARED_SIZE: u64 = 16 << 20;
const SHA1_DIGITS: usize = 40;
pub(super) const LINK_MODE: &str = "120000";
const SUBMODULE_MODE: &str = "160000";

/// The commits from the draft's base to its HEAD.
#[derive(Default)]
pub(super) struct Commits {
    /// `None` if there are no such commits.
    pub(super) tip: Option<String>,
    /// Oldest first.
    pub(super) subjects: Vec<String>,
    pub(super) surprises: Vec<Surprise>,
    /// The agent's tags, and its branches and stash that HEAD does not contain, such as `the branch fix`.
    pub(super) other_refs: Vec<String>,
}

/// A change in the commits that the diff of the files does not show.
pub(super) struct Surprise {
    pub(super) path: Relative,
    pub(super) kind: SurpriseKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SurpriseKind {
    OtherVersion,
    Unlisted,
    UsersOwn,
    Submodule,
}

/// A file as a commit has it. The mode and the blob are all zeros if the commit deletes the file.
pub(super) struct Committed {
    pub(super) path: Relative,
    pub(super) mode: String,
    blob: String,
}

impl Surprise {
    pub(super) fn flag(&self) -> Flag {
        let reason = match self.kind {
            SurpriseKind::OtherVersion => {
                "the commits hold another version of it than the diff shows"
            }
            SurpriseKind::Unlisted => "the commits change it, and the diff does not show that",
            SurpriseKind::UsersOwn => "the commits include your own uncommitted change to it",
            SurpriseKind::Submodule => {
                "the commits move this submodule, to a commit that you may not have"
            }
        };
        Flag::new(&self.path, reason)
    }
}

pub(super) fn moves_a_ref(path: &Relative) -> bool {
    [".git/HEAD", ".git/packed-refs", ".git/refs", ".git/reftable"]
        .iter()
        .any(|own| path.as_path().starts_with(own))
}

pub(super) fn no_git() -> ToolError {
    ToolError::new("a draft's commits need git on this machine's PATH")
}

/// `runtime` shows the draft.
pub(super) async fn read(
    runtime: &Arc<Runtime>,
    record: &DraftRecord,
    pending: &Pending,
    store: &Store,
) -> Result<Commits, ToolError> {
    let (git, base) = (Git::new(runtime, None).ok_or_else(no_git)?, pending.base.commit.as_deref());
    let head = git.ask(&["rev-parse", "--quiet", "--verify", "HEAD^{commit}"]).await?;
    let tip = head.and_then(|head| object_id(head.as_bytes()));
    let other_refs = other_refs(&git, tip.as_deref(), &record.refs, &pending.base.tips).await?;
    let mut commits = Commits { other_refs, ..Commits::default() };
    let Some(tip) = tip else { return Ok(commits) };
    commits.subjects = subjects(&git, base, &tip).await?;
    if !commits.subjects.is_empty() {
        commits.surprises =
            surprises(&git, base, &tip, pending.base.with(pending.version().nodes), store).await?;
        commits.tip = Some(tip);
    }
    Ok(commits)
}

/// The branches, tags and stash, each with its object. `options` can narrow them.
pub(super) async fn refs(
    git: &Git<'_>,
    options: &[&str],
) -> Result<BTreeMap<String, String>, ToolError> {
    let list = [
        "for-each-ref",
        "--format=%(refname) %(objectname)",
        "refs/heads",
        "refs/tags",
        "refs/stash",
    ];
    let lines = git.ask(&[&list[..2], options, &list[2..]].concat()).await?.unwrap_or_default();
    Ok(lines
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, id)| (name.into(), id.into()))
        .collect())
}

/// Refs are compared by value, since `git gc` moves them from file to file.
async fn other_refs(
    git: &Git<'_>,
    tip: Option<&str>,
    first: &BTreeMap<String, String>,
    applied: &[String],
) -> Result<Vec<String>, ToolError> {
    let mut new = refs(git, &[]).await?;
    new.retain(|name, id| {
        first.get(name) != Some(id) && (name.starts_with("refs/tags/") || Some(&**id) != tip)
    });
    let merged = match tip {
        Some(tip) if !new.is_empty() => refs(git, &["--merged", tip]).await?,
        _ => BTreeMap::new(),
    };
    let is_known = |name: &String, id: &String| {
        merged.contains_key(name) || first.values().chain(applied).any(|known| known == id)
    };
    let describe = |(name, id): (&String, &String)| match name.splitn(3, '/').collect::<Vec<_>>()[..]
    {
        [_, "tags", tag] => Some(format!("the tag {tag:.200}")),
        _ if is_known(name, id) => None,
        [_, "heads", branch] => Some(format!("the branch {branch:.200}")),
        _ => Some("the stash".into()),
    };
    Ok(new.iter().filter_map(describe).collect())
}

pub(super) async fn subjects(
    git: &Git<'_>,
    base: Option<&str>,
    tip: &str,
) -> Result<Vec<String>, ToolError> {
    let lines = log(git, &["--reverse", "--format=%h %s"], base, tip).await?;
    Ok(String::from_utf8_lossy(&lines).lines().map(|line| format!("{line:.200}")).collect())
}

/// What each commit after `base` changes, apart from the merges.
pub(super) async fn each_change(
    git: &Git<'_>,
    base: Option<&str>,
    tip: &str,
) -> Result<Vec<Committed>, ToolError> {
    let options = ["--format=", "--raw", "--root", "-z", "--no-renames", "--no-abbrev"];
    Ok(parse_raw(&log(git, &options, base, tip).await?))
}

/// Each file that differs from `base` to `tip`, as `tip` has it.
pub(super) async fn net_change(
    git: &Git<'_>,
    base: Option<&str>,
    tip: &str,
) -> Result<Vec<Committed>, ToolError> {
    let base = match base {
        Some(base) if git.succeeds(&["cat-file", "-e", base]).await? => base.to_owned(),
        _ => empty_tree(git).await?,
    };
    Ok(parse_raw(
        &git.run(&["diff-tree", "-r", "-z", "--no-renames", "--no-abbrev", &base, tip]).await?,
    ))
}

pub(super) async fn empty_tree(git: &Git<'_>) -> Result<String, ToolError> {
    Ok(git.ask(&["hash-object", "-t", "tree", "/dev/null"]).await?.unwrap_or_default())
}

async fn log(
    git: &Git<'_>,
    options: &[&str],
    base: Option<&str>,
    tip: &str,
) -> Result<Vec<u8>, ToolError> {
    let known = base.map(|base| format!("^{base}"));
    let range = Vec::from_iter([tip].into_iter().chain(known.as_deref()));
    git.run(&[&["log", "--ignore-missing", "--no-notes"], options, &range, &["--"]].concat()).await
}

fn parse_raw(raw: &[u8]) -> Vec<Committed> {
    let fields: Vec<_> = raw.split(|&byte| byte == 0).collect();
    let entry = |&[meta, path]: &[&[u8]; 2]| match Vec::from_iter(
        str::from_utf8(meta).ok()?.split(' '),
    )[..]
    {
        [_, mode, _, blob, _] => {
            Some(Committed { path: Relative(path.into()), mode: mode.into(), blob: blob.into() })
        }
        _ => None,
    };
    fields.as_chunks().0.iter().filter_map(entry).collect()
}

/// Compares the commits with `files`. Git is not asked to, because the draft's index could have it say anything.
pub(super) async fn surprises(
    git: &Git<'_>,
    base: Option<&str>,
    tip: &str,
    files: Files,
    store: &Store,
) -> Result<Vec<Surprise>, ToolError> {
    let committed = net_change(git, base, tip).await?;
    let comparing = store.with(move |stores| {
        let first = stores.copies.nodes_at(files.first, committed.iter().map(|file| &file.path))?;
        let mut surprises = Vec::new();
        for file in committed {
            let listed = files.changed.get(&file.path);
            let kind =
                match (listed, file.matches(listed.unwrap_or(&first[&file.path]), &stores.copies)?)
                {
                    _ if file.mode == SUBMODULE_MODE => SurpriseKind::Submodule,
                    (Some(_), true) => continue,
                    (Some(_), false) => SurpriseKind::OtherVersion,
                    (None, true) => SurpriseKind::UsersOwn,
                    (None, false) => SurpriseKind::Unlisted,
                };
            surprises.push(Surprise { path: file.path, kind });
        }
        Ok(surprises)
    });
    Ok(comparing.await?)
}

impl Committed {
    /// True unless the two are known to differ.
    fn matches(&self, node: &Option<Node>, copies: &Copies) -> Result<bool, StoreError> {
        let (mode, hash) = match node {
            None | Some(Node::Folder { .. }) => ("000000", None),
            Some(Node::Link { target }) => (LINK_MODE, Some(blob_hash(target))),
            Some(Node::File { mode, content }) => {
                let bytes = (content.size <= MAX_COMPARED_SIZE)
                    .then(|| copies.read(content))
                    .transpose()?;
                (
                    if mode & 0o100 == 0 { "100644" } else { "100755" },
                    bytes.map(|bytes| blob_hash(&bytes)),
                )
            }
            Some(_) => return Ok(false),
        };
        let hex = hash
            .filter(|_| self.blob.len() == SHA1_DIGITS)
            .map(|hash| hash.map(|byte| format!("{byte:02x}")).concat());
        Ok(mode == self.mode && hex.is_none_or(|hex| hex == self.blob))
    }
}
