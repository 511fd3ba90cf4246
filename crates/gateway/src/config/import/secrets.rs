//! Copies values into an imported config, with a variable in the place of each credential.
//!
//! A value counts as a credential by its name, by its place in a URL or a header, or by looking random. That errs
//! towards more variables: a needless one costs the user an `export`, while a copied key would sit in one more file.

use serde_json::Value;
use url::Url;

use super::Draft;
use crate::config::credentials::{SCHEMES, is_secret_name};

/// A run of letters and digits that is at least this long, and has both, is taken for a key.
const MIN_RANDOM_SIZE: usize = 16;
const SECRET_WORDS: [&str; 6] = ["token", "secret", "passw", "pwd", "apikey", "api_key"];

/// Where a value stands in the old file.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    /// The server, plugin or provider. It starts the names of the variables.
    pub(super) owner: &'a str,
    pub(super) key: &'a str,
}

impl Draft {
    /// Copies any JSON value that has this `name`.
    pub(super) fn copy(&mut self, place: Place, name: &str, value: &Value) -> Value {
        match value {
            Value::String(text) => self.copy_text(place, name, text).into(),
            Value::Array(items) => items.iter().map(|item| self.copy(place, name, item)).collect(),
            Value::Object(fields) => {
                let copy = |(own, field): (&String, _)| {
                    let key = &format!("{}.{own}", place.key);
                    // In `tokens: {work: "…"}`, it is the outer name that gives the value away.
                    let name = if name.ends_with('s') && is_sensitive(name) {
                        format!("{own}_{name}")
                    } else {
                        own.clone()
                    };
                    (own.clone(), self.copy(Place { key, ..place }, &name, field))
                };
                fields.iter().map(copy).collect()
            }
            Value::Number(_) if is_secret_name(name) => self.variable(place, name).into(),
            other => other.clone(),
        }
    }

    /// An argument goes by the name of the option before it.
    pub(super) fn copy_arguments<'a>(
        &mut self,
        place: Place,
        args: impl Iterator<Item = &'a str>,
    ) -> Vec<String> {
        let mut option = "";
        let copy = |(index, arg): (usize, &'a str)| {
            let before = std::mem::replace(
                &mut option,
                if arg.starts_with('-') && !arg.contains('=') { arg } else { "" },
            );
            let name = if arg.starts_with('-') { "" } else { before };
            self.copy_text(Place { key: &format!("{}[{index}]", place.key), ..place }, name, arg)
        };
        args.enumerate().map(copy).collect()
    }

    pub(super) fn copy_text(&mut self, place: Place, name: &str, text: &str) -> String {
        // A server's headers or settings are often a JSON object in one string.
        if let Ok(object @ Value::Object(_)) = serde_json::from_str(text)
            && (!is_sensitive(name) || text.contains("${input:"))
        {
            let copy = self.copy(place, name, &object);
            return if copy == object { text.into() } else { copy.to_string() };
        }
        if let Some((before, (input, after))) = text
            .split_once("${input:")
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let own = self.variable(Place { key: &format!("the input {input}"), ..place }, input);
            return format!(
                "{}{own}{}",
                self.copy_around(place, before),
                self.copy_text(place, "", after)
            );
        }
        if let Some((scheme, rest)) =
            SCHEMES.iter().find_map(|scheme| Some((scheme, text.strip_prefix(scheme)?)))
        {
            return format!("{scheme}{}", self.copy_text(place, "token", rest));
        }
        let is_reference = text.starts_with("${") && text.ends_with('}') && !text.contains(":-");
        let is_path = text.starts_with(['/', '~', '.']) && !text.contains(char::is_whitespace);
        if text.is_empty()
            || is_reference && text.matches("${").count() == 1
            || is_path && std::path::Path::new(text).exists()
        {
            return text.into();
        }
        if Url::parse(text).is_ok_and(|url| url.has_host()) && !is_secret_name(name) {
            return self.copy_url(place, text);
        }
        if is_sensitive(name) && !["true", "false", "0", "1"].contains(&text) {
            return self.variable(place, name);
        }
        // As in `--token=…`, `docker run -e TOKEN=…`, `Authorization: …`, a connection string or a line for `sh -c`.
        if text.contains([' ', ';'])
            && !text.split_once(": ").is_some_and(|(header, _)| is_word(header))
        {
            let words = text
                .split_inclusive([' ', ';'])
                .map(|word| (word.trim_end_matches([' ', ';']), word));
            let (bare, whole): (Vec<_>, Vec<_>) = words.unzip();
            let copied = self.copy_arguments(place, bare.iter().copied());
            return copied
                .iter()
                .zip(bare)
                .zip(whole)
                .map(|((copy, bare), whole)| format!("{copy}{}", &whole[bare.len()..]))
                .collect();
        }
        if let Some(at) =
            text.find(['=', ':']).filter(|at| is_word(&text[..*at]) && !looks_random(&text[..*at]))
        {
            let (own, rest) = (&text[..at], text[at + 1..].trim_start());
            return format!(
                "{}{}",
                &text[..text.len() - rest.len()],
                self.copy_text(place, own, rest)
            );
        }
        if looks_random(text) { self.variable(place, name) } else { text.into() }
    }

    /// The text before an input. It is often a scheme, such as `Bearer `.
    fn copy_around(&mut self, place: Place, text: &str) -> String {
        if SCHEMES.contains(&text) { text.into() } else { self.copy_text(place, "", text) }
    }

    /// Works on the text, since a parser would escape the `${` of a variable.
    fn copy_url(&mut self, place: Place, url: &str) -> String {
        let (address, query) =
            url.split_once('?').map_or((url, None), |(address, query)| (address, Some(query)));
        let (scheme, rest) = address.split_once("://").unwrap_or(("", address));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let authority = match authority
            .rsplit_once('@')
            .map(|(login, host)| (login.split_once(':').ok_or(login), host))
        {
            Some((Ok((user, password)), host)) => {
                format!(
                    "{}:{}@{host}",
                    self.copy_text(place, "", user),
                    self.copy_text(place, "password", password)
                )
            }
            Some((Err(user), host)) => format!("{}@{host}", self.copy_text(place, "", user)),
            None => authority.into(),
        };
        let path =
            Vec::from_iter(path.split('/').map(|segment| self.copy_text(place, "", segment)))
                .join("/");
        let query = query.map(|query| {
            Vec::from_iter(query.split('&').map(|pair| self.copy_text(place, "", pair))).join("&")
        });
        format!(
            "{scheme}://{authority}{path}{}",
            query.map(|query| format!("?{query}")).unwrap_or_default()
        )
    }

    /// A reference to a new variable. One whose name is a variable's already, as `GITHUB_TOKEN` is, keeps that name.
    fn variable(&mut self, Place { owner, key }: Place, name: &str) -> String {
        let name = &name.trim_start_matches('-').replace("apiKey", "api_key");
        let is_variable = name.contains('_') && *name == name.to_uppercase();
        let words = if is_variable {
            name.into()
        } else {
            format!("{owner}_{}", if name.is_empty() { "secret" } else { name })
        };
        let base = words.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let base =
            if base.starts_with(|c: char| c.is_ascii_digit()) { format!("_{base}") } else { base };
        let mut names =
            std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
        let is_free = |name: &String| {
            self.variables.get(name).is_none_or(|own| own == key && key.starts_with("the input"))
        };
        let name = names.find(is_free).expect("the numbers do not end");
        self.variables.insert(name.clone(), key.into());
        format!("${{{name}}}")
    }
}

