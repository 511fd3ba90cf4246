//! Compiles a JavaScript-style regular expression into a [`Pattern`].
//!
//! ripgrep's engine takes linear time, and supports everything except look-around and
//! back-references. Only patterns that use those go to the [`Backtracking`] engine, which gives up
//! on a line after a fixed amount of work.

use fancy_regex::{BytesMode, RegexBuilder};
use grep_matcher::{LineMatchKind, LineTerminator, Match, Matcher, NoCaptures, NoError};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use memchr::memmem::Finder;
use memchr::{memchr, memrchr};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::HirKind;
use toolgate_protocol::call::{Failure, Grep};

const MAX_PATTERN_SIZE: usize = 16 << 10;
/// Shorter text is on so many lines that looking for it first saves nothing.
const MIN_REQUIRED_SIZE: usize = 3;

#[derive(Clone)]
pub(super) enum Pattern {
    Linear(Box<Linear>),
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
        let required =
            (!request.literal).then(|| required_text(&pattern, request.ignore_case)).flatten();
        matcher.map(|matcher| Self::Linear(Linear { matcher, required }.into())).map_err(|error| {
            match error.kind() {
                grep_regex::ErrorKind::NotAllowed(_) => invalid(&"a match cannot span lines"),
                _ => invalid(&error),
            }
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
pub(super) struct Linear {
    matcher: RegexMatcher,
    /// Text that every match holds. The engine can look for such text itself, but after one near miss it goes over the rest
    /// of the file byte by byte.
    required: Option<Finder<'static>>,
}

impl Matcher for Linear {
    type Captures = NoCaptures;
    type Error = NoError;

    fn find_at(&self, text: &[u8], at: usize) -> Result<Option<Match>, NoError> {
        self.matcher.find_at(text, at)
    }

    fn shortest_match_at(&self, text: &[u8], at: usize) -> Result<Option<usize>, NoError> {
        self.matcher.shortest_match_at(text, at)
    }

    fn find_candidate_line(&self, text: &[u8]) -> Result<Option<LineMatchKind>, NoError> {
        let Some(required) = &self.required else { return self.matcher.find_candidate_line(text) };
        let mut end = 0;
        while let Some(at) = required.find(&text[end..]).map(|at| end + at) {
            let start = memrchr(b'\n', &text[..at]).map_or(0, |newline| newline + 1);
            end = memchr(b'\n', &text[at..]).map_or(text.len(), |newline| at + newline + 1);
            // The searcher would check the line without its LF, and `$` would then match after a CR.
            if self.matcher.is_match(&text[start..end])? {
                return Ok(Some(LineMatchKind::Confirmed(at)));
            }
        }
        Ok(None)
    }

    fn new_captures(&self) -> Result<NoCaptures, NoError> {
        Ok(NoCaptures::new())
    }

    fn line_terminator(&self) -> Option<LineTerminator> {
        self.matcher.line_terminator()
    }

    fn non_matching_bytes(&self) -> Option<&grep_matcher::ByteSet> {
        self.matcher.non_matching_bytes()
    }
}

/// The longest plain text among the parts that `pattern` joins.
fn required_text(pattern: &str, ignore_case: bool) -> Option<Finder<'static>> {
    let parsed = ParserBuilder::new()
        .utf8(false)
        .case_insensitive(ignore_case)
        .build()
        .parse(pattern)
        .ok()?;
    let HirKind::Concat(parts) = parsed.kind() else { return None };
    let texts = parts.iter().filter_map(|part| match part.kind() {
        HirKind::Literal(text) if text.0.len() >= MIN_REQUIRED_SIZE => Some(&text.0),
        _ => None,
    });
    texts.max_by_key(|text| text.len()).map(|text| Finder::new(text).into_owned())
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
    use grep_searcher::{Searcher, sinks};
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
    fn only_text_outside_every_choice_is_required() {
        let required = |pattern| required_text(pattern, false).map(|it| it.needle().to_vec());
        assert_eq!(required(r"[a-z]+_sha\d+\(").unwrap(), b"_sha");
        assert_eq!(required(r"abc\d+defgh?").unwrap(), b"defg");
        for pattern in [r"abc\d|def\d", r"(abc)?\d", r"(?i)abc\d", r"ab\d"] {
            assert_eq!(required(pattern), None, "{pattern}");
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
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 1000, ..Default::default() })]

        #[test]
        fn looking_for_the_required_text_first_changes_no_result(
            pattern in r"(\^|\.\*|\(\?i\))?(aab|aaa|a|\|)(\.|\||\?|\*|\\s\+|\[\^b\]|\(a\|b\)|\$|\\b){0,3}\$?",
            text in r"(aab|aaa|a|b|A| |\n|\r\n){0,30}",
            ignore_case: bool,
        ) {
            let mut builder = RegexMatcherBuilder::new();
            builder.case_insensitive(ignore_case).multi_line(true).crlf(true).line_terminator(Some(b'\n'));
            let Ok(matcher) = builder.build(&pattern) else { return Ok(()) };
            let lines = |required| {
                let (linear, mut lines) = (Linear { matcher: matcher.clone(), required }, Vec::new());
                let sink = sinks::Bytes(|number, _| {
                    lines.push(number);
                    Ok(true)
                });
                Searcher::new().search_slice(linear, text.as_bytes(), sink).unwrap();
                lines
            };
            prop_assert_eq!(lines(required_text(&pattern, ignore_case)), lines(None));
        }

        #[test]
        fn translation_loses_no_letter(source in r"[ap€1,:^{}\[\]\\()?<=]{0,16}") {
            let letters = |text: &str| text.replace(|c| !"ap€1".contains(c), "");
            prop_assert_eq!(letters(&translate(&source).pattern), letters(&source));
        }
    }
}
