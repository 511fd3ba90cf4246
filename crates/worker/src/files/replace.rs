//! Applies [`Replacement`]s to text, either all of them or none. Each old text must match exactly
//! one place, and no byte outside the matches changes.

use std::cell::LazyCell;
use std::ops::Range;

use memchr::memmem;
use toolgate_protocol::call::Replacement;

use super::fuzzy::Normalized;
use super::nearest;

/// How many places an ambiguous text is reported at.
const MAX_PLACES: usize = 20;

/// The error tells a model how to correct its call.
pub(super) fn apply(text: &[u8], replacements: &[Replacement]) -> Result<Vec<u8>, String> {
    let normalized = LazyCell::new(|| Normalized::new(text));
    let mut changes = Vec::new();
    for (index, Replacement { old, new }) in replacements.iter().enumerate() {
        let name = match replacements.len() {
            1 => "the old text".to_owned(),
            _ => format!("the old text of edits[{index}]"),
        };
        if old.is_empty() {
            return Err(format!("{name} is empty"));
        }
        let exact = occurrences(text, old.as_bytes()).map(|start| start..start + old.len());
        let mut places: Vec<_> = exact.take(MAX_PLACES + 1).collect();
        if places.is_empty() {
            places.extend(normalized.find(old).take(MAX_PLACES + 1));
        }
        match places.as_slice() {
            [] => return Err(format!("{name} was not found. {}", nearest::advice(text, old))),
            [place] => {
                let place = with_whole_line_end(text, place.clone());
                changes.push((rewrite(text, &place, old, new), place, index));
            }
            _ => return Err(ambiguity(text, &name, &places)),
        }
    }

    changes.sort_by_key(|(_, place, _)| place.start);
    let mut edited = Vec::with_capacity(text.len());
    let (mut copied, mut previous) = (0, 0);
    for (new, place, index) in changes {
        if place.start < copied {
            return Err(format!("edits[{previous}] and edits[{index}] overlap; merge them"));
        }
        edited.extend(&text[copied..place.start]);
        edited.extend(new);
        (copied, previous) = (place.end, index);
    }
    edited.extend(&text[copied..]);
    Ok(edited)
}

/// The start of each match, including matches that overlap: `aa` is not unique in `aaa`.
pub(super) fn occurrences(text: &[u8], needle: &[u8]) -> impl Iterator<Item = usize> {
    let finder = memmem::Finder::new(needle);
    let mut from = 0;
    std::iter::from_fn(move || {
        let start = from + finder.find(text.get(from..)?)?;
        from = start + 1;
        Some(start)
    })
}

fn ambiguity(text: &[u8], name: &str, places: &[Range<usize>]) -> String {
    let line_of = |place: &Range<usize>| memchr::memchr_iter(b'\n', &text[..place.start]).count();
    let lines: Vec<_> =
        places.iter().take(MAX_PLACES).map(|place| (line_of(place) + 1).to_string()).collect();
    let more = if places.len() > MAX_PLACES { " and more" } else { "" };
    format!(
        "{name} must be unique, but is found at lines {}{more}. Include more of the text around it",
        lines.join(", ")
    )
}

/// A match that starts at the `\n` of a `\r\n` takes the `\r` along.
fn with_whole_line_end(text: &[u8], place: Range<usize>) -> Range<usize> {
    let splits = text[..place.start].ends_with(b"\r") && text[place.start..].starts_with(b"\n");
    place.start - usize::from(splits)..place.end
}

/// The bytes that replace `place`. New lines get the file's line ending. Lines that `old` and `new`
/// share at the start or the end are only context, so they keep the file's own bytes.
fn rewrite(text: &[u8], place: &Range<usize>, old: &str, new: &str) -> Vec<u8> {
    let found: Vec<_> = text[place.clone()].split_inclusive(|&byte| byte == b'\n').collect();
    let [old_lines, new_lines]: [Vec<_>; 2] = [old, new].map(|t| t.split_inclusive('\n').collect());
    let (mut head, mut tail) = (0, 0);
    if found.len() == old_lines.len() {
        let same = |(old, new): &(&&str, &&str)| old == new;
        head = old_lines.iter().zip(&new_lines).take_while(same).count();
        let (old_rest, new_rest) = (old_lines[head..].iter(), new_lines[head..].iter());
        tail = old_rest.rev().zip(new_rest.rev()).take_while(same).count();
    }

    let mut middle = new_lines[head..new_lines.len() - tail].concat();
    if uses_crlf(text, place.start) {
        middle = middle.replace("\r\n", "\n").replace('\n', "\r\n");
    } else if old.contains("\r\n") {
        middle = middle.replace("\r\n", "\n");
    }
    [&found[..head], &[middle.as_bytes()], &found[found.len() - tail..]].concat().concat()
}

/// Judged by the nearest line end, since a file may mix them.
fn uses_crlf(text: &[u8], at: usize) -> bool {
    let after = memchr::memchr(b'\n', &text[at..]).map(|offset| at + offset);
    let nearest = after.or_else(|| memchr::memrchr(b'\n', &text[..at]));
    nearest.is_some_and(|end| text[..end].ends_with(b"\r"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn replace(text: &str, old: &str, new: &str) -> Result<String, String> {
        let replacement = Replacement { old: old.into(), new: new.into() };
        apply(text.as_bytes(), &[replacement]).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn context_lines_keep_their_own_spelling() {
        let edited = replace("“a”  \nb\n– c\n", "\"a\"\nb\n- c", "\"a\"\nB\n- c");
        assert_eq!(edited.unwrap(), "“a”  \nB\n– c\n");
    }

    #[test]
    fn a_blank_at_the_end_of_the_old_text_is_not_a_wildcard() {
        assert_eq!(replace("let\nletter\n", "let ", "x").unwrap(), "x\nletter\n");
        assert!(replace("letter\n", "let ", "x").unwrap_err().contains("not found"));
    }

    #[test]
    fn a_match_that_starts_at_a_line_end_does_not_split_it() {
        assert_eq!(replace("a\r\nb\r\n", "\nb", "").unwrap(), "a\r\n");
    }

    #[test]
    fn occurrences_that_overlap_are_ambiguous() {
        assert!(replace("aaa", "aa", "b").unwrap_err().contains("must be unique"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn an_edit_in_lf_lands_in_any_line_ending_and_spares_the_rest(
            before in "[ab “\n]{0,20}",
            inside in "[ab \n]{0,10}",
            after in "[ab –\n]{0,20}",
            new in "[xy \n]{0,10}",
            end in prop::sample::select(vec!["\n", "\r\n"]),
        ) {
            let saved = |middle: &str| format!("{before}{middle}{after}\n").replace('\n', end);
            let old = format!("<{inside}>");
            prop_assert_eq!(replace(&saved(&old), &old, &new).unwrap(), saved(&new));
        }

        #[test]
        fn any_edit_is_refused_or_leaves_valid_text(
            text in "[a\u{a0} “\"\r\n\t]{0,12}",
            old in "[a \"\r\n]{0,4}",
            new in "[a€\n]{0,4}",
        ) {
            let replacement = Replacement { old, new };
            if let Ok(edited) = apply(text.as_bytes(), &[replacement]) {
                prop_assert!(String::from_utf8(edited).is_ok());
            }
        }
    }
}
