//! Matches the leading words of a plugin call against a pattern, skipping known options, so that the
//! pattern `push` matches `git -C x push`.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Match<'a> {
    Yes,
    No,
    /// There is no safe answer, because this option comes first and may take the next word as its value.
    Obscured(&'a str),
}

/// Whether `args` start with the words of `pattern`. `options` holds the options that may be skipped,
/// each with the number of values that it takes.
pub(crate) fn compare<'a>(
    pattern: &[String],
    args: &'a [String],
    options: &BTreeMap<String, usize>,
) -> Match<'a> {
    let (mut wanted, mut args) = (pattern.iter().peekable(), args.iter());
    while let Some(word) = wanted.peek() {
        let Some(arg) = args.next() else { return Match::No };
        if arg == *word {
            wanted.next();
        } else if let Some(&values) = options.get(arg) {
            // Some parsers read a word that starts with `-` as another option, even where a value is
            // due.
            if let Some(option) = args.by_ref().take(values).find(|value| value.starts_with('-')) {
                return Match::Obscured(option);
            }
        } else if !arg.starts_with('-') {
            return Match::No;
        } else if !has_its_value(arg, options) {
            return Match::Obscured(arg);
        }
    }
    Match::Yes
}

/// The first word that is neither an option nor an option's value.
pub(crate) fn verb<'a>(args: &'a [String], options: &BTreeMap<String, usize>) -> Option<&'a str> {
    let is_first = |arg: &&String| compare(std::slice::from_ref(arg), args, options) == Match::Yes;
    args.iter().take(64).filter(|arg| !arg.starts_with('-')).find(is_first).map(String::as_str)
}

/// Whether `arg` is a known option with its value attached, as in `--repo=x` or `-Rx/y`. `-Rx` does not
/// count: some parsers read it as `-R -x`, and `-x` may take the next word.
fn has_its_value(arg: &str, options: &BTreeMap<String, usize>) -> bool {
    let name = if arg.starts_with("--") {
        arg.split_once('=').map(|(name, _)| name)
    } else {
        arg.get(..2).filter(|_| arg[2..].contains(|c: char| !c.is_alphanumeric() && c != '_'))
    };
    name.is_some_and(|name| options.get(name) == Some(&1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn what_another_parser_could_read_as_two_options_is_not_passed_over() {
        let options = [("-c".into(), 1)].into();
        assert_eq!(compare(&words("deploy"), &words("-c e deploy"), &options), Match::Yes);
        for (line, option) in [("-ce deploy delete", "-ce"), ("-c -e deploy delete", "-e")] {
            assert_eq!(compare(&words("deploy"), &words(line), &options), Match::Obscured(option));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), ..Default::default() })]

        #[test]
        fn no_option_hides_a_command_or_fakes_one(
            before in "(-R pr |-Rx/merge |--repo=x |-q ){0,3}", between in "(-R merge |-q |-z ){0,2}",
        ) {
            let options = [("-R".into(), 1), ("--repo".into(), 1), ("-q".into(), 0)].into();
            let [merge, view] = ["merge", "view"].map(|verb| words(&format!("{before} pr {between} {verb} merge")));
            let expected = |known| if between.contains("-z") { Match::Obscured("-z") } else { known };
            prop_assert_eq!(compare(&words("pr merge"), &merge, &options), expected(Match::Yes));
            prop_assert_eq!(compare(&words("pr merge"), &view, &options), expected(Match::No));
            prop_assert_eq!(verb(&view, &options), Some("pr"));
        }
    }
}
