//! Reads what a skill says about itself: the front matter of its `SKILL.md`, or Beige's `skill.json`.

use serde::Deserialize;
use serde_json::Value;
use toolgate_protocol::skills::{MANIFESTS, SkillFile};

use super::front_matter::{self, Fault, MAX_SIZE, without_position};
use crate::base::text;
use crate::model::plugin::is_name;
use crate::model::skill::Skill;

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
    /// Only Beige's has a known form. In YAML, a few aliases could make a free-form value take gigabytes.
    #[serde(skip)]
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
        let manifest = if is_beige { parse_json(&text)? } else { front_matter::parse(&text)? };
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
            let listed = manifest.requires.get(kind).map(Vec::deserialize).transpose();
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
    if text.len() > MAX_SIZE {
        return Err((1, format!("it is over {} KiB", MAX_SIZE >> 10)));
    }
    let fault = |cause: serde_json::Error| (cause.line().max(1), without_position(&cause));
    let manifest: Manifest = serde_json::from_str(text).map_err(fault)?;
    let whole: Value = serde_json::from_str(text).map_err(fault)?;
    Ok(Manifest { requires: whole.get("requires").cloned().unwrap_or_default(), ..manifest })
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
