//! Decides which folders hold generated files, and so are left out of the snapshot. [`Ignores`]
//! follows git's ignore rules, and falls back on a few well-known folder names.
//!
//! An agent can edit the rules, so each file of rules has two texts: the one that was *seen* on disk,
//! and the *trusted* one, which lacks the edits of agents. The gateway keeps both, and works out the
//! trusted text whenever the file changes. A [`Scope`] holds the rules that apply in one folder, and
//! its [`Verdict`] on a subfolder says which of the two texts ignore that subfolder.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Question, RULE_FILES, RuleChange, RuleFile};

use super::git::Indexes;
use super::scan::Context;
use super::watch::Watch;
use super::{Reporter, beneath};

pub(super) const FILE: &[u8] = RULE_FILES[1].as_bytes();
const ALWAYS_GENERATED: [&[u8]; 3] = [b"node_modules", b"__pycache__", b".venv"];
/// Some projects keep source in `target`, so it counts as generated only where there are no ignore
/// rules.
const USUALLY_GENERATED: &[u8] = b"target";
const MAX_FILE_SIZE: u64 = 1 << 20;
/// Starts the text of `.git/info/exclude` wherever `.git` exists. Creating or deleting `.git` changes
/// which rules apply, and this line makes that an edit like any other.
const TOP_OF_REPOSITORY: &str = "# A repository starts here.\n";

pub(super) struct Ignores {
    root: PathBuf,
    /// By folder. The folders above the root are `..`, `../..` and so on.
    rules: Mutex<HashMap<Relative, Arc<Rules>>>,
    /// The folders from the top of the repository down to the root's parent.
    outer: Vec<Relative>,
    indexes: Indexes,
    has_changed: AtomicBool,
}

/// The rules that one folder's files give.
struct Rules {
    folder: PathBuf,
    /// One for each of [`RULE_FILES`], if a scan has ever found that file.
    files: [Option<RuleFile>; 2],
    /// One for each [`Text`].
    compiled: [OnceLock<Gitignore>; 2],
}

#[derive(Clone, Copy)]
enum Text {
    Seen,
    Trusted,
}

#[derive(Clone, Default)]
pub(super) struct Scope {
    /// Outermost first.
    rules: Vec<Arc<Rules>>,
    /// Whether the folder is ignored, and is tracked only because git tracks files in it.
    is_ignored: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Kept,
    /// The rules ignore the folder only because an agent has edited them.
    IgnoredByAgent,
    Ignored,
}

impl Ignores {
    pub(super) fn new(root: PathBuf) -> Self {
        let (rules, outer, indexes) = Default::default();
        Self { root, rules, outer, indexes, has_changed: true.into() }
    }

    pub(super) fn load(&mut self, path: &Relative, file: RuleFile) {
        for (index, name) in RULE_FILES.iter().enumerate() {
            if let Some(folder) = folder_of(path, name) {
                return self.replace(&folder, index, file);
            }
        }
    }

    pub(super) fn has_rules_in(&self, folder: &Relative) -> bool {
        self.rules.lock().contains_key(folder)
    }

    /// Reads the rules in `folder` again. Returns whether a file that was seen before has changed.
    pub(super) fn refresh(
        &self,
        folder: &Relative,
        watch: Option<&Watch>,
        context: Context,
    ) -> io::Result<bool> {
        let (place, known) = (self.locate(folder), self.rules.lock().get(folder).cloned());
        let (is_outer, mut has_changed) = (!place.starts_with(&self.root), false);
        for (index, name) in RULE_FILES.iter().enumerate() {
            let path = folder.join(name.as_bytes());
            let is_top = index == 0 && place.join(".git").exists();
            let (mut text, changed_us) = read(&place, name).unwrap_or_default();
            text.insert_str(0, if is_top { TOP_OF_REPOSITORY } else { "" });
            if let Some(watch) = watch.filter(|_| changed_us.is_some()) {
                watch.add_file(&self.root, &path);
            }
            let old = known.as_ref().and_then(|known| known.files[index].as_ref());
            // The gateway trusts a file above the root only as it first was, even if it was absent.
            if old.map_or(text.is_empty() && !is_outer, |old| old.seen == text) {
                continue;
            }
            let is_attributed = context.is_attributed;
            let change = RuleChange { path, text: text.clone(), changed_us, is_attributed };
            let trusted = context.reporter.ask(Question::Rules(change))?;
            self.replace(folder, index, RuleFile { seen: text, trusted });
            has_changed |= old.is_some();
        }
        Ok(has_changed)
    }

