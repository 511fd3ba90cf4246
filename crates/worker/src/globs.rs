//! Glob matching, with the one syntax that the search tools and `--hide` share. [`Globs`] compiles
//! its patterns only when a path could match.

use std::path::Path;
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// A glob up to this length always compiles. A glob that parses can fail to compile only because of
/// its size or depth.
const ALWAYS_COMPILES: usize = 64;

/// Matches paths that are relative to a base folder.
pub(crate) struct Globs {
    globs: GlobSetBuilder,
    /// Compiled on first use. Compiling takes a millisecond, which most sandbox start-ups can
    /// avoid.
    set: OnceLock<Result<GlobSet, globset::Error>>,
    /// The plain text that each glob begins with.
    starts: Vec<String>,
    depth: usize,
}

impl Globs {
    /// A glob matches at any depth, unless it starts with `/` or `./`. A glob also matches a file
    /// whose name is the glob's literal text. `*.a,*.b` is also read as a list of two globs.
    pub(crate) fn new(patterns: &[impl AsRef<str>]) -> Result<Self, String> {
        let (mut set, mut starts, mut depth) = (GlobSetBuilder::new(), Vec::new(), 0);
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
                let start = full.split(['*', '?', '[', '{', '\\', '/']).next();
                starts.push(start.unwrap_or_default().to_owned());
                let glob = GlobBuilder::new(&full).literal_separator(true).build();
                set.add(glob.map_err(|error| format!("invalid glob {pattern}: {}", error.kind()))?);
            }
        }
        let globs = Self { globs: set, set: OnceLock::new(), starts, depth };
        if patterns.iter().any(|pattern| pattern.as_ref().len() > ALWAYS_COMPILES) {
            globs.compiled().as_ref().map_err(|error| format!("invalid glob: {error}"))?;
        }
        Ok(globs)
    }

    fn compiled(&self) -> &Result<GlobSet, globset::Error> {
        self.set.get_or_init(|| self.globs.build())
    }

    pub(crate) fn matches(&self, relative: &Path) -> bool {
        let name = relative.as_os_str().as_encoded_bytes();
        // If the globs fail to compile, the path counts as a match, so that `--hide` fails closed.
        self.starts.iter().any(|start| name.starts_with(start.as_bytes()))
            && self.compiled().as_ref().map_or(true, |set| set.is_match(relative))
    }

    /// Whether anything inside this folder could match.
    pub(crate) fn may_match_within(&self, relative: &Path) -> bool {
        relative.iter().count() < self.depth
    }
}