fn is_sensitive(name: &str) -> bool {
    let lower = name.to_lowercase();
    is_secret_name(name)
        || !lower.contains("max") && SECRET_WORDS.iter().any(|word| lower.contains(word))
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn looks_random(text: &str) -> bool {
    let has_mixed = |run: &str, kinds: &[fn(&char) -> bool]| {
        kinds.iter().all(|kind| run.chars().any(|c| kind(&c)))
    };
    let is_key = |run: &str| {
        run.len() >= MIN_RANDOM_SIZE
            && has_mixed(run, &[char::is_ascii_digit, char::is_ascii_alphabetic])
            || run.len() >= 2 * MIN_RANDOM_SIZE
    };
    // A UUID has only short runs between its hyphens.
    let is_uuid =
        |word: &str| word.len() == 36 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_key)
        || text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(is_uuid)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PLACE: Place = Place { owner: "docs", key: "k" };

    fn copied(args: &[&str]) -> String {
        Draft::default().copy_arguments(PLACE, args.iter().copied()).join(" ")
    }

    #[test]
    fn a_credential_becomes_a_variable_wherever_it_stands() {
        for (args, expected) in [
            (&["--api-key", "hunter2"][..], "--api-key ${DOCS_API_KEY}"),
            (&["--token=hunter2"], "--token=${DOCS_TOKEN}"),
            (&["-e", "GITHUB_TOKEN=hunter2"], "-e GITHUB_TOKEN=${GITHUB_TOKEN}"),
            (
                &["--header", "Authorization: Bearer hunter2"],
                "--header Authorization: Bearer ${DOCS_TOKEN}",
            ),
            (&["postgres://me:hunter2@db/app"], "postgres://me:${DOCS_PASSWORD}@db/app"),
            (
                &["https://a.example/s/a1b2c3d4e5f6a7b8c9/mcp?key=hunter2&v=1"],
                "https://a.example/s/${DOCS_SECRET}/mcp?key=${DOCS_KEY}&v=1",
            ),
            (&["Server=db;Password=hunter2"], "Server=db;Password=${DOCS_PASSWORD}"),
            (&["-c", "run --password hunter2 now"], "-c run --password ${DOCS_PASSWORD} now"),
            (
                &["--config", r#"{"apiKey": "hunter2", "n": 1}"#],
                r#"--config {"apiKey":"${DOCS_API_KEY}","n":1}"#,
            ),
            (
                &[r#"{"Authorization": "Bearer hunter2", "Version": "2"}"#],
                r#"{"Authorization":"Bearer ${DOCS_TOKEN}","Version":"2"}"#,
            ),
            (
                &["--credentials", r#"{"private_key": "a", "pin": 1}"#],
                "--credentials ${DOCS_CREDENTIALS}",
            ),
            (&["Bearer ${input:pat}"], "Bearer ${DOCS_PAT}"),
            (&["--token", "${A:-hunter2}"], "--token ${DOCS_TOKEN}"),
        ] {
            assert_eq!(copied(args), expected);
        }
    }

    #[test]
    fn an_ordinary_argument_stays() {
        let args = [
            "-y",
            "@scope/server-name@1.2.3",
            "--port",
            "8080",
            "/srv/data",
            "--token",
            "${env:A}",
            "http://localhost:3/mcp",
            "a b",
            "ghcr.io/a/b:latest",
        ];
        assert_eq!(copied(&args), args.join(" "));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), ..Default::default() })]

        #[test]
        fn a_random_key_is_never_copied(before in "[aé=:/ ;?&@.-]{0,6}", after in "[aé=:/ ;?&@.-]{0,6}") {
            let key = "k9Qz7Lm2Xw4Rt8Yp6Vn3";
            let copy = copied(&[&format!("{before}{key}{after}")]);
            prop_assert!(!copy.contains(key), "{}", copy);
        }
    }
}