    /// Forgets the rules of each folder that is gone, unless the user wrote some of them. `is_listed` says
    /// whether the snapshot has a folder's listing.
    pub(super) fn forget_gone(
        &self,
        is_listed: impl Fn(&Relative) -> bool,
        reporter: &Reporter,
    ) -> io::Result<()> {
        // What lies in a hidden or unreadable folder only seems to be gone.
        let is_gone = |folder: &Relative| {
            let mut around = folder.as_path().ancestors();
            let nearest = around.find(|path| self.root.join(path).is_dir());
            nearest.is_some_and(|path| path != folder.as_path() && is_listed(&path.into()))
        };
        let gone: Vec<_> = (self.rules.lock())
            .extract_if(|folder, rules| {
                rules.files.iter().flatten().all(|file| file.trusted.is_empty())
                    && !is_listed(folder)
                    && is_gone(folder)
            })
            .collect();
        for (folder, rules) in gone {
            for (name, _) in RULE_FILES.iter().zip(&rules.files).filter(|(_, it)| it.is_some()) {
                reporter.ask::<bool>(Question::RulesGone(folder.join(name.as_bytes())))?;
            }
        }
        Ok(())
    }

    /// Reads the rules above the root again, if the root is a subfolder of a repository.
    pub(super) fn refresh_outer(&mut self, context: Context) -> io::Result<()> {
        let top = self.root.ancestors().position(|folder| folder.join(".git").exists());
        let above = |levels| Relative(vec![".."; levels].join("/").into());
        self.outer = (1..=top.unwrap_or(0)).rev().map(above).collect();
        self.outer.iter().try_for_each(|folder| self.refresh(folder, None, context).map(drop))
    }

    /// Whether git may have begun to track files in an ignored folder since the last time.
    pub(super) fn may_track_more(&mut self) -> bool {
        self.indexes.forget_changed() | self.has_changed.swap(false, Relaxed)
    }

    pub(super) fn is_tracked_by_git(&self, path: &Relative) -> bool {
        let folders = path.ancestors().chain([Relative::default()]);
        let top = (folders.chain(self.outer.first().cloned()))
            .filter_map(|folder| self.rules.lock().get(&folder).cloned())
            .find(|rules| rules.is_top(Text::Seen));
        top.is_some_and(|top| self.indexes.tracks(&top.folder, &self.root.join(path.as_path())))
    }

    /// The scope of `folder`. Pass the result of [`Scope::beneath`] for `folder` if there is one.
    /// Otherwise every folder on the way is judged again.
    pub(super) fn scope(&self, folder: &Relative, inherited: Option<&Scope>) -> Scope {
        let own = |mut scope: Scope, folder: &Relative| {
            scope.rules.extend(self.rules.lock().get(folder).cloned());
            scope
        };
        if let Some(inherited) = inherited {
            return own(inherited.clone(), folder);
        }
        let mut path = Relative::default();
        let mut scope = own(self.outer.iter().fold(Scope::default(), own), &path);
        for name in folder.parts() {
            path = path.join(name);
            scope = own(scope.beneath(self.judge(&scope, &path)), &path);
        }
        scope
    }

    /// `scope` is that of the parent of `folder`.
    pub(super) fn judge(&self, scope: &Scope, folder: &Relative) -> Verdict {
        let path = self.root.join(folder.as_path());
        let ignores = |text| self.ignores(scope, text, &path, folder.split().1);
        match scope.is_ignored || ignores(Text::Seen) {
            false => Verdict::Kept,
            // Nothing in `.git` is ignored: a branch called `build/x` is stored in a folder called
            // `build`.
            true if folder.is_in_git() => Verdict::Kept,
            true if scope.is_ignored || ignores(Text::Trusted) => Verdict::Ignored,
            true => Verdict::IgnoredByAgent,
        }
    }

