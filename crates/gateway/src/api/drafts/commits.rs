//! Reads a draft's commits, and brings them into the workspace's repository.
//!
//! No file of the draft's `.git` ever comes back. The commits travel as one pack, which the workspace's git
//! checks object by object.

use std::sync::Arc;

use toolgate_protocol::git::object_id;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Node;

use super::pending::{Held, Pending};
use crate::base::error::ToolError;
use crate::hostfs::git::index::blob_hash;
use crate::runtime::Runtime;
use crate::runtime::git::Git;
use crate::store::copies::{Copies, StoreError};

/// A larger file in a commit is not compared with the draft's.
const MAX_COMPARED_SIZE: u64 = 16 << 20;
const SHA1_DIGITS: usize = 40;

/// The commits from the draft's base to its HEAD.
#[derive(Default)]
pub(super) struct Commits {
    /// `None` if there are no such commits.
    pub(super) tip: Option<String>,
    /// Oldest first.
    pub(super) subjects: Vec<String>,
    /// The files that the commits change, and that the draft's folder has another version of.
    pub(super) differing: Vec<Relative>,
    /// The branches and the stash that the agent moved, and that HEAD does not contain.
    pub(super) other_refs: Vec<String>,
}

/// Where commits are to go.
pub(super) struct Delivery<'a> {
    pub(super) draft: &'a str,
    pub(super) base: Option<&'a str>,
    pub(super) tip: &'a str,
    /// The branch that the user has named.
    pub(super) branch: Option<&'a str>,
    /// Whether the apply leaves some of the draft's files out.
    pub(super) is_partial: bool,
    pub(super) held: &'a Held,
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
    pending: &Pending,
    copies: Copies,
) -> Result<Commits, ToolError> {
    let (git, base) = (Git::new(runtime, None).ok_or_else(no_git)?, pending.base.commit.as_deref());
    let head = git.ask(&["rev-parse", "--quiet", "--verify", "HEAD^{commit}"]).await?;
    let Some(tip) = head.and_then(|head| object_id(head.as_bytes())) else {
        return Ok(Commits::default());
    };

    let unmerged =
        ["for-each-ref", "--format=%(refname)", "--no-merged", &tip, "refs/heads", "refs/stash"];
    let unmerged = git.ask(&unmerged).await?.unwrap_or_default();
    let has_moved = |name: &&str| {
        pending.changes().iter().any(|it| it.path.0 == format!(".git/{name}").as_bytes())
    };
    let other_refs = unmerged
        .lines()
        .filter(has_moved)
        .map(|name| name.replacen("refs/", "", 1).replacen("heads/", "", 1))
        .collect();
    let subjects = subjects(&git, base, &tip).await?;
    if subjects.is_empty() {
        return Ok(Commits { other_refs, ..Commits::default() });
    }
    let (committed, latest) = (changed_files(&git, base, &tip).await?, pending.latest);
    let comparing = tokio::task::spawn_blocking(move || differing(committed, latest, &copies));
    let differing = comparing.await.map_err(|cause| ToolError::new(cause.to_string()))??;
    Ok(Commits { tip: Some(tip), subjects, differing, other_refs })
}

pub(super) async fn subjects(
    git: &Git<'_>,
    base: Option<&str>,
    tip: &str,
) -> Result<Vec<String>, ToolError> {
    let known = base.map(|base| format!("^{base}"));
    let log = ["log", "--ignore-missing", "--reverse", "--no-notes", "--format=%h %s", tip];
    let lines =
        git.run(&Vec::from_iter(log.into_iter().chain(known.as_deref()).chain(["--"]))).await?;
    Ok(String::from_utf8_lossy(&lines).lines().map(|line| format!("{line:.200}")).collect())
}

/// Each file that differs from `base` to `tip`, with its blob in `tip`. That is all zeros for a deleted file.
async fn changed_files(
    git: &Git<'_>,
    base: Option<&str>,
    tip: &str,
) -> Result<Vec<(Relative, String)>, ToolError> {
    let base = match base {
        Some(base) if git.succeeds(&["cat-file", "-e", base]).await? => base.to_owned(),
        _ => empty_tree(git).await?,
    };
    let raw =
        git.run(&["diff-tree", "-r", "-z", "--no-renames", "--no-abbrev", &base, tip]).await?;
    let fields: Vec<_> = raw.split(|&byte| byte == 0).collect();
    let entry = |&[meta, path]: &[&[u8]; 2]| match str::from_utf8(meta)
        .ok()?
        .split(' ')
        .collect::<Vec<_>>()[..]
    {
        [_, mode, _, blob, _] if mode != "160000" => Some((Relative(path.into()), blob.to_owned())),
        _ => None,
    };
    Ok(fields.as_chunks().0.iter().filter_map(entry).collect())
}

async fn empty_tree(git: &Git<'_>) -> Result<String, ToolError> {
    Ok(git.ask(&["hash-object", "-t", "tree", "/dev/null"]).await?.unwrap_or_default())
}

