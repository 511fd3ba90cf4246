//! Reads what a skill says about itself: the front matter of its `SKILL.md`, or Beige's `skill.json`.

use serde::Deserialize;
use serde_json::Value;
use toolgate_protocol::skills::{MANIFESTS, SkillFile};

use crate::base::text;
use crate::model::plugin::is_name;
use crate::model::skill::Skill;

const MAX_MANIFEST_SIZE: usize = 64 << 10;
/// How many lines of one front matter may be put in quotes.
const MAX_REPAIRS: usize = 8;

/// What is wrong, and on which line.
type Fault = (usize, String);

#[derive(Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "names and values, such as `description: …`"
)]
struct Manifest {
    name: Option<String>,
    description: Option<String>,
    #[serde(rename = "disable-model-invocation")]
    disable_model_invocation: bool,
    context_file: Option<String>,
    /// Only Beige's has a known form.
    requires: Value,
}

/// `folder` is the skill's path. `alias` replaces the skill's own name. An error names the file and the line.
pub(super) fn read(
    folder: &str,
    files: &[SkillFile],
    alias: Option<&str>,
) -> Result<Skill, String> {
    let find = |name: &str| files.iter().find(|file| file.path.0 == name.as_bytes());
    let found = MANIFESTS.iter().find_map(|name| Some((*name, find(name)?)));
    let (file, found) =
        found.ok_or_else(|| format!("{folder}: its {} cannot be read", MANIFESTS[0]))?;
    let is_beige = file != MANIFESTS[0];
    let read = || {
        let text =
            text::decode(&found.content).ok_or((1, "it is neither UTF-8 nor UTF-16".to_owned()))?;
        let manifest = if is_beige { parse_json(&text)? } else { parse_front_matter(&text)? };
        let line_of = |key: &str| {
            let has_key = |line: &str| line.trim_start().trim_start_matches('"').starts_with(key);
            text.lines().position(has_key).map_or(1, |index| index + 1)
        };
        // Claude Code takes any name, since it goes by the folder's.
        let own = manifest.name.as_deref().filter(|name| is_name(name));
        let name = alias.or(own).unwrap_or_else(|| folder.rsplit('/').next().unwrap_or_default());
        if !is_name(name) {
            return Err((
                line_of("name"),
                "its name must have up to 64 ASCII letters, digits, _ and -".into(),
            ));
        }
        let words =
            Vec::from_iter(manifest.description.iter().flat_map(|text| text.split_whitespace()));
        if words.is_empty() {
            return Err((line_of("description"), "description is missing or empty".into()));
        }
        let page = if is_beige {
            manifest.context_file.unwrap_or("README.md".into())
        } else {
            file.into()
        };
        if find(&page).is_none() {
            return Err((line_of("contextFile"), format!("the skill has no {page:.100}")));
        }
        let required = |kind: &str| {
            let listed =
                manifest.requires.get(kind).filter(|_| is_beige).map(Vec::deserialize).transpose();
            listed
                .map(Option::unwrap_or_default)
                .map_err(|_| (line_of(kind), format!("requires.{kind} must be a list of names")))
        };
        Ok(Skill {
            name: name.into(),
            description: words.join(" "),
            page,
            is_listed: !manifest.disable_model_invocation,
            required_tools: required("tools")?,
            required_skills: required("skills")?,
        })
    };
    read().map_err(|(line, problem): Fault| format!("{folder}/{file}:{line}: {problem:.300}"))
}

fn parse_json(text: &str) -> Result<Manifest, Fault> {
    if text.len() > MAX_MANIFEST_SIZE {
        return Err((1, format!("it is over {} KiB", MAX_MANIFEST_SIZE >> 10)));
    }
    serde_json::from_str(text).map_err(|cause| (cause.line().max(1), without_position(&cause)))
}

fn parse_front_matter(text: &str) -> Result<Manifest, Fault> {
    let is_fence = |line: &&str| line.trim_end() == "---";
    if !text.lines().next().is_some_and(|first| is_fence(&first)) {
        return Err((1, "it must start with front matter, between two lines of ---".into()));
    }
    let count = text.lines().skip(1).position(|line| is_fence(&line));
    let count = count.ok_or((1, "its front matter does not end with a line of ---".to_owned()))?;
    // The first fence stays, so that the parser's line numbers are the file's.
    let mut lines = Vec::from_iter(text.lines().take(count + 1).map(String::from));
    if lines.iter().map(String::len).sum::<usize>() > MAX_MANIFEST_SIZE {
        return Err((1, format!("its front matter is over {} KiB", MAX_MANIFEST_SIZE >> 10)));
    }
    let mut repairs = 0..MAX_REPAIRS;
    loop {
        let cause = match yaml_serde::from_str::<Option<Manifest>>(&lines.join("\n")) {
            Ok(manifest) => return Ok(manifest.unwrap_or_default()),
            Err(cause) => cause,
        };
        let line = cause.location().map_or(1, |at| at.line()).clamp(1, lines.len());
        match repairs.next().and_then(|_| quoted(&lines[line - 1])) {
            Some(repaired) => lines[line - 1] = repaired,
            None => return Err((line, without_position(&cause))),
        }
    }
}

/// Many skills have a line such as `description: Use when: …`, which other agents take although it is not YAML.
fn quoted(line: &str) -> Option<String> {
    let (key, value) = line.split_once(": ").filter(|(key, _)| is_name(key))?;
    let value = value.trim();
    let is_text = key == "argument-hint" || !value.starts_with(['[', '{']);
    (is_text && !value.starts_with(['"', '\''])).then(|| format!("{key}: {}", Value::from(value)))
}

fn without_position(cause: &impl ToString) -> String {
    cause.to_string().split(" at line ").next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn described(text: &str) -> Result<String, String> {
        let content = text.as_bytes().to_vec().into();
        let file = SkillFile {
            path: std::path::Path::new("SKILL.md").into(),
            is_executable: false,
            content,
        };
        read("s", &[file], None).map(|skill| skill.description)
    }

    #[test]
    fn front_matter_is_read_as_people_write_it() {
        for text in [
            "---\nname: s\ndescription: Use when: asked\n---\nbody",
            "\u{feff}--- \r\ndescription: >\r\n  Use when:\r\n  asked\r\nmetadata:\r\n  a: 1\r\n---",
            "---\nname: Any Name\nargument-hint: [a] [b]\ndescription: 'Use when: asked'\nrequires: x\n---\n---\n",
        ] {
            assert_eq!(described(text).as_deref(), Ok("Use when: asked"), "{text}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, expected) in [
            ("# Title", "s/SKILL.md:1: it must start with front matter"),
            ("---\ndescription: x", "s/SKILL.md:1: its front matter does not end"),
            ("---\n---", "s/SKILL.md:1: description is missing"),
            ("---\nname: s\ndescription:\n---", "s/SKILL.md:3: description is missing"),
            ("---\nname: s\ndescription: [a]\n---", "s/SKILL.md:3: description: invalid type"),
            ("---\nname: s\n\n\tdescription: x\n---", "s/SKILL.md:4: "),
        ] {
            let error = described(text).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), ..Default::default() })]

        #[test]
        fn any_front_matter_gives_a_description_or_a_line(rest in "[aé:#&*'\"\\[{>| \t\r\n-]{0,30}") {
            match described(&format!("---\ndescription: {rest}\n---\n")) {
                Ok(description) => prop_assert!(!description.is_empty() && !description.contains('\n')),
                Err(error) => prop_assert!(error.starts_with("s/SKILL.md:"), "{}", error),
            }
        }
    }
}
