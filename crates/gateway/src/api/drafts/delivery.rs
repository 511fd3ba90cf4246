//! Brings a draft's commits into the workspace's repository.
//!
//! No file of the draft's `.git` ever comes back. The commits travel as one pack, which the workspace's git
//! checks object by object.

use super::commits::{self, LINK_MODE, Surprise, SurpriseKind, empty_tree};
use super::held::Held;
use crate::base::error::ToolError;
use crate::runtime::git::Git;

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
    pub(super) surprises: Vec<Surprise>,
    /// Nothing is written then, and a staged change that is in the way goes unnoticed.
    pub(super) is_dry_run: bool,
}

impl Delivery<'_> {
    /// Returns the branch that has the commits, and why that is not the current branch, if it is not.
    pub(super) async fn carry_out(
        &self,
        from: &Git<'_>,
        to: &Git<'_>,
    ) -> Result<(String, Option<String>), ToolError> {
        // In a dry run the workspace lacks the commits, so the draft's git answers the questions about them.
        let history =
            if self.is_dry_run { from } else { self.send(from, to).await.map(|()| to)? };
        let current = to.ask(&["symbolic-ref", "--quiet", "--short", "HEAD"]).await?;
        let why_not = match current {
            _ if self.branch.is_some() && self.branch != current.as_deref() => None,
            None => Some("HEAD is detached".into()),
            Some(current) => match self.fast_forward(to, history).await? {
                Ok(()) => return Ok((current, None)),
                Err(why) if self.branch.is_some() => {
                    return Err(ToolError::new(format!(
                        "nothing was changed: {current} cannot be fast-forwarded, because {why}"
                    )));
                }
                Err(why) => Some(why),
            },
        };
        Ok((self.put_on_branch(to, history).await?, why_not))
    }

    async fn send(&self, from: &Git<'_>, to: &Git<'_>) -> Result<(), ToolError> {
        let mut revisions = vec![self.tip.to_owned()];
        if let Some(base) = self.base
            && from.succeeds(&["cat-file", "-e", base]).await?
            && to.succeeds(&["rev-list", "--quiet", "--objects", base, "--not", "--all"]).await?
        {
            revisions.push(format!("^{base}"));
        }
        from.send_objects(&revisions, to).await
    }

    /// Moves the current branch and the index. The files are the merge's business. The inner error says why not.
    async fn fast_forward(
        &self,
        git: &Git<'_>,
        history: &Git<'_>,
    ) -> Result<Result<(), String>, ToolError> {
        let head = git.ask(&["rev-parse", "--quiet", "--verify", "HEAD"]).await?;
        let (head, tip) = (head.as_deref(), self.tip);
        let is_ancestor = async |old: &str, new: &str| {
            history.succeeds(&["merge-base", "--is-ancestor", old, new]).await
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
        let mut changed = commits::net_change(history, head, tip).await?;
        changed.extend(commits::each_change(history, head, tip).await?);
        // The next checkout, reset or rebase would write such a file.
        if let Some(file) =
            changed.iter().find(|file| self.held.has(file.path.as_path(), file.mode == LINK_MODE))
        {
            return Ok(Err(format!(
                "they change {}, which programs on this machine obey",
                file.path
            )));
        }
        if let Some(Surprise { path, .. }) =
            self.surprises.iter().find(|it| it.kind == SurpriseKind::Unlisted)
        {
            return Ok(Err(format!("they change {path}, which the diff does not show")));
        }
        if git.succeeds(&["rev-parse", "--quiet", "--verify", "MERGE_HEAD"]).await? {
            return Ok(Err("a merge is in progress".into()));
        }
        if self.is_dry_run {
            return Ok(Ok(()));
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
    async fn put_on_branch(&self, git: &Git<'_>, history: &Git<'_>) -> Result<String, ToolError> {
        let default = format!("toolgate/{}", self.draft);
        for name in
            [self.branch.unwrap_or(&default).to_owned(), format!("{default}-{:.8}", self.tip)]
        {
            let is_free = match git
                .ask(&["rev-parse", "--quiet", "--verify", &format!("refs/heads/{name}")])
                .await?
            {
                Some(old) => {
                    history.succeeds(&["merge-base", "--is-ancestor", &old, self.tip]).await?
                }
                None => true,
            };
            if is_free {
                if !self.is_dry_run {
                    git.run(&["branch", "--force", "--no-track", "--", &name, self.tip]).await?;
                }
                return Ok(name);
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