    /// Whether `git add -A` would pass over `file`.
    pub(super) fn is_passed_over(&self, file: &Relative) -> bool {
        let is_ignored = |folder: Relative| {
            !folder.0.is_empty()
                && self.judge(&self.scope(&folder.split().0, None), &folder) != Verdict::Kept
        };
        (self.ignores_file(file) || file.ancestors().any(is_ignored))
            && !self.is_tracked_by_git(file)
    }

    pub(super) fn ignores_file(&self, file: &Relative) -> bool {
        let (scope, path) = (self.scope(&file.split().0, None), self.root.join(file.as_path()));
        let mut matches =
            scope.rules.iter().rev().map(|rules| rules.compiled(Text::Seen).matched(&path, false));
        scope.is_ignored
            || matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }

    fn ignores(&self, scope: &Scope, text: Text, path: &Path, name: &[u8]) -> bool {
        let mut has_rules = false;
        for rules in scope.rules.iter().rev() {
            let compiled = rules.compiled(text);
            match compiled.matched(path, true) {
                ignore::Match::None => has_rules |= !compiled.is_empty(),
                decided => return decided.is_ignore(),
            }
            if rules.is_top(text) && self.root.starts_with(&rules.folder) {
                break;
            }
        }
        is_generated(name) || (name == USUALLY_GENERATED && !has_rules)
    }

    fn replace(&self, folder: &Relative, index: usize, file: RuleFile) {
        let mut all = self.rules.lock();
        let mut files = all.get(folder).map(|rules| rules.files.clone()).unwrap_or_default();
        files[index] = Some(file);
        let rules = Rules { folder: self.locate(folder), files, compiled: Default::default() };
        all.insert(folder.clone(), rules.into());
        self.has_changed.store(true, Relaxed);
    }

    fn locate(&self, folder: &Relative) -> PathBuf {
        match folder.parts().take_while(|&part| part == b"..").count() {
            0 => self.root.join(folder.as_path()),
            levels => self.root.ancestors().nth(levels).unwrap_or(Path::new("/")).into(),
        }
    }
}

impl Scope {
    /// What a subfolder with this verdict inherits.
    pub(super) fn beneath(&self, verdict: Verdict) -> Self {
        Self { rules: self.rules.clone(), is_ignored: verdict == Verdict::Ignored }
    }
}

impl Rules {
    fn text(&self, index: usize, text: Text) -> &str {
        self.files[index].as_ref().map_or("", |file| match text {
            Text::Seen => &file.seen,
            Text::Trusted => &file.trusted,
        })
    }

    fn is_top(&self, text: Text) -> bool {
        self.text(0, text).contains(TOP_OF_REPOSITORY)
    }

    fn compiled(&self, text: Text) -> &Gitignore {
        let is_same = || self.files.iter().flatten().all(|file| file.seen == file.trusted);
        let text = if matches!(text, Text::Trusted) && is_same() { Text::Seen } else { text };
        self.compiled[text as usize].get_or_init(|| {
            let mut builder = GitignoreBuilder::new(&self.folder);
            for line in (0..RULE_FILES.len()).flat_map(|index| self.text(index, text).lines()) {
                let _ = builder.add_line(None, line);
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }
}

pub(super) fn is_generated(name: &[u8]) -> bool {
    ALWAYS_GENERATED.contains(&name)
}

/// The folder whose rules may change when `path` does, if `path` lies inside that folder's `.git`.
pub(super) fn folder_ruled_by(path: &Relative) -> Option<Relative> {
    [RULE_FILES[0], ".git/info"].into_iter().find_map(|name| folder_of(path, name))
}

/// `path` without its last components, if those are `name`.
fn folder_of(path: &Relative, name: &str) -> Option<Relative> {
    let rest = path.0.strip_suffix(name.as_bytes())?;
    Some(Relative(if rest.is_empty() { rest } else { rest.strip_suffix(b"/")? }.into()))
}

/// A file's text and its `ctime`. Like git, this does not follow a symlink.
fn read(folder: &Path, name: &str) -> Option<(String, Option<i64>)> {
    let file = beneath::file(folder, &Relative(name.into())).ok()?;
    let found = file.metadata().ok().filter(|found| found.is_file())?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_SIZE).read_to_end(&mut bytes).ok()?;
    let changed_us = found.ctime() * 1_000_000 + found.ctime_nsec() / 1000;
    Some((encoding_rs::UTF_8.decode(&bytes).0.into(), Some(changed_us)))
}
