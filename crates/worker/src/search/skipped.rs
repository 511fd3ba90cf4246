//! Explains a search that found nothing, by going over what its [`Walk`] skipped.
//!
//! One [`Survey`] repeats the start of the walk, and notes what was skipped and for what [`Reason`].
//! A second survey looks inside the skipped folders. The notes name the skipped paths that would have
//! matched, and those that could not be checked. A skipped path that is known not to match is not
//! worth a note.

use std::collections::BTreeMap;
use std::fs::FileType;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::names::Names;
use super::similar::Similar;
use super::walk::Walk;
use crate::survey::{self, Survey};

/// For each of the two surveys.
const MAX_ENTRIES: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    Ignored,
    Generated,
    Excluded,
    TooDeep,
    Symlink,
    Binary,
    Hidden,
    Unreadable,
}

impl Reason {
    fn describe(self) -> &'static str {
        match self {
            Self::Ignored => "ignored by git",
            Self::Generated => "in a folder of generated files",
            Self::Excluded => "left out by exclude",
            Self::TooDeep => "deeper than max_depth",
            Self::Symlink => "behind a symlink",
            Self::Binary => "binary",
            Self::Hidden => "hidden",
            Self::Unreadable => "unreadable",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Ignored | Self::Generated | Self::Symlink => {
                ". To search a skipped file or folder, pass it as path"
            }
            _ => "",
        }
    }
}

/// Says whether the file at a path has a match, or `None` if the file was not read.
type HasMatch<'a> = &'a mut dyn FnMut(&Path) -> Option<bool>;

/// What a search was looking for.
pub(super) struct Wanted<'a> {
    /// The text of the walk's `include` glob, if that glob matched nothing.
    pub(super) unmatched_glob: Option<&'a str>,
    pub(super) files: bool,
    pub(super) folders: bool,
    /// Present for a search of contents.
    pub(super) has_match: Option<HasMatch<'a>>,
    /// The files that the search itself visited, but could not read as text.
    pub(super) unread: Vec<(PathBuf, Reason)>,
}

struct Findings<'a, 'b> {
    walk: &'a Walk,
    wanted: Wanted<'b>,
    /// The outermost skipped folders.
    folders: BTreeMap<PathBuf, Reason>,
    matching: BTreeMap<Reason, Names>,
    /// The skipped files and outermost folders that may hold a match.
    unchecked: BTreeMap<PathBuf, Reason>,
}

pub(super) fn explain(walk: &Walk, wanted: Wanted) -> Vec<String> {
    let glob = wanted.unmatched_glob.zip(walk.include.as_ref());
    let mut similar = glob.map(|(text, glob)| Similar::new(text, glob));
    let (folders, matching, unchecked) = Default::default();
    let mut findings = Findings { walk, wanted, folders, matching, unchecked };

    let is_partial = findings.find_skipped(&mut similar);
    findings.look_inside();
    for (path, reason) in std::mem::take(&mut findings.wanted.unread) {
        findings.check(&path, false, reason, &path);
    }

    let mut unchecked = BTreeMap::<_, Names>::new();
    for (path, reason) in &findings.unchecked {
        unchecked.entry(*reason).or_default().add(path, findings.folders.contains_key(path));
    }
    let note = |what: &str, (reason, names): (&Reason, &Names)| {
        format!("{what} ({}): {names}{}", reason.describe(), reason.advice())
    };
    let mut notes: Vec<_> =
        findings.matching.iter().map(|group| note("matches, but was skipped", group)).collect();
    if notes.is_empty() {
        notes.extend(similar.and_then(Similar::note));
    }
    notes.extend(unchecked.iter().map(|group| note("not searched", group)));
    if is_partial && notes.is_empty() {
        let skipped = if walk.follows_gitignore { Reason::Ignored } else { Reason::Generated };
        notes.push(format!("not searched: whatever is {}", skipped.describe()));
    }
    notes
}

