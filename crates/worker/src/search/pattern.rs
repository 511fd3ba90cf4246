//! Compiles a JavaScript-style regular expression into a [`Pattern`].
//!
//! ripgrep's engine takes linear time, and supports everything except look-around and
//! back-references. Only patterns that use those go to the [`Backtracking`] engine, which gives up
//! on a line after a fixed amount of work.

use fancy_regex::{BytesMode, RegexBuilder};
use grep_matcher::{LineTerminator, Match, Matcher, NoCaptures};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use toolgate_protocol::call::{Failure, Grep};

const MAX_PATTERN_SIZE: usize = 16 << 10;

#[derive(Clone)]
pub(super) enum Pattern {
    Linear(Box<RegexMatcher>),
    Backtracking(Backtracking),
}

impl Pattern {
    pub(super) fn new(request: &Grep) -> Result<Self, Failure> {
        let invalid = |why: &dyn std::fmt::Display| Failure::new(format!("invalid regex: {why}"));
        if request.pattern.len() > MAX_PATTERN_SIZE {
            return Err(invalid(&format_args!("it is longer than {MAX_PATTERN_SIZE} bytes")));
        }
        let Translation { pattern, needs_backtracking } = match request.literal {
            true => Translation { pattern: request.pattern.clone(), needs_backtracking: false },
            false => translate(&request.pattern),
        };
        if needs_backtracking {
            let regex = RegexBuilder::new(&pattern)
                .case_insensitive(request.ignore_case)
                .bytes_mode(BytesMode::UnicodeBytes)
                .build();
            return Ok(Self::Backtracking(Backtracking(regex.map_err(|error| invalid(&error))?)));
        }
        let matcher = RegexMatcherBuilder::new()
            .fixed_strings(request.literal)
            .case_insensitive(request.ignore_case)
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&pattern);
        matcher.map(|matcher| Self::Linear(matcher.into())).map_err(|error| match error.kind() {
            grep_regex::ErrorKind::NotAllowed(_) => invalid(&"a match cannot span lines"),
            _ => invalid(&error),
        })
    }

    /// Where the first match in `line` begins.
    pub(super) fn start_in(&self, line: &[u8]) -> Option<usize> {
        let found = match self {
            Self::Linear(matcher) => matcher.find(line).ok(),
            Self::Backtracking(matcher) => matcher.find(line).ok(),
        };
        found.flatten().map(|found| found.start())
    }
}

#[derive(Clone)]
pub(super) struct Backtracking(fancy_regex::Regex);

/// With no line terminator declared, the searcher hands over one line at a time.
impl Matcher for Backtracking {
    type Captures = NoCaptures;
    type Error = fancy_regex::Error;

    fn find_at(&self, line: &[u8], at: usize) -> Result<Option<Match>, Self::Error> {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let found = self.0.find_from_pos(line, at.min(line.len()))?;
        Ok(found.map(|found| Match::new(found.start(), found.end())))
    }

    fn new_captures(&self) -> Result<NoCaptures, Self::Error> {
        Ok(NoCaptures::new())
    }

    fn line_terminator(&self) -> Option<LineTerminator> {
        None
    }
}

struct Translation {
    pattern: String,
    needs_backtracking: bool,
}

/// Rewrites what JavaScript reads as plain text and Rust does not, such as the brace in `f() {`.
fn translate(source: &str) -> Translation {
    let mut pattern = String::new();
    let (mut needs_backtracking, mut in_class) = (false, false);
    let mut rest = source;
    while let Some(first) = rest.chars().next() {
        let token = &rest[..token_size(rest, in_class)];
        match (token, in_class) {
            ("\\<" | "\\>", _) => pattern += &token[1..],
            ("\\b", true) => pattern += "\\x08",
            ("[^]", false) => pattern.push('.'),
            ("{", false) | ("[" | "&" | "~", true) => pattern.extend(['\\', first]),
            _ => pattern += token,
        }
        in_class = if in_class { token != "]" } else { token == "[" };
        needs_backtracking |= !in_class
            && (["(?=", "(?!", "(?<=", "(?<!", "\\k<"].iter().any(|start| rest.starts_with(start))
                || matches!(token.as_bytes(), [b'\\', b'1'..=b'9']));
        rest = &rest[token.len()..];
    }
    Translation { pattern, needs_backtracking }
}

/// How much of `rest` belongs together: an escape, a count, a named class, or one character.
fn token_size(rest: &str, in_class: bool) -> usize {
    let through = |end: &str| rest.find(end).map(|at| at + end.len());
    let characters = |count| rest.chars().take(count).map(char::len_utf8).sum();
    let is_count = |&size: &usize| {
        let inside = &rest[1..size - 1];
        let (min, max) = inside.split_once(',').unwrap_or((inside, ""));
        !min.is_empty() && min.bytes().chain(max.bytes()).all(|byte| byte.is_ascii_digit())
    };
    match rest.as_bytes() {
        [b'\\', b'p' | b'P' | b'u' | b'x', b'{', ..] => through("}"),
        [b'\\', ..] => Some(characters(2)),
        [b'[', b':', ..] if in_class => through(":]"),
        [b'[', b'^', b']', ..] if !in_class => Some(3),
        [b'{', ..] if !in_class => through("}").filter(is_count),
        _ => None,
    }
    .unwrap_or_else(|| characters(1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn plain_text_in_javascript_stays_plain() {
        for (source, expected) in [
            (r"main\(\) {", r"main\(\) \{"),
            ("interface{}", r"interface\{}"),
            (r"a{2,}\p{L}{3}", r"a{2,}\p{L}{3}"),
            (r"\<div\>", "<div>"),
            ("[[a&&][[:digit:]]", r"[\[a\&\&][[:digit:]]"),
        ] {
            assert_eq!(translate(source).pattern, expected);
        }
    }

    #[test]
    fn only_look_around_and_back_references_backtrack() {
        for source in ["a(?=b)", "(?<!a)b", r"(a)\1", r"(?<x>a)\k<x>"] {
            assert!(translate(source).needs_backtracking, "{source}");
        }
        for source in ["(a+)+$", r"\(?=", "[(?=]", r"\\1", "(?<x>a)"] {
            assert!(!translate(source).needs_backtracking, "{source}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn translation_loses_no_letter(source in r"[ap€1,:^{}\[\]\\()?<=]{0,16}") {
            let letters = |text: &str| text.replace(|c| !"ap€1".contains(c), "");
            prop_assert_eq!(letters(&translate(&source).pattern), letters(&source));
        }
    }
}
