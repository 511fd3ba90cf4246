//! When a path does not exist, finds the path that the caller probably meant.
//!
//! The candidates, in order: a broken symlink on the path, a path whose names differ slightly, and
//! a file of the same name in another folder.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use toolgate_protocol::relative::spell;
use unicode_normalization::UnicodeNormalization;

use crate::survey::{self, Survey};

/// How many entries are compared with a misspelt path, and how many are searched for its name.
const MAX_ENTRIES: usize = 5000;
const MAX_NAMED: usize = 3;

/// How two names differ, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Difference {
    Unicode,
    Case,
    Spelling,
    Extension,
}

impl Difference {
    /// `None` if the names are not alike.
    pub(crate) fn between(wanted: &str, found: &str) -> Option<Self> {
        if wanted.nfkc().eq(found.nfkc()) {
            return Some(Self::Unicode);
        }
        let (wanted, found) = (fold(wanted), fold(found));
        // Nearly every short name is one typo away from some other name.
        let typos = (wanted.chars().count() / 5).min(2);
        let is_typo = wanted.len().abs_diff(found.len()) <= 4 * typos
            && strsim::osa_distance(&wanted, &found) <= typos;
        if wanted == found {
            Some(Self::Case)
        } else if is_typo || wanted.trim() == found.trim() {
            Some(Self::Spelling)
        } else {
            let [wanted, found] = [&wanted, &found].map(Path::new);
            let is_alike = wanted.file_stem() == found.file_stem() && found.extension().is_some();
            is_alike.then_some(Self::Extension)
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Unicode => "the Unicode normalisation differs, so copy this name exactly",
            Self::Case => "the case differs",
            Self::Spelling => "the spelling differs",
            Self::Extension => "the extension differs",
        }
    }
}

/// The form in which names are equal if they differ only in case and Unicode normalisation.
pub(crate) fn fold(name: &str) -> String {
    match name.is_ascii() {
        true => name.to_ascii_lowercase(),
        false => name.nfkc().flat_map(char::to_lowercase).collect(),
    }
}

/// A sentence about `missing`, without its full stop.
pub(super) fn advice(missing: &Path, working_directory: &Path) -> Option<String> {
    let show = |path: &Path| spell(path.strip_prefix(working_directory).unwrap_or(path));
    let existing = missing.ancestors().find(|path| path.symlink_metadata().is_ok())?;
    if !existing.exists() {
        let target = spell(&fs::read_link(existing).ok()?);
        return Some(format!("{} is a symlink to {target}, which is missing", show(existing)));
    }
    let respelt = respell(existing, missing.strip_prefix(existing).ok()?);
    let elsewhere = match &respelt {
        // The file's own name was right or nearly so, which leaves little doubt.
        Some((path, how))
            if *how <= Difference::Case || path.file_name() == missing.file_name() =>
        {
            Vec::new()
        }
        _ => namesakes(missing, working_directory),
    };
    let similar = respelt
        .map(|(path, how)| format!("A similar path exists: {} ({})", show(&path), how.describe()));
    let elsewhere = (!elsewhere.is_empty())
        .then(|| format!("The same name exists in another folder: {}", elsewhere.join(", ")));
    similar.into_iter().chain(elsewhere).reduce(|first, second| format!("{first}. {second}"))
}

/// Follows `rest` from `folder`, and takes the most similar entry for each name that is missing.
fn respell(folder: &Path, rest: &Path) -> Option<(PathBuf, Difference)> {
    let (mut path, mut largest, mut entries_left) = (folder.to_owned(), None, MAX_ENTRIES);
    for name in rest {
        if path.join(name).exists() {
            path.push(name);
            continue;
        }
        let wanted = name.to_string_lossy();
        let entries = fs::read_dir(&path).ok()?.flatten().take(entries_left);
        let names = entries.inspect(|_| entries_left -= 1).map(|entry| entry.file_name());
        let alike =
            |name: OsString| Some((Difference::between(&wanted, &name.to_string_lossy())?, name));
        let (difference, nearest) = names.filter_map(alike).min()?;
        largest = largest.max(Some(difference));
        path.push(nearest);
    }
    Some((path, largest?))
}

/// The files and folders in `base` that have the name of `missing`. Those that share the most
/// trailing names with `missing` come first.
fn namesakes(missing: &Path, base: &Path) -> Vec<String> {
    let Some(name) = missing.file_name() else { return Vec::new() };
    let (mut survey, mut found) = (Survey::new(base, MAX_ENTRIES), Vec::new());
    let is_in_repository = survey::is_in_repository(base);
    survey.enter("");
    while let Some((path, kind)) = survey.next() {
        if kind.is_dir()
            && !survey::is_generated(&path, is_in_repository)
            && !survey.is_ignored(&path, true)
        {
            survey.enter(&path);
        }
        if path.file_name() == Some(name) {
            found.push(path);
        }
    }
    let shared = |path: &PathBuf| {
        path.iter().rev().zip(missing.iter().rev()).take_while(|(a, b)| a == b).count()
    };
    found.sort_by_key(|path| std::cmp::Reverse(shared(path)));
    found.iter().take(MAX_NAMED).map(|path| spell(path)).collect()
}