impl Findings<'_, '_> {
    /// Returns whether the survey stopped at a limit.
    fn find_skipped(&mut self, similar: &mut Option<Similar>) -> bool {
        let walk = self.walk;
        let mut survey = Survey::new(&walk.base, MAX_ENTRIES);
        survey.enter("");
        while let Some((path, kind)) = survey.next() {
            let is_folder = self.is_folder(&path, kind);
            let skipped = if walk.exclude.iter().any(|exclude| exclude.matches(&path)) {
                Some(Reason::Excluded)
            } else if walk.follows_gitignore && survey.is_ignored(&path, kind.is_dir()) {
                Some(Reason::Ignored)
            } else {
                let is_unread = kind.is_symlink() && self.wanted.has_match.is_some();
                is_unread.then_some(Reason::Symlink)
            };
            match (skipped, &mut *similar) {
                (Some(reason), _) => self.check(&path, is_folder, reason, &path),
                (None, Some(similar)) => similar.compare(&path, is_folder, self.wants(is_folder)),
                (None, None) => {}
            }
            // A match in git's own files is hardly ever the one that was meant.
            let is_git = path.ends_with(".git")
                && !self.wanted.unmatched_glob.is_some_and(|glob| glob.contains(".git/"));
            if is_folder && !is_git {
                match skipped.or_else(|| self.reason_to_stay_out(&path, kind)) {
                    Some(reason) => drop(self.folders.insert(path, reason)),
                    None => survey.enter(path),
                }
            }
        }
        survey.is_partial()
    }

    fn reason_to_stay_out(&self, folder: &Path, kind: FileType) -> Option<Reason> {
        let (walk, full) = (self.walk, self.walk.base.join(folder));
        if toolgate_jail::is_hidden(&full) {
            Some(Reason::Hidden)
        } else if rustix::fs::access(&full, Access::READ_OK).is_err() {
            Some(Reason::Unreadable)
        } else if kind.is_symlink() {
            Some(Reason::Symlink)
        } else if survey::is_generated(folder, walk.follows_gitignore) {
            (!toolgate_jail::is_placeholder(&full)).then_some(Reason::Generated)
        } else {
            walk.max_depth.filter(|&max| folder.iter().count() >= max).map(|_| Reason::TooDeep)
        }
    }

    fn look_inside(&mut self) {
        let mut survey = Survey::new(&self.walk.base, MAX_ENTRIES);
        for (folder, &reason) in &self.folders {
            match reason {
                Reason::Hidden | Reason::Unreadable => {
                    self.unchecked.insert(folder.clone(), reason);
                }
                _ => survey.enter(folder),
            }
        }
        while let Some((path, kind)) = survey.next() {
            let outermost = path.ancestors().find_map(|up| Some((up, *self.folders.get(up)?)));
            if let Some((outermost, reason)) = outermost {
                self.check(&path, self.is_folder(&path, kind), reason, outermost);
            }
            if kind.is_dir() {
                survey.enter(path);
            }
        }
        if survey.is_partial() {
            self.unchecked.extend(self.folders.clone());
        }
    }

    /// Notes whether the skipped `path` would have matched. `outermost` is the folder that it was
    /// skipped with, or else `path` itself.
    fn check(&mut self, path: &Path, is_folder: bool, reason: Reason, outermost: &Path) {
        if !self.wants(is_folder) || self.walk.include.iter().any(|glob| !glob.matches(path)) {
            return;
        }
        let full = self.walk.base.join(path);
        match self.wanted.has_match.as_mut().map_or(Some(true), |has_match| has_match(&full)) {
            Some(true) => self.matching.entry(reason).or_default().add(path, is_folder),
            Some(false) => {}
            None if toolgate_jail::is_hidden(&full) => {
                self.unchecked.insert(path.into(), Reason::Hidden);
            }
            None => drop(self.unchecked.insert(outermost.into(), reason)),
        }
    }

    fn wants(&self, is_folder: bool) -> bool {
        if is_folder { self.wanted.folders } else { self.wanted.files }
    }

    /// A link counts as what it leads to.
    fn is_folder(&self, path: &Path, kind: FileType) -> bool {
        kind.is_dir() || kind.is_symlink() && self.walk.base.join(path).is_dir()
    }
}
