//! Glob matching, with the one syntax that the search tools and `--hide` share. [`Globs`] compiles
//! its patterns only when a path could match.

use std::path::Path;
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use toolgate_protocol::relative::abridge;

/// A glob up to this length always compiles. A glob that parses can fail to compile only because of
/// its size or depth.
const ALWAYS_COMPILES: usize = 64;
const MAX_QUOTED: usize = 512;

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
    /// A glob matches at any depth, unless it starts with `/` or `./`. Brackets and braces also match
    /// themselves, since folders have names such as `[id]`. `*.a,*.b` is also read as a list of two
    /// globs.
    pub(crate) fn new(patterns: &[impl AsRef<str>]) -> Result<Self, String> {
        let (mut set, mut starts, mut depth) = (GlobSetBuilder::new(), Vec::new(), 0);
        for pattern in patterns.iter().map(AsRef::as_ref) {
            let literal = pattern.contains(['[', '{']).then(|| globset::escape(pattern));
            let listed = split_list(pattern).map(str::trim).filter(|&item| item != pattern);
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
                let glob =
                    GlobBuilder::new(&with_literal_groups(&full)).literal_separator(true).build();
                let invalid = |error: globset::Error| {
                    format!("invalid glob {}: {}", abridge(pattern, MAX_QUOTED), error.kind())
                };
                set.add(glob.map_err(invalid)?);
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

/// Splits at the commas that are outside brackets and braces.
fn split_list(pattern: &str) -> impl Iterator<Item = &str> {
    let (mut rest, mut depth) = (Some(pattern), 0);
    std::iter::from_fn(move || {
        let (text, mut end) = (rest?, 0);
        while end < text.len() {
            let token = first_token(&text[end..]);
            match token {
                "," if depth == 0 => break,
                "{" => depth += 1,
                "}" => depth -= 1,
                _ => {}
            }
            end += token.len();
        }
        rest = text.get(end + 1..);
        Some(&text[..end])
    })
}

/// Gives each `[…]`, and each `{…}` without a comma, its own text as an alternative. A group that is
/// no valid glob, such as `[user-id]` with its backward range, matches only its own text.
fn with_literal_groups(glob: &str) -> String {
    let (mut rewritten, mut rest) = (String::new(), glob);
    while !rest.is_empty() {
        let token = braced_name(rest).unwrap_or_else(|| first_token(rest));
        rest = &rest[token.len()..];
        if token.len() == 1 || !token.starts_with(['[', '{']) {
            rewritten += token;
            continue;
        }
        let escape = |c: char| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]);
        let literal: String = token.chars().flat_map(escape).collect();
        rewritten += &match Glob::new(token) {
            Ok(_) => format!("{{{token},{literal}}}"),
            Err(_) => literal,
        };
    }
    rewritten
}

/// An escaped character, a whole character class, or else one character.
fn first_token(glob: &str) -> &str {
    let after = |skipped: usize| glob.ceil_char_boundary(skipped + 1);
    let size = match glob.as_bytes() {
        [b'\\', _, ..] => after(1),
        [b'[', rest @ ..] => {
            // A `]` in the first place belongs to the class.
            let first = after(1 + usize::from(matches!(rest, [b'!' | b'^', ..])));
            glob[first..].find(']').map_or(1, |end| first + end + 1)
        }
        _ => after(0),
    };
    &glob[..size]
}

/// A leading `{name}` or `{{name}}`, as templates name their folders.
fn braced_name(glob: &str) -> Option<&str> {
    [("{{", "}}"), ("{", "}")].into_iter().find_map(|(open, close)| {
        let rest = glob.strip_prefix(open)?;
        let size = rest.find(['{', '}', '[', ',', '/', '*', '\\']).filter(|&size| size > 0)?;
        rest[size..].starts_with(close).then(|| &glob[..open.len() + size + close.len()])
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(glob: &str, path: &str) -> bool {
        Globs::new(&[glob]).unwrap().matches(path.as_ref())
    }

    #[test]
    fn groups_keep_their_meaning_beside_literal_names() {
        assert!(matches("app/[id]/*.[jt]s", "app/[id]/page.ts"));
        assert!(matches("app/[id]/*.[jt]s", "app/d/page.js"));
        assert!(!matches("app/[id]/*.[jt]s", "app/[slug]/page.ts"));
        assert!(matches("{app,src}/[id]/*.{ts,tsx}", "src/[id]/page.tsx"));
        assert!(matches("[id]/*.ts, *.md", "README.md"));
        assert!(matches(r"\[id\]/*", "[id]/a") && !matches(r"\[id\]/*", "i/a"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), cases: 2000, ..Default::default() })]

        #[test]
        fn a_path_of_route_folders_matches_itself_before_a_wildcard(
            folders in prop::collection::vec(
                r"\[[a-zé.-]{1,6}\]|\[\[\.\.\.[a-z]{1,3}\]\]|\([a-z.]{1,3}\)|\{[a-z]{1,3}\}|\{\{ ?[a-z._]{1,4}\}\}|[a-z@$+]{1,3}",
                1..4,
            ),
            end in prop::sample::select(vec!["**", "*.tsx", "**/*.{ts,tsx}"]),
        ) {
            let folder = folders.join("/");
            let (glob, path) = (format!("/{folder}/{end}"), format!("{folder}/page.tsx"));
            prop_assert!(matches(&glob, &path));
        }

        #[test]
        fn a_valid_glob_matches_all_that_it_would_without_the_literal_forms(
            glob in r"[ab!,*?{}\[\]é-]{1,7}",
            path in "[ab,é-]{1,3}",
        ) {
            let plain = GlobBuilder::new(&glob).literal_separator(true).build();
            let ours = Globs::new(&[format!("/{glob}")]);
            if let Ok(plain) = plain {
                let ours = ours.unwrap().matches(path.as_ref());
                prop_assert!(ours || !plain.compile_matcher().is_match(&path));
            }
        }
    }
}
