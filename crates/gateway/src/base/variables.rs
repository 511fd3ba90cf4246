//! Expands `${VAR}` and `${VAR:-default}` in configs and manifests. `$${` stands for a literal `${`. `${env:VAR}`, as
//! editors write it, is the same as `${VAR}`.

/// One of toolgate's own variables, unless it is empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Expands in one pass, so a `${` in a variable's value stays as it is.
pub(crate) fn expand(
    text: &str,
    mut look_up: impl FnMut(&str) -> Option<String>,
) -> Result<String, Problem> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or(Problem::Malformed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
        let name = name.strip_prefix("env:").unwrap_or(name);
        if !is_name(name) || inside.contains("${") {
            return Err(Problem::Malformed);
        }
        let value = match (look_up(name), default) {
            (value, Some(default)) => value.filter(|v| !v.is_empty()).unwrap_or(default.into()),
            (value, None) => value.ok_or_else(|| Problem::Unset(name.into()))?,
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

pub(crate) fn names(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    let _ = expand(text, |name| {
        names.push(name.into());
        Some(String::new())
    });
    names
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Problem {
    Unset(String),
    Malformed,
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), ..Default::default() })]

        #[test]
        fn values_and_escaped_text_come_through_as_they_are(text in "[${}A:-]{0,8}") {
            prop_assert_eq!(expand("<${A}>", |_| Some(text.clone())), Ok(format!("<{text}>")));
            prop_assert_eq!(expand(&text.replace("${", "$${"), |_| None), Ok(text));
        }
    }

    #[test]
    fn a_default_stands_in_for_an_unset_or_empty_variable() {
        let look_up = |name: &str| (name == "EMPTY").then(String::new);
        assert_eq!(expand("${A:-x}${EMPTY:-y}${EMPTY}${A:-}", look_up), Ok("xy".into()));
        assert_eq!(expand("${env:A:-x}${env:EMPTY}", look_up), Ok("x".into()));
        assert_eq!(expand("${A}", look_up), Err(Problem::Unset("A".into())));
        for text in ["${A", "${}", "${1}", "${A:x}", "${A:-${B}}"] {
            assert_eq!(expand(text, look_up), Err(Problem::Malformed), "{text}");
        }
    }
}
