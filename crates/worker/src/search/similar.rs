//! When a search's `include` glob matches no file, [`Similar`] collects the paths that it nearly
//! matches.

use std::collections::BTreeMap;
use std::path::Path;

use super::names::Names;
use crate::globs::Globs;
use crate::paths::near_miss::{Difference, fold};

/// From the likeliest cause of the miss to the least likely.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// The glob matches, but an entry of the type that was not asked for.
    WrongType {
        is_folder: bool,
    },
    Folded,
    Elsewhere,
    Misspelt(Difference),
}

pub(super) struct Similar<'a> {
    glob: &'a Globs,
    /// The glob in the form that [`fold`] gives to paths.
    folded: Option<Globs>,
    /// The glob's last name, if the glob also names folders.
    last: Option<Globs>,
    /// The glob's last name, if that has no wildcard.
    name: Option<&'a str>,
    found: BTreeMap<Likeness, Names>,
}

impl<'a> Similar<'a> {
    pub(super) fn new(text: &'a str, glob: &'a Globs) -> Self {
        let name = text.rsplit('/').next().unwrap_or(text);
        let is_telling = name != text && !name.trim_matches('*').is_empty();
        Self {
            glob,
            folded: Globs::new(&[fold(text)]).ok(),
            last: is_telling.then(|| Globs::new(&[name]).ok()).flatten(),
            name: Some(name).filter(|name| !name.contains(['*', '?', '{'])),
            found: BTreeMap::new(),
        }
    }

    /// `is_wanted` says whether the search asked for entries of this type.
    pub(super) fn compare(&mut self, path: &Path, is_folder: bool, is_wanted: bool) {
        let matches = |glob: &Option<Globs>, path: &Path| glob.iter().any(|it| it.matches(path));
        let likeness = if !is_wanted {
            self.glob.matches(path).then_some(Likeness::WrongType { is_folder })
        } else if matches(&self.folded, fold(&path.to_string_lossy()).as_ref()) {
            Some(Likeness::Folded)
        } else if matches(&self.last, path) {
            Some(Likeness::Elsewhere)
        } else {
            let found = path.file_name().unwrap_or_default().to_string_lossy();
            self.name.and_then(|name| Difference::between(name, &found)).map(Likeness::Misspelt)
        };
        if let Some(likeness) = likeness {
            self.found.entry(likeness).or_default().add(path, is_folder);
        }
    }

    /// A note on the likeliest cause.
    pub(super) fn note(mut self) -> Option<String> {
        let (likeness, names) = self.found.pop_first()?;
        Some(match likeness {
            Likeness::WrongType { is_folder: true } => {
                format!("include matches only folders: {names}. Add /** for the files in them")
            }
            Likeness::WrongType { .. } => format!("include matches only files: {names}"),
            Likeness::Folded => {
                format!(
                    "include nearly matches (the case or Unicode normalisation differs): {names}"
                )
            }
            Likeness::Elsewhere => format!(
                "include's last name matches in another folder: {names}. Globs are relative to path"
            ),
            Likeness::Misspelt(how) => {
                format!("include nearly matches ({}): {names}", how.describe())
            }
        })
    }
}