/// A commit could hide a change that the diff of the files does not show. Git is not asked, because the
/// draft's index could have it say anything.
fn differing(
    committed: Vec<(Relative, String)>,
    latest: i64,
    copies: &Copies,
) -> Result<Vec<Relative>, StoreError> {
    let (nodes, mut differing) =
        (copies.nodes_at(latest, committed.iter().map(|(path, _)| path))?, Vec::new());
    for (path, blob) in committed.into_iter().filter(|(_, blob)| blob.len() == SHA1_DIGITS) {
        let hash = match &nodes[&path] {
            None => [0; 20],
            Some(Node::Link { target }) => blob_hash(target),
            Some(Node::File { content, .. }) if content.size <= MAX_COMPARED_SIZE => {
                blob_hash(&copies.read(content)?)
            }
            Some(_) => continue,
        };
        differing.extend((hash.map(|byte| format!("{byte:02x}")).concat() != blob).then_some(path));
    }
    Ok(differing)
}

impl Delivery<'_> {
    /// Returns the branch that has the commits, and why that is not the current branch, if it is not.
    pub(super) async fn carry_out(
        &self,
        from: &Git<'_>,
        to: &Git<'_>,
    ) -> Result<(String, Option<String>), ToolError> {
        let Self { tip, base, .. } = *self;
        let mut revisions = vec![tip.to_owned()];
        if let Some(base) = base
            && from.succeeds(&["cat-file", "-e", base]).await?
            && to.succeeds(&["rev-list", "--quiet", "--objects", base, "--not", "--all"]).await?
        {
            revisions.push(format!("^{base}"));
        }
        from.send_objects(&revisions, to).await?;

        let current = to.ask(&["symbolic-ref", "--quiet", "--short", "HEAD"]).await?;
        let why_not = match current {
            _ if self.branch.is_some() && self.branch != current.as_deref() => None,
            None => Some("HEAD is detached".into()),
            Some(current) => match self.fast_forward(to).await? {
                Ok(()) => return Ok((current, None)),
                Err(why) if self.branch.is_some() => {
                    return Err(ToolError::new(format!(
                        "nothing was changed: {current} cannot be fast-forwarded, because {why}"
                    )));
                }
                Err(why) => Some(why),
            },
        };
        Ok((self.put_on_branch(to).await?, why_not))
    }

    /// Moves the current branch and the index. The files are the merge's business. The inner error says why not.
    async fn fast_forward(&self, git: &Git<'_>) -> Result<Result<(), String>, ToolError> {
        let head = git.ask(&["rev-parse", "--quiet", "--verify", "HEAD"]).await?;
        let (head, tip) = (head.as_deref(), self.tip);
        let is_ancestor = async |old: &str, new: &str| {
            git.succeeds(&["merge-base", "--is-ancestor", old, new]).await
        };
        if let Some(head) = head {
            if is_ancestor(tip, head).await? {
                return Ok(Ok(()));
            }
            if !is_ancestor(head, tip).await?
                || !is_ancestor(self.base.unwrap_or(head), head).await?
            {
                return Ok(Err("the current branch and the draft's have diverged".into()));
            }
        }
        if self.is_partial {
            return Ok(Err("only some of the files are applied".into()));
        }
        let changed = changed_files(git, head, tip).await?;
        // The next checkout or reset would write that file.
        if let Some((path, _)) = changed.iter().find(|(path, _)| self.held.has(path.as_path())) {
            return Ok(Err(format!("they change {path}, which programs on this machine obey")));
        }
        if git.succeeds(&["rev-parse", "--quiet", "--verify", "MERGE_HEAD"]).await? {
            return Ok(Err("a merge is in progress".into()));
        }
        let old = match head {
            Some(head) => head.to_owned(),
            None => empty_tree(git).await?,
        };
        if !git.succeeds(&["read-tree", "-m", "-i", &old, tip]).await? {
            return Ok(Err(
                "you have staged other changes to their files, or git is running".into()
            ));
        }
        let reason = format!("toolgate apply {}", self.draft);
        git.run(&["update-ref", "-m", &reason, "HEAD", tip, head.unwrap_or_default()])
            .await
            .map(|_| Ok(()))
    }

    /// No branch loses a commit. If the default branch has others, the commits get a new branch beside it.
    async fn put_on_branch(&self, git: &Git<'_>) -> Result<String, ToolError> {
        let default = format!("toolgate/{}", self.draft);
        for name in
            [self.branch.unwrap_or(&default).to_owned(), format!("{default}-{:.8}", self.tip)]
        {
            let full = format!("refs/heads/{name}");
            if !git.succeeds(&["rev-parse", "--quiet", "--verify", &full]).await?
                || git.succeeds(&["merge-base", "--is-ancestor", &full, self.tip]).await?
            {
                return git
                    .run(&["branch", "--force", "--no-track", "--", &name, self.tip])
                    .await
                    .map(|_| name);
            }
            if self.branch.is_some() {
                break;
            }
        }
        let name = self.branch.unwrap_or(&default);
        Err(ToolError::new(format!(
            "nothing was changed: the branch {name} has other commits; pass another --branch"
        )))
    }
}
