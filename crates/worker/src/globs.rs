//! Globs as the tools and `--hide` read them.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Matches paths that are relative to a base folder.
pub(crate) struct Globs {
    set: GlobSet,
    depth: usize,
}

impl Globs {
    /// A glob matches at any depth, unless it starts with `/` or `./`. It also matches a file of
    /// that very name, and `*.a,*.b` is taken as a list too.
    pub(crate) fn new(patterns: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        let mut depth = 0;
        for pattern in patterns.iter().map(AsRef::as_ref) {
            let literal = pattern.contains(['[', '{']).then(|| globset::escape(pattern));
            let listed =
                pattern.split(',').map(str::trim).filter(|_| !pattern.contains(['{', '[']));
            for form in listed.chain([pattern]).chain(literal.as_deref()).filter(|f| !f.is_empty())
            {
                let trimmed = form.trim_end_matches('/');
                let full = match trimmed.strip_prefix("./").or(trimmed.strip_prefix('/')) {
                    Some(anchored) => anchored.to_owned(),
                    None => format!("**/{trimmed}"),
                };
                let reach = if full.contains("**") { usize::MAX } else { full.split('/').count() };
                depth = depth.max(reach);
                let glob = GlobBuilder::new(&full).literal_separator(true).build();
                set.add(glob.map_err(|error| format!("invalid glob {pattern}: {}", error.kind()))?);
            }
        }
        Ok(Self { set: set.build().map_err(|error| format!("invalid glob: {error}"))?, depth })
    }

    pub(crate) fn matches(&self, relative: &Path) -> bool {
        self.set.is_match(relative)
    }

    /// Whether anything inside this folder could match.
    pub(crate) fn may_match_within(&self, relative: &Path) -> bool {
        relative.iter().count() < self.depth
    }
}
