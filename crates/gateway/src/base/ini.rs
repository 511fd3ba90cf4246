//! Reads the `key = value` files in which pip, npm and Go keep their settings.

use std::collections::BTreeMap;

/// Sections are ignored, a later key wins, and an indented line without a key continues the last value.
pub(crate) fn parse(text: &str) -> BTreeMap<String, String> {
    let mut pairs = Vec::<(String, String)>::new();
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';', '['])) {
        match (split(line), pairs.last_mut()) {
            (Some((key, value)), _) => pairs.push((key.trim().into(), bare(value).into())),
            (None, Some((_, value))) if line.starts_with([' ', '\t']) => {
                *value = format!("{value} {}", bare(line)).trim().into()
            }
            (None, _) => {}
        }
    }
    pairs.into_iter().collect()
}

/// pip also takes a colon after a key, while npm's keys have colons in them, as in `@scope:registry`.
fn split(line: &str) -> Option<(&str, &str)> {
    let is_word =
        |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    let by_colon =
        line.split_once(':').filter(|(key, value)| is_word(key.trim()) && !value.starts_with("//"));
    by_colon.or_else(|| line.split_once('=').filter(|(key, _)| !key.contains("://")))
}

/// Without its quotes, and without a comment after it.
fn bare(value: &str) -> &str {
    let value = value.trim();
    let quoted = ['"', '\'']
        .iter()
        .find_map(|quote| Some(value.strip_prefix(*quote)?.split_once(*quote)?.0));
    let comment = [" #", " ;", "\t#", "\t;"].iter().filter_map(|start| value.find(start)).min();
    quoted.unwrap_or(value[..comment.unwrap_or(value.len())].trim_end())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::parse;

    #[test]
    fn each_way_to_write_a_setting_is_read() {
        for (text, key, value) in [
            ("[global]\nindex-url: http://a/s?x=1", "index-url", "http://a/s?x=1"),
            ("index-url=http://me:p=#w@a/", "index-url", "http://me:p=#w@a/"),
            ("extra =\n  http://a/?x=1\n  # no\n\thttp://b", "extra", "http://a/?x=1 http://b"),
            ("@own:registry = 'http://a/' ; ours", "@own:registry", "http://a/"),
            ("//a:8/n/:_authToken=dG9r== # mine", "//a:8/n/:_authToken", "dG9r=="),
            ("a=1\r\na=2\r\n", "a", "2"),
        ] {
            assert_eq!(parse(text), [(key.into(), value.into())].into(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), ..Default::default() })]

        #[test]
        fn what_comes_before_a_setting_does_not_change_it(before in "[aé=:/#;'\" \t\n\\[]{0,30}") {
            prop_assert_eq!(&parse(&format!("{before}\nkey = value"))["key"], "value");
        }
    }
}
